"""Install locked wheels from uv's cache, else through uv's downloads, else through downloads that resume.

uv restarts a broken download from its first byte, and fetches finished wheels again from a server that
sends no cache headers. So once uv has failed, `transfer` takes over and fetches only the wheels that
uv's cache lacks.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from lora_env import uv
from lora_env.files import cache_dir, path_of, write_atomically
from lora_env.index.pages import File
from lora_env.index.sources import Sources
from lora_env.install.destination.staging import one_at_a_time
from lora_env.install.packages import space, transfer
from lora_env.install.packages.addresses import find_files, hash_mismatch
from lora_env.install.packages.pip_commands import UvPip, uv_failure
from lora_env.install.packages.pylock import Entry, file_entry
from lora_env.install.packages.uv_cache import UvCacheHints
from lora_env.lockfile.model import LockedPackage
from lora_env.text import counted, size_in_words
from lora_env.trees import remove_tree
from lora_env.values import Struct, replace

DOWNLOAD_LIST = "lora-env-files.txt"
"""This file in a download folder names the wheels that go there, so that `cache clean` knows them."""


class WheelInstaller(Struct, dict=True):
    """A wheel installer installs one set of locked wheels, and downloads as little as it can."""

    pip: UvPip
    packages: Sequence[LockedPackage]
    sources: Callable[[], Sources]
    announce: Callable[[str], None]

    def install(self) -> None:
        installed = self._install_from_cache()
        if remaining := [package for package in self.packages if package not in installed]:
            replace(self, packages=remaining)._download_and_install()

    def _install_from_cache(self) -> set[LockedPackage]:
        """Install the wheels that earlier syncs left in uv's cache, and return those packages.

        No request is made, and uv still checks the hashes.
        """
        hints = UvCacheHints()
        cached = {package: entry for package in self.packages if (entry := hints.cached_file(package))}
        succeeded = cached and replace(self.pip, offline=True).install(cached.values(), quiet=True)
        return set(cached) if succeeded else set()

    def _download_and_install(self) -> None:
        """Let uv download the wheels, and switch to resumable downloads if uv fails.

        The download folder is named after the set of wheels and is removed only after a success. If it
        exists already, an earlier attempt was interrupted, and resuming starts at once.
        """
        key = hashlib.sha256(" ".join(p.files[0].sha256 for p in self.packages).encode()).hexdigest()[:16]
        folder = cache_dir() / "downloads" / key
        with one_at_a_time(folder, "download into", self.announce):
            was_interrupted = folder.exists()
            if not (was_interrupted or self.pip.offline):
                self._require_room()
                write_atomically(
                    folder / DOWNLOAD_LIST, "\n".join(p.files[0].name for p in self.packages).encode()
                )
            must_resume = was_interrupted or not self._install_with_uv_downloads()
            fetched_without_uv = self._install_with_resumable_downloads(folder) if must_resume else []
            remove_tree(folder)
        hints = UvCacheHints()
        for package in self.packages:
            if package not in fetched_without_uv:
                hints.remember_file(package, self._files[package.name].url)

    @cached_property
    def _files(self) -> dict[str, File]:
        """Look each wheel up on its index, and tell the user of any that has been yanked."""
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

    def _install_with_uv_downloads(self) -> bool:
        """Have uv download and install the wheels. Return whether uv succeeded."""
        retries = {"UV_HTTP_RETRIES": os.environ.get("UV_HTTP_RETRIES", "1")}
        # `--reinstall` would also make uv fetch again what its cache holds. That flag is not needed if
        # no copy of these packages is in the way.
        if self.pip.prefix:
            is_clear = not any(self.pip.prefix.glob("*/**/*.dist-info"))
        else:
            is_clear = self.pip.run("uninstall", "--", *(p.name for p in self.packages), quiet=True)
        return self.pip.install(map(self._entry, self.packages), env=retries, reinstall=not is_clear)

    def _install_with_resumable_downloads(self, folder: Path) -> list[LockedPackage]:
        """Download into `folder` the wheels that uv's cache lacks, and then install all the wheels.

        Return the packages that were downloaded here, which uv's cache does not know by their address.
        """
        missing = [p for p in self._missing_from_uv_cache() if not path_of(self._files[p.name].url)]
        paths = {package: folder / package.files[0].name for package in missing}
        if missing and not self.pip.offline:
            size = self._total_size(missing)
            downloaded = sum(file.stat().st_size for file in folder.iterdir())
            unpacked = size * space.UNPACKED_RATIO
            unpacked_on_same_disk = unpacked if space.on_one_disk(folder, self._uv_cache) else 0
            space.require_room(
                [(folder, size - downloaded + unpacked_on_same_disk), (self._uv_cache, unpacked)]
            )
            what = counted(len(missing), "file") + (f" ({size_in_words(size)})" if size else "")
            self.announce(f"Going on with {what}. If the connection breaks, the download will resume.")

        def fetch(package: LockedPackage) -> None:
            file, sources = self._files[package.name], self.sources()
            if not transfer.fetch(sources.http, file, paths[package]):
                raise hash_mismatch(package, sources.index(package.source).url)
            self.announce(f"Downloaded {file.name}")

        transfer.map_in_parallel(fetch, missing)
        entries = [file_entry(p, path=str(paths[p])) if p in paths else self._entry(p) for p in self.packages]
        if not replace(self.pip, offline=True).install(entries):
            raise uv_failure("install the lock")
        return missing

    @cached_property
    def _uv_cache(self) -> Path:
        return Path(uv.capture("cache", "dir", cwd=self.pip.scratch).stdout.strip() or cache_dir())

    def _missing_from_uv_cache(self) -> list[LockedPackage]:
        """Return the packages whose wheels uv's cache does not hold.

        uv has no command for this question, so each wheel is installed offline into a throwaway folder.
        That folder lies inside the cache, so that uv links the files and copies nothing.
        """
        entries = list(map(self._entry, self.packages))
        self._uv_cache.mkdir(parents=True, exist_ok=True)

        def is_cached(entry: Entry) -> bool:
            with tempfile.TemporaryDirectory(dir=self._uv_cache, ignore_cleanup_errors=True) as prefix:
                return replace(self.pip, offline=True, prefix=Path(prefix)).install([entry], quiet=True)

        with ThreadPoolExecutor(4) as pool:
            answers = pool.map(is_cached, entries)
            return [package for package, cached in zip(self.packages, answers, strict=True) if not cached]

    def _total_size(self, packages: Sequence[LockedPackage]) -> int:
        return sum(self._files[package.name].size or 0 for package in packages)

    def _require_room(self) -> None:
        """Raise an error if the disks lack room for the unpacked wheels.

        uv unpacks wheels into its cache and links them from there. A venv on another disk gets copies,
        and so needs room of its own.
        """
        size = self._total_size(self.packages) * space.UNPACKED_RATIO
        destination = self.pip.prefix or self.pip.python.parents[1]
        required = [] if space.on_one_disk(self._uv_cache, destination) else [(destination, size)]
        if not space.has_room(self._uv_cache, size):
            missing_size = self._total_size(self._missing_from_uv_cache())
            required.append((self._uv_cache, missing_size * space.UNPACKED_RATIO))
        space.require_room(required, ", or put the venv and uv's cache (UV_CACHE_DIR) on a larger disk")
