"""Fill a folder with all that installing a lock needs, whatever machine the lock is for."""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from lora_env import finding_ids, uv
from lora_env.errors import OutsideError, Refusal, UsageError
from lora_env.files import write_atomically
from lora_env.findings import Finding
from lora_env.index.git import check_out
from lora_env.index.pages import File
from lora_env.index.sources import Sources
from lora_env.install.gpu import zluda_release
from lora_env.install.packages import space, transfer
from lora_env.install.packages.addresses import find_files, hash_mismatch
from lora_env.install.packages.locator import unpack_source
from lora_env.install.packages.packing import pack
from lora_env.install.packages.wheel_folder import WheelFolder, sha256_of
from lora_env.install.plan import PIP, local_folder
from lora_env.install.source_builds.build_requirements import (
    declared_build_requirements,
    dynamic_build_requirements,
    extension_build_requirements,
)
from lora_env.install.source_builds.toolchain import missing_git
from lora_env.lockfile.model import GIT, LOCAL, Lock, LockedPackage
from lora_env.matrix.load import Matrix
from lora_env.platforms import BASELINE_GLIBC, MACOS, tag_ranks
from lora_env.target import Target
from lora_env.text import last_lines, size_in_words
from lora_env.trees import remove_tree
from lora_env.values import Struct, field
from lora_env.windows_files import patiently


def _platform_for_uv(target: Target) -> str:
    """Return the target's platform as a value for uv's --python-platform option."""
    system = {"linux": f"manylinux_2_{BASELINE_GLIBC}", "windows": "pc-windows-msvc", "macos": "apple-darwin"}
    return f"{target.arch.replace('arm64', 'aarch64')}-{system[target.os]}"


class Download(Struct):
    """A download puts one lock's files into a wheel folder, and skips those that are already there."""

    lock: Lock
    folder: WheelFolder
    root: Path
    matrix: Matrix
    sources: Sources
    announce: Callable[[str], None]
    files: set[Path] = field(default_factory=set)
    """`run` collects here the paths of all the files that the lock needs."""
    fetched: set[Path] = field(default_factory=set)
    """These are the files among `files` that were not in the folder before."""
    findings: list[Finding] = field(default_factory=list)

    def run(self) -> None:
        """Fetch the locked files and commits, the tools that build the source packages, pip and ZLUDA."""
        packages = [package for package in self.lock.packages if package.source != LOCAL]
        projects = {p: local_folder(p, self.root) for p in self.lock.packages if p.source == LOCAL}
        with ThreadPoolExecutor(4) as pool:
            paths = dict(zip(packages, pool.map(self.folder.find, packages), strict=True))
        missing = [package for package in packages if paths[package] is None]
        if errors := list(missing_git(missing)):
            raise Refusal(errors)
        files = find_files(self.sources, missing)
        already_downloaded = sum(part.stat().st_size for part in self.folder.path.glob("*.part"))
        space.require_room(
            [(self.folder.path, sum(file.size or 0 for file in files.values()) - already_downloaded)]
        )
        for package, path in paths.items():
            if path and package.files:
                self.folder.record_hash(path, package.files[0].sha256)

        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            to_download = [package for package in missing if package.files]
            downloaded = transfer.map_in_parallel(
                lambda package: self._fetch_file(package, files[package.name]), to_download
            )
            paths.update(zip(to_download, downloaded, strict=True))
            for package in packages:
                path = (
                    paths[package] or self.folder.find(package) or self._fetch_commit(package, Path(scratch))
                )
                self.files.add(path)
                if path.suffix != ".whl":
                    projects[package] = unpack_source(path, Path(scratch, "src", package.name)) / package.path
            for package, project in projects.items():
                self._fetch_build_tools(package, project, Path(tempfile.mkdtemp(dir=scratch)))
            if PIP not in self.lock.builds:
                self._fetch_tools([PIP], (), "a Python that comes without pip", Path(scratch), required=False)
        self._fetch_zluda()

    def _writable(self, path: Path) -> Path:
        """Return the path, or raise an error if a write would replace the user's file or follow a link."""
        if not self.folder.is_free(path):
            message = f"{path} is a file that lora-env did not write, or lies behind a link"
            raise UsageError(message, "Move it away, or name another folder with -o.")
        return path

    def _record_fetched(self, path: Path, sha256: str) -> Path:
        self.folder.record_hash(path, sha256)
        self.fetched.add(path)
        return path

    def _fetch_file(self, package: LockedPackage, file: File) -> Path:
        usual_path, path_by_hash = self.folder.possible_paths(package)
        # Another file of the same name is replaced only if it is a damaged copy of this file.
        recorded = self.folder.recorded_hash(usual_path)
        is_ours = self.folder.is_free(usual_path) and recorded in (None, file.sha256)
        path = usual_path if is_ours else self._writable(path_by_hash)
        self.announce(f"Downloading {file.name}{f' ({size_in_words(file.size)})' if file.size else ''}")
        if not (sha256 := transfer.fetch(self.sources.http, file, path)):
            raise hash_mismatch(package, self.sources.index(package.source).url)
        return self._record_fetched(path, sha256)

    def _fetch_commit(self, package: LockedPackage, scratch: Path) -> Path:
        """Check out a package's commit and store it in the folder as an archive."""
        assert package.source == GIT
        self.announce(f"Fetching {package.repository} at {package.commit[:12]}")
        (path,), checkout = self.folder.possible_paths(package), scratch / "git"
        check_out(
            self.sources.address(package.repository),
            package.commit,
            self.sources.http,
            checkout / package.name,
        )
        self._writable(path).parent.mkdir(parents=True, exist_ok=True)
        pack(checkout / package.name, partial := path.with_name(f"{path.name}.part"))
        remove_tree(checkout)
        self._record_fetched(path, sha256_of(partial))
        return patiently(partial.replace, path)

    def _fetch_zluda(self) -> None:
        if not (locked := self.lock.zluda):
            return
        path = self.folder.zluda_path(locked)
        self.files.add(path)
        if not self.folder.is_intact(path):
            archive, findings = zluda_release.fetch(self.matrix.zluda, locked, lambda: self.sources)
            self.findings += findings
            self._record_fetched(self._writable(path), sha256_of(archive))
            write_atomically(path, archive.read_bytes())

    @property
    def _index_variables(self) -> dict[str, str]:
        """Return the environment variables that point uv at the default index."""
        http = self.sources.http
        offline = {"UV_OFFLINE": "1"} if http.offline else {}
        return {"UV_DEFAULT_INDEX": http.with_login(self.sources.default.url), **offline}

    def _fetch_build_tools(self, package: LockedPackage, project: Path, scratch: Path) -> None:
        """Fetch the wheels that building the package from the `project` folder will need."""
        purpose = f"building {package.name}"
        if package.builds_with_torch:
            self._fetch_tools(
                extension_build_requirements(project, self.lock.builds), self.lock.builds, purpose, scratch
            )
            return
        self.announce(f"Running the build script of {package.name} to learn what building it needs")
        dynamic = dynamic_build_requirements(
            project, scratch, self._index_variables, editable=package.editable
        )
        if dynamic is None:
            message = (
                f"the build script of {package.name} does not run here, "
                "so the folder may lack some of its build tools"
            )
            fix = "Try `lora-env sync --wheels` before you rely on the folder."
            self.findings.append(Finding(finding_ids.SOURCE_BUILD, "warning", (package.name,), message, fix))
        self._fetch_tools([*declared_build_requirements(project), *(dynamic or ())], (), purpose, scratch)

    def _fetch_tools(
        self,
        requirements: list[str],
        excluded: Collection[str],
        purpose: str,
        scratch: Path,
        *,
        required: bool = True,
    ) -> None:
        """Resolve the requirements for the lock's target, and download the wheels that are not excluded.

        uv picks the versions, since it is uv that will later look for them in the folder. If they cannot be
        resolved and are not `required`, a note takes the place of the error.
        """
        if not requirements:
            return
        target = self.lock.target
        (scratch / "needs.in").write_text("\n".join(requirements), "utf-8")
        (scratch / "present.txt").write_text("\n".join(excluded), "utf-8")
        process = uv.capture(
            *("pip", "compile", "needs.in", "--excludes", "present.txt", "--only-binary", ":all:"),
            *("--no-header", "--no-annotate", "--python", sys.executable, "--python-version", target.python),
            *("--python-platform", _platform_for_uv(target)),
            cwd=scratch,
            env={**self._index_variables, "MACOSX_DEPLOYMENT_TARGET": ".".join(map(str, MACOS))},
        )
        if process.returncode and not required:
            self.findings.append(
                Finding(finding_ids.NO_WHEEL, "note", (), f"the folder lacks what {purpose} needs")
            )
        elif process.returncode:
            raise OutsideError(
                f"the wheels that {purpose} needs cannot be found for {target.platform}",
                "See uv's message. What was downloaded is kept.",
                details=last_lines(process.stderr),
            )
        for name, version in re.findall(r"^([\w.-]+)==(\S+)", process.stdout, re.MULTILINE):
            file = self._find_wheel(name, Version(version), purpose)
            self.files.add(path := self.folder.build_tools / file.name)
            if self.folder.is_intact(path):
                continue
            if sha256_of(path) != file.sha256:
                self._writable(path)
            self.announce(f"Downloading {file.name}, for {purpose}")
            if not (sha256 := transfer.fetch(self.sources.http, file, path)):
                message = f"{file.name} does not have the sha256 that its index gives"
                raise OutsideError(message, "Run the command again.")
            self._record_fetched(path, sha256)

    def _find_wheel(self, name: str, version: Version, purpose: str) -> File:
        """Return the default index's wheel of this release that best suits the lock's target."""
        ranks, compatible = tag_ranks(self.lock.target.platform, self.lock.target.python), []
        for file in self.sources.default.files(name):
            try:
                _, file_version, _, tags = parse_wheel_filename(file.name)
            except InvalidWheelFilename:
                continue
            compatible += [
                (ranks[tag], file) for tag in map(str, tags) if file_version == version and tag in ranks
            ]
        if not compatible:
            message = (
                f"{purpose} needs {name} {version}, of which {self.sources.default.url} has no fitting wheel"
            )
            raise OutsideError(
                message, "Pass --index-url with an index that has it.", id=finding_ids.FILE_GONE
            )
        return min(compatible, key=lambda pair: pair[0])[1]
