"""What is asked of the locker for one target, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from packaging.version import Version

from lora_env.credentials import redacted
from lora_env.findings import Finding
from lora_env.lockfile.model import Hold, Lock, LockedInputs
from lora_env.project.inputs import Inputs
from lora_env.target import Target
from lora_env.values import Struct, field, replace

if TYPE_CHECKING:
    from lora_env.imports.roots import TrainerCode

NO_IMPORT_CHECK = "not read, since the import check is turned off"


class TargetRequest(Struct, frozen=True, kw_only=True):
    """The requirements to lock for one target, and the versions that the new lock should stay close to."""

    inputs: Inputs
    target: Target
    python_is_open: bool = False
    """The user named no Python, so another may be taken if the pins have no wheels for this machine's."""
    driver_is_detected: bool = False
    """The driver is this machine's. It guides the choice, but is not written into the lock."""
    existing: Callable[[Target], Lock | None] = lambda target: None
    """This function returns the lock that a target has already."""
    upgrade: bool = False
    upgrade_packages: frozenset[str] = frozenset()
    shared: Mapping[str, Version] = field(default_factory=dict)
    """The versions in the locks of other targets."""
    installed: Mapping[str, Version] | None = None
    """With `--reuse`, the versions that the environment holds."""
    trainer_code: Callable[[], TrainerCode] | None = None
    """This function returns where the trainer's code is entered. It is None if no imports are to be read."""
    holds: Sequence[Hold] | None = None
    """The holds that a failed start calls for. Unless this is None, even a fresh lock is made again."""

    def as_written(self, target: Target) -> Target:
        """Return a target as the lock records it, so that the lock does not change with a driver's update."""
        return replace(target, driver=None) if self.driver_is_detected else target

    @property
    def locked_inputs(self) -> LockedInputs:
        """Return the inputs as the lock records them, without credentials."""
        inputs = self.inputs
        options = replace(inputs.recipe, packages=tuple(map(redacted, inputs.recipe.packages)))
        index_url = redacted(inputs.wanted.index_url or "")
        return LockedInputs(
            digest=inputs.digest,
            options=options,
            index_url=index_url,
            backend_extra=inputs.reading.backend_extra,
            maintainers_lock=inputs.maintainers_digest,
            additions=inputs.reading.additions,
            follows=inputs.reading.follows,
        )


class LockResult(Struct, frozen=True):
    """A lock that has not been saved yet, with what its summary says about it."""

    lock: Lock
    why: str
    """The reason for the choice of stack."""
    findings: list[Finding]
    imports_read: str
    """How much of the packages' imports was read, in words."""
