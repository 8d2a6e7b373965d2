"""Make imports in an environment's own Python, so that no failure hides another or is blamed on another."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import msgspec

from lora_env.environment.probes.child import run_child
from lora_env.matrix.judge import TORCH
from lora_env.programs import exit_code_in_words
from lora_env.values import Struct

TIMEOUT_SECONDS = 600
_MOST_SECOND_TRIES = 8
_PROBE = Path(__file__).parent / "in_venv" / "probe.py"


class Attempt(Struct, frozen=True):
    """One import to make."""

    module: str
    names: tuple[str, ...] = ()
    package: str = ""
    """The package that holds the module, if any does."""
    is_of_stack: bool = False
    """The package's version is asked for, and it may lack the inner module that `module` names."""
    is_trainers: bool = False
    """The trainer's own code has this statement, so it has to work after the trainer's other ones."""

    def __str__(self) -> str:
        return f"from {self.module} import {', '.join(self.names)}" if self.names else f"import {self.module}"


class Outcome(Struct, frozen=True, kw_only=True):
    """What came of one import."""

    attempt: Attempt
    version: str = ""
    absent: bool = False
    """The package has no module of this name."""
    error: str = ""
    traceback: str = ""
    deleted: bool = False
    """The error is that an installed file is gone."""
    hung: bool = False


class Prober(Struct):
    """Makes imports in child processes of one Python. It takes one process if none of them fails."""

    python: Path
    backend: str
    scratch: Path
    seconds: float = TIMEOUT_SECONDS
    """The time that one import may take."""
    sees_gpu: bool | None = None
    """This says whether torch found a GPU. It is None if torch was not asked."""

    def run(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        """Return the outcome of each import, in order.

        After a crash or a hang a new process goes on with the rest. An import can fail through the fault of
        an earlier one, which left a module half made, so a failure is tried again without the others.
        If torch comes first and crashes or hangs, that is the only outcome, since the rest would too.
        """
        outcomes: list[Outcome] = []
        first_in_process = set()
        while len(outcomes) < len(attempts):
            rest = attempts[len(outcomes) :]
            # One hang is enough to know, and each further statement would take as long.
            if hang := next((o for o in outcomes if o.hung and o.attempt.package == rest[0].package), None):
                outcomes.append(Outcome(attempt=rest[0], error=hang.error, hung=True))
                continue
            first_in_process.add(len(outcomes))
            outcomes += self._in_one_process(rest)
            first = outcomes[0]
            if first.attempt.package == TORCH and first.error and not (first.traceback or first.deleted):
                return [first]
        confirmed: set[str] = set()
        tries_left = _MOST_SECOND_TRIES
        for place, outcome in enumerate(outcomes):
            is_certain = place in first_in_process or outcome.hung or outcome.error in confirmed
            if outcome.error and not is_certain and tries_left:
                tries_left -= 1
                outcomes[place] = self._again(outcome, outcomes[:place])
            if outcomes[place].traceback:
                confirmed.add(outcomes[place].error)
        return outcomes

    def _again(self, failed: Outcome, earlier: list[Outcome]) -> Outcome:
        """Repeat an import in a new process. One of the trainer's follows those of them that worked."""
        working = [o.attempt for o in earlier if o.attempt.is_trainers and not o.error]
        attempts = [*(working if failed.attempt.is_trainers else ()), failed.attempt]
        outcomes = self._in_one_process(attempts)
        return outcomes[-1] if len(outcomes) == len(attempts) else failed

    def _in_one_process(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        """Return the outcomes up to the import in which the process ended, if it ended early."""
        listing, output = self.scratch / "imports.json", self.scratch / "imports.jsonl"
        listing.write_text(json.dumps([(a.module, a.names, a.is_of_stack) for a in attempts]), "utf-8")
        output.write_bytes(b"")
        command: list[str | Path] = [self.python, "-I", _PROBE, listing, output, self.backend]

        def lines_left() -> int:
            return len(attempts) + 1 - output.read_bytes().count(b"\n")

        ending = run_child(command, self.scratch, self.seconds, steps_left=lines_left, own_group=False)
        results = [json.loads(line) for line in output.read_text("utf-8").split("\n")[:-1]]
        if len(results) > len(attempts):
            self.sees_gpu = results[-1]["gpu"] if self.sees_gpu is None else self.sees_gpu
        elif ending.exit_code is None:
            results.append({"error": f"it did not finish in {self.seconds:g} seconds", "hung": True})
        else:
            error = f"Python stopped with {exit_code_in_words(ending.exit_code)}. {ending.last_line[:500]}"
            results.append({"error": error.strip()})
        return [
            msgspec.convert({**result, "attempt": attempt}, Outcome)
            for attempt, result in zip(attempts, results, strict=False)
        ]
