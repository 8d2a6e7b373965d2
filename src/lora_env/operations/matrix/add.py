"""`lora-env matrix add` reads the wheels of releases, and writes the rows that follow from them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement
from packaging.specifiers import SpecifierSet

from lora_env import finding_ids
from lora_env.curate.derive.plan import Plan
from lora_env.curate.extensions.updating import ExtensionUpdate, extension_file
from lora_env.curate.write.adding import MatrixUpdate, StackChange
from lora_env.curate.write.releases import TorchSelection, add_flavour_builds, add_pypi_builds
from lora_env.errors import OutsideError, UsageError
from lora_env.findings import Finding
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import Flavour, parse_flavour
from lora_env.matrix.judge import TORCH
from lora_env.matrix.records import Record
from lora_env.matrix.rules import requirement
from lora_env.operations.listener import Listener
from lora_env.operations.matrix.extensions import open_updates, split_extensions
from lora_env.operations.matrix.writable import load_writable_matrix, open_wheel_reader
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.resolve.root_requirements import pin_of
from lora_env.values import Struct


class AddRequest(Struct, frozen=True, kw_only=True):
    """What to add to the matrix. At least one of `releases`, `new`, `extensions` and `refresh` is needed."""

    workspace: WorkspaceOptions
    releases: tuple[str, ...] = ()
    """Requirements on torch, such as `torch==2.9.1` or `torch==2.9.1+cu130`, and on extensions."""
    flavours: tuple[str, ...] = ()
    """The flavours whose own indexes are read besides PyPI. `all` stands for those of the plan."""
    new: bool = False
    """Read every release that the matrix lacks."""
    extensions: bool = False
    """Read the new wheels of every extension."""
    pypi_only: bool = False
    """Leave the listings of the extensions' builders unread."""
    refresh: bool = False
    """Derive all rows again from the facts that the matrix already has."""
    hash_missing: bool = False
    """Download and hash a wheel for which its index gives no hash."""
    dry_run: bool = False


class AddOutcome(Struct, frozen=True, kw_only=True):
    """What was added to the matrix, or in a dry run what would be."""

    folder: Path
    builds: tuple[Build, ...]
    """The new and changed entries of `builds/`."""
    records: tuple[Record, ...]
    """The new and changed entries of `wheels/`."""
    changes: tuple[StackChange, ...]
    extensions: tuple[ExtensionUpdate, ...]
    """The extensions whose files get new rows."""
    files: tuple[Path, ...]
    findings: tuple[Finding, ...]
    failure: OutsideError | None
    """Why the reading of the flavours' indexes stopped early. What was read before that is kept."""


def add_releases(request: AddRequest, listener: Listener) -> AddOutcome:
    """Read the requested releases, derive their rows, and write both into the topmost matrix folder."""
    if not (request.releases or request.new or request.refresh or request.extensions):
        raise UsageError(
            "nothing is named to add",
            "Give torch==VERSION, an extension, --new or --refresh.",
            id=finding_ids.BAD_USAGE,
        )
    workspace = Workspace(request.workspace)
    writable = load_writable_matrix(workspace, may_be_new=True)
    matrix = workspace.matrix = writable.matrix
    plan = Plan(matrix.folders)
    flavours = _parse_flavours(request.flavours, plan)
    if flavours and not (request.releases or request.new):
        raise UsageError("--refresh reads no index, so --flavour has no use", "Give torch==VERSION or --new.")
    wanted, torches = split_extensions(request.releases, matrix, every=request.extensions)
    selections = [_parse_release(text, flavours) for text in torches]

    update = MatrixUpdate(matrix, plan, writable.require_folder())
    failure = None
    if selections or request.new:
        with open_wheel_reader(workspace, plan, listener) as reader:
            pypi_torches = add_pypi_builds(update, reader, selections, all_new=request.new)
            every_release = [TorchSelection(flavours=flavours)] if request.new else []
            try:
                for selection in (*selections, *every_release):
                    add_flavour_builds(
                        update, reader, selection, pypi_torches, hash_missing=request.hash_missing
                    )
            except OutsideError as error:
                failure = error

    # A new companion changes the rows of older releases too, but an overlay gets only what was asked for.
    if selections or request.new or request.refresh:
        update.derive_stacks(
            is_requested=lambda draft: any(selection.includes(draft) for selection in selections),
            everywhere=request.new or request.refresh or len(matrix.folders) == 1,
        )
    if not request.dry_run:
        update.save()
    with open_updates(workspace, wanted, listener, pypi_only=request.pypi_only) as extensions:
        for extension in extensions:
            extension.read(hash_missing=request.hash_missing)
            if not request.dry_run:
                extension.save(update.folder)
    grown = tuple(extension for extension in extensions if extension.releases or extension.wheels)
    return AddOutcome(
        folder=update.folder,
        builds=tuple(update.builds),
        records=tuple(update.records),
        changes=tuple(update.changes),
        extensions=grown,
        files=(*update.changed_files, *(extension_file(update.folder, one.extension.name) for one in grown)),
        findings=(*update.findings, *(finding for one in extensions for finding in one.findings)),
        failure=failure,
    )


def _parse_flavours(names: Iterable[str], plan: Plan) -> tuple[Flavour, ...]:
    flavours: list[Flavour] = []
    for name in names:
        try:
            flavours += plan.named_flavours if name == "all" else [parse_flavour(name.lower())]
        except ValueError as error:
            raise UsageError(f"{name!r} is not a flavour", f"Give `all`, or one flavour: {error}.") from None
    return tuple(dict.fromkeys(flavours))


def _parse_release(text: str, flavours: Sequence[Flavour]) -> TorchSelection:
    """Parse a requirement on torch. A label, as in `torch==2.9.1+cu130`, adds its flavour to `flavours`."""
    fix = (
        "Give one such as torch==2.9.1. Its companions are found with it, and --new adds their new releases. "
        "An extension needs a file in extensions/ first."
    )
    try:
        torch = requirement(text)
    except InvalidRequirement:
        raise UsageError(f"{text!r} is not a release of torch", fix) from None
    if torch.name != TORCH or not torch.specifier or torch.marker or torch.extras:
        raise UsageError(f"{text!r} is not a release of torch", fix)
    versions = torch.specifier
    if (pin := pin_of(versions)) and pin.local:
        try:
            versions, flavours = SpecifierSet(f"=={pin.public}"), (parse_flavour(pin.local), *flavours)
        except ValueError as error:
            raise UsageError(f"{text} is not a published build: {error}", "Write its row by hand.") from None
    return TorchSelection(text=text, versions=versions, flavours=tuple(flavours))
