"""Let a later list win over an earlier one, for `--override`.

This gives what one `pip install -r` after another is meant to give. The earlier list's versions stay until
the later list needs others, and a conflict within one list is still refused.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.project.lines import Line
from lora_env.resolve.problem import TargetProblem
from lora_env.resolve.request import LockResult
from lora_env.resolve.root_requirements import disjoint, pin_of
from lora_env.resolve.stacks.refusals import Unsatisfied
from lora_env.values import replace


def overriding(attempt: Callable[[TargetProblem], LockResult], problem: TargetProblem) -> LockResult:
    """Return what `attempt` gives once the earlier lists have given way, with a finding for each change."""
    if not any(line.layer for line in problem.lines):
        return attempt(problem)
    changed, findings = without_contradictions(problem)
    while True:  # Each round frees or forces one more line, or drops one, so the loop ends.
        try:
            result = attempt(changed)
        except Unsatisfied as refused:
            if step := _settle(changed, refused):
                changed, findings = step[0], [*findings, *step[1]]
                continue
            if not (branch := _branch_that_moved_on(problem, refused)):
                raise
            kept = [line for line in problem.lines if _place(line) != _place(branch)]
            others = [name for name in refused.findings[0].packages if name != branch.name]
            message = (
                f"{branch.text} ({branch.origin}) is set aside for the earlier list's {branch.name}, "
                f"since its newest commit conflicts over {' and '.join(others) or branch.name}"
            )
            fix = "To take it from git, add a commit that fits after an @."
            warning = Finding(finding_ids.OVERRIDDEN, "warning", (branch.name,), message, fix)
            result, findings = overriding(attempt, replace(problem, lines=kept)), [warning]
        return replace(result, findings=[*findings, *result.findings])


def without_contradictions(problem: TargetProblem) -> tuple[TargetProblem, list[Finding]]:
    """Free each line whose versions a later list rules out by naming the same package."""
    later: dict[str, list[Line]] = {}
    for line in problem.lines:
        if line.layer and line.specifier and not line.constraint:
            later.setdefault(line.name, []).append(line)
    losers = {
        _place(line): winner
        for line in problem.lines
        for winner in later.get(line.name, ())
        if winner.layer > line.layer
        and (line.override or not line.constraint)
        and disjoint(line.specifier, winner.specifier)
    }
    return _freed(problem, losers)


def _place(line: Line) -> tuple[str, str]:
    """Return what identifies a line, also after the resolver has filled in its name and version."""
    return line.origin, line.text


def _is_bounded(line: Line) -> bool:
    return bool(line.specifier or line.is_direct)


def _freed(
    problem: TargetProblem, losers: Mapping[tuple[str, str], Line], known: Collection[Line] = ()
) -> tuple[TargetProblem, list[Finding]]:
    """Let these lines take any version, the nearest to their pin first. `losers` gives each one's winner.

    `known` are lines as the resolver has read them, which give the names of folders and repositories.
    """
    names = {_place(line): line.name for line in known}
    lines, findings, preferred = [], [], dict(problem.preferred_versions)
    for line in problem.lines:
        if not (winner := losers.get(_place(line))):
            lines.append(line)
            continue
        name = line.name or names[_place(line)]
        if pin := pin_of(line.specifier):
            preferred[name] = pin
        free = Line(text=name, origin=line.origin, name=name, extras=line.extras, layer=line.layer)
        lines.append(replace(free, constraint=line.constraint))
        message = f"{line.text} ({line.origin}) gives way to {winner.text} ({winner.origin})"
        findings.append(Finding(finding_ids.OVERRIDDEN, "note", (name,), message))
    return replace(problem, lines=lines, preferred_versions=preferred), findings


def _settle(problem: TargetProblem, refused: Unsatisfied) -> tuple[TargetProblem, list[Finding]] | None:
    """Return the problem with one conflict decided for the later list, or None if no two lists are in it."""
    places, finding = set(map(_place, problem.lines)), refused.findings[0]
    involved = [line for line in refused.lines if not line.constraint and _place(line) in places]
    subject = finding.packages[0] if finding.packages else ""
    # A bare name asks for no version of its own package, so it cannot be what an earlier pin loses to.
    rivals = [line for line in involved if _is_bounded(line) or line.name != subject]
    if not rivals:
        return None
    winner = max(rivals, key=lambda line: (line.layer, line.name == subject))
    earlier = [line for line in involved if line.layer < winner.layer]
    bounded = [line for line in earlier if _is_bounded(line)]
    same_package = [line for line in bounded if line.name == subject]
    others = [line for line in earlier if line.name != subject]
    if others and not same_package and winner.name == subject and _may_force(problem, winner, finding):
        lines = [
            replace(line, override=True) if _place(line) == _place(winner) else line for line in problem.lines
        ]
        message = (
            f"{winner.text} ({winner.origin}) is locked against another package's bound: {finding.message}"
        )
        fix = "If that package then fails, change one of the two lines."
        warning = Finding(finding_ids.OVERRIDDEN, "warning", finding.packages, message, fix)
        return replace(problem, lines=lines), [warning]
    losers = same_package or bounded
    return _freed(problem, dict.fromkeys(map(_place, losers), winner), losers) if losers else None


def _may_force(problem: TargetProblem, line: Line, finding: Finding) -> bool:
    """Return whether other packages' bounds on a line's package may be ignored.

    They may not for the stack, nor where a package checks its bound when it is imported.
    """
    matrix = problem.judge.matrix
    is_enforced = any(line.name in matrix.catalog.package(name).enforces for name in finding.packages)
    is_bound = finding.id == finding_ids.LIBRARY_MISMATCH
    return is_bound and not (line.override or is_enforced or matrix.governs(line.name))


def _branch_that_moved_on(problem: TargetProblem, refused: Unsatisfied) -> Line | None:
    """Return a later list's line in the conflict that names no commit, if an earlier list has its package.

    Such a line meant the repository as it was when the list was written.
    """

    def candidates() -> Iterator[Line]:
        places = set(map(_place, problem.lines))
        for line in refused.lines:
            if line.git and not line.git.ref and _place(line) in places:
                earlier = (other for other in problem.lines if other.layer < line.layer)
                if any(other.name == line.name and not other.constraint for other in earlier):
                    yield line

    return next(candidates(), None)
