"""The machine that a lock is made for, which need not be this one."""

from __future__ import annotations

from lora_env.values import Struct, asdict, replace

OSES = ("linux", "windows", "macos")
PLATFORMS = ("linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-arm64", "macos-x86_64")
BACKENDS = ("cuda", "rocm", "zluda", "xpu", "mps", "cpu")


class Gpu(Struct, frozen=True):
    """A model of graphics card."""

    name: str
    vendor: str
    """One of `nvidia`, `amd`, `intel` or `apple`."""
    arch: str
    """The architecture as its vendor's compiler writes it: `sm_89`, `gfx1100`, `bmg`, `apple-silicon`."""


class Target(Struct, frozen=True, kw_only=True):
    """A complete description of the machine that a lock is for: its system, Python, backend and GPUs."""

    os: str
    arch: str
    python: str
    """The major and minor version, such as `3.11`."""
    backend: str
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    """The version of the GPU driver, if it is known."""
    zluda: str | None = None
    """The ZLUDA release, where one is pinned."""

    @property
    def platform(self) -> str:
        """The system and the CPU in one word, such as `linux-x86_64`."""
        return f"{self.os}-{self.arch}"

    @property
    def gpu_names(self) -> str:
        """The names of the GPUs for a message, as in `A, B and C`."""
        names = [gpu.name for gpu in self.gpus]
        return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))

    def __str__(self) -> str:
        card = self.gpu_names or ("no GPU" if self.backend == "cpu" else self.backend)
        return f"{card}, {self.os} {self.arch}, Python {self.python}"


class TargetSpec(Struct, frozen=True, kw_only=True):
    """A target as far as the user has described it. An empty field has not been given."""

    gpus: tuple[str, ...] = ()
    backend: str = ""
    os: str = ""
    arch: str = ""
    python: str = ""
    driver: str = ""
    zluda: str = ""

    def with_defaults(self, other: TargetSpec) -> TargetSpec:
        """Return this spec with its empty fields filled from `other`.

        The backend, driver and ZLUDA release of `other` belong to its GPUs, so they are not taken if this
        spec names different GPUs. A spec for the CPU takes nothing about GPUs.
        """
        if self.gpus and other.gpus and self.gpus != other.gpus:
            other = replace(other, backend="", driver="", zluda="")
        if self.backend == "cpu":
            other = replace(other, gpus=(), driver="", zluda="")
        return replace(other, **{key: value for key, value in asdict(self).items() if value})


def normalise_arch(os: str, arch: str) -> str:
    """Return our spelling of a CPU: `AMD64` is `x86_64`, and ARM is `arm64` on macOS and else `aarch64`."""
    arch = arch.lower()
    if arch in ("amd64", "x64", "x86-64"):
        return "x86_64"
    if arch in ("arm64", "aarch64"):
        return "arm64" if os == "macos" else "aarch64"
    return arch


def numbers(dotted: str) -> tuple[int, ...]:
    """Return `535.104.05` as `(535, 104, 5)`, so that drivers and Pythons compare as numbers."""
    return tuple(int(part) for part in dotted.split("."))
