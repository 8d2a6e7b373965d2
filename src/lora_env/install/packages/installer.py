"""Install locked packages into one Python, by handing uv a PEP 751 file with their exact files and hashes."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from lora_env.environment.venvs import Installed
from lora_env.errors import OutsideError
from lora_env.index.git import git_environment
from lora_env.install.packages.kinds import describe_source, is_wheel
from lora_env.install.packages.locator import PackageLocator
from lora_env.install.packages.originals import Originals
from lora_env.install.packages.path_files import respell_path_files
from lora_env.install.packages.pip_commands import ENVIRONMENT_UNCHANGED, UvPip, uv_failure
from lora_env.install.packages.pylock import Entry, unhashed_wheel_entry
from lora_env.install.packages.uv_cache import UvCacheHints
from lora_env.install.packages.wheels import WheelInstaller
from lora_env.lockfile.model import LOCAL, LockedPackage
from lora_env.text import first_few
from lora_env.values import Struct, replace


class Installer(Struct, frozen=True):
    """An installer adds packages to one Python.

    Nothing is undone here after a failure, so callers install into a staged venv or a separate prefix.
    """

    pip: UvPip
    locator: PackageLocator
    announce: Callable[[str], None]
    thorough: bool = False
    """If this is True, every installed file is hashed, and not just those whose size or time is suspect."""

    def with_prefix(self, prefix: Path) -> Installer:
        """Return an installer that puts packages under `prefix` and leaves the Python's own alone."""
        return replace(self, pip=replace(self.pip, prefix=prefix))

    def fill_from_cache(self, packages: Sequence[LockedPackage], pip_wheel: Path | None) -> set[str]:
        """Fill an empty venv with pip and the packages that earlier syncs fetched or built.

        This takes one run of uv and no network. Return the names of the installed packages, or an empty
        set if uv's cache has lost any of them.
        """
        hints = UvCacheHints()
        cached = {
            package: entry
            for package in packages
            if (entry := hints.cached_entry(package, self.locator.root))
        }
        if self.locator.wheel_folder or not cached:
            return set()
        for package in itertools.filterfalse(is_wheel, cached):
            self.announce(f"Reusing uv's build of {package.name}; if that is gone, building runs its code")
        entries = [*cached.values(), *([unhashed_wheel_entry(pip_wheel)] if pip_wheel else [])]
        started, names = time.time_ns(), {entry["name"] for entry in entries}
        if not replace(self.pip, offline=True).install(entries, quiet=True, reinstall=False):
            return set()

        def again(installer: Installer, edited: Collection[str]) -> None:
            installer.install([package for package in cached if package.name in edited])
            if pip_wheel and "pip" in edited:
                installer.install_pip(pip_wheel)

        self._verify(names, started, again)
        return names

    def _verify(
        self, names: Collection[str], started_ns: int, again: Callable[[Installer, Collection[str]], None]
    ) -> None:
        """Make sure that uv has installed these packages, and with none of the edits that its cache may hold.

        `again` installs some of them once more, with the installer that it is given.
        """
        installed = self.pip.installed()
        if missing := sorted(set(names) - installed.keys()):
            message = f"uv reported success, but did not install {first_few(missing)}"
            raise OutsideError(message, f"Run the command again with --verbose. {ENVIRONMENT_UNCHANGED}")
        originals = Originals(started_ns, thorough=self.thorough)
        edited = {} if self.pip.no_cache else {n: f for n in names if (f := originals.restore(installed[n]))}
        for name in set(names) - edited.keys():
            respell_path_files(installed[name])
        if not edited:
            return
        listed = first_few(sorted(file for files in edited.values() for file in files))
        problem = f"uv's cache holds an edited copy of {listed}"
        self.announce(f"{problem}, so the original is fetched again")
        try:
            again(replace(self, pip=replace(self.pip, no_cache=True)), edited)
        except OutsideError as error:
            fix = f"Run the command where the package can be fetched. {ENVIRONMENT_UNCHANGED}"
            raise OutsideError(f"{problem}, and the original is not to be had: {error}", fix) from None
        installed = self.pip.installed()
        for name, files in edited.items():
            originals.remember(installed[name], files)

    def install(self, packages: Sequence[LockedPackage]) -> None:
        """Install the wheels, and then build and install the other packages.

        The wheels come first, so that they are in uv's cache for the next attempt if a build fails.
        """
        started = time.time_ns()
        wheels = [package for package in packages if is_wheel(package)]
        to_build = [package for package in packages if not is_wheel(package)]
        source_entries = self.locator.entries(to_build) if to_build else []
        if wheels and not self.locator.wheel_folder:
            WheelInstaller(self.pip, wheels, self.locator.sources, self.announce).install()
        elif wheels and not self.pip.install(self.locator.entries(wheels)):
            raise uv_failure("install the lock")
        if to_build:
            names = ", ".join(package.name for package in to_build)
            self.build(to_build, source_entries, failure=uv_failure(f"build and install {names}"))
        for package, entry in zip(to_build, source_entries, strict=True):
            if package.source == LOCAL:
                UvCacheHints().remember_folder(package, self.locator.root)
            elif "sdist" in entry:
                UvCacheHints().remember_file(package, entry["sdist"].get("url", ""))
        by_name = {package.name: package for package in packages}
        self._verify(
            by_name, started, lambda installer, names: installer.install([by_name[n] for n in names])
        )

    def build(
        self,
        packages: Sequence[LockedPackage],
        entries: Sequence[Entry],
        *extra_flags: str,
        failure: OutsideError,
        env: Mapping[str, str] | None = None,
    ) -> None:
        """Have uv build the packages from source and install them.

        If that fails, raise `failure`, with a further finding for the cause if uv's output shows it.
        """
        for package in packages:
            self.announce(f"Building {package.name} from {describe_source(package)}, which runs its code")
        flags, variables = self.locator.index_options()
        if repositories := [entry["vcs"]["url"] for entry in entries if "vcs" in entry]:
            variables |= git_environment(self.locator.sources().http, repositories)
        output: list[str] = []
        if not self.pip.install(
            entries, *flags, *extra_flags, env={**variables, **(env or {})}, transcript=output
        ):
            from lora_env.logs.builds import why_build_failed  # A build that goes well does without it.

            if cause := why_build_failed(packages[0].name, "".join(output)):
                failure.findings += (cause,)
            raise failure

    def install_unlocked(self, *arguments: str | Path) -> bool:
        """Run `uv pip install` for packages that are not in the lock. Return whether uv succeeded."""
        flags, variables = self.locator.index_options()
        return self.pip.run("install", *flags, *arguments, env=variables)

    def install_pip(self, wheel: Path | None) -> None:
        """Install pip from `wheel`, or else from the index, since some Pythons come without that wheel."""
        started, flags = time.time_ns(), ("--quiet", *self._unlocked_flags())
        if not (self.pip.run("install", *flags, wheel) if wheel else self.install_unlocked(*flags, "pip")):
            raise uv_failure("install pip")
        self._verify(["pip"], started, lambda installer, _: installer.install_pip(wheel))

    def _unlocked_flags(self) -> list[str]:
        return ["--no-deps", "--only-binary", ":all:", *(["--reinstall"] if self.pip.no_cache else [])]

    def reinstall_added_by_hand(self, packages: Sequence[Installed]) -> None:
        """Install the same versions of the packages that the user added to a venv of another Python."""
        pins = [f"{package.name}=={package.version}" for package in packages]
        started, by_name = time.time_ns(), {package.name: package for package in packages}
        if not self.install_unlocked(*self._unlocked_flags(), "--", *pins):
            raise OutsideError(
                f"what you added by hand cannot be installed for the lock's Python: {' '.join(pins)}",
                f"Pass --exact to go on without it, or --venv to use another folder. {ENVIRONMENT_UNCHANGED}",
            )
        self._verify(
            by_name,
            started,
            lambda installer, names: installer.reinstall_added_by_hand([by_name[n] for n in names]),
        )
