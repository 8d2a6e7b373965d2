"""A lock holds no addresses, so each file is looked up on the index that is set here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from lora_env import finding_ids
from lora_env.errors import OutsideError, Refusal
from lora_env.findings import Finding
from lora_env.index.pages import File
from lora_env.index.sources import Sources
from lora_env.lockfile.model import LockedPackage
from lora_env.values import replace


def find_file(sources: Sources, package: LockedPackage) -> File:
    locked, index = package.files[0], sources.index(package.source)
    for refresh in (False, True):
        if listed := index.files_named(package.name, locked.name, refresh=refresh):
            break
    else:
        raise OutsideError(
            f"{index.url} does not have {locked.name}",
            f"Use the index that the lock was made with, or run `lora-env lock -P {package.name}`.",
            id=finding_ids.FILE_GONE,
        )
    file = next((file for file in listed if file.sha256 in (None, locked.sha256)), None)
    if file is None:
        raise other_file(package, index.url)
    if index.url.startswith("http") and not file.url.startswith(("http://", "https://")):
        raise OutsideError(
            f"{index.url} links {locked.name} to {file.url}", "Use another index.", id=finding_ids.NETWORK
        )
    return replace(file, sha256=locked.sha256, size=locked.size or file.size)


def other_file(package: LockedPackage, where: str) -> Refusal:
    message = (
        f"{package.files[0].name} on {where} is not the file that was locked: its sha256 or size differs"
    )
    fix = f"Find out why it changed. If you trust it, run `lora-env lock -P {package.name}`."
    return Refusal([Finding(finding_ids.HASH_MISMATCH, "error", (package.name,), message, fix)])


def find_files(
    sources: Sources,
    packages: Sequence[LockedPackage],
    find: Callable[[Sources, LockedPackage], File] = find_file,
) -> dict[str, File]:
    """By name, for the packages that are files."""
    packages = [package for package in packages if package.files]
    for source in {package.source for package in packages}:
        _ = sources.index(source).url  # Asked once, before the threads start.
    with ThreadPoolExecutor(32) as pool:
        files = pool.map(lambda package: find(sources, package), packages)
        return {package.name: file for package, file in zip(packages, files, strict=True)}
