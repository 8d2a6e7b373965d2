"""The machine that a lock is made for, which need not be this one."""

from __future__ import annotations

from lora_env.values import Struct, asdict, replace

OSES = ("linux", "windows", "macos")
PLATFORMS = ("linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-arm64", "macos-x86_64")
BACKENDS = ("cuda", "rocm", "zluda", "xpu", "mps", "cpu")


class Gpu(Struct, frozen=True):
    name: str
    vendor: str
    """`nvidia`, `amd`, `intel` or `apple`."""
    arch: str
    """As its vendor's compiler writes it: `sm_89`, `gfx1100`, `bmg`, `apple-silicon`."""


class Target(Struct, frozen=True, kw_only=True):
    os: str
    arch: str
    python: str
    """Major and minor: `3.11`."""
    backend: str
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    zluda: str | None = None
    """The ZLUDA release, where one is pinned."""

    @property
    def platform(self) -> str:
        return f"{self.os}-{self.arch}"

    @property
    def gpu_names(self) -> str:
        names = [gpu.name for gpu in self.gpus]
        return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))

    def __str__(self) -> str:
        card = self.gpu_names or ("no GPU" if self.backend == "cpu" else self.backend)
        return f"{card}, {self.os} {self.arch}, Python {self.python}"


class TargetSpec(Struct, frozen=True, kw_only=True):
    """A target as far as the user has described it."""

    gpus: tuple[str, ...] = ()
    backend: str = ""
    os: str = ""
    arch: str = ""
    python: str = ""
    driver: str = ""
    zluda: str = ""

    def with_defaults(self, other: TargetSpec) -> TargetSpec:
        """This wish, completed from `other`, whose backend and driver count only for its own GPUs."""
        if self.gpus and other.gpus and self.gpus != other.gpus:
            other = replace(other, backend="", driver="", zluda="")
        if self.backend == "cpu":
            other = replace(other, gpus=(), driver="", zluda="")
        return replace(other, **{key: value for key, value in asdict(self).items() if value})


def normalise_arch(os: str, arch: str) -> str:
    """One spelling per CPU: `AMD64` is `x86_64`, and ARM is `arm64` on macOS but `aarch64` elsewhere."""
    arch = arch.lower()
    if arch in ("amd64", "x64", "x86-64"):
        return "x86_64"
    if arch in ("arm64", "aarch64"):
        return "arm64" if os == "macos" else "aarch64"
    return arch


def numbers(dotted: str) -> tuple[int, ...]:
    """`535.104.05` as `(535, 104, 5)`, so that drivers and Pythons compare as numbers."""
    return tuple(int(part) for part in dotted.split("."))
