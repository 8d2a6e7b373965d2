"""The contents of `zluda.toml`: ZLUDA's releases, and what a venv must load and set to use them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from packaging.version import Version

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.findings import Finding
from lora_env.matrix.records import sha256
from lora_env.tables import Table
from lora_env.target import Gpu
from lora_env.values import Struct


class Asset(Struct, frozen=True, kw_only=True):
    """One archive of a ZLUDA release, with the HIP SDK versions that it works with."""

    name: str
    hip_sdks: tuple[str, ...]
    sha256: str | None = None


class ZludaRelease(Struct, frozen=True, kw_only=True):
    """One release of ZLUDA, which has an archive for each group of HIP SDK versions."""

    version: str
    commit: str
    assets: tuple[Asset, ...]


class Zluda(Struct, frozen=True, kw_only=True):
    """What the matrix knows about ZLUDA, which runs CUDA builds of torch on AMD's GPUs under Windows."""

    releases: tuple[ZludaRelease, ...]
    """The releases, newest first."""
    url: str
    """The download address, with `{commit}` and `{asset}` to fill in."""
    needs_hip_sdk: Mapping[str, tuple[str, ...]]
    """The HIP SDK versions that support an architecture, for each that not all versions support."""
    extra_rocblas: tuple[str, ...]
    """Architectures for which the HIP SDK ships no rocBLAS kernels."""
    calls: Mapping[str, str]
    """The first release that implements each CUDA call."""
    setup: Table
    """The libraries to load and the settings to make before torch is imported."""

    def lacks(self, version: str, call: str) -> bool:
        """Return whether a ZLUDA release is known to lack a CUDA call."""
        return call in self.calls and Version(version) < Version(self.calls[call])

    def sdks_for(self, offered: tuple[str, ...], gpus: Iterable[Gpu]) -> tuple[str, ...]:
        """Return those of the offered HIP SDK versions that support all of these GPUs."""
        limits = [self.needs_hip_sdk.get(gpu.arch, offered) for gpu in gpus]
        return tuple(sdk for sdk in offered if all(sdk in limit for limit in limits))

    def rocblas_warnings(self, gpus: Iterable[Gpu]) -> list[Finding]:
        """Return a warning for each GPU whose rocBLAS kernels the user must add to the HIP SDK."""
        return [
            Finding(
                finding_ids.ROCBLAS_MISSING,
                "warning",
                ("zluda",),
                f"the HIP SDK has no rocBLAS kernels for the {gpu.name} ({gpu.arch})",
                f"Add community-built rocBLAS files for {gpu.arch} to the HIP SDK, if you have not yet.",
            )
            for gpu in gpus
            if gpu.arch in self.extra_rocblas
        ]

    def release(self, version: str) -> ZludaRelease:
        """Return the release with this version, or raise an error that lists the known versions."""
        for release in self.releases:
            if Version(release.version) == Version(version):
                return release
        raise UsageError(
            f"ZLUDA {version} is not in the matrix",
            f"Choose one of {', '.join(release.version for release in self.releases)}.",
        )


def zluda_version(text: str) -> str:
    """Normalise a ZLUDA version (`v3.8-pre1` gives `3.8-pre1`), or raise `ValueError` if it is none."""
    Version(text)
    return text.strip().lower().removeprefix("v")


def commit_id(text: str) -> str:
    """Return the text if it is a full git commit id, and else raise `ValueError`."""
    if not re.fullmatch(r"[0-9a-f]{40}", text):
        raise ValueError("a commit is 40 hexadecimal digits")
    return text


def asset_name(text: str) -> str:
    """Return the text if it is a bare file name that ends in `.zip`, and else raise `ValueError`."""
    if not re.fullmatch(r"\w[\w.-]*\.zip", text):
        raise ValueError("it must be the name of a .zip file")
    return text


def read_zluda(file: Table) -> Zluda:
    file.format(1).only(
        "format", "url", "source", "extra-rocblas", "needs-hip-sdk", "calls", "setup", "release"
    )
    releases = [
        ZludaRelease(
            version=row.only("version", "commit", "assets", "source").parsed("version", zluda_version),
            commit=row.parsed("commit", commit_id),
            assets=tuple(
                Asset(
                    name=asset.only("name", "hip-sdks", "sha256").parsed("name", asset_name),
                    hip_sdks=asset.texts("hip-sdks", required=True),
                    sha256=asset.parsed("sha256", sha256) if "sha256" in asset else None,
                )
                for asset in row.tables("assets")
            ),
        )
        for row in file.tables("release")
    ]
    sdks, calls = file.table("needs-hip-sdk"), file.table("calls")
    return Zluda(
        releases=tuple(sorted(releases, key=lambda release: Version(release.version), reverse=True)),
        url=file.text("url"),
        needs_hip_sdk={arch: sdks.texts(arch) for arch in sdks.data},
        extra_rocblas=file.texts("extra-rocblas"),
        calls={call: calls.parsed(call, zluda_version) for call in calls.data},
        setup=file.table("setup"),
    )
