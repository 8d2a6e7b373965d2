"""Run `uv pip` commands against one Python."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from lora_env import uv
from lora_env.environment.venvs import Installed, Venv, installed_in
from lora_env.errors import OutsideError
from lora_env.install.destination.in_place import sites_under
from lora_env.install.packages.pylock import Entry, compact_toml
from lora_env.values import Struct
from lora_env.windows_files import delete_file

ENVIRONMENT_UNCHANGED = "The previous environment, if there was one, is as it was."


def uv_failure(action: str) -> OutsideError:
    """Return the error for a failed run of uv whose output the user has just seen."""
    return OutsideError(f"uv could not {action}", f"See uv's message above. {ENVIRONMENT_UNCHANGED}")


class UvPip(Struct, frozen=True):
    """This class holds the options that all the `uv pip` commands of one install share."""

    python: Path
    scratch: Path
    """uv runs in this temporary folder, and its input files are written there."""
    offline: bool
    prefix: Path | None = None
    """If this folder is given, packages are installed under it, and the Python's own are left alone."""
    no_cache: bool = False
    """If this is True, uv neither reads nor fills its cache."""

    def installed(self) -> dict[str, Installed]:
        """Return the packages in the place that uv installs into: the prefix, or else the Python's venv."""
        sites = sites_under(self.prefix) if self.prefix else {Venv(self.python.parents[1]).site_packages}
        return {package.name: package for site in sites for package in installed_in(site)}

    def run(
        self,
        verb: str,
        *arguments: str | Path,
        env: Mapping[str, str] | None = None,
        quiet: bool = False,
        transcript: list[str] | None = None,
    ) -> bool:
        """Run `uv pip VERB` and return whether it succeeded. `quiet` hides all of uv's output."""
        command = ("pip", verb, "--python", self.python, *(["--offline"] if self.offline else []), *arguments)
        env = {**(env or {}), "UV_NO_CACHE": "1"} if self.no_cache else env
        if quiet:
            return uv.capture(*command, cwd=self.scratch, env=env).returncode == 0
        bars = verb == "install" and not self.offline
        return uv.show(*command, cwd=self.scratch, env=env, bars=bars, transcript=transcript)

    def install(
        self,
        entries: Iterable[Entry],
        *flags: str | Path,
        env: Mapping[str, str] | None = None,
        quiet: bool = False,
        reinstall: bool = True,
        transcript: list[str] | None = None,
    ) -> bool:
        """Install exactly these entries, without dependencies, and return whether uv succeeded.

        Without `reinstall`, uv accepts any installed build of the same version in place of the locked one.
        """
        path = self.scratch / f"pylock.{os.urandom(4).hex()}.toml"
        try:
            path.write_text(compact_toml(entries), "utf-8")
            prefix = ("--prefix", self.prefix) if self.prefix else ()
            arguments = ("--no-deps", *(["--reinstall"] if reinstall else []), *prefix, *flags, "-r", path)
            return self.run("install", *arguments, env=env, quiet=quiet, transcript=transcript)
        finally:
            delete_file(path)  # The addresses in the file may hold credentials.
