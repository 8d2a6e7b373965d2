"""Repair a lock with which the trainer does not start: hold the culprit back, lock again, and try again."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import LoraEnvError, OutsideError, Refusal
from lora_env.findings import Finding
from lora_env.install.proof.result import Failure
from lora_env.install.selection import LockMatch
from lora_env.lockfile.changes import changes
from lora_env.lockfile.folder import LockFolder
from lora_env.lockfile.model import Hold, Lock, LockedPackage
from lora_env.machine.targets import ResolvedTarget
from lora_env.matrix.judge import TORCH
from lora_env.operations.steps.choosing import ChoiceListener
from lora_env.operations.steps.locking import LockJob, resolve_jobs, save_lock
from lora_env.operations.steps.origin import LockOrigin, is_shipped
from lora_env.operations.steps.proving import Trial
from lora_env.operations.workspace import Workspace
from lora_env.resolve.holds.after_start import OtherReleases, free_packages
from lora_env.resolve.locker import Locker
from lora_env.resolve.request import LockResult
from lora_env.values import replace

MOST_INSTALLS = 5
_MOST_LOCKS = 15
_MOST_BOUNDS_OF_A_PACKAGE = 3


class StartRepair:
    """The repair of one lock. The lock's file changes only once another lock has passed the proof."""

    def __init__(
        self,
        workspace: Workspace,
        origin: LockOrigin,
        listener: ChoiceListener,
        fit: Callable[[Path, Lock], LockMatch],
        install: Callable[[LockMatch], Trial],
        *,
        import_check: bool,
    ) -> None:
        self._workspace = workspace
        self._origin = origin
        self._listener = listener
        self._fit = fit
        self._install = install
        self._import_check = import_check
        self._locks_left = _MOST_LOCKS
        self._seen = [origin.lock.builds]
        self._tried: list[str] = []
        self._obstacles: list[Finding] = []

    def with_advice(self, failed: Trial, *, is_forbidden: bool) -> Trial:
        """Return a failed trial, whose first error advises `--repair` if that could help."""
        if not self._could_help(failed):
            return failed
        first = failed.failures[0].finding
        where = ", without --locked or --wheels," if is_forbidden else ""
        advice = (
            f"`lora-env sync --repair`{where} looks for versions that work together, and changes the lock."
        )
        findings = [
            replace(f, fix=f"{f.fix} {advice}".strip()) if f is first else f for f in failed.result.findings
        ]
        return replace(failed, result=replace(failed.result, findings=findings))

    def run(self, failed: Trial, *, is_new: bool) -> Trial:
        """Return the trial of a repaired lock, or else the failed one with a note of what was tried.

        A lock that `is_new` has just had its imports read. For any other, reading them is the first try.
        """
        found = None
        if self._could_help(failed):
            workspace, origin = self._workspace, self._origin
            open_sources = partial(workspace.open_sources, origin.index_url, origin.logins)
            try:
                with Locker(workspace.matrix, open_sources, self._listener.progress) as locker:
                    found = self._search(locker, failed, (), reads_first=self._import_check and not is_new)
            except OutsideError as error:
                self._obstacles += error.findings
        if found is None:
            return replace(
                failed, result=replace(failed.result, findings=[*failed.result.findings, *self._notes()])
            )
        result, trial = found
        saved = save_lock(self._workspace, self._folder, self._job, result)
        self._listener.locked(saved)
        if (
            not failed.refusal
        ):  # The first trial's packages went in, and the later one added only its changes.
            first, later = failed.result.plan, trial.result.plan
            names = {package.name for package in (*first.install, *later.install)}
            plan = replace(later, install=[p for p in result.lock.packages if p.name in names])
            trial = replace(trial, result=replace(trial.result, plan=plan))
        return replace(trial, match=replace(trial.match, path=saved.path))

    @cached_property
    def _folder(self) -> LockFolder:
        """The lock's folder as if it held this lock alone, since a copy of it may lie there too."""
        folder = LockFolder(self._origin.path.parent)
        folder.locks = {folder.path / self._origin.path.name: self._origin.lock}
        return folder

    @cached_property
    def _job(self) -> LockJob:
        inputs = self._origin.trusted_inputs
        assert inputs
        return LockJob(ResolvedTarget(self._origin.lock.target, "as in the lock", False, False, ()), inputs)

    @property
    def _can_lock(self) -> bool:
        return bool(self._origin.trusted_inputs) and not is_shipped(self._origin.path)

    def _free(self, lock: Lock) -> dict[str, LockedPackage]:
        return free_packages(lock, self._job.inputs.wanted.lines, self._workspace.matrix.catalog)

    def _could_help(self, failed: Trial) -> bool:
        """Return whether the list is here, and each failure has a package that may be moved or added."""
        if not self._can_lock:
            return False
        free = self._free(failed.match.lock)
        return all(
            any(name in free for name in failure.suspects)
            or self._dependencies(failure, failed.match.lock)
            or self._known_provider(failure)
            for failure in failed.failures
        )

    def _known_provider(self, failure: Failure) -> str:
        """Return the package that, by the matrix, provides a module that is in no installed package."""
        is_absent = failure.missing_module and not failure.provider
        return (self._workspace.matrix.catalog.provider_of(failure.missing_module) or "") if is_absent else ""

    def _dependencies(self, failure: Failure, lock: Lock) -> list[LockedPackage]:
        """Return the free dependencies of the package that failed, if one of them may be the cause."""
        free = self._free(lock).values() if failure.may_be_a_dependency else ()
        return [package for package in free if failure.provider in package.needed_by]

    def _search(
        self, locker: Locker, failed: Trial, holds: tuple[Hold, ...], *, reads_first: bool = False
    ) -> tuple[LockResult, Trial] | None:
        """Try each way to mend the first failure. A way that gets past it is kept for the next failure."""
        failure = failed.failures[0]
        self._listener.progress(f"The trainer does not start: {failure.finding.message}")
        ways = self._ways(
            OtherReleases(locker.modules, failed.match.lock, self._job.inputs.wanted.lines), failure
        )
        for way in itertools.chain([()] if reads_first else [], ways):
            if len(self._tried) == MOST_INSTALLS or not self._locks_left:
                break
            result = self._lock((*holds, *way), failed.match.lock if way else None)
            trial = self._try(result.lock, failed.match) if result else None
            if result is None or trial is None:
                continue
            if not trial.failures:
                return result, trial
            is_past_it = all(later.error != failure.error for later in trial.failures)
            if (
                is_past_it
                and self._could_help(trial)
                and (found := self._search(locker, trial, (*holds, *way)))
            ):
                return found
        return None

    def _ways(self, releases: OtherReleases, failure: Failure) -> Iterator[tuple[Hold, ...]]:
        """Yield the holds that might mend a failure, likeliest first."""
        lock, free = releases.lock, self._free(releases.lock)
        wanted = ".".join(filter(None, (failure.missing_module, failure.missing_name)))
        use = f"uses {wanted}" if wanted else failure.refused_keyword and f"passes {failure.refused_keyword}"
        caller = failure.caller if use else failure.provider or failure.caller
        who = f"{caller} {lock.builds[caller]}" if caller in lock.builds else "the trainer"
        reason = f"{who} {use}" if use else f"{who} did not start ({failure.error.partition(':')[0][:60]})"
        hold = partial(Hold, caller=caller, reason=reason, from_start=True)

        if (package := self._known_provider(failure)) in free:
            bounds = releases.bounds(free[package], caller, (failure.missing_module, ""))
            yield from ((hold(package=package, bound=bound),) for bound in _first_few(bounds))
        elif package and package not in lock.builds:
            yield (hold(package=package),)
        days = ((p.name, releases.of_the_day(p, caller)) for p in self._dependencies(failure, lock))
        if of_its_day := tuple(hold(package=name, bound=f"<={version}") for name, version in days if version):
            yield of_its_day
        for name in (name for name in failure.suspects if name in free):
            other = next(
                (party for party in (failure.caller, failure.provider) if party not in ("", name)), ""
            )
            missing = (failure.missing_module, failure.missing_name) if name == failure.provider else ("", "")
            bounds = releases.bounds(free[name], other, missing, may_be_a_slip=not failure.refused_keyword)
            yield from ((hold(package=name, bound=bound),) for bound in _first_few(bounds))

    def _lock(self, holds: tuple[Hold, ...], same_torch_as: Lock | None) -> LockResult | None:
        """Return the lock under these holds, unless there is none, it was tried, or it changes torch."""
        self._locks_left -= 1
        (result,) = resolve_jobs(
            self._workspace,
            self._folder,
            [self._job],
            self._listener,
            import_check=self._import_check,
            holds=holds,
        )
        if isinstance(result, OutsideError):
            raise result
        if isinstance(result, LoraEnvError):
            if not holds:  # The list itself is refused, and a further hold would not change that.
                self._obstacles += result.findings
                self._locks_left = 0
            return None
        builds = result.lock.builds
        if builds in self._seen or (same_torch_as and same_torch_as.builds.get(TORCH) != builds.get(TORCH)):
            return None
        self._seen.append(builds)
        return result

    def _try(self, lock: Lock, before: LockMatch) -> Trial | None:
        """Install and prove a lock. Return None if it is not for this machine or cannot be installed."""
        match = self._fit(self._origin.path, lock)
        if match.errors:
            return None
        self._tried.append(
            ", ".join(line.removeprefix("~ ") for line in changes(before.lock.packages, lock.packages))
        )
        self._listener.progress(f"Trying again with {self._tried[-1]}")
        try:
            return self._install(match)
        except Refusal:
            return None

    def _notes(self) -> list[Finding]:
        """Return why the lock was not repaired."""
        if self._tried:
            message = f"these changes did not help, so the lock stays as it was: {'; '.join(self._tried)}"
        elif is_shipped(self._origin.path):
            message = "this lock comes with lora-env, and only a project's own is repaired"
        elif not self._can_lock:
            message = "the lock cannot be repaired without the list that it was made from"
        else:
            message = (
                "no change of a package was found that could help. Your own pins and torch are never moved"
            )
        obstacles = [replace(finding, severity="warning") for finding in self._obstacles]
        return [*obstacles, Finding(finding_ids.NOT_REPAIRED, "note", (), message)]


def _first_few(bounds: Iterator[str]) -> Iterator[str]:
    """Yield the first few different bounds. Each is worked out only if the one before it did not help."""
    seen: set[str] = set()
    for bound in bounds:
        if bound not in seen:
            seen.add(bound)
            yield bound
        if len(seen) == _MOST_BOUNDS_OF_A_PACKAGE:
            return
