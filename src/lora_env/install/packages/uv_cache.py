"""Remember what earlier syncs put into uv's cache, so that a new venv needs no request and no build."""

from __future__ import annotations

from pathlib import Path

from lora_env.credentials import redacted
from lora_env.distributions.static_setup import plain_setup
from lora_env.files import cache_dir
from lora_env.index.cache import Cache
from lora_env.install.packages.pylock import Entry, file_entry, folder_entry
from lora_env.lockfile.model import LOCAL, LockedPackage
from lora_env.project.local import folder_digest

_URLS_BY_HASH = "addresses-1"
_FINGERPRINTS_BY_FOLDER = "editables-1"


def _editable_fingerprint(folder: Path) -> list[str] | None:
    """Return all that an editable build depends on: the digest of its build files, and its module names.

    Return None if the build may depend on more, for example because it compiles something.
    """
    if plain_setup(folder) is None:
        return None
    patterns = ("*.py", "*/__init__.py", "*/*/__init__.py")
    modules = (path.relative_to(folder).as_posix() for pattern in patterns for path in folder.glob(pattern))
    return [folder_digest(folder), *sorted(modules)]


class UvCacheHints:
    """These notes, kept in lora-env's own cache, say how to ask uv for packages that it has cached.

    They are only hints: uv's cache may have been cleaned since, and then an offline install fails.
    """

    def __init__(self) -> None:
        self._cache = Cache(cache_dir())

    def remember_file(self, package: LockedPackage, url: str) -> None:
        """Note the URL from which uv fetched the package, unless that URL may hold a secret.

        uv's cache knows a file by its URL, which a lock does not hold.
        """
        if url.startswith("http") and "?" not in url and redacted(url) == url:
            self._cache.put(_URLS_BY_HASH, package.files[0].sha256, url)

    def remember_folder(self, package: LockedPackage, root: Path) -> None:
        """Note the state in which uv built a local project, if that project is editable."""
        folder = (root / package.path).resolve()
        if package.editable:
            self._cache.put(_FINGERPRINTS_BY_FOLDER, str(folder), _editable_fingerprint(folder))

    def cached_file(self, package: LockedPackage) -> Entry | None:
        """Return a pylock entry with the URL from which uv fetched the package's file before, or None."""
        url = self._cache.get(_URLS_BY_HASH, package.files[0].sha256) if package.files else None
        return file_entry(package, url=url) if url else None

    def cached_entry(self, package: LockedPackage, root: Path) -> Entry | None:
        """Return a pylock entry for any kind of package that uv can install from its cache, or None.

        uv would reuse a folder's build even after its sources have changed. So a local project gets an
        entry only if it is editable and has the same build files and module names as at its last build.
        """
        if package.source != LOCAL:
            return self.cached_file(package)
        folder = (root / package.path).resolve()
        at_last_build = self._cache.get(_FINGERPRINTS_BY_FOLDER, str(folder)) if package.editable else None
        is_unchanged = at_last_build and at_last_build == _editable_fingerprint(folder)
        return folder_entry(package, folder, editable=True) if is_unchanged else None
