"""A lock, as values."""

from __future__ import annotations

from packaging.version import Version

from lora_env.matrix.flavours import flavour_in, labelled
from lora_env.matrix.load import Matrix
from lora_env.matrix.unlisted import Unlisted
from lora_env.target import Target
from lora_env.values import Struct

LOCAL = "path"
GIT = "git"
NO_FLAVOUR = "any"


class LockedFile(Struct, frozen=True):
    name: str
    sha256: str
    size: int | None = None


class LockedPackage(Struct, frozen=True, kw_only=True):
    name: str
    version: Version
    """As in its file's name."""
    source: str
    """`pypi`, `pytorch/cu128`, `path` for a local folder, `git`, or an address that the user wrote.

    That is `index:URL`, `links:URL` or `url:URL`, where a relative path may stand for the last two's URL.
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
    """Its source is compiled against the locked torch."""
    needed_by: tuple[str, ...] = ()

    @property
    def build(self) -> Version:
        """The version as the judge takes it: labelled by its index if the file name is not."""
        return labelled(
            self.version, None if ":" in self.source else flavour_in(self.source.partition("/")[2])
        )


class LockedZluda(Struct, frozen=True, kw_only=True):
    version: str
    commit: str
    asset: str
    hip_sdks: tuple[str, ...]
    sha256: str | None = None


class LockedInputs(Struct, frozen=True, kw_only=True):
    """The arguments that named the packages, and a digest of what they came to."""

    digest: str
    packages: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    preset: str = ""
    pre: bool = False
    no_torchvision: bool = False
    allow_source_build: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    no_build: bool = False
    exclude_newer: str = ""
    loosen: bool = False
    index_url: str = ""
    """Only one that the project's own files name."""


class Lock(Struct, frozen=True, kw_only=True):
    target: Target
    stack: str | None
    flavour: str
    inputs: LockedInputs
    packages: tuple[LockedPackage, ...]
    left_out: tuple[str, ...] = ()
    zluda: LockedZluda | None = None
    unlisted: Unlisted | None = None
    """What `--allow-unlisted` read from the wheels, because the matrix lacked it."""
    edited: bool = False
    """Its contents are not those that `lock` wrote."""

    @property
    def builds(self) -> dict[str, Version]:
        return {package.name: package.build for package in self.packages}

    def with_its_facts(self, matrix: Matrix) -> Matrix:
        """The matrix by which this lock is judged."""
        return self.unlisted.added_to(matrix) if self.unlisted else matrix
