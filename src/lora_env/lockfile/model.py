"""This module defines the values that make up a lock."""

from __future__ import annotations

from packaging.version import Version

from lora_env.input_options import InputOptions
from lora_env.matrix.flavours import flavour_in, labelled
from lora_env.matrix.load import Matrix
from lora_env.matrix.unlisted import Unlisted
from lora_env.target import Target
from lora_env.values import Struct, field

LOCAL = "path"
"""This is the `source` of a package that is built from a local folder."""
GIT = "git"
"""This is the `source` of a package that is built from a git repository."""
NO_FLAVOUR = "any"
"""This is the `flavour` of a lock that needs no particular build of torch."""


class LockedFile(Struct, frozen=True):
    """A wheel or a source archive from which a locked package may be installed."""

    name: str
    sha256: str
    size: int | None = None


class LockedPackage(Struct, frozen=True, kw_only=True):
    """A package of a lock: its exact version, where it comes from, and what needs it."""

    name: str
    version: Version
    """The version as the file's name spells it, which may lack a label such as `+cu128`."""
    source: str
    """Where the package comes from.

    This is `pypi`, an index of the matrix such as `pytorch/cu128`, `path` for a local folder, `git`, or an
    address that the user wrote. An address is `index:URL`, `links:URL` or `url:URL`, and the last two may
    hold a relative path in place of the URL.
    """
    files: tuple[LockedFile, ...] = ()
    path: str = ""
    """The local folder, or the project's folder inside a git repository."""
    editable: bool = False
    repository: str = ""
    ref: str = ""
    """The branch, tag or commit that the list named."""
    commit: str = ""
    builds_with_torch: bool = False
    """This is true if the package's source is compiled against the locked torch."""
    compiles: str = ""
    """What such a build compiles: `nothing` or `c++`. If this is empty, it may compile for the GPU too."""
    needed_by: tuple[str, ...] = ()

    @property
    def is_project(self) -> bool:
        """Return whether this is the project in whose folder the lock was made."""
        return (self.source, self.path) == (LOCAL, ".")

    @property
    def build(self) -> Version:
        """Return the version as the judge takes it, with its index's label if the file's name has none."""
        return labelled(
            self.version, None if ":" in self.source else flavour_in(self.source.partition("/")[2])
        )


class LockedZluda(Struct, frozen=True, kw_only=True):
    """The ZLUDA release of a lock: its archive, and the HIP SDK versions with which it works."""

    version: str
    commit: str
    asset: str
    hip_sdks: tuple[str, ...]
    sha256: str | None = None


class Hold(Struct, frozen=True, kw_only=True):
    """A bound on a package, or an added package, without which an import would fail."""

    package: str
    bound: str = ""
    """The versions in which the import works, such as `<=0.25.2`. It is empty if the package was added."""
    caller: str = ""
    """The package that makes the import. It is empty for the trainer's own code."""
    reason: str
    from_start: bool = False
    """A real start showed the need for it, so reading the imports would not find it again."""


class LockedInputs(Struct, frozen=True, kw_only=True):
    """The options that said what to lock, and a digest of the requirements that they gave.

    Reading the same inputs again and comparing the digest tells whether the lock is stale.
    """

    digest: str
    options: InputOptions = field(default_factory=InputOptions)
    index_url: str = ""
    """The default index, recorded only if the project's own files name it."""
    backend_extra: str = ""
    """The project's extra that was chosen for the target."""
    maintainers_lock: str = ""
    """A digest of the versions in the project's `uv.lock` or `pylock.toml`, by which a change is noticed."""
    additions: bool = False
    """This is true in the user's own lock, which holds their additions as well."""
    follows: str = ""
    """In the user's own lock, a digest of the project's lock from which it starts, if there is one."""


class Lock(Struct, frozen=True, kw_only=True):
    """The exact packages for one target, and the inputs from which they were chosen."""

    target: Target
    stack: str | None
    """The id of the matrix's stack that was locked, if the lock has one."""
    flavour: str
    inputs: LockedInputs
    packages: tuple[LockedPackage, ...]
    left_out: tuple[str, ...] = ()
    """The packages that were asked for and left out because they cannot work on the target."""
    zluda: LockedZluda | None = None
    unlisted: Unlisted | None = None
    """The facts that `--allow-unlisted` read from wheels that the matrix does not list."""
    holds: tuple[Hold, ...] = ()
    no_import_check: bool = False
    """This is true if the lock was made without reading its imports."""
    edited: bool = False
    """This is true if the file's contents are not those that `lock` wrote."""

    @property
    def builds(self) -> dict[str, Version]:
        """Return each package's version as the judge takes it."""
        return {package.name: package.build for package in self.packages}

    def in_words(self, hold: Hold) -> str:
        """Return a hold as a summary shows it."""
        version = self.builds.get(hold.package)
        what = f"held at {version}" if hold.bound else f"{version} added"
        return f"{hold.package} {what}: {hold.reason}"

    def with_its_facts(self, matrix: Matrix) -> Matrix:
        """Return the matrix by which this lock is judged: `matrix` plus the lock's unlisted releases."""
        return self.unlisted.added_to(matrix) if self.unlisted else matrix
