"""What `sync` gives to a proof, and what it has after one."""

from __future__ import annotations

from pathlib import Path

from lora_env.errors import Refusal
from lora_env.install.proof.result import Failure
from lora_env.install.proof.trainer import Trainer
from lora_env.install.selection import LockMatch
from lora_env.install.sync_base import SyncResult
from lora_env.matrix.judge import TORCH
from lora_env.operations.steps.origin import LockOrigin
from lora_env.operations.workspace import Workspace
from lora_env.project.lines import COMMAND_LINE
from lora_env.project.start import StartCommands
from lora_env.values import Struct


class Trial(Struct, frozen=True):
    """One lock, and what came of installing and proving it."""

    match: LockMatch
    result: SyncResult
    refusal: Refusal | None = None
    """This is set if the proof failed and the environment was therefore left as it was."""

    @property
    def failures(self) -> list[Failure]:
        return self.result.proof.failures if self.result.proof else []


def trainer_of(workspace: Workspace, origin: LockOrigin) -> Trainer:
    """Return the trainer of the lock's project.

    A lock that the user only names may have come with a stranger's settings beside it. So commands are run
    only for the project in which the user stands.
    """
    lines = origin.inputs.wanted.lines if origin.inputs else ()
    # A lock without torch is for something other than the trainer that a layout knows.
    start = workspace.start if TORCH in origin.lock.builds or not workspace.start.layout else StartCommands()
    return Trainer(
        code=workspace.trainer_code,
        start=start.commands,
        suggested_by=start.layout,
        is_elsewhere=not Path.cwd().resolve().is_relative_to(workspace.root.resolve()),
        typed=frozenset(line.name for line in lines if line.origin == COMMAND_LINE or line.is_addition),
    )
