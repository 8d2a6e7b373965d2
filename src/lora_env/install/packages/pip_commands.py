"""`uv pip`, aimed at one Python."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from lora_env import uv
from lora_env.install.packages.pylock import Entry, plain_text
from lora_env.values import Struct

UNTOUCHED = "The previous environment, if there was one, is as it was."


class UvPip(Struct, frozen=True):
    python: Path
    scratch: Path
    offline: bool
    prefix: Path | None = None
    """Packages go under this folder, and the Python's own are left alone."""

    def run(
        self, verb: str, *arguments: str | Path, env: Mapping[str, str] | None = None, quiet: bool = False
    ) -> bool:
        command = ("pip", verb, "--python", self.python, *(["--offline"] if self.offline else []), *arguments)
        if quiet:
            return uv.capture(*command, cwd=self.scratch, env=env).returncode == 0
        return uv.show(*command, cwd=self.scratch, env=env, bars=verb == "install" and not self.offline)

    def install(
        self,
        entries: Iterable[Entry],
        *flags: str | Path,
        env: Mapping[str, str] | None = None,
        quiet: bool = False,
        reinstall: bool = True,
    ) -> bool:
        """Without `reinstall`, uv takes any installed build of a version for the locked one."""
        path = self.scratch / f"pylock.{os.urandom(4).hex()}.toml"
        try:
            path.write_text(plain_text(entries), "utf-8")
            place = ("--prefix", self.prefix) if self.prefix else ()
            arguments = ("--no-deps", *(["--reinstall"] if reinstall else []), *place, *flags, "-r", path)
            return self.run("install", *arguments, env=env, quiet=quiet)
        finally:
            path.unlink(missing_ok=True)  # Its addresses may hold credentials.
