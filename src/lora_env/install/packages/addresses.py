"""Look up the address of each locked file on this machine's indexes, since a lock holds no addresses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from lora_env import finding_ids
from lora_env.errors import OutsideError, Refusal
from lora_env.findings import Finding
from lora_env.index.pages import File
from lora_env.index.sources import Sources, mirror_variable
from lora_env.lockfile.model import LockedPackage
from lora_env.matrix.stacks import PYPI
from lora_env.values import replace


def find_file(sources: Sources, package: LockedPackage) -> File:
    """Return the index's listing of the package's locked file, with the lock's hash and size.

    Raise an error if the index lacks the file, lists another hash for it, or is a web index that links
    to anything but a web address.
    """
    locked, index = package.files[0], sources.index(package.source)
    for refresh in (False, True):  # The cached page may be older than the lock.
        if listed := _listed(sources, package, refresh=refresh):
            break
    else:
        raise OutsideError(
            f"{index.url} does not have {locked.name}",
            f"Use the index that the lock was made with, or run `lora-env lock -P {package.name}`.",
            id=finding_ids.FILE_GONE,
        )
    file = next((file for file in listed if file.sha256 in (None, locked.sha256)), None)
    if file is None:
        raise hash_mismatch(package, index.url)
    if index.url.startswith("http") and not file.url.startswith(("http://", "https://")):
        message = f"{index.url} links {locked.name} to {file.url}, which is not a web address"
        raise OutsideError(message, "Use another index.", id=finding_ids.NETWORK)
    return replace(file, sha256=locked.sha256, size=locked.size or file.size)


def _listed(sources: Sources, package: LockedPackage, *, refresh: bool) -> list[File]:
    """Return the index's entries for the locked file.

    Many networks reach PyPI and not a stack's own index, so a failure there says why that one is needed.
    """
    index = sources.index(package.source)
    try:
        return index.files_named(package.name, package.files[0].name, refresh=refresh)
    except OutsideError as error:
        failure = error.findings[0]
        if package.source == PYPI or ":" in package.source or failure.id != finding_ids.NETWORK:
            raise
        variable = mirror_variable(package.source.partition("/")[0])
        raise OutsideError(
            f"the lock takes {package.name} {package.version} from {package.source}, not from PyPI: "
            f"{failure.message}",
            f"{failure.fix} To use a mirror of that index, name it in {variable}.",
            id=failure.id,
        ) from None


def hash_mismatch(package: LockedPackage, index_url: str) -> Refusal:
    """Return the refusal for an index that serves other bytes than the lock names."""
    message = (
        f"{package.files[0].name} on {index_url} is not the file that was locked: its sha256 or size differs"
    )
    fix = f"Find out why it changed. If you trust it, run `lora-env lock -P {package.name}`."
    return Refusal([Finding(finding_ids.HASH_MISMATCH, "error", (package.name,), message, fix)])


def find_files(
    sources: Sources,
    packages: Sequence[LockedPackage],
    find: Callable[[Sources, LockedPackage], File] = find_file,
) -> dict[str, File]:
    """Look the packages up in parallel and map each name to its file. Commits and folders are skipped."""
    packages = [package for package in packages if package.files]
    for source in {package.source for package in packages}:
        _ = sources.index(source).url  # Each index works out its address once, before the threads start.
    with ThreadPoolExecutor(32) as pool:
        files = pool.map(lambda package: find(sources, package), packages)
        return {package.name: file for package, file in zip(packages, files, strict=True)}
