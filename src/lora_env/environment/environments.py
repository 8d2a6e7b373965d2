"""An installed environment of any make: a venv, a conda environment or a portable Python."""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property
from pathlib import Path

from lora_env.environment.venvs import Installed, Venv, installed_in
from lora_env.errors import UsageError
from lora_env.target import TargetSpec, normalise_arch
from lora_env.values import Struct

_SITES = (
    "Lib/site-packages",
    "lib/python3*/site-packages",
    "lib/python3*/dist-packages",
    "local/lib/python3*/dist-packages",
)
_PYTHONS = ("Scripts/python.exe", "python.exe", "bin/python", "bin/python3")


class Environment(Struct, frozen=True, dict=True):
    root: Path
    sites: tuple[Path, ...]
    """In the order in which Python searches them."""

    @classmethod
    def at(cls, path: Path) -> Environment:
        """`path` is the environment's folder, its Python, or its site-packages."""
        # Not resolved: a venv's Python is a link to another.
        path = path.absolute()
        if path.name in ("site-packages", "dist-packages") and path.is_dir():
            above = path.parents[1] if path.parent.name == "Lib" or len(path.parents) < 3 else path.parents[2]
            return cls(above, (path,))
        if path.is_file():
            path = path.parents[1] if path.parent.name in ("bin", "Scripts") else path.parent
        venv = Venv(path.resolve())
        sites = _sites_in(venv.path, venv.python_version)
        if not sites:
            problem = "holds no site-packages folder" if path.exists() else "does not exist"
            raise UsageError(
                f"{path} {problem}", "Pass --venv with a venv, conda environment or portable Python."
            )
        if venv.setting("include-system-site-packages") == "true" and (home := venv.setting("home")):
            base = Path(home).parent if Path(home).name == "bin" else Path(home)
            sites += _sites_in(base, venv.python_version)
        return cls(venv.path, tuple(sites))

    @cached_property
    def python(self) -> Path | None:
        return next((path for name in _PYTHONS if (path := self.root / name).is_file()), None)

    @cached_property
    def all_installed(self) -> list[Installed]:
        return [found for site in self.sites for found in installed_in(site)]

    @cached_property
    def installed(self) -> dict[str, Installed]:
        """Of two copies, the one in the earlier folder, or else the one installed later."""

        def order(found: Installed) -> tuple[int, float]:
            return -self.sites.index(found.info.parent), found.info.stat().st_mtime

        return {found.name: found for found in sorted(self.all_installed, key=order)}

    @cached_property
    def facts(self) -> TargetSpec:
        """From its layout and its wheels' tags, so that another machine's folder can be checked."""
        tags = [tag.split("-") for found in self.all_installed for tag in found.tags if tag.count("-") == 2]
        native = Counter(platform for _, _, platform in tags if platform != "any").most_common(1)
        platform = native[0][0] if native else ""
        is_windows = platform.startswith("win") or (not platform and self.sites[0].parent.name == "Lib")
        os = (
            "windows"
            if is_windows
            else "macos"
            if platform.startswith("macosx")
            else "linux"
            if platform
            else ""
        )
        arch = re.search(r"(x86_64|amd64|aarch64|arm64)$", platform)
        names = [self.sites[0].parent.name, *(path.stem for path in self.root.glob("python3?*.dll"))]
        names += [abi for _, abi, _ in tags]
        pythons = (
            f"3.{found[1]}" for name in names if (found := re.fullmatch(r"(?:python|cp)3\.?(\d+)", name))
        )
        return TargetSpec(
            os=os,
            arch=normalise_arch(os, arch[1]) if arch else "",
            python=Venv(self.root).python_version or next(pythons, ""),
        )

    @property
    def library_folders(self) -> list[Path]:
        """Where conda puts shared libraries."""
        return [
            self.root / "lib",
            self.root / "Library" / "bin",
            self.root / "Library" / "lib",
            self.root / "bin",
        ]


def _sites_in(root: Path, python: str) -> list[Path]:
    """conda links `python3.1` to `python3.11`, and an old Python may have left an empty folder behind."""
    sites = {site.resolve() for pattern in _SITES for site in root.glob(pattern) if site.is_dir()}
    ours = {site for site in sites if site.parent.name in ("Lib", f"python{python}")}
    return sorted(ours or sites, key=lambda site: (-len(list(site.glob("*-info"))), site))[:1]
