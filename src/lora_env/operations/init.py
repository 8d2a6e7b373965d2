"""The operation behind `lora-env init`."""

from __future__ import annotations

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.files import write_atomically
from lora_env.findings import Finding
from lora_env.input_options import InputOptions
from lora_env.matrix.judge import Judge
from lora_env.operations.steps.targets import default_targets
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.project.choices import alternatives
from lora_env.project.first_settings import first_settings
from lora_env.project.layouts import in_layout, layout_of
from lora_env.project.settings import Lists, Settings
from lora_env.resolve.fit import best_list
from lora_env.target import Target, TargetSpec
from lora_env.values import Struct

SETTINGS_FILE = "lora-env.toml"


class InitRequest(Struct, frozen=True, kw_only=True):
    """The target to write into the new settings, and whether existing settings may be replaced."""

    workspace: WorkspaceOptions
    target: TargetSpec
    force: bool = False


class InitOutcome(Struct, frozen=True):
    """What the new settings were made from."""

    source: str
    """The lists or the layout that was found, in words."""
    findings: list[Finding]


def init(request: InitRequest) -> InitOutcome:
    """Write `lora-env.toml` from the lists in the working folder."""
    workspace = Workspace(request.workspace)
    if request.force:
        workspace.settings = Settings()  # The file that is replaced may not even be readable.
    else:
        _refuse_existing_settings(workspace)
    if request.target != TargetSpec():
        workspace.resolve_target(request.target, gpu_optional=True)  # This refuses a bad name now.

    layout, lists_by_target = layout_of(workspace.root), []
    if layout:
        for spec in default_targets():
            target = workspace.resolve_target(spec).target
            if entries := in_layout(layout, workspace.root, target):
                lists_by_target.append((spec, _best_entry(workspace, entries, target)))

    layout_name = layout.name if layout else ""
    text, source, unused = first_settings(workspace.root, request.target, layout_name, lists_by_target)
    write_atomically(workspace.root / SETTINGS_FILE, text.encode())

    if not unused:
        return InitOutcome(source, [])
    message = f"these lists are not used, since nothing says what they are for: {', '.join(unused)}"
    fix = f"Name those that you need in {SETTINGS_FILE}."
    return InitOutcome(source, [Finding(finding_ids.LISTS_UNUSED, "note", (), message, fix)])


def _refuse_existing_settings(workspace: Workspace) -> None:
    if (workspace.root / SETTINGS_FILE).exists():
        raise UsageError(f"{SETTINGS_FILE} exists", "Edit it, or pass --force to replace it.")
    if workspace.settings not in (Settings(), Settings(origin="pyproject.toml")):
        message = f"pyproject.toml has settings, which {SETTINGS_FILE} would hide"
        raise UsageError(message, "Edit those, or pass --force.")


def _best_entry(workspace: Workspace, entries: list[Lists], target: Target) -> Lists:
    """Return the layout's entry whose flavour of torch serves the target best."""
    if len(entries) == 1:
        return entries[0]
    inputs = alternatives(workspace.root, InputOptions(), Settings(), target)
    best = best_list(Judge(workspace.matrix, target), inputs)
    return entries[inputs.index(best)]
