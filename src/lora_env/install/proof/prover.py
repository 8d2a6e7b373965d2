"""Import the stack, the trainer's imports and the listed packages, and then run the `start` commands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.environment.probes.attempts import Attempt, Outcome, Prober
from lora_env.environment.probes.import_test import Imports, stack_attempts
from lora_env.findings import Finding
from lora_env.install.proof.diagnosis import Diagnosis
from lora_env.install.proof.needs import Needs, needs_of
from lora_env.install.proof.result import Failure, Proof, Start
from lora_env.install.proof.starting import TIMEOUT_VARIABLE, run_start, start_seconds
from lora_env.install.proof.trainer import Trainer
from lora_env.install.selection import LockMatch
from lora_env.matrix.judge import TORCH
from lora_env.programs import exit_code_in_words
from lora_env.text import as_command, counted
from lora_env.values import Struct, replace

_ON_THE_GPU = "Run `lora-env sync` again on the machine that has the GPU and its driver, to try the rest."

_LOCK_THE_PROJECT = (
    "The lock does not hold the project itself. Install that, or run `lora-env lock` without --no-project, "
    "and then `lora-env sync`."
)


class Prover(Struct, frozen=True, kw_only=True, dict=True):
    """Makes the proof for one environment, into which a lock has been installed."""

    match: LockMatch
    trainer: Trainer
    python: Path
    environment: Environment
    versions: Mapping[str, Version]
    scratch: Path
    offline: bool
    announce: Callable[[str], None]

    @cached_property
    def _needs(self) -> Needs:
        return needs_of(self.trainer, self.match, self.environment)

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        return Diagnosis(self.match.judge.matrix, self._needs.path, self.versions, self.python)

    def run(self) -> Proof:
        files = self._needs.files
        digest = self.trainer.digest(files, self.environment, self.match)
        outcomes, imports = self._import()
        failed = [(each.attempt, self._failed_import(each)) for each in outcomes if each.error]
        is_stack_broken = any(attempt.is_of_stack and not self._is_excused(f) for attempt, f in failed)
        commands = () if is_stack_broken or self.trainer.is_elsewhere else self.trainer.start
        started = [self._start(words) for words in commands]
        if self.trainer.suggested_by:
            started = [(start, self._unless_left_out(failure)) for start, failure in started]
        starts = tuple(start for start, _ in started)

        # A real start outweighs the bare statements, which lack whatever the trainer does before them.
        has_started = bool(starts) and all(start.outcome == "passed" for start in starts)
        failures = [self._weighed(attempt, failure, has_started=has_started) for attempt, failure in failed]
        failures = _one_per_error([*(failure for _, failure in started if failure), *failures])
        return Proof(
            imported=imports.versions,
            starts=starts,
            evidence=self._evidence(outcomes, starts),
            findings=[*(failure.finding for failure in failures), *imports.findings],
            failures=[failure for failure in failures if failure.finding.severity == "error"],
            digest=digest,
            trainer_files=files,
        )

    def _import(self) -> tuple[list[Outcome], Imports]:
        """Make every import. Return the outcomes, and what those that worked say of the stack."""
        judge, needs = self.match.judge, self._needs
        stack = stack_attempts(self.versions, judge.matrix.catalog)
        covered = {attempt.package for attempt in stack}
        others = [attempt for attempt in needs.listed if attempt.package not in covered]
        parts = [", ".join(attempt.package for attempt in stack)]
        parts += ["what the trainer imports"] if needs.statements else []
        parts += ["the listed packages"] if others else []
        if what := "; ".join(filter(None, parts)):
            self.announce(f"Importing {what}")

        prober = Prober(self.python, self.match.lock.target.backend, self.scratch, start_seconds())
        outcomes, imports = prober.run([*stack, *needs.statements, *others]), Imports()
        for outcome in outcomes[: len(stack)]:
            if not outcome.error:
                imports.add(outcome, self.versions[outcome.attempt.package])
        if self.match.gpu_is_here and prober.sees_gpu is False:
            message = f"torch imports, but it does not see the {judge.target.gpu_names}"
            fix = "Check the GPU's driver."
            imports.findings.append(Finding(finding_ids.GPU_NOT_SEEN, "warning", (TORCH,), message, fix))
        return outcomes, imports

    def _failed_import(self, outcome: Outcome) -> Failure:
        attempt, name = outcome.attempt, outcome.attempt.package
        if attempt.is_trainers or not name:
            shown = replace(attempt, names=(*attempt.names[:3], "...")) if attempt.names[3:] else attempt
            what = f"the trainer's `{shown}` failed"
        else:
            what = f"importing {name} {self.versions[name]} failed"
        if outcome.deleted or outcome.hung:
            fix = "Install its package again, as `lora-env sync --reinstall` does."
            fix = fix if outcome.deleted else f"On a slow machine, set {TIMEOUT_VARIABLE} to more seconds."
            packages = (name,) if name else ()
            finding = Finding(finding_ids.IMPORT_FAILED, "error", packages, f"{what}: {outcome.error}", fix)
            return Failure(finding=finding, error=f"{name}: {outcome.error}")
        failure = self._diagnosis.failure(
            finding_ids.IMPORT_FAILED, what, name, outcome.error, outcome.traceback
        )
        return failure if outcome.traceback else replace(failure, error=f"{name}: {failure.error}")

    def _is_excused(self, failure: Failure) -> bool:
        """Return whether a failure only wants the GPU, on a machine without it, as in a `docker build`."""
        return failure.wants_gpu and not self.match.gpu_is_here and self.match.lock.target.backend != "cpu"

    def _weighed(self, attempt: Attempt, failure: Failure, *, has_started: bool) -> Failure:
        """Return a failed import as a warning, unless the trainer needs that import."""
        if self._lacks_project(failure):
            failure = replace(failure, finding=replace(failure.finding, fix=_LOCK_THE_PROJECT))
        finding = failure.finding
        if self._is_excused(failure):
            remark = "It got as far as asking for a GPU, and there is none here."
            return _as_warning(failure, f"{finding.message.splitlines()[0]}\n  {remark}", _ON_THE_GPU)
        if attempt.is_of_stack or (attempt.package in self.trainer.typed and attempt in self._needs.needed):
            return failure
        if has_started:
            remark = "The trainer starts all the same, so at most one of its features is lost."
        elif (failure.missing_name or failure.missing_module) in self._needs.patched:
            remark = "The trainer's own code seems to supply that. A `start` command would show it."
        elif attempt in self._needs.needed:
            return failure
        else:
            remark = "The trainer is not known to need it as it starts."
        return _as_warning(failure, f"{finding.message}\n  {remark}", finding.fix)

    def _start(self, words: tuple[str, ...]) -> tuple[Start, Failure | None]:
        """Run one `start` command, and return how it ended."""
        command, layout = as_command(list(words)), self.trainer.suggested_by
        source = (
            f", as the {layout} layout suggests (`start = []` in lora-env.toml turns this off)"
            if layout
            else ""
        )
        self.announce(f"Starting `{command}`{source}")

        def not_run(problem: str, fix: str, *, lacks_program: bool = False) -> tuple[Start, Failure]:
            finding = Finding(finding_ids.START_FAILED, "error", (), f"`{command}` {problem}", fix)
            return Start(words, "failed"), Failure(
                finding=finding, error=finding.message, lacks_program=lacks_program
            )

        try:
            root = self.trainer.code.root
            ending = run_start(words, self.python, self.environment.root, root, offline=self.offline)
        except (OSError, ValueError) as error:
            return not_run(f"cannot be run: {error}", "Correct `start` in the settings.", lacks_program=True)
        if ending.exit_code == 0:
            return Start(words, "passed"), None
        if ending.exit_code is None:
            fix = f"It has to end by itself, as --help does. If it is only slow, raise {TIMEOUT_VARIABLE}."
            return not_run(f"did not finish in {counted(start_seconds(), 'second')}", fix)

        # Python exits with 1 after an exception. With any other code, a traceback is of one that was caught.
        log = ending.output if ending.exit_code == 1 else ""
        what = f"`{command}` failed with {exit_code_in_words(ending.exit_code)}"
        failure = self._diagnosis.failure(
            finding_ids.START_FAILED, what, "", ending.last_line or "it printed nothing", log
        )
        if self._is_excused(failure):
            message = f"`{command}` got as far as asking for a GPU, and there is none here: {failure.error}"
            finding = Finding(finding_ids.GPU_NOT_SEEN, "note", (), message, _ON_THE_GPU)
            return Start(words, "asked-for-gpu"), replace(failure, finding=finding)
        fix = failure.finding.fix or "Correct the command under `start` in the settings, or what it runs."
        return Start(words, "failed"), replace(failure, finding=replace(failure.finding, fix=fix))

    def _unless_left_out(self, failure: Failure | None) -> Failure | None:
        """Return the failure of a suggested command, as a warning if it only lacks the project itself.

        A lock may leave the project itself out, for the user to install.
        """
        if failure and self._lacks_project(failure):
            return _as_warning(failure, failure.finding.message.partition("\n")[0], _LOCK_THE_PROJECT)
        return failure

    def _lacks_project(self, failure: Failure) -> bool:
        """Return whether what is missing is the project's own program, or a module in its `src` folder."""
        module = failure.missing_module.partition(".")[0]
        is_own = bool(module) and (self.trainer.code.root / "src" / module).is_dir()
        return not failure.provider and (failure.lacks_program or is_own)

    def _evidence(self, outcomes: list[Outcome], starts: tuple[Start, ...]) -> str:
        """Return exactly what was tried, and how much of it worked."""

        def share(group: list[Outcome], noun: str) -> str:
            working = sum(not (outcome.error or outcome.absent) for outcome in group)
            return ("" if working == len(group) else f"{working} of ") + counted(len(group), noun)

        stack = [each for each in outcomes if each.attempt.is_of_stack]
        statements = [each for each in outcomes if each.attempt.is_trainers]
        listed = outcomes[len(stack) + len(statements) :]
        parts = [f"imported {share(stack, 'package')} of the stack"] if stack else []
        parts += [f"imported {share(listed, 'module')} of listed packages"] if listed else []
        parts += [f"ran {share(statements, 'import statement')} of the trainer's"] if statements else []
        endings = {"passed": "passed", "asked-for-gpu": "got as far as asking for a GPU", "failed": "failed"}
        parts += [f"`{as_command(list(start.command))}` {endings[start.outcome]}" for start in starts]
        if not starts:
            why = "its settings are in another folder" if self.trainer.is_elsewhere else "the stack is broken"
            parts.append(
                f"no trainer was started, since {why if self.trainer.start else 'no `start` command is set'}"
            )
        return "; ".join(parts)


def _as_warning(failure: Failure, message: str, fix: str) -> Failure:
    return replace(failure, finding=replace(failure.finding, severity="warning", message=message, fix=fix))


def _one_per_error(failures: list[Failure]) -> list[Failure]:
    """Return the errors before the rest, and of those with the same exception only the first."""
    first: dict[str, Failure] = {}
    for failure in sorted(failures, key=lambda failure: failure.finding.severity != "error"):
        first.setdefault(failure.error, failure)
    return list(first.values())
