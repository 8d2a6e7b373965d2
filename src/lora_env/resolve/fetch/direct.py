"""Read direct requirements: the lines that name a folder, a file or a git repository instead of a release."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from lora_env import finding_ids
from lora_env.distributions.metadata import Metadata
from lora_env.distributions.source_trees import BuildFailed, GpuBuildSigns
from lora_env.errors import UsageError
from lora_env.files import relative_to
from lora_env.findings import Finding
from lora_env.index.pages import File
from lora_env.lockfile.model import GIT, LOCAL, LockedPackage
from lora_env.platforms import applies, newer_glibc_ranks, tag_ranks
from lora_env.project.lines import Line, Unreadable, parse_line
from lora_env.resolve.fetch.sdists import SourceReader
from lora_env.resolve.stacks.refusals import Unsatisfied
from lora_env.target import Target
from lora_env.values import Struct, replace


class DirectPackage(Struct, frozen=True, eq=False):
    """A package that was read from the folder, file or repository that its line names."""

    line: Line
    """The line, with the name and the version that the package turned out to have."""
    metadata: Metadata
    package: LockedPackage
    """The entry for the lock. It lacks its file, which is hashed only once the lock is certain."""
    file: File | None = None


def _location(line: Line) -> object:
    return line.folder, line.file, line.git, line.subdirectory


class DirectReader(Struct, frozen=True):
    """Reads the direct requirements of one target."""

    reader: SourceReader
    root: Path
    target: Target
    kept: Mapping[str, LockedPackage]
    """The existing lock's packages, whose commits and hashes are used again."""
    renews: Callable[[str], bool]
    """Tells whether a package is being upgraded, and so must be read afresh."""
    no_build: bool

    def read_all(self, lines: list[Line]) -> dict[str, DirectPackage]:
        """Return the direct packages by name, including those that their metadata names by URL.

        Where both the user and a package's metadata name a package, the user's line wins. A line of an
        `--override` list wins over those before it.
        """
        packages: dict[str, DirectPackage] = {}
        queue = [(line, True) for line in sorted(lines, key=lambda line: line.layer) if line.is_direct]
        for line, is_users in queue:
            if not is_users and line.name in packages:
                continue
            direct = self._read(line)
            name = direct.metadata.name
            earlier = packages.get(name)
            if earlier and earlier.line.layer == line.layer and _location(earlier.line) != _location(line):
                message = f"{earlier.line.origin} and {line.origin} are both projects named {name}"
                raise UsageError(message, "Keep one of them.")
            extras = line.extras.union(*(named.extras for named in lines if named.name == name))
            extras |= earlier.line.extras if earlier else set()
            is_constraint = line.constraint and (earlier is None or earlier.line.constraint)
            pin = SpecifierSet(f"=={direct.package.version}")
            no_deps = line.no_deps and (earlier is None or earlier.line.no_deps)
            line = replace(
                line, name=name, specifier=pin, extras=extras, constraint=is_constraint, no_deps=no_deps
            )
            packages[name] = replace(direct, line=line)
            queue += [(dependency, False) for dependency in self._url_dependencies(packages[name])]
        return packages

    def _url_dependencies(self, direct: DirectPackage) -> list[Line]:
        """Return a constraint line for each dependency that the package names by URL."""
        lines, origin = [], f"the metadata of {direct.metadata.name}"
        for text in (text for text in direct.metadata.requires if "@" in text and not direct.line.no_deps):
            try:
                requirement = Requirement(text)
                is_needed = any(
                    applies(requirement.marker, self.target, e) for e in ("", *direct.line.extras)
                )
                # A project from the network may not name files on this machine.
                if (
                    is_needed
                    and requirement.url
                    and (direct.line.folder or not requirement.url.startswith("file:"))
                ):
                    line = parse_line(f"{requirement.name} @ {requirement.url}", origin, self.root, self.root)
                    lines.append(replace(line, constraint=True, extras=frozenset(requirement.extras)))
            except (InvalidRequirement, Unreadable):
                continue  # The resolver reads the same line later, and reports it.
        return lines

    def _read(self, line: Line) -> DirectPackage:
        if self.no_build and not line.file.endswith(".whl") and ".whl?" not in line.file:
            message = f"{line.origin}: {line.text} would have to be built, which --no-build forbids"
            raise UsageError(message, "List a wheel of it, or drop --no-build.")
        self._refuse_other_platform(line)
        file, commit = None, ""
        try:
            if line.folder:
                metadata, signs = self.reader.of_folder(line.folder, refresh=self.renews(line.name))
            elif line.git:
                revision = self._kept_commit(line) or line.git.ref
                commit, metadata, signs = self.reader.of_git(line.git.url, revision, line.subdirectory)
            else:
                file, metadata, signs = self._read_file(line)
            version = Version(metadata.version)
        except (BuildFailed, InvalidVersion) as error:
            message = f"{line.origin}: cannot read the project in {line.text}: {error}"
            way_out = (
                "pass --no-project" if line.folder == self.root and line.no_deps else "list a wheel of it"
            )
            raise UsageError(message, f"Correct its build files, or {way_out}.") from None
        if line.name not in ("", metadata.name):
            message = f"{line.origin}: {line.text} is a project named {metadata.name}, not {line.name}"
            raise UsageError(message, "Correct the name.")
        package = LockedPackage(
            name=metadata.name,
            version=Version(file.name.split("-")[1]) if file and file.name.endswith(".whl") else version,
            source=LOCAL if line.folder else GIT if line.git else f"url:{line.file}",
            path=relative_to(line.folder, self.root) if line.folder else line.subdirectory,
            editable=line.editable,
            repository=line.git.url if line.git else "",
            ref=line.git.ref if line.git else "",
            commit=commit,
            builds_with_torch=signs.with_torch,
            compiles=signs.compiles,
        )
        return DirectPackage(line, metadata, package, file)

    def _refuse_other_platform(self, line: Line) -> None:
        """Raise `Unsatisfied`, before any download, if the line names a wheel for another target."""
        name, target = unquote(line.file.partition("?")[0]).rpartition("/")[2], self.target
        if not name.endswith(".whl"):
            return

        def fits(python: str) -> bool:
            both = tag_ranks(target.platform, python), newer_glibc_ranks(target.platform, python)
            return any(ranks.of(name) is not None for ranks in both)

        if not fits(target.python):
            finding_id = (
                finding_ids.PYTHON_UNSUPPORTED
                if any(fits(f"3.{minor}") for minor in range(7, 20))
                else finding_ids.NO_WHEEL
            )
            message = f"{name} does not install on {target.platform} with Python {target.python}"
            fix = "List the wheel for this target, or give the line a marker."
            raise Unsatisfied([Finding(finding_id, "error", (line.name,), message, fix)], [line])

    def _kept_commit(self, line: Line) -> str:
        """Return the commit that the existing lock has for this repository and ref, or ""."""
        assert line.git
        place = (line.git.url, line.git.ref, line.subdirectory)
        return next((p.commit for p in self.kept.values() if (p.repository, p.ref, p.path) == place), "")

    def _read_file(self, line: Line) -> tuple[File, Metadata, GpuBuildSigns]:
        """Return a wheel's or an archive's file, its metadata, and whether it builds against torch."""
        source = f"url:{line.file}"
        index = self.reader.sources.index(source)
        (file,) = index.files(line.name)
        kept = next((p.files[0] for p in self.kept.values() if p.source == source), None)
        if kept and "://" in line.file:
            file = replace(file, sha256=kept.sha256, size=kept.size)
        if file.name.endswith(".whl"):
            return file, index.metadata(file, refresh=self.renews(line.name)), GpuBuildSigns()
        # An archive of a branch changes at the same address, so what is read is tied to its hash.
        file = index.with_hash(file, self.reader.announce, refresh=not kept)
        signs = self.reader.inspect(source, file, line.subdirectory)
        return file, self.reader.of_sdist(source, file, line.subdirectory, with_torch=signs.with_torch), signs
