"""Working out which targets `lock` and `lock --check` are asked about."""

from __future__ import annotations

from pathlib import Path

from lora_env.errors import LoraEnvError, UsageError
from lora_env.files import shipped
from lora_env.machine.targets import ResolvedTarget
from lora_env.operations.steps.reuse import ReusedEnvironment
from lora_env.operations.workspace import Workspace
from lora_env.project.python_version import project_python
from lora_env.project.settings import Settings, read_targets
from lora_env.tables import Table
from lora_env.target import TargetSpec
from lora_env.values import Struct, field, replace


class TargetOptions(Struct, frozen=True, kw_only=True):
    """What the command line says about the targets."""

    spec: TargetSpec = field(default_factory=TargetSpec)
    all_targets: bool = False
    """Take every target of the settings, or else the default set."""
    reuse: bool = False
    """Keep the stack that is installed in `venv`, or in the running Python."""
    venv: Path | None = None


class RequestedTargets(Struct, frozen=True):
    """The targets that a command line stands for."""

    resolved: list[ResolvedTarget]
    errors: list[LoraEnvError]
    """One error for each target that could not be completed. The other targets go on."""
    reused: ReusedEnvironment | None


def requested_targets(workspace: Workspace, options: TargetOptions) -> RequestedTargets:
    """Complete each target from the options, then from the settings, then from this machine."""
    if options.venv and not options.reuse:
        raise UsageError("--venv names the environment for --reuse", "Add --reuse, or drop --venv.")
    if options.reuse and options.all_targets:
        raise UsageError("--reuse does not go with --all", "Drop one of them.")
    reused = ReusedEnvironment(options.venv) if options.reuse else None
    given = reused.constrain(options.spec) if reused else options.spec
    settings = workspace.settings
    targets = RequestedTargets([], [], reused)
    for spec in (
        _all_targets(workspace, given) if options.all_targets else [given.with_defaults(settings.target)]
    ):
        try:
            targets.resolved.append(target_to_lock(workspace, spec))
        except UsageError as error:
            targets.errors.append(error)
    return targets


def target_to_lock(workspace: Workspace, spec: TargetSpec) -> ResolvedTarget:
    """Complete a target. If it names no Python, the one in `.python-version` comes before this machine's."""
    resolved = workspace.resolve_target(spec)
    if spec.python or not (python := project_python(workspace.root)):
        return resolved
    return replace(resolved, target=replace(resolved.target, python=python), python_is_projects=True)


def targets_in_settings(settings: Settings) -> list[TargetSpec]:
    """Return the settings' `targets`, each completed with the OS, CPU and Python that they share."""
    shared = replace(settings.target, gpus=(), backend="", driver="", zluda="")
    return [spec.with_defaults(shared) for spec in settings.targets]


def default_targets() -> list[TargetSpec]:
    """Return the targets that stand in for those of a project that lists none."""
    return list(read_targets(Table.read(shipped("matrices") / "presets.toml")))


def _all_targets(workspace: Workspace, given: TargetSpec) -> list[TargetSpec]:
    settings = workspace.settings
    if replace(given, python="") != TargetSpec():
        fix = "Of the target's options, only --python goes with it."
        raise UsageError("--all takes its targets from the settings", fix)
    if settings.targets:
        return [given.with_defaults(spec) for spec in targets_in_settings(settings)]
    python = TargetSpec(python=given.python or settings.target.python or project_python(workspace.root))
    return [python.with_defaults(spec) for spec in default_targets()]
