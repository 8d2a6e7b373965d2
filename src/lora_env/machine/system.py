"""This module holds all that detection reads from the machine, so that a test can supply another machine."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from lora_env.machine.host import host_arch, host_os
from lora_env.machine.tools import Output, run_tool
from lora_env.values import Struct, field


class System(Struct):
    """Detection's access to the machine's files, variables, programs and registry."""

    os: str = field(default_factory=host_os)
    arch: str = field(default_factory=host_arch)
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    root: Path = Path("/")
    seconds: float = 15
    """The time limit for each tool. A driver that is not kept loaded takes seconds to wake its GPUs."""

    def tool(self, name: str, *folders: Path) -> str | None:
        """Return the path of a program on PATH or else in one of `folders`, or None."""
        path = [self.environ.get("PATH", ""), *map(str, folders)]
        return shutil.which(name, path=os.pathsep.join(filter(None, path)))

    def run(self, *command: str, unset: tuple[str, ...] = ()) -> Output:
        """Run a tool without the variables whose names start with an entry of `unset`."""
        environ = {name: value for name, value in self.environ.items() if not name.startswith(unset)}
        return run_tool(command, environ, self.seconds)

    def read(self, path: str | Path) -> str:
        """Return a file's text, or an empty string if it cannot be read.

        sysfs refuses to read the files of a device that a container may not use.
        """
        try:
            return (self.root / path).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    def exists(self, path: str) -> bool:
        return os.access(self.root / path, os.F_OK)

    @property
    def is_wsl(self) -> bool:
        """Whether this is Linux under Windows, which passes GPUs on through /dev/dxg."""
        return self.os == "linux" and self.exists("dev/dxg") and not self.exists("dev/kfd")

    def may_use(self, path: str) -> bool:
        """Return whether this user may read and write a device file."""
        return os.access(self.root / path, os.R_OK | os.W_OK)

    def entries(self, folder: str | Path) -> list[Path]:
        """Return a folder's entries in the kernel's order, which has node 2 before node 10."""
        try:
            paths = (self.root / folder).iterdir()
            return sorted((path.relative_to(self.root) for path in paths), key=_by_number)
        except OSError:
            return []

    def windows_folder(self, variable: str, *parts: str) -> list[Path]:
        """Return a list of the one folder below a variable such as SYSTEMROOT, or none on another OS."""
        base = self.environ.get(variable) if self.os == "windows" else None
        return [Path(base, *parts)] if base else []

    def registry(self, key: str, names: Sequence[str]) -> list[dict[str, object]] | None:
        """Return the named values of each subkey of a key in HKEY_LOCAL_MACHINE.

        Values that cannot be read are left out. Return None if the key itself cannot be read.
        """
        if sys.platform != "win32":
            return None
        import winreg  # It exists only on Windows.

        rows: list[dict[str, object]] = []
        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as parent:
                for number in range(winreg.QueryInfoKey(parent)[0]):
                    rows.append({})
                    for name in names:
                        with (
                            contextlib.suppress(OSError),
                            winreg.OpenKey(parent, winreg.EnumKey(parent, number)) as child,
                        ):
                            rows[-1][name] = winreg.QueryValueEx(child, name)[0]
        except OSError:
            return None
        return rows


def _by_number(path: Path) -> tuple[int, str]:
    return len(path.name), path.name
