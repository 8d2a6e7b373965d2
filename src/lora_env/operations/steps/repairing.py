"""The step behind `check --fix`: plan the smallest repair, ask, apply it, and check again."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.environment.probes.import_test import try_imports
from lora_env.errors import LoraEnvError, Refusal
from lora_env.files import display_path
from lora_env.findings import Finding, MachineFault, errors_in
from lora_env.matrix.judge import TORCH
from lora_env.operations.changing import changing
from lora_env.operations.listener import Listener
from lora_env.operations.steps.verdict import Verdict, examine_environment
from lora_env.operations.workspace import Workspace
from lora_env.repair.apply import apply_repair, runnable_python
from lora_env.resolve.locker import Locker
from lora_env.target import TargetSpec

if TYPE_CHECKING:
    from lora_env.repair.import_holds import ImportHolds
    from lora_env.repair.planner import Repair


class RepairListener(Listener):
    """A listener that follows a repair and approves it. This base class approves none."""

    def planning_repair(self) -> None:
        """Learn that faults were found, and that a repair is being looked for."""

    def approve(self, repair: Repair, before: Verdict) -> bool:
        """Return whether to apply this repair."""
        return False

    def repaired(self, environment: Environment) -> None:
        """Learn that the repair was applied."""


def repair_environment(
    workspace: Workspace,
    environment: Environment,
    given: TargetSpec,
    before: Verdict,
    listener: RepairListener,
) -> Verdict:
    """Repair the errors of `before`, and return the verdict on the environment as it is afterwards."""
    from lora_env.repair.planner import Planner  # It loads resolvelib and httpx, which `check` does without.

    listener.planning_repair()
    errors, matrix = errors_in(before.findings), workspace.matrix
    runnable_python(environment)  # This refuses an environment that was made for another machine.
    reads_imports = bool(before.imports and before.imports.walk)
    examine = partial(examine_environment, workspace, given=given, import_check=reads_imports)
    open_sources = partial(workspace.open_sources, workspace.settings.index_url)
    try:
        with Locker(matrix, open_sources, listener.progress) as locker:
            judge = before.judge(matrix)
            holds = _import_holds(before, locker)
            repair = Planner(
                environment, before.inventory, judge, errors, locker, listener.progress, holds
            ).plan()
            if not (repair.install or repair.remove):
                message = "no change of packages that the matrix knows of would mend this"
                fix = "Follow the advice under each fault."
                return before.with_findings(Finding(finding_ids.NO_FIX, "note", (), message, fix))
            if not listener.approve(repair, before):
                message, fix = "nothing was changed", "Pass --yes to apply it."
                return before.with_findings(Finding(finding_ids.NOT_APPLIED, "note", (), message, fix))

            def verify(changed: Environment, scratch: Path) -> None:
                if left := _errors_after(repair, workspace, changed, examine(changed), scratch, listener):
                    path = display_path(environment.root)
                    raise Refusal(left, [f"The repair did not work, so {path} is left as it was."])

            # The record of an environment elsewhere goes into that environment, which is on the right disk.
            is_here = environment.root.is_relative_to(workspace.root.resolve())
            with changing(
                workspace.root if is_here else environment.root, ["check", "--fix"], listener
            ) as change:
                change.will_repair(
                    environment, {*repair.versions, *(package.name for package in repair.remove)}
                )
                set_aside = apply_repair(
                    environment, repair, locker.fetcher.sources, verify, listener.progress
                )
    except LoraEnvError:
        listener.notice(errors)
        raise
    listener.repaired(environment)
    return examine(Environment.at(environment.root)).with_findings(*set_aside)


def _import_holds(before: Verdict, locker: Locker) -> ImportHolds | None:
    """Return what keeps the needed imports working in a repair, if the imports were read."""
    from lora_env.repair.import_holds import ImportHolds  # These load resolvelib too.
    from lora_env.resolve.holds.linking import LinkingReader
    from lora_env.resolve.holds.reading import LockImports

    read = before.imports
    if not (read and read.code and read.packages and read.walk):
        return None
    reader = LinkingReader(locker.modules, before.target, read.code)
    return ImportHolds(reader, LockImports(read.packages, read.walk), read.findings)


def _errors_after(
    repair: Repair,
    workspace: Workspace,
    changed: Environment,
    after: Verdict,
    scratch: Path,
    listener: Listener,
) -> list[Finding]:
    """Return the errors that remain in the packages that the repair installed, import failures included."""
    errors = [
        error
        for error in errors_in(after.findings)
        if error.packages and error.packages[0] in repair.versions and not isinstance(error, MachineFault)
    ]
    to_import = {
        name: version
        for name, version in after.inventory.versions.items()
        if name in repair.versions or name == TORCH
    }
    listener.progress("Checking again")
    python, catalog = runnable_python(changed), workspace.matrix.catalog
    imports = try_imports(python, to_import, after.target.backend, catalog, scratch)
    return [*errors, *errors_in(imports.findings)]
