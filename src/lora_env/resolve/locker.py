"""From inputs and a target to a lock that the judge accepts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import cache, partial
from typing import TYPE_CHECKING

from packaging.version import Version

from lora_env import finding_ids
from lora_env.credentials import redacted
from lora_env.distributions.metadata import allows_python
from lora_env.errors import Refusal
from lora_env.findings import Finding, errors_in
from lora_env.lockfile.model import NO_FLAVOUR, Lock, LockedInputs
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.project.inputs import Inputs
from lora_env.resolve import reuse
from lora_env.resolve.fetch.once import Once
from lora_env.resolve.fetch.workers import Workers
from lora_env.resolve.loosening import loosened, loosening_advice, moves
from lora_env.resolve.problem import TargetProblem, problem_for
from lora_env.resolve.root_requirements import merge
from lora_env.resolve.stacks.ranking import needs_torch
from lora_env.resolve.stacks.refusals import UnknownPackage, Unsatisfied, no_fitting_torch, refusal
from lora_env.resolve.zluda import locked_zluda
from lora_env.target import Target, numbers
from lora_env.values import Struct, asdict, field, replace

if TYPE_CHECKING:
    from lora_env.index.sources import Sources
    from lora_env.resolve.fetch.fetcher import Fetcher
    from lora_env.resolve.fetch.sdists import SourceReader

_TARGETS_AT_ONCE = 12


class TargetRequest(Struct, frozen=True, kw_only=True):
    inputs: Inputs
    target: Target
    python_is_open: bool = False
    """The Python is only this machine's, and another may be taken if the pins have no wheels for it."""
    driver_is_detected: bool = False
    """It guides the choice but is not written down, so that the lock does not change with it."""
    existing: Callable[[Target], Lock | None] = lambda target: None
    upgrade: bool = False
    upgrade_packages: frozenset[str] = frozenset()
    shared: Mapping[str, Version] = field(default_factory=dict)
    installed: Mapping[str, Version] | None = None
    """For `--reuse`: what the environment holds."""

    def as_written(self, target: Target) -> Target:
        return replace(target, driver=None) if self.driver_is_detected else target


class LockResult(Struct, frozen=True):
    lock: Lock
    why: str
    findings: list[Finding]


def _is_fresh(lock: Lock, inputs: Inputs, judge: Judge) -> bool:
    errors = errors_in(judge.findings(lock.builds, whole=True))
    return lock.inputs.digest == inputs.digest and not lock.edited and not errors


class Locker(ExitStack):
    """The network's libraries are imported on first use, so that a refusal or a fresh lock is quick."""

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
        """For further targets, which are begun if this one has to wait for the network."""

    @property
    def fetcher(self) -> Fetcher:
        return self._once("supply", self._new_fetcher)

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

    def lock(self, request: TargetRequest) -> LockResult:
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
        if existing and unchanged and problem.keep == existing.stack and _is_fresh(existing, inputs, own):
            lock = replace(existing, inputs=_locked_inputs(inputs), unlisted=own.unlisted(existing.builds))
            outcome = LockResult(lock, problem.keep_reason.value, own.findings(lock.builds))
        else:
            attempt = partial(self._attempt, request, existing, may_compile)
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
                raise
        findings = [*problem.findings, *(moves(problem, outcome.lock) if inputs.loosen else ())]
        if request.installed is not None:
            findings += reuse.outcome_of(outcome.lock, request.installed, judge)
        if inputs.note:
            findings.append(Finding(finding_ids.PRESET, "note", (), inputs.note))
        return replace(outcome, findings=[*findings, *outcome.findings])

    def _attempt(
        self, request: TargetRequest, existing: Lock | None, may_compile: bool, problem: TargetProblem
    ) -> LockResult:
        judge, inputs = problem.judge, request.inputs
        asked = merge(problem.lines)
        ranking = problem.ranking(asked, adds_torchvision=inputs.adds_torchvision)
        certain = needs_torch(judge, asked)
        if certain and (ranking.unranked or ranking.flavour) and not any(ranking.fitting()):
            raise no_fitting_torch(ranking)
        if certain and judge.target.zluda:
            self.matrix.zluda.release(judge.target.zluda)  # An unknown release is refused before any request.

        fetcher = self.fetcher
        from lora_env.resolve.resolution import resolve

        self._announce_once(f"Resolving {inputs.description} for {judge.target}")
        kept = {
            package.name: package
            for package in (existing.packages if existing else ())
            if package.name not in request.upgrade_packages and package.name not in (request.installed or ())
        }
        found, notes = resolve(
            problem,
            ranking,
            inputs,
            fetcher,
            self.reader,
            kept=kept,
            shared={**request.shared, **(request.installed or {})},
            may_compile=may_compile,
            upgrade=request.upgrade,
            upgrade_packages=request.upgrade_packages,
        )
        builds, target = found.solution.builds, judge.target
        findings = judge.findings(builds, whole=True)
        if errors_in(findings):
            raise refusal(ranking, errors_in(findings))
        stack = judge.stack(builds.get(TORCH))
        flavour = judge.flavour(TORCH, builds[TORCH]) if TORCH in builds else None
        zluda = (
            locked_zluda(self.matrix, target, stack)
            if target.backend == "zluda" and TORCH in builds
            else None
        )
        left_out = {name for finding in problem.findings for name in finding.packages} - {TORCH}
        lock = Lock(
            target=replace(request.as_written(target), zluda=zluda.version if zluda else None),
            stack=stack.id if stack else None,
            flavour=flavour.name if flavour else NO_FLAVOUR,
            inputs=_locked_inputs(inputs),
            packages=found.solution.locked(self._announce),
            left_out=tuple(sorted(left_out)),
            zluda=zluda,
            unlisted=judge.unlisted(builds),
        )
        why = problem.keep_reason.value if stack and stack.id == problem.keep else found.why
        return LockResult(lock, why, [*findings, *found.solution.warnings(), *notes])


def _check_python(inputs: Inputs, target: Target, *, is_open: bool) -> None:
    """A project's `requires-python` always guides the choice, but binds only its own requirements."""
    needed = inputs.wanted.python
    if needed and (is_open or inputs.python_is_binding) and not allows_python(needed, target.python):
        message = f"pyproject.toml needs Python {needed}, not {target.python}"
        fix = "Pass another --python."
        raise Refusal([Finding(finding_ids.PYTHON_UNSUPPORTED, "error", (), message, fix)])


def _locked_inputs(inputs: Inputs) -> LockedInputs:
    recipe = replace(inputs.recipe, packages=tuple(map(redacted, inputs.recipe.packages)))
    return LockedInputs(
        digest=inputs.digest, index_url=redacted(inputs.wanted.index_url or ""), **asdict(recipe)
    )
