"""What earlier syncs put into uv's cache, and how to ask uv for it without a request or a build."""

from __future__ import annotations

from pathlib import Path

from lora_env.credentials import redacted
from lora_env.distributions.static_setup import plain_setup
from lora_env.files import cache_dir
from lora_env.index.cache import Cache
from lora_env.install.packages.pylock import Entry, file_entry, folder_entry
from lora_env.lockfile.model import LOCAL, LockedPackage
from lora_env.project.local import folder_digest

_ADDRESSES = "addresses-1"
_FOLDERS = "editables-1"


def _layout(folder: Path) -> list[str] | None:
    """All that an editable build rests on. None if there may be more, such as something to compile."""
    if plain_setup(folder) is None:
        return None
    patterns = ("*.py", "*/__init__.py", "*/*/__init__.py")
    modules = (path.relative_to(folder).as_posix() for pattern in patterns for path in folder.glob(pattern))
    return [folder_digest(folder), *sorted(modules)]


class UvCacheHints:
    def __init__(self) -> None:
        self._cache = Cache(cache_dir())

    def note_file(self, package: LockedPackage, url: str) -> None:
        """uv's cache knows a file by its address, which a lock does not hold."""
        if url.startswith("http") and "?" not in url and redacted(url) == url:
            self._cache.put(_ADDRESSES, package.files[0].sha256, url)

    def note_folder(self, package: LockedPackage, root: Path) -> None:
        folder = (root / package.path).resolve()
        if package.editable:
            self._cache.put(_FOLDERS, str(folder), _layout(folder))

    def file(self, package: LockedPackage) -> Entry | None:
        url = self._cache.get(_ADDRESSES, package.files[0].sha256) if package.files else None
        return file_entry(package, url=url) if url else None

    def entry(self, package: LockedPackage, root: Path) -> Entry | None:
        """uv would also reuse the build of a folder whose sources have changed, so few folders have one."""
        if package.source != LOCAL:
            return self.file(package)
        folder = (root / package.path).resolve()
        known = self._cache.get(_FOLDERS, str(folder)) if package.editable else None
        return folder_entry(package, folder, editable=True) if known and known == _layout(folder) else None
