"""Fill a folder with all that installing a lock needs, whatever machine the lock is for."""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from lora_env import finding_ids, uv
from lora_env.errors import OutsideError, Refusal
from lora_env.findings import Finding
from lora_env.index.client import download
from lora_env.index.git import check_out
from lora_env.index.pages import File
from lora_env.index.sources import Sources
from lora_env.install.destination.staging import remove_tree
from lora_env.install.gpu import zluda
from lora_env.install.packages import archives, space, transfer
from lora_env.install.packages.addresses import find_files, other_file
from lora_env.install.packages.wheel_folder import WheelFolder, sha256_of
from lora_env.install.plan import PIP, local_folder
from lora_env.install.source_builds.build_requirements import asked_needs, declared_needs, needs_beside_torch
from lora_env.install.source_builds.toolchain import missing_git
from lora_env.lockfile.model import GIT, LOCAL, Lock, LockedPackage
from lora_env.matrix.load import Matrix
from lora_env.platforms import BASELINE_GLIBC, MACOS, tag_ranks
from lora_env.target import Target
from lora_env.text import last_lines, size_in_words
from lora_env.values import Struct, field


def _platform_for_uv(target: Target) -> str:
    system = {"linux": f"manylinux_2_{BASELINE_GLIBC}", "windows": "pc-windows-msvc", "macos": "apple-darwin"}
    return f"{target.arch.replace('arm64', 'aarch64')}-{system[target.os]}"


class Download(Struct):
    lock: Lock
    folder: WheelFolder
    root: Path
    matrix: Matrix
    sources: Sources
    announce: Callable[[str], None]
    files: set[Path] = field(default_factory=set)
    """All that the lock needs."""
    fetched: set[Path] = field(default_factory=set)
    """Those of them that were not there yet."""
    findings: list[Finding] = field(default_factory=list)

    def run(self) -> None:
        packages = [package for package in self.lock.packages if package.source != LOCAL]
        projects = {p: local_folder(p, self.root) for p in self.lock.packages if p.source == LOCAL}
        with ThreadPoolExecutor(4) as pool:
            paths = dict(zip(packages, pool.map(self.folder.find, packages), strict=True))
        lacking = [package for package in packages if paths[package] is None]
        if errors := list(missing_git(lacking)):
            raise Refusal(errors)
        files = find_files(self.sources, lacking)
        begun = sum(part.stat().st_size for part in self.folder.path.glob("*.part"))
        space.require_room([(self.folder.path, sum(file.size or 0 for file in files.values()) - begun)])
        for package, path in paths.items():
            if path and package.files:
                self.folder.record(path, package.files[0].sha256)

        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            wanted = [package for package in lacking if package.files]
            done = transfer.for_each(lambda package: self._file(package, files[package.name]), wanted)
            paths.update(zip(wanted, done, strict=True))
            for package in packages:
                path = paths[package] or self.folder.find(package) or self._commit(package, Path(scratch))
                self.files.add(path)
                if path.suffix != ".whl":
                    projects[package] = (
                        archives.unpack(path, Path(scratch, "src", package.name)) / package.path
                    )
            for package, project in projects.items():
                self._build_tools(package, project, Path(tempfile.mkdtemp(dir=scratch)))
            if PIP not in self.lock.builds:
                self._tools([PIP], (), "a Python that comes without pip", Path(scratch), is_vital=False)
        self._zluda()

    def _note(self, path: Path, sha256: str) -> Path:
        self.folder.record(path, sha256)
        self.fetched.add(path)
        return path

    def _file(self, package: LockedPackage, file: File) -> Path:
        plain, by_hash = self.folder.places(package)
        # A file of that name is replaced only if it is a damaged copy of this very one.
        path = by_hash if plain.exists() and self.folder.recorded(plain) != file.sha256 else plain
        self.announce(f"Downloading {file.name}{f' ({size_in_words(file.size)})' if file.size else ''}")
        if not (sha256 := transfer.fetch(self.sources.http, file, path)):
            raise other_file(package, self.sources.index(package.source).url)
        return self._note(path, sha256)

    def _commit(self, package: LockedPackage, scratch: Path) -> Path:
        assert package.source == GIT
        self.announce(f"Fetching {package.repository} at {package.commit[:12]}")
        (path,), checkout = self.folder.places(package), scratch / "git"
        check_out(
            self.sources.address(package.repository),
            package.commit,
            self.sources.http,
            checkout / package.name,
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        archives.pack(checkout / package.name, partial := path.with_name(f"{path.name}.part"))
        remove_tree(checkout)
        return self._note(partial.replace(path), sha256_of(path))

    def _zluda(self) -> None:
        if not (locked := self.lock.zluda):
            return
        path, http = self.folder.zluda(locked), self.sources.http
        self.files.add(path)
        if not self.folder.is_intact(path):
            archive, findings = zluda.fetch(
                self.matrix.zluda, locked, lambda url, to: download(http, http.remember_login(url), to)
            )
            self.findings += findings
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(archive, path)
            self._note(path, sha256_of(archive))

    @property
    def _index(self) -> dict[str, str]:
        http = self.sources.http
        offline = {"UV_OFFLINE": "1"} if http.offline else {}
        return {"UV_DEFAULT_INDEX": http.with_login(self.sources.default.url), **offline}

    def _build_tools(self, package: LockedPackage, project: Path, scratch: Path) -> None:
        purpose = f"building {package.name}"
        if package.builds_with_torch:
            self._tools(needs_beside_torch(project, self.lock.builds), self.lock.builds, purpose, scratch)
            return
        self.announce(f"Running the build script of {package.name} to learn what building it needs")
        asked = asked_needs(project, "editable" if package.editable else "wheel", scratch, self._index)
        if asked is None:
            message = (
                f"the build script of {package.name} does not run here, so the folder may lack a tool of its"
            )
            fix = "Try `lora-env sync --wheels` before you rely on the folder."
            self.findings.append(Finding(finding_ids.SOURCE_BUILD, "warning", (package.name,), message, fix))
        self._tools([*declared_needs(project), *(asked or ())], (), purpose, scratch)

    def _tools(
        self,
        needs: list[str],
        present: Collection[str],
        purpose: str,
        scratch: Path,
        *,
        is_vital: bool = True,
    ) -> None:
        """uv picks the versions, since it is uv that will look for them in the folder."""
        if not needs:
            return
        target = self.lock.target
        (scratch / "needs.in").write_text("\n".join(needs), "utf-8")
        (scratch / "present.txt").write_text("\n".join(present), "utf-8")
        done = uv.capture(
            *("pip", "compile", "needs.in", "--excludes", "present.txt", "--only-binary", ":all:"),
            *("--no-header", "--no-annotate", "--python", sys.executable, "--python-version", target.python),
            *("--python-platform", _platform_for_uv(target)),
            cwd=scratch,
            env={**self._index, "MACOSX_DEPLOYMENT_TARGET": ".".join(map(str, MACOS))},
        )
        if done.returncode and not is_vital:
            self.findings.append(
                Finding(finding_ids.NO_WHEEL, "note", (), f"the folder lacks what {purpose} needs")
            )
        elif done.returncode:
            raise OutsideError(
                f"the wheels that {purpose} needs cannot be found for {target.platform}",
                "See uv's message. What was downloaded is kept.",
                details=last_lines(done.stderr),
            )
        for name, version in re.findall(r"^([\w.-]+)==(\S+)", done.stdout, re.MULTILINE):
            file = self._wheel(name, Version(version), purpose)
            self.files.add(path := self.folder.tools / file.name)
            if self.folder.is_intact(path):
                continue
            self.announce(f"Downloading {file.name}, for {purpose}")
            if not (sha256 := transfer.fetch(self.sources.http, file, path)):
                message = f"{file.name} does not have the sha256 that its index gives"
                raise OutsideError(message, "Run the command again.")
            self._note(path, sha256)

    def _wheel(self, name: str, version: Version, purpose: str) -> File:
        ranks, fitting = tag_ranks(self.lock.target.platform, self.lock.target.python), []
        for file in self.sources.default.files(name):
            try:
                _, its_version, _, tags = parse_wheel_filename(file.name)
            except InvalidWheelFilename:
                continue
            fitting += [
                (ranks[tag], file) for tag in map(str, tags) if its_version == version and tag in ranks
            ]
        if not fitting:
            message = (
                f"{purpose} needs {name} {version}, of which {self.sources.default.url} has no fitting wheel"
            )
            raise OutsideError(
                message, "Pass --index-url with an index that has it.", id=finding_ids.FILE_GONE
            )
        return min(fitting, key=lambda pair: pair[0])[1]
