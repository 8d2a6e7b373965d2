"""What every operation starts from: the project's folder and settings, the matrix and this machine."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lora_env.machine.detect import Machine, detect
from lora_env.machine.targets import ResolvedTarget, resolve_target
from lora_env.matrix.load import Matrix, load_matrix
from lora_env.project.pyproject import project_scripts
from lora_env.project.settings import Settings, load_settings
from lora_env.project.start import StartCommands, start_of
from lora_env.target import TargetSpec
from lora_env.values import Struct

if TYPE_CHECKING:
    from lora_env.imports.roots import TrainerCode
    from lora_env.index.sources import Sources
    from lora_env.operations.changing import Change


class WorkspaceOptions(Struct, frozen=True, kw_only=True):
    """The options that most commands share: which matrix files and which indexes to use."""

    overlays: tuple[str, ...] = ()
    """The folders and archive URLs that `--matrix` names."""
    index_url: str = ""
    pytorch_index_url: str = ""
    offline: bool = False


class Workspace:
    """A project's folder, with its settings, the matrix and this machine. Each is read on first use."""

    def __init__(self, options: WorkspaceOptions, root: Path | None = None) -> None:
        self.options = options
        self.root = root or Path.cwd()
        self.change: Change | None = None
        """The change that is being recorded for `undo`. It must be told of each lock before that is saved."""

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.root)

    @cached_property
    def overlay_folders(self) -> list[Path]:
        """The matrix folders that the settings name, followed by those of the command line."""
        offline = self.options.offline
        return [
            *(overlay_folder(text, self.root, offline=offline) for text in self.settings.matrix),
            *(overlay_folder(text, Path(), offline=offline) for text in self.options.overlays),
        ]

    @cached_property
    def matrix(self) -> Matrix:
        return load_matrix(self.overlay_folders)

    @cached_property
    def machine(self) -> Machine:
        return detect(self.matrix.gpus)

    @cached_property
    def start(self) -> StartCommands:
        return start_of(self.root, self.settings)

    @cached_property
    def trainer_code(self) -> TrainerCode:
        """The scripts and modules at which the import reader enters the trainer."""
        from lora_env.imports.roots import (
            trainer_code,  # It loads the reader, which a fresh lock does without.
        )

        return trainer_code(self.root, self.start.commands, project_scripts(self.root))

    def resolve_target(self, spec: TargetSpec, *, gpu_optional: bool = False) -> ResolvedTarget:
        """Complete a partly given target. This machine is examined only if the gaps call for it."""
        return resolve_target(spec, self.matrix, lambda: self.machine, gpu_optional=gpu_optional)

    def open_sources(self, index_url: str | None, logins: Iterable[str] = ()) -> Sources:
        """Open the package indexes. An index on the command line takes the place of `index_url`.

        `logins` are URLs with credentials, each of which is used for its own host only.
        """
        from lora_env.index.sources import Sources  # It loads httpx, which offline work does without.

        return Sources(
            self.matrix.catalog.indexes,
            index_url=self.options.index_url or index_url or "",
            mirrors={"pytorch": self.options.pytorch_index_url or self.settings.pytorch_index_url},
            offline=self.options.offline,
            urls=logins,
            root=self.root,
        )


def overlay_folder(text: str, base: Path, *, offline: bool = False) -> Path:
    """Return the folder that `text` names from `base`, or the unpacked copy of the archive at that URL."""
    if "://" not in text:
        return base / text
    from lora_env.index.matrix_archives import archived_matrix  # It loads the archive libraries.

    return archived_matrix(text, offline=offline)
