"""Make a new lock for one problem: resolve it, mend its imports, and put the result before the judge."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from lora_env.findings import Finding, errors_in
from lora_env.imports.findings import evidence_of, findings_of
from lora_env.lockfile.model import NO_FLAVOUR, Lock, LockedPackage
from lora_env.matrix.judge import TORCH
from lora_env.resolve.behind import far_behind
from lora_env.resolve.fetch.modules import ModuleReader
from lora_env.resolve.fetch.sdists import SourceReader
from lora_env.resolve.holds.carrying import one_per_package, standing_holds, still_true
from lora_env.resolve.holds.linking import LinkingReader
from lora_env.resolve.holds.repair import Held, ImportRepair, with_holds
from lora_env.resolve.preferences import preferences
from lora_env.resolve.problem import TargetProblem
from lora_env.resolve.request import NO_IMPORT_CHECK, LockResult, TargetRequest
from lora_env.resolve.resolution import Resolution, resolve
from lora_env.resolve.root_requirements import ASKED, IMPORTED, merge
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.resolve.stacks.refusals import Unsatisfied, refusal
from lora_env.resolve.zluda import locked_zluda
from lora_env.values import Struct, replace


class NewLock(Struct, frozen=True):
    """All that goes into a new lock, apart from the problem, which `--loosen` varies."""

    request: TargetRequest
    existing: Lock | None
    may_compile: bool
    reader: SourceReader
    modules: ModuleReader
    announce: Callable[[str], None]

    def make(self, problem: TargetProblem, ranking: Ranking) -> LockResult:
        """Return the lock, or raise `Unsatisfied`."""
        judge, trainer_code = problem.judge, self.request.trainer_code
        held = self._first_resolution(problem, ranking)
        if errors := errors_in(judge.findings(held.resolution.solution.builds, whole=True)):
            raise refusal(ranking, errors)
        if trainer_code:
            reader = LinkingReader(self.modules, judge.target, trainer_code(), has_every_package=True)
            held = ImportRepair(problem, self._resolve_or_refuse, reader, self.announce).run(held)

        resolution, lock = held.resolution, self._lock_of(problem, held)
        findings: list[Finding] = judge.findings(resolution.solution.builds, whole=True)
        findings += [*resolution.solution.warnings(), *resolution.notes]
        findings += far_behind(resolution.solution, {hold.package for hold in lock.holds})
        imports_read = NO_IMPORT_CHECK
        if held.imports:
            findings += findings_of(held.imports.walk, judge.target, judge.matrix.catalog)
            imports_read = evidence_of(held.imports.walk, held.imports.packages.unread)
        why = problem.keep_reason.value if lock.stack and lock.stack == problem.keep else resolution.why
        return LockResult(lock, why, findings, imports_read)

    def _first_resolution(self, problem: TargetProblem, ranking: Ranking) -> Held:
        """Resolve under the holds that real starts have called for.

        An earlier one gives way if the list now contradicts it. The next start shows whether it was needed.
        """
        given = tuple(self.request.holds or ())
        standing = standing_holds(self.existing, self.request.upgrade_packages)
        if earlier := tuple(hold for hold in standing if hold.from_start):
            with contextlib.suppress(Unsatisfied):
                holds = (*earlier, *given)
                held = Held(self._resolve(with_holds(problem, holds)), holds)
                if all(hold.caller in ("", *held.resolution.solution.chosen) for hold in earlier):
                    return held
        return Held(self._resolve(with_holds(problem, given), None if given else ranking), given)

    def _resolve(self, problem: TargetProblem, ranking: Ranking | None = None) -> Resolution:
        request, inputs = self.request, self.request.inputs
        kept, shared = preferences(request, self.existing, problem.judge.matrix.catalog)
        return resolve(
            problem,
            ranking or problem.ranking(merge(problem.lines), adds_torchvision=inputs.adds_torchvision),
            inputs,
            self.modules.fetcher,
            self.reader,
            kept=kept,
            shared=shared,
            may_compile=self.may_compile,
            upgrade=request.upgrade,
            upgrade_packages=request.upgrade_packages,
        )

    def _resolve_or_refuse(self, problem: TargetProblem) -> Resolution:
        """Resolve a problem with holds, and raise `Unsatisfied` unless the judge accepts the result."""
        resolution = self._resolve(problem)
        if errors := errors_in(problem.judge.findings(resolution.solution.builds, whole=True)):
            raise Unsatisfied(errors, [])
        return resolution

    def _lock_of(self, problem: TargetProblem, held: Held) -> Lock:
        judge, solution = problem.judge, held.resolution.solution
        builds, target = solution.builds, judge.target
        stack = judge.stack(builds.get(TORCH))
        flavour = judge.flavour(TORCH, builds[TORCH]) if TORCH in builds else None
        has_zluda = target.backend == "zluda" and TORCH in builds
        zluda = locked_zluda(judge.matrix, target, stack) if has_zluda else None
        added = {hold.package for hold in held.holds if not hold.bound}
        packages = tuple(_as_imported(p) if p.name in added else p for p in solution.locked(self.announce))
        if self.request.inputs.leaves_project_out:
            packages = tuple(package for package in packages if not package.is_project)
        # A package that was held stays at its version like any other, and so its reason is kept too.
        standing = [
            hold for hold in standing_holds(self.existing, self.request.upgrade_packages) if hold.bound
        ]
        carried = still_true(standing, self.existing, packages) if self.existing else []
        return Lock(
            target=replace(self.request.as_written(target), zluda=zluda.version if zluda else None),
            stack=stack.id if stack else None,
            flavour=flavour.name if flavour else NO_FLAVOUR,
            inputs=self.request.locked_inputs,
            packages=packages,
            left_out=tuple(sorted({name for f in problem.findings for name in f.packages} - {TORCH})),
            zluda=zluda,
            unlisted=judge.unlisted(builds),
            holds=one_per_package([*carried, *held.holds], packages),
            no_import_check=not self.request.trainer_code,
        )


def _as_imported(package: LockedPackage) -> LockedPackage:
    """Return an added package with the true cause of its presence, since the user did not ask for it."""
    return replace(
        package, needed_by=tuple(IMPORTED if name == ASKED else name for name in package.needed_by)
    )
