"""Tell the locked packages that are ready-made wheels from those that must be built from source."""

from __future__ import annotations

from lora_env.lockfile.model import GIT, LOCAL, LockedPackage


def is_wheel(package: LockedPackage) -> bool:
    """Return whether the package is locked as a wheel, so that installing it runs none of its code."""
    return bool(package.files) and package.files[0].name.endswith(".whl")


def describe_source(package: LockedPackage) -> str:
    """Return the commit, folder or archive that the package is built from, in words for a message."""
    if package.source == GIT:
        return f"{package.repository} at {package.commit[:12]}"
    return f"the folder {package.path}" if package.source == LOCAL else package.files[0].name
