"""The operation behind `lora-env add`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.venvs import Venv
from lora_env.errors import Refusal, UsageError
from lora_env.findings import Finding
from lora_env.lockfile.graph import roots, with_dependencies
from lora_env.lockfile.model import Lock
from lora_env.operations.list_change import ListChange, ListOutcome, ListRequest, change_list
from lora_env.operations.steps.locked_lines import locked_name
from lora_env.operations.sync import SyncListener
from lora_env.own_folder import ADDITIONS, OWN_FOLDER
from lora_env.project.editing import Addition
from lora_env.project.lines import Line
from lora_env.values import replace


def add(request: ListRequest, listener: SyncListener) -> ListOutcome:
    """Add packages to the user's own list, or to the project's, and then lock and sync."""

    def run(change: ListChange) -> ListOutcome:
        additions = [Addition.typed(text, change.root) for text in request.packages]
        editors = change.projects_lists() if request.project else [change.own_list()]
        if not editors:
            raise UsageError(
                f"the lock is made from {change.before.projects_inputs().description}, which --project "
                "cannot edit",
                "Drop --project, or give the project a requirements.txt.",
            )
        for addition in additions:
            addition.put_into(editors, frees=request.upgrade)
        lines = [addition.line for addition in additions]
        outcome = change.lock(editors, added=[line.name or line.text for line in lines])
        findings = list(_not_locked(lines, outcome, change))
        findings += () if request.project else _endangered(change.root)
        names = {locked_name(line, outcome.lock, change.root) for line in lines}
        outcome = change.sync(outcome, outcome.previous or _without(outcome.lock, names))
        return replace(outcome, findings=[*outcome.findings, *findings])

    return change_list("add", request, listener, run)


def _endangered(root: Path) -> Iterator[Finding]:
    """Warn if an earlier release's setup script has made a venv of the folder that holds the additions."""
    folder = root / OWN_FOLDER
    if Venv(folder).exists and not Venv(folder / "tool").exists:
        message = (
            f"an old lora-env-setup script empties {OWN_FOLDER} whenever it installs another lora-env, "
            "and your additions are kept there"
        )
        fix = f"Keep a copy of {ADDITIONS}, and ask the trainer's maintainer to update the setup scripts."
        yield Finding(finding_ids.OLD_SETUP_SCRIPT, "warning", (), message, fix)


def _not_locked(lines: list[Line], outcome: ListOutcome, change: ListChange) -> Iterator[Finding]:
    """Refuse a package that the backend has to do without, and warn of one that its marker keeps out."""
    lock = outcome.lock
    for line in lines:
        if line.name in lock.left_out:
            reasons = [f for saved in outcome.saved for f in saved.findings if line.name in f.packages]
            raise Refusal(replace(reason, severity="error", fix="") for reason in reasons[:1])
        if not locked_name(line, lock, change.root):
            message = f"{line.text} is in the list, but its marker does not hold for {lock.target}"
            yield Finding(finding_ids.NOT_LOCKED, "warning", (line.name,), message)


def _without(lock: Lock, names: set[str]) -> Lock:
    """Return a lock without these packages, and without those that only they need."""
    left = with_dependencies(lock, roots(lock) - names)
    return replace(lock, packages=tuple(package for package in lock.packages if package.name in left))
