"""Getting locked wheels in: from uv's cache, else by uv's downloads, else by downloads that resume.

uv starts a broken download from its first byte, and fetches finished wheels again from a server that
sends no cache headers. So once it has failed, only what its cache lacks is fetched, by `transfer`.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lora_env import uv
from lora_env.errors import OutsideError
from lora_env.files import cache_dir, path_of
from lora_env.install.destination.staging import one_at_a_time, remove_tree
from lora_env.install.packages import space
from lora_env.install.packages.pip_commands import UNTOUCHED, UvPip
from lora_env.install.packages.pylock import Entry, file_entry
from lora_env.install.packages.uv_cache import UvCacheHints
from lora_env.lockfile.model import LockedPackage
from lora_env.text import counted, size_in_words
from lora_env.values import Struct, replace

if TYPE_CHECKING:
    from lora_env.index.pages import File
    from lora_env.index.sources import Sources


class Wheels(Struct, dict=True):
    pip: UvPip
    packages: Sequence[LockedPackage]
    sources: Callable[[], Sources]
    announce: Callable[[str], None]

    def install(self) -> None:
        done = self._from_cache()
        if rest := [package for package in self.packages if package not in done]:
            replace(self, packages=rest)._download()

    def _download(self) -> None:
        key = hashlib.sha256(" ".join(p.files[0].sha256 for p in self.packages).encode()).hexdigest()[:16]
        folder = cache_dir() / "downloads" / key
        with one_at_a_time(folder, "download into", self.announce):
            was_begun = folder.exists()
            if not (was_begun or self.pip.offline):
                self._require_room()
                folder.mkdir(parents=True)
            own = self._with_care(folder) if was_begun or not self._by_uv() else []
            remove_tree(folder)
        earlier = UvCacheHints()
        for package in (package for package in self.packages if package not in own):
            earlier.note_file(package, self._files[package.name].url)

    def _from_cache(self) -> set[LockedPackage]:
        """No request is made, and the hashes are checked."""
        earlier = UvCacheHints()
        known = {package: entry for package in self.packages if (entry := earlier.file(package))}
        is_in = known and replace(self.pip, offline=True).install(known.values(), quiet=True)
        return set(known) if is_in else set()

    @cached_property
    def _files(self) -> dict[str, File]:
        from lora_env.install.packages.addresses import find_files

        files = find_files(self.sources(), self.packages)
        for file in files.values():
            if file.yanked is not None:
                self.announce(
                    f"{file.name} has been yanked since it was locked: {file.yanked or 'no reason given'}"
                )
        return files

    def _entry(self, package: LockedPackage) -> Entry:

        url = self._files[package.name].url
        if path := path_of(url):
            return file_entry(package, path=str(path))
        return file_entry(package, url=self.sources().http.with_login(url))

    def _by_uv(self) -> bool:
        retries = {"UV_HTTP_RETRIES": os.environ.get("UV_HTTP_RETRIES", "1")}
        # `--reinstall` would also have uv fetch again what its cache holds.
        names = [package.name for package in self.packages]
        is_clear = not self.pip.prefix and self.pip.run("uninstall", "--", *names, quiet=True)
        is_clear = is_clear or bool(self.pip.prefix and not any(self.pip.prefix.glob("*/**/*.dist-info")))
        return self.pip.install(map(self._entry, self.packages), env=retries, reinstall=not is_clear)

    @cached_property
    def _uv_cache(self) -> Path:
        return Path(uv.capture("cache", "dir", cwd=self.pip.scratch).stdout.strip() or cache_dir())

    def _not_cached(self) -> list[LockedPackage]:
        """uv has no way to ask, so each is installed without the network, beside the cache."""
        from concurrent.futures import ThreadPoolExecutor

        entries = list(map(self._entry, self.packages))
        self._uv_cache.mkdir(parents=True, exist_ok=True)

        def is_cached(entry: Entry) -> bool:
            with tempfile.TemporaryDirectory(dir=self._uv_cache, ignore_cleanup_errors=True) as trial:
                return replace(self.pip, offline=True, prefix=Path(trial)).install([entry], quiet=True)

        with ThreadPoolExecutor(4) as pool:
            cached = pool.map(is_cached, entries)
            return [package for package, there in zip(self.packages, cached, strict=True) if not there]

    def _size(self, packages: Sequence[LockedPackage]) -> int:
        return sum(self._files[package.name].size or 0 for package in packages)

    def _require_room(self) -> None:
        """Wheels are unpacked into uv's cache, and linked from there or, to another disk, copied."""
        size, place = (
            self._size(self.packages) * space.UNPACKED,
            self.pip.prefix or self.pip.python.parents[1],
        )
        needs = [] if space.on_one_disk(self._uv_cache, place) else [(place, size)]
        if not space.has_room(self._uv_cache, size):
            needs.append((self._uv_cache, self._size(self._not_cached()) * space.UNPACKED))
        space.require_room(needs, ", or put the venv and uv's cache (UV_CACHE_DIR) on a larger disk")

    def _with_care(self, folder: Path) -> list[LockedPackage]:
        """Returns those that did not pass through uv's cache."""
        from lora_env.install.packages import transfer
        from lora_env.install.packages.addresses import other_file

        lacking = [package for package in self._not_cached() if not path_of(self._files[package.name].url)]
        paths = {package: folder / package.files[0].name for package in lacking}
        if lacking and not self.pip.offline:
            size = self._size(lacking)
            have = sum(file.stat().st_size for file in folder.iterdir())
            unpacked = size * space.UNPACKED
            beside = unpacked if space.on_one_disk(folder, self._uv_cache) else 0
            space.require_room([(folder, size - have + beside), (self._uv_cache, unpacked)])
            what = counted(len(lacking), "file") + (f" ({size_in_words(size)})" if size else "")
            self.announce(f"Going on with {what}. What arrives is kept, also if the connection breaks.")

        def fetch(package: LockedPackage) -> None:
            file, sources = self._files[package.name], self.sources()
            if not transfer.fetch(sources.http, file, paths[package]):
                raise other_file(package, sources.index(package.source).url)
            self.announce(f"Downloaded {file.name}")

        transfer.for_each(fetch, lacking)
        entries = [file_entry(p, path=str(paths[p])) if p in paths else self._entry(p) for p in self.packages]
        if not replace(self.pip, offline=True).install(entries):
            raise OutsideError("uv could not install the lock", f"See uv's message above. {UNTOUCHED}")
        return lacking
