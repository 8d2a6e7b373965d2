"""Work out where each locked package comes from: an index, a repository, or a folder on this machine."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from lora_env.errors import OutsideError
from lora_env.files import path_of
from lora_env.index.git import check_out
from lora_env.index.sources import Sources
from lora_env.install.packages import transfer
from lora_env.install.packages.addresses import find_file, find_files, hash_mismatch
from lora_env.install.packages.pylock import Entry, file_entry, folder_entry, git_entry
from lora_env.install.packages.wheel_folder import WheelFolder
from lora_env.lockfile.model import GIT, LOCAL, LockedPackage
from lora_env.values import Struct, replace


def unpack_source(archive: Path, destination: Path) -> Path:
    """Unpack a source archive into a new folder, and return the folder at the top of the source tree."""
    from lora_env import archives  # It loads tarfile and zipfile, which a lock of wheels does not need.

    try:
        return archives.unpack(archive, destination, archives.SOURCE_LIMITS)
    except archives.ArchiveError as error:
        raise OutsideError(f"{archive.name} cannot be unpacked: {error}", "Use another release.") from None


class PackageLocator(Struct, frozen=True):
    """A locator gives each locked package the address or path from which uv can install it.

    A lock names its files by hash and holds no addresses, so that it works with any mirror.
    """

    sources: Callable[[], Sources]
    """This function returns the indexes, the same object each time. It is called only if one is needed."""
    root: Path
    """The lock's local paths are relative to this folder."""
    scratch: Path
    """Source code is unpacked under this temporary folder."""
    wheel_folder: WheelFolder | None = None
    """If this folder is given (`sync --wheels`), every file comes from it and no index is asked."""

    def entries(self, packages: Sequence[LockedPackage]) -> list[Entry]:
        """Return a pylock entry for each package, in the same order. Addresses may hold credentials."""
        if self.wheel_folder or not any(package.files for package in packages):
            paths = self.wheel_folder.verified_files(packages) if self.wheel_folder else {}
            return [self._entry(package, paths.get(package.name)) for package in packages]
        files = find_files(self.sources(), packages)
        entries = []
        for package in packages:
            url = files[package.name].url if package.files else ""
            if url and not path_of(url):
                entries.append(file_entry(package, url=self.sources().http.with_login(url)))
            else:
                entries.append(self._entry(package, path_of(url)))
        return entries

    def _entry(self, package: LockedPackage, local_file: Path | None) -> Entry:
        """Return the entry for a local project, a git commit, or a file that is on this machine."""
        if package.source == LOCAL:
            return folder_entry(package, (self.root / package.path).resolve(), editable=package.editable)
        if local_file is None:
            return git_entry(replace(package, repository=self.sources().address(package.repository)))
        if package.source == GIT:
            project = unpack_source(local_file, self.unused_path()) / package.path
            return folder_entry(package, project, editable=False)
        return file_entry(package, path=str(local_file))

    def project_folder(self, package: LockedPackage, entry: Entry) -> Path:
        """Return a folder with the package's source code, which is fetched and unpacked if necessary."""
        if "directory" in entry:
            return Path(entry["directory"]["path"])
        folder = self.unused_path()
        if package.source == GIT:
            check_out(self.sources().address(package.repository), package.commit, self.sources().http, folder)
            return folder / package.path
        if self.wheel_folder:
            archive = self.wheel_folder.verified_files([package])[package.name]
        else:
            archive = folder.with_name(package.files[0].name)
            if not transfer.fetch(self.sources().http, find_file(self.sources(), package), archive):
                raise hash_mismatch(package, self.sources().index(package.source).url)
        return unpack_source(archive, folder) / package.path

    def unused_path(self) -> Path:
        """Return a path that does not exist yet, in a new scratch folder of its own."""
        return Path(tempfile.mkdtemp(dir=self.scratch), "it")

    def index_options(self) -> tuple[list[str | Path], dict[str, str]]:
        """Return the flags and environment variables that tell uv where to get unlocked packages.

        Build tools, for example, are not in the lock.
        """
        if not self.wheel_folder:
            sources = self.sources()
            return [], {"UV_DEFAULT_INDEX": sources.http.with_login(sources.default.url)}
        self.wheel_folder.verify_build_tools()
        tools = self.wheel_folder.build_tools
        return ["--no-index", "--find-links", tools] if tools.is_dir() else ["--no-index"], {}
