"""The project that a lock was made in, and whether its list is still the one that was locked."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.files import display_path, shipped
from lora_env.findings import Finding, Severity
from lora_env.lockfile.folder import DEFAULT_FOLDER
from lora_env.lockfile.model import Lock
from lora_env.matrix.load import Matrix
from lora_env.project.inputs import Inputs
from lora_env.project.settings import load_settings
from lora_env.resolve.staleness import input_options_of, inputs_of, staleness
from lora_env.values import Struct, replace


def is_shipped(path: Path) -> bool:
    return path.resolve().parent == shipped(DEFAULT_FOLDER)


class Origin(Struct, frozen=True):
    path: Path
    lock: Lock
    root: Path
    state: Literal["same", "changed", "absent"]
    inputs: Inputs | None = None
    unreadable: UsageError | None = None

    @property
    def is_fresh(self) -> bool:
        return self.state == "same" and not self.lock.edited

    @property
    def _own_inputs(self) -> Inputs | None:
        """None where the lock itself names a variable, by which a stranger's could send off a secret."""
        return None if any("${" in text for text in self.lock.inputs.packages) else self.inputs

    @property
    def index_url(self) -> str | None:
        return self._own_inputs.wanted.index_url if self._own_inputs else self.lock.inputs.index_url

    @property
    def logins(self) -> tuple[str, ...]:
        return tuple(self._own_inputs.wanted.urls) if self._own_inputs else ()

    def findings(self, matrix: Matrix, *, locked: bool = False) -> list[Finding]:
        """`locked` lets nothing pass but a lock that is known to be fresh."""
        severity: Severity = "error" if locked else "warning"
        if self.is_fresh:
            return []
        if self.inputs:
            return staleness(self.lock, self.path, self.inputs, matrix, severity)
        if self.unreadable:
            message = f"the list that the lock was made from cannot be read now: {self.unreadable}"
            return [Finding(finding_ids.STALE_LOCK, severity, (), message, self.unreadable.findings[0].fix)]
        named = (*self.lock.inputs.requirements, *self.lock.inputs.constraints)
        missing = " and ".join(file for file in named if not (self.root / file).exists())
        message = f"the list that the lock was made from{f' ({missing})' if missing else ''} is not here"
        if locked:
            fix = "Run this where `lora-env lock` was run, lock again, or drop --locked."
            absent = Finding(finding_ids.LIST_ABSENT, "error", (), f"{message}, so it may have changed", fix)
        else:
            absent = Finding(
                finding_ids.LIST_ABSENT, "note", (), f"{message}, so the lock is taken as it stands"
            )
        edited = Finding(
            finding_ids.STALE_LOCK, severity, (), f"{display_path(self.path)} was edited after it was written"
        )
        return [absent, replace(edited, fix="Lock again.")] if self.lock.edited else [absent]


def origin_in(root: Path, path: Path, lock: Lock) -> Origin:
    recipe = input_options_of(lock)
    if not all((root / file).exists() for file in (*recipe.requirements, *recipe.constraints)):
        return Origin(path, lock, root, "absent")
    try:
        inputs = inputs_of(lock, root, load_settings(root))
    except UsageError as error:
        return Origin(path, lock, root, "changed", unreadable=error)
    if inputs.digest == lock.inputs.digest or is_shipped(path):
        return Origin(path, lock, root, "same", inputs)
    if inputs.preset_only and not recipe.preset:
        return Origin(path, lock, root, "absent")
    return Origin(path, lock, root, "changed", inputs)


def find_origin(path: Path, lock: Lock) -> Origin:
    """A lock's paths start where `lock` was run, which with `-o` is not the folder above `lockfiles/`."""
    here, folder = Path.cwd(), path.resolve().parent
    if is_shipped(path):
        return origin_in(here, path, lock)
    usual = origin_in(folder.parent if folder.name == DEFAULT_FOLDER else here, path, lock)
    likely = [usual]
    if usual.root != here and (folder.is_relative_to(here.resolve()) or usual.state == "absent"):
        likely.append(origin_in(here, path, lock))
    best = max(likely, key=lambda o: (o.state == "same", o.inputs is not None, _is_a_project(o.root)))
    if best.state != "absent":
        return best
    further = (origin_in(above, path, lock) for above in (folder, *folder.parents))
    return next((origin for origin in further if origin.state == "same"), best)


def _is_a_project(root: Path) -> bool:
    return any((root / name).is_file() for name in ("lora-env.toml", "pyproject.toml"))
