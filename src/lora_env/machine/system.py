"""All that detection reads from the machine, in one place, so that a test can stand in another machine."""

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
    os: str = field(default_factory=host_os)
    arch: str = field(default_factory=host_arch)
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    root: Path = Path("/")
    seconds: float = 15
    """The limit for each tool. A driver that is not kept loaded takes seconds to wake several GPUs."""

    def tool(self, name: str, *folders: Path) -> str | None:
        """The program on PATH, else in one of `folders`."""
        path = [self.environ.get("PATH", ""), *map(str, folders)]
        return shutil.which(name, path=os.pathsep.join(filter(None, path)))

    def run(self, *command: str, unset: tuple[str, ...] = ()) -> Output:
        """`unset` holds the beginnings of the names of variables that the tool must not see."""
        environ = {name: value for name, value in self.environ.items() if not name.startswith(unset)}
        return run_tool(command, environ, self.seconds)

    def read(self, path: str | Path) -> str:
        """Empty if unreadable, which is how sysfs shows a device that a container may not use."""
        try:
            return (self.root / path).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    def exists(self, path: str) -> bool:
        return os.access(self.root / path, os.F_OK)

    def may_use(self, path: str) -> bool:
        return os.access(self.root / path, os.R_OK | os.W_OK)

    def entries(self, folder: str | Path) -> list[Path]:
        """In the kernel's order: node 2 before node 10."""
        try:
            paths = (self.root / folder).iterdir()
            return sorted((path.relative_to(self.root) for path in paths), key=_by_number)
        except OSError:
            return []

    def windows_folder(self, variable: str, *parts: str) -> list[Path]:
        """A folder below the one that a variable such as SYSTEMROOT names; none on another OS."""
        base = self.environ.get(variable) if self.os == "windows" else None
        return [Path(base, *parts)] if base else []

    def registry(self, key: str, names: Sequence[str]) -> list[dict[str, object]] | None:
        """These values of each readable subkey of a key in HKEY_LOCAL_MACHINE; None if it cannot be read."""
        if sys.platform != "win32":
            return None
        import winreg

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
