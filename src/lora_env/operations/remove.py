"""The operation behind `lora-env remove`."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Iterator

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.files import display_path
from lora_env.findings import Finding
from lora_env.lockfile.graph import dependents
from lora_env.operations.list_change import ListChange, ListOutcome, ListRequest, change_list
from lora_env.operations.steps.locked_lines import locked_name
from lora_env.operations.sync import SyncListener
from lora_env.project.editing import ListEditor, is_same_package, requirements_in
from lora_env.project.lines import COMMAND_LINE, Line, Unreadable, parse_line
from lora_env.values import replace


def remove(request: ListRequest, listener: SyncListener) -> ListOutcome:
    """Take packages out of the user's own list, or out of the project's, and then lock and sync."""

    def run(change: ListChange) -> ListOutcome:
        editors = change.projects_lists() if request.project else [change.own_list()]
        lines = [_typed(text, change) for text in request.packages]
        for line in lines:
            if not any(_lines_for(line, editor, change) for editor in editors):
                raise _not_listed(line, editors, change, in_project=request.project)
        for editor in editors:
            editor.rewrite(
                lambda text, old: "" if any(_is_for(line, old, change) for line in lines) else None
            )
        names = [_name(line, change) or line.text for line in lines]
        outcome = change.sync(change.lock(editors, removed=names), change.before.previous)
        return replace(outcome, findings=[*outcome.findings, *_still_locked(names, outcome)])

    return change_list("remove", request, listener, run)


def _typed(text: str, change: ListChange) -> Line:
    """Read one argument. It may be a whole requirement, or the path of a folder that is gone."""
    with contextlib.suppress(Unreadable):
        return parse_line(text, COMMAND_LINE, change.root, change.root)
    return Line(text=text.strip(), origin=COMMAND_LINE)


def _name(line: Line, change: ListChange) -> str:
    lock = change.before.previous
    return line.name or (locked_name(line, lock, change.root) if lock else "")


def _is_for(typed: Line, listed: Line, change: ListChange) -> bool:
    return is_same_package(typed, listed) or "" != _name(typed, change) == _name(listed, change)


def _lines_for(typed: Line, editor: ListEditor, change: ListChange) -> list[Line]:
    return [listed for listed in requirements_in(editor) if _is_for(typed, listed, change)]


def _not_listed(line: Line, editors: list[ListEditor], change: ListChange, *, in_project: bool) -> UsageError:
    """Return the error for a package that the list does not name, with where it does come from."""
    name, lock = _name(line, change) or line.text, change.before.previous
    others: list[ListEditor] = []
    with contextlib.suppress(UsageError):
        others = [change.own_list()] if in_project else change.projects_lists()
    problem = f"{name} is not in the project's list" if in_project else f"{name} is not among your additions"
    if other := next((editor for editor in others if _lines_for(line, editor, change)), None):
        problem += f", but in {display_path(other.path)}"
        fix = "Drop --project." if in_project else "Pass --project to edit the project's list."
    elif lock and name in lock.builds:
        if needers := dependents(lock, name):
            problem += f"; it is locked because of {', '.join(needers)}"
        fix = f"`lora-env why {name}` shows where it comes from."
    elif name in change.venv.installed():
        problem += "; it was installed by hand"
        fix = f"Run `lora-env run -- pip uninstall {name}`."
    else:
        listed = [one.name or one.text for editor in editors for one in requirements_in(editor)]
        close = difflib.get_close_matches(name, listed, 1)
        fix = f"Did you mean {close[0]}?" if close else "Check its spelling."
    return UsageError(problem, fix, id=finding_ids.NOT_LOCKED)


def _still_locked(names: list[str], outcome: ListOutcome) -> Iterator[Finding]:
    for name in names:
        if name in outcome.lock.builds:
            cause = ", ".join(dependents(outcome.lock, name)) or "the project"
            message = f"{name} is no longer in that list, but stays because of {cause}"
            yield Finding(finding_ids.LOCK_KEPT, "note", (name,), message)
