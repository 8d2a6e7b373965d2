"""This module finds the packages of any kind of environment: a venv, conda or a portable Python."""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property
from pathlib import Path

from lora_env.environment.venvs import Installed, Venv, read_site_packages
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
    """An environment that exists on disk. It is only read, so it may be another machine's."""

    root: Path
    sites: tuple[Path, ...]
    """The site-packages folders, in the order in which Python searches them."""

    @classmethod
    def at(cls, path: Path) -> Environment:
        """Open the environment at `path`, which is its folder, its Python or its site-packages."""
        # The path is not resolved, because a venv's Python is a link to a Python outside the venv.
        path = path.absolute()
        if path.name in ("site-packages", "dist-packages") and path.is_dir():
            root = path.parents[1] if path.parent.name == "Lib" or len(path.parents) < 3 else path.parents[2]
            return cls(root, (path,))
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
        """Return the environment's interpreter, or None if it has none."""
        return next((path for name in _PYTHONS if (path := self.root / name).is_file()), None)

    @cached_property
    def all_installed(self) -> list[Installed]:
        """Return every installed package, including second copies of the same name.

        An `.egg-link` whose project is gone is left out, since it has no version that could be judged.
        """
        packages = (package for site in self.sites for package in read_site_packages(site))
        return [package for package in packages if package.linked_metadata or not package.is_linked]

    @cached_property
    def installed(self) -> dict[str, Installed]:
        """Return the installed packages by name.

        Of two copies, the one in the earlier folder counts. Within a folder a real copy beats an `.egg-link`,
        and otherwise the one that was installed later counts.
        """

        def precedence(package: Installed) -> tuple[int, bool, float]:
            return -self.sites.index(package.info.parent), not package.is_linked, package.info.stat().st_mtime

        return {package.name: package for package in sorted(self.all_installed, key=precedence)}

    @cached_property
    def facts(self) -> TargetSpec:
        """Return the OS, CPU and Python that the folder's layout and its wheels' tags show.

        Nothing is run, so that a folder from another machine can be checked too.
        """
        tags = [
            tag.split("-") for package in self.all_installed for tag in package.tags if tag.count("-") == 2
        ]
        native = Counter(platform for _, _, platform in tags if platform != "any").most_common(1)
        platform = native[0][0] if native else ""
        if not platform:
            os = "windows" if self.sites[0].parent.name == "Lib" else ""
        elif platform.startswith("win"):
            os = "windows"
        else:
            os = "macos" if platform.startswith("macosx") else "linux"
        arch = re.search(r"(x86_64|amd64|aarch64|arm64)$", platform)
        names = [self.sites[0].parent.name, *(path.stem for path in self.root.glob("python3?*.dll"))]
        names += [abi for _, abi, _ in tags]
        pythons = (
            f"3.{match[1]}" for name in names if (match := re.fullmatch(r"(?:python|cp)3\.?(\d+)", name))
        )
        return TargetSpec(
            os=os,
            arch=normalise_arch(os, arch[1]) if arch else "",
            python=Venv(self.root).python_version or next(pythons, ""),
        )

    @property
    def library_folders(self) -> list[Path]:
        """Return the folders in which conda puts shared libraries."""
        return [
            self.root / "lib",
            self.root / "Library" / "bin",
            self.root / "Library" / "lib",
            self.root / "bin",
        ]


def _sites_in(root: Path, python: str) -> list[Path]:
    """Return a list of the one site-packages folder under `root` that is in use, or an empty list.

    There can seem to be several: conda links `python3.1` to `python3.11`, and an old Python may have left a
    folder behind. The folder of this Python version is preferred, and then the one with the most packages.
    """
    sites = {site.resolve() for pattern in _SITES for site in root.glob(pattern) if site.is_dir()}
    matching = {site for site in sites if site.parent.name in ("Lib", f"python{python}")}
    return sorted(matching or sites, key=lambda site: (-len(list(site.glob("*-info"))), site))[:1]
