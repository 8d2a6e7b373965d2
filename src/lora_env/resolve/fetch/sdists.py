"""Read the dependencies of sdists, folders and repositories, building only those that declare none."""

from __future__ import annotations

import contextlib
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lora_env.distributions import source_trees
from lora_env.distributions.metadata import Metadata
from lora_env.distributions.source_trees import BuildFailed, GpuBuildSigns
from lora_env.errors import UsageError
from lora_env.index.git import COMMIT, check_out
from lora_env.index.pages import File
from lora_env.index.sources import Sources
from lora_env.project.local import folder_digest
from lora_env.resolve.fetch.build_metadata import build_metadata
from lora_env.values import asdict


class SourceReader:
    """Reads and caches the metadata of packages that come as source, for all the targets of one command."""

    def __init__(self, sources: Sources, announce: Callable[[str], None]) -> None:
        self.sources = sources
        self.announce = announce
        self._failed: dict[File, BuildFailed] = {}
        self._folders: dict[File, Path] = {}
        self._commits: dict[tuple[str, str], str] = {}
        self._checkouts: dict[str, Path] = {}
        self._built: set[str] = set()
        self._cleanup = contextlib.ExitStack()
        self._locks: dict[object, threading.Lock] = {}

    def _lock_for(self, source: object) -> threading.Lock:
        """Return the lock that makes parallel targets fetch and build each source only once."""
        return self._locks.setdefault(source, threading.Lock())

    def of_folder(self, folder: Path, *, refresh: bool = False) -> tuple[Metadata, GpuBuildSigns]:
        """Return a project folder's metadata, and whether the project builds against torch."""
        if (signs := source_trees.torch_evidence(folder)).with_torch:
            return source_trees.without_building(folder), signs
        if declared := source_trees.declared(folder):
            return declared, signs
        key = f"{folder.resolve()}:{folder_digest(folder)}"
        with self._lock_for(folder):
            cached = None if refresh and key not in self._built else self.sources.cache.get("folders-1", key)
            if cached is None:
                cached = asdict(self._build(folder, f"the project in {folder}"))
                self.sources.cache.put("folders-1", key, cached)
                self._built.add(key)
        return _metadata_from_cache(cached), signs

    def of_git(
        self, repository: str, revision: str, subdirectory: str
    ) -> tuple[str, Metadata, GpuBuildSigns]:
        """Return a revision's commit, its metadata, and whether the project builds against torch.

        A branch is looked up once, so that every target gets the same commit.
        """
        with self._lock_for(repository):
            commit = self._commits.get((repository, revision), revision)
            cached = COMMIT.fullmatch(commit) and self.sources.cache.get(
                "commits-2", f"{commit}:{subdirectory}"
            )
            if not cached:
                commit = self._check_out(repository, commit)
                folder = _project_in(self._checkouts[commit], subdirectory)
                if (signs := source_trees.torch_evidence(folder)).with_torch:
                    metadata = source_trees.without_building(folder)
                else:
                    metadata = source_trees.declared(folder) or self._build(folder, repository)
                cached = [asdict(metadata), list(signs)]
                self.sources.cache.put("commits-2", f"{commit}:{subdirectory}", cached)
                self._commits[repository, revision] = commit
        return commit, _metadata_from_cache(cached[0]), GpuBuildSigns(*cached[1])

    def checked_out(self, repository: str, commit: str) -> Path:
        """Return a temporary folder that holds a commit's files."""
        with self._lock_for(repository):
            return self._checkouts[
                commit if commit in self._checkouts else self._check_out(repository, commit)
            ]

    def unpacked(self, source: str, file: File) -> Path:
        """Return a temporary folder that holds an sdist's files."""
        with self._lock_for(file):
            return self._unpacked(source, file)

    def _check_out(self, repository: str, revision: str) -> str:
        """Fetch a revision into a temporary folder, and return its commit."""
        self.announce(f"Fetching {repository}")
        folder = self._temporary_folder() / "source"
        commit = check_out(self.sources.address(repository), revision, self.sources.http, folder)
        self._checkouts[commit] = folder
        return commit

    def inspect(self, source: str, file: File, subdirectory: str = "") -> GpuBuildSigns:
        """Return the signs that an sdist compiles GPU code, without running any of its code."""
        return GpuBuildSigns(
            *self._read_cached("gpu-sdists-3", source, file, subdirectory, source_trees.gpu_evidence)
        )

    def of_sdist(
        self, source: str, file: File, subdirectory: str = "", *, with_torch: bool = False
    ) -> Metadata:
        """Return an sdist's metadata. An sdist that needs torch to build is read without building."""

        def read(folder: Path) -> dict[str, Any]:
            if with_torch:
                return asdict(source_trees.without_building(folder))
            metadata = source_trees.published(folder)
            if not (metadata and metadata.static):
                metadata = source_trees.declared(folder) or self._build(folder, file.name)
            return asdict(metadata)

        return _metadata_from_cache(self._read_cached("sdists-1", source, file, subdirectory, read))

    def _read_cached(
        self, kind: str, source: str, file: File, subdirectory: str, read: Callable[[Path], Any]
    ) -> Any:
        """Return what `read` gives for the unpacked sdist, through the cache section `kind`.

        A local file without a hash may have changed, so it is always read. A failure is remembered only for
        this command.
        """
        with self._lock_for(file):
            if file in self._failed:
                raise self._failed[file]
            key = (file.sha256 or file.url) + subdirectory
            answer = None if key.startswith("file:") else self.sources.cache.get(kind, key)
            if answer is None:
                try:
                    answer = read(_project_in(self._unpacked(source, file), subdirectory))
                except (BuildFailed, UsageError) as error:
                    self._failed[file] = BuildFailed(str(error))
                    raise self._failed[file] from None
                self.sources.cache.put(kind, key, answer)
        return answer

    def _temporary_folder(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))

    def _unpacked(self, source: str, file: File) -> Path:
        """Download and unpack an sdist once, and return its top folder."""
        if file not in self._folders:
            from lora_env.archives import ArchiveError, unpack  # A warm cache needs no tarfile or zipfile.

            scratch = self._temporary_folder()
            self.sources.index(source).download(file, scratch / file.name)
            try:
                self._folders[file] = unpack(scratch / file.name, scratch / "source")
            except ArchiveError as error:
                raise BuildFailed(f"its archive cannot be unpacked, because {error}") from None
        return self._folders[file]

    def close(self) -> None:
        self._cleanup.close()

    def _build(self, folder: Path, name: str) -> Metadata:
        self.announce(f"Running the build script of {name} to learn its dependencies")
        return build_metadata(folder, self.sources)


def _project_in(folder: Path, subdirectory: str) -> Path:
    """Return the project's folder, or raise `BuildFailed` if it has no build files."""
    if not any((folder / subdirectory / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise BuildFailed(
            f"it has no pyproject.toml or setup.py{f' in {subdirectory}' if subdirectory else ''}"
        )
    return folder / subdirectory


def _metadata_from_cache(data: dict[str, Any]) -> Metadata:
    return Metadata(
        data["name"], data["version"], tuple(data["requires"]), data["requires_python"], tuple(data["extras"])
    )
