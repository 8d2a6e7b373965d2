"""What every command starts from: the project's folder and settings, the matrix and this machine."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lora_env.cli.overlays import overlay_folders
from lora_env.cli.report import Report
from lora_env.machine.detect import Machine, detect
from lora_env.matrix.load import Matrix, load_matrix
from lora_env.project.settings import Settings, load_settings
from lora_env.target import TargetSpec

if TYPE_CHECKING:
    from lora_env.index.sources import Sources


class Context:
    def __init__(self, arguments: argparse.Namespace, report: Report, root: Path | None = None) -> None:
        self.arguments = arguments
        self.report = report
        self.root = root or Path.cwd()

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.root)

    @cached_property
    def matrix(self) -> Matrix:
        return load_matrix(overlay_folders(self.root, self.settings.matrix, self.arguments))

    @cached_property
    def machine(self) -> Machine:
        return detect(self.matrix.gpus)

    def open_sources(self, index_url: str | None, logins: Iterable[str] = ()) -> Sources:
        """`logins` are URLs whose credentials serve for their own hosts."""
        from lora_env.index.sources import Sources

        return Sources(
            self.matrix.catalog.indexes,
            index_url=self.arguments.index_url or index_url or "",
            mirrors={"pytorch": self.arguments.pytorch_index_url or self.settings.pytorch_index_url},
            offline=self.arguments.offline,
            urls=logins,
            root=self.root,
        )

    def venv_path(self) -> Path:
        return (self.arguments.venv or self.root / self.settings.venv).resolve()


def target_flags(arguments: argparse.Namespace) -> TargetSpec:
    return TargetSpec(
        gpus=tuple(arguments.gpu),
        **{
            key: getattr(arguments, key) or ""
            for key in ("backend", "os", "arch", "python", "driver", "zluda")
        },
    )
