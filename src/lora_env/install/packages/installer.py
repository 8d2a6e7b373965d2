"""Hands uv exactly the locked files, as a PEP 751 file with their hashes."""

from __future__ import annotations

import itertools
import os
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lora_env.environment.venvs import Installed
from lora_env.errors import OutsideError
from lora_env.files import path_of
from lora_env.install.packages.pip_commands import UNTOUCHED, UvPip
from lora_env.install.packages.pylock import Entry, file_entry, folder_entry, git_entry, wheel_entry
from lora_env.install.packages.uv_cache import UvCacheHints
from lora_env.install.packages.wheel_folder import WheelFolder
from lora_env.install.packages.wheels import Wheels
from lora_env.lockfile.model import GIT, LOCAL, LockedPackage
from lora_env.machine.host import host_python
from lora_env.values import Struct, replace

if TYPE_CHECKING:
    from lora_env.index.sources import Sources

_BUNDLED_PIP = "import ensurepip, os; print(os.path.join(os.path.dirname(ensurepip.__file__), '_bundled'))"


def is_wheel(package: LockedPackage) -> bool:
    return bool(package.files) and package.files[0].name.endswith(".whl")


def source_in_words(package: LockedPackage) -> str:
    if package.source == GIT:
        return f"{package.repository} at {package.commit[:12]}"
    return f"the folder {package.path}" if package.source == LOCAL else package.files[0].name


class Installer(Struct, frozen=True):
    pip: UvPip
    sources: Callable[[], Sources]
    """Called only when an index is needed. It gives the same object each time."""
    root: Path
    announce: Callable[[str], None]
    folder: WheelFolder | None = None
    """If given, everything comes from it."""

    def into(self, prefix: Path) -> Installer:
        return replace(self, pip=replace(self.pip, prefix=prefix))

    def fill_from_cache(self, packages: Sequence[LockedPackage], pip: Path | None) -> set[str]:
        """Put into an empty venv, in one run of uv, pip's wheel and all that earlier syncs fetched or built.

        Returns their names, or none if uv's cache has lost any.
        """
        earlier = UvCacheHints()
        known = {package: entry for package in packages if (entry := earlier.entry(package, self.root))}
        if self.folder or not known:
            return set()
        for package in itertools.filterfalse(is_wheel, known):
            self.announce(f"Reusing uv's build of {package.name}; if that is gone, building runs its code")
        entries = [*known.values(), *([wheel_entry(pip)] if pip else [])]
        is_in = replace(self.pip, offline=True).install(entries, quiet=True, reinstall=False)
        return {entry["name"] for entry in entries} if is_in else set()

    def install(self, packages: Sequence[LockedPackage]) -> None:
        """Wheels first, so that a failed build costs no download."""
        wheels, others = list(filter(is_wheel, packages)), [p for p in packages if not is_wheel(p)]
        built = self._entries(others) if others else []
        if wheels and not self.folder:
            Wheels(self.pip, wheels, self.sources, self.announce).install()
        elif wheels and not self.pip.install(self._entries(wheels)):
            raise OutsideError("uv could not install the lock", f"See uv's message above. {UNTOUCHED}")
        if others and not self._build(others, built):
            names = ", ".join(package.name for package in others)
            raise OutsideError(
                f"uv could not build and install {names}", f"See uv's message above. {UNTOUCHED}"
            )
        for package, entry in zip(others, built, strict=True):
            if package.source == LOCAL:
                UvCacheHints().note_folder(package, self.root)
            elif "sdist" in entry:
                UvCacheHints().note_file(package, entry["sdist"].get("url", ""))

    def _entries(self, packages: Sequence[LockedPackage]) -> list[Entry]:
        if self.folder or not any(package.files for package in packages):
            paths = self.folder.files_of(packages) if self.folder else {}
            return [self._entry(package, paths.get(package.name)) for package in packages]
        from lora_env.install.packages.addresses import find_files

        files, entries = find_files(self.sources(), packages), []
        for package in packages:
            url = files[package.name].url if package.files else ""
            if url and not path_of(url):
                entries.append(file_entry(package, url=self.sources().http.with_login(url)))
            else:
                entries.append(self._entry(package, path_of(url)))
        return entries

    def _entry(self, package: LockedPackage, file: Path | None) -> Entry:
        if package.source == LOCAL:
            return folder_entry(package, (self.root / package.path).resolve(), editable=package.editable)
        if file is None:
            return git_entry(replace(package, repository=self.sources().address(package.repository)))
        if package.source == GIT:
            from lora_env.install.packages.archives import unpack

            return folder_entry(package, unpack(file, self._new_folder()) / package.path, editable=False)
        return file_entry(package, path=str(file))

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.pip.scratch), "it")

    def _index(self) -> tuple[list[str | Path], dict[str, str]]:
        """The flags and variables that lead uv to packages which the lock does not hold."""
        if not self.folder:
            sources = self.sources()
            return [], {"UV_DEFAULT_INDEX": sources.http.with_login(sources.default.url)}
        self.folder.check_tools()
        tools = self.folder.tools
        return ["--no-index", "--find-links", tools] if tools.is_dir() else ["--no-index"], {}

    def _install_from_index(self, *arguments: str | Path) -> bool:
        flags, variables = self._index()
        return self.pip.run("install", *flags, *arguments, env=variables)

    def _build(
        self,
        packages: Sequence[LockedPackage],
        entries: Sequence[Entry],
        *more: str,
        env: Mapping[str, str] | None = None,
    ) -> bool:
        from lora_env.index.git import git_environment

        for package in packages:
            self.announce(f"Building {package.name} from {source_in_words(package)}, which runs its code")
        flags, variables = self._index()
        if repositories := [entry["vcs"]["url"] for entry in entries if "vcs" in entry]:
            variables |= git_environment(self.sources().http, repositories)
        return self.pip.install(entries, *flags, *more, env={**variables, **(env or {})})

    def build_with_torch(
        self, package: LockedPackage, locked: Collection[str], variables: Mapping[str, str]
    ) -> None:
        """Inside the environment, with its build tools lent from a folder beside it.

        Neither uv's cache nor setuptools' `build` folder knows which torch a binary was made for, so
        neither is used.
        """
        from lora_env.install.source_builds.build_requirements import needs_beside_torch

        (entry,), tools = self._entries([package]), self._new_folder()
        tools.mkdir()
        if needs := needs_beside_torch(self._source(package, entry), locked):
            (excludes := tools.with_name("locked.txt")).write_text("\n".join(locked), "utf-8")
            if not self._install_from_index(
                "--quiet", "--target", tools, "--excludes", excludes, "--", *needs
            ):
                message = f"uv could not fetch the build tools of {package.name}"
                raise OutsideError(message, f"See uv's message above. {UNTOUCHED}")
        base = str(tools.with_name("build")).replace("%", "%%")
        (config := tools.with_name("extra.cfg")).write_text(
            f"[build]\nbuild_base = {base}\nforce = 1\n", "utf-8"
        )
        environment = {
            **{name: os.environ.get(name) or value for name, value in variables.items()},
            "DIST_EXTRA_CONFIG": str(config),
            "PATH": os.pathsep.join([str(tools / "bin"), os.environ.get("PATH", "")]),
            "PYTHONPATH": str(tools),
        }
        if not self._build([package], [entry], "--no-build-isolation", "--no-cache", env=environment):
            raise OutsideError(
                f"{package.name} {package.version} could not be built against the locked torch",
                f"See the compiler's message above, or list a ready-made wheel. {UNTOUCHED}",
            )

    def _source(self, package: LockedPackage, entry: Entry) -> Path:
        """Its project's folder, to be read."""
        from lora_env.index.git import check_out
        from lora_env.install.packages import archives, transfer
        from lora_env.install.packages.addresses import find_file, other_file

        if "directory" in entry:
            return Path(entry["directory"]["path"])
        folder = self._new_folder()
        if package.source == GIT:
            check_out(self.sources().address(package.repository), package.commit, self.sources().http, folder)
            return folder / package.path
        if self.folder:
            archive = self.folder.files_of([package])[package.name]
        else:
            file, archive = find_file(self.sources(), package), folder.with_name(package.files[0].name)
            if not transfer.fetch(self.sources().http, file, archive):
                raise other_file(package, self.sources().index(package.source).url)
        return archives.unpack(archive, folder) / package.path

    def uninstall(self, packages: Sequence[Installed]) -> None:
        if not self.pip.run("uninstall", "--", *sorted({package.name for package in packages})):
            raise OutsideError("uv could not remove packages", f"See uv's message above. {UNTOUCHED}")

    def bundled_pip(self, python: str) -> Path | None:
        """The wheel that comes with the venv's Python, or with ours if that is the same release."""
        if python == host_python():
            folder = str(Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"))
        else:
            command: list[str | Path] = [self.pip.python, "-I", "-S", "-X", "utf8", "-c", _BUNDLED_PIP]
            asked = subprocess.run(command, capture_output=True, check=False)
            folder = asked.stdout.decode("utf-8", "replace").strip()
        return max(Path(folder).glob("pip-*.whl"), default=None) if folder else None

    def add_pip(self, wheel: Path | None) -> None:
        """The index's, where a distribution strips the bundled one."""
        flags = ("--quiet", "--no-deps", "--only-binary", ":all:")
        if not (self.pip.run("install", *flags, wheel) if wheel else self._install_from_index(*flags, "pip")):
            raise OutsideError("uv could not install pip", f"See uv's message above. {UNTOUCHED}")

    def bring_along(self, packages: Sequence[Installed]) -> None:
        """Install what the user added to a venv of another Python."""
        pins = [f"{package.name}=={package.version}" for package in packages]
        if not self._install_from_index("--no-deps", "--only-binary", ":all:", "--", *pins):
            raise OutsideError(
                f"what you added by hand cannot be installed for the lock's Python: {' '.join(pins)}",
                f"Pass --exact to go on without it, or --venv to use another folder. {UNTOUCHED}",
            )
