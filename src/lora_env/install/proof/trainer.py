"""The trainer as a proof sees it: its code, and the commands that start it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence

from lora_env.environment.environments import Environment
from lora_env.imports.roots import TrainerCode
from lora_env.install.selection import LockMatch
from lora_env.install.stamp import content_digest
from lora_env.values import Struct


class Trainer(Struct, frozen=True, kw_only=True):
    """What has to work in an environment. None of it comes from the lock, which may be a stranger's."""

    code: TrainerCode
    start: tuple[tuple[str, ...], ...] = ()
    suggested_by: str = ""
    """The known layout from which `start` comes. It is empty if the settings name the commands."""
    is_elsewhere: bool = False
    """The project is not the one in which the user stands, so its commands are not run."""
    typed: frozenset[str] = frozenset()
    """The packages that the user named on the command line, which are needed whatever the code imports."""

    def digest(self, files: Sequence[str], environment: Environment, match: LockMatch) -> str:
        """Return a digest of what a proof rests on. `files` are the trainer's files that its start reaches.

        The GPU counts because a start that stopped for want of one goes further once it is there.
        """
        code = self.code
        facts = [
            [self.start, self.is_elsewhere, match.gpu_is_here, match.lock.target.backend, code.modules],
            [script.name for script in code.scripts],
            [(file, content_digest(str(code.root / file))) for file in files],
            sorted(package.info.name for package in environment.all_installed),
        ]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
