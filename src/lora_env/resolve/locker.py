"""Lock one target: keep its lock if that is fresh, and else settle the Python and resolve a new one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache, partial
from typing import TYPE_CHECKING

from lora_env import finding_ids
from lora_env.distributions.metadata import allows_python
from lora_env.errors import Refusal
from lora_env.findings import Finding, errors_in
from lora_env.lockfile.model import Lock
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.project.inputs import Inputs
from lora_env.resolve import reuse
from lora_env.resolve.fetch.once import Once
from lora_env.resolve.fetch.workers import Workers
from lora_env.resolve.loosening import loosened, loosening_advice, moves
from lora_env.resolve.overrides import overriding
from lora_env.resolve.problem import TargetProblem, problem_for
from lora_env.resolve.request import NO_IMPORT_CHECK, LockResult, TargetRequest
from lora_env.resolve.root_requirements import merge
from lora_env.resolve.stacks.ranking import needs_torch
from lora_env.resolve.stacks.refusals import UnknownPackage, Unsatisfied, no_fitting_torch
from lora_env.target import Target, numbers
from lora_env.values import replace

if TYPE_CHECKING:
    from lora_env.index.sources import Sources
    from lora_env.resolve.fetch.fetcher import Fetcher
    from lora_env.resolve.fetch.modules import ModuleReader
    from lora_env.resolve.fetch.sdists import SourceReader

_TARGETS_AT_ONCE = 12


def _is_fresh(lock: Lock, request: TargetRequest, judge: Judge) -> bool:
    """Return whether an existing lock still answers the request, so that nothing need be fetched or read."""
    if request.holds is not None or (lock.no_import_check and request.trainer_code):
        return False
    errors = errors_in(judge.findings(lock.builds, whole=True))
    return lock.inputs.digest == request.inputs.digest and not lock.edited and not errors


class Locker(ExitStack):
    """Locks the targets of one command, which share its connections, caches and threads.

    The network's libraries are imported on first use, so that a refusal or a fresh lock is quick.
    """

    def __init__(
        self, matrix: Matrix, open_sources: Callable[[], Sources], announce: Callable[[str], None]
    ) -> None:
        super().__init__()
        self.matrix = matrix
        self._open_sources = open_sources
        self._announce = announce
        self._announce_once = cache(announce)
        self._judge = cache(partial(Judge, matrix))
        self._once = Once()
        self.others = self.enter_context(closing(Workers(_TARGETS_AT_ONCE)))
        """The threads that lock further targets. They start only if the first has to wait for the network."""

    @property
    def fetcher(self) -> Fetcher:
        return self._once("fetcher", self._new_fetcher)

    def _new_fetcher(self) -> Fetcher:
        from lora_env.resolve.fetch.fetcher import Fetcher

        fetcher = self.enter_context(closing(Fetcher(self.matrix, self.enter_context(self._open_sources()))))
        fetcher.sources.http.before_request.append(self.others.start)
        return fetcher

    @property
    def reader(self) -> SourceReader:
        from lora_env.resolve.fetch.sdists import SourceReader

        sources = self.fetcher.sources
        return self._once(
            "reader", lambda: self.enter_context(closing(SourceReader(sources, self._announce)))
        )

    @property
    def modules(self) -> ModuleReader:
        from lora_env.resolve.fetch.modules import ModuleReader

        fetcher, reader = self.fetcher, self.reader
        return self._once("modules", lambda: self.enter_context(closing(ModuleReader(fetcher, reader))))

    def lock(self, request: TargetRequest) -> LockResult:
        """Return the target's lock. If no Python was named, another is taken where this one has no wheels."""
        if not request.python_is_open:
            return self._lock(request, may_compile=True)
        target = request.target
        try:
            return self._lock(request, may_compile=False)
        except Refusal as refused:
            if not any(finding.id == finding_ids.PYTHON_UNSUPPORTED for finding in refused.findings):
                raise
            first = refused
        reason = next(finding for finding in first.findings if finding.id == finding_ids.PYTHON_UNSUPPORTED)
        pythons = {python for stack in self.matrix.stacks(target.platform) for python in stack.pythons}
        closest = None
        for python in sorted(pythons - {target.python}, key=numbers, reverse=True):
            try:
                outcome = self._lock(
                    replace(request, target=replace(target, python=python)), may_compile=False
                )
            except Refusal as refused:
                if not any(finding.id == finding_ids.PYTHON_UNSUPPORTED for finding in refused.findings):
                    closest = closest or refused
                continue
            message = f"locked for Python {python}, the newest that fits, since {reason.message}"
            return replace(
                outcome,
                findings=[Finding(finding_ids.PYTHON_CHANGED, "note", (), message), *outcome.findings],
            )
        if closest:
            raise closest
        return self._lock(request, may_compile=True)

    def _lock(self, request: TargetRequest, *, may_compile: bool) -> LockResult:
        """Return the lock for exactly the request's Python."""
        inputs, target = request.inputs, request.target
        _check_python(inputs, target, is_open=not may_compile)
        existing = request.existing(request.as_written(target))
        existing = None if request.upgrade else existing
        if existing and "zluda" not in request.upgrade_packages:
            target = replace(target, zluda=target.zluda or existing.target.zluda)
        judge = self._judge(target)
        problem = problem_for(judge, inputs.wanted)
        if existing and TORCH not in request.upgrade_packages:
            problem = replace(problem, keep=existing.stack)
        if request.installed is not None:
            problem = reuse.preferring(problem, request.installed)

        unchanged = existing and not request.upgrade_packages and existing.target.zluda == target.zluda
        own = Judge(existing.with_its_facts(self.matrix), target) if existing else judge
        if existing and unchanged and problem.keep == existing.stack and _is_fresh(existing, request, own):
            lock = replace(existing, inputs=request.locked_inputs, unlisted=own.unlisted(existing.builds))
            outcome = LockResult(
                lock, problem.keep_reason.value, own.findings(lock.builds), _imports_not_read(lock)
            )
        else:
            attempt = partial(overriding, partial(self._attempt, request, existing, may_compile))
            try:
                outcome = (
                    loosened(problem, attempt, adds_torchvision=inputs.adds_torchvision)
                    if inputs.loosen
                    else attempt(problem)
                )
            except Unsatisfied as refused:
                is_hopeless = any(
                    f.id == finding_ids.HASH_MISMATCH or isinstance(f, UnknownPackage)
                    for f in refused.findings
                )
                if not (inputs.loosen or is_hopeless) and any(line.specifier for line in refused.lines):
                    refused.details += tuple(
                        loosening_advice(problem, adds_torchvision=inputs.adds_torchvision)
                    )
                if extra := inputs.reading.backend_extra:
                    refused.details += (
                        f"The extra {extra} was taken for this target. --no-backend-extra leaves it out.",
                    )
                raise
        findings = [*problem.findings, *(moves(problem, outcome.lock) if inputs.loosen else ())]
        if request.installed is not None:
            findings += reuse.outcome_of(outcome.lock, request.installed, judge)
        findings += inputs.findings
        return replace(outcome, findings=[*findings, *outcome.findings])

    def _attempt(
        self, request: TargetRequest, existing: Lock | None, may_compile: bool, problem: TargetProblem
    ) -> LockResult:
        """Resolve a problem. What the matrix alone rules out is refused before any request is made."""
        judge, requirements = problem.judge, merge(problem.lines)
        ranking = problem.ranking(requirements, adds_torchvision=request.inputs.adds_torchvision)
        if needs_torch(judge, requirements):
            if (ranking.unranked or ranking.flavour) and not any(ranking.fitting()):
                raise no_fitting_torch(ranking)
            if judge.target.zluda:
                self.matrix.zluda.release(judge.target.zluda)  # This refuses an unknown release.

        from lora_env.resolve.new_lock import NewLock  # It loads resolvelib and httpx.

        self._announce_once(f"Resolving {request.inputs.description} for {judge.target}")
        new_lock = NewLock(request, existing, may_compile, self.reader, self.modules, self._announce_once)
        return new_lock.make(problem, ranking)


def _imports_not_read(lock: Lock) -> str:
    return NO_IMPORT_CHECK if lock.no_import_check else "not read, since the lock is unchanged"


def _check_python(inputs: Inputs, target: Target, *, is_open: bool) -> None:
    """Refuse a Python that the project's `requires-python` excludes.

    If the user named the Python, that applies only where the requirements come from the same pyproject.toml.
    """
    needed = inputs.wanted.python
    if needed and (is_open or inputs.python_is_binding) and not allows_python(needed, target.python):
        message = f"pyproject.toml needs Python {needed}, not {target.python}"
        fix = "Pass another --python."
        raise Refusal([Finding(finding_ids.PYTHON_UNSUPPORTED, "error", (), message, fix)])
