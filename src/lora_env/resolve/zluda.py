"""Choose the ZLUDA release and the archive that a lock pins."""

from __future__ import annotations

from lora_env import finding_ids
from lora_env.errors import Refusal
from lora_env.findings import Finding
from lora_env.lockfile.model import LockedZluda
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import Stack
from lora_env.target import Target


def locked_zluda(matrix: Matrix, target: Target, stack: Stack | None) -> LockedZluda:
    """Return the ZLUDA release that the target names, or else the newest that the stack allows."""
    zluda = matrix.zluda
    if target.zluda:
        releases = [zluda.release(target.zluda)]
    else:
        releases = [
            r for r in zluda.releases if not stack or stack.cells["zluda"].versions.contains(r.version)
        ]
    for release in releases:
        for asset in (asset for asset in release.assets if zluda.sdks_for(asset.hip_sdks, target.gpus)):
            return LockedZluda(
                version=release.version,
                commit=release.commit,
                asset=asset.name,
                hip_sdks=asset.hip_sdks,
                sha256=asset.sha256,
            )
    message = f"no ZLUDA release that fits has a build for a HIP SDK that drives the {target.gpu_names}"
    raise Refusal(
        [
            Finding(
                finding_ids.ZLUDA_UNSUPPORTED,
                "error",
                ("zluda",),
                message,
                "Drop --zluda, or lock each GPU alone.",
            )
        ]
    )
