"""Which lock fits this machine, and what stands against one that does not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.findings import Finding, errors_in
from lora_env.lockfile.model import Lock
from lora_env.machine.detect import DetectedGpu, Machine
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.target import Gpu, TargetSpec
from lora_env.values import Struct, field, replace

ONE_CARD = "To use one card alone, name it with --gpu, and set CUDA_VISIBLE_DEVICES to it when you train."


class LockMatch(Struct, frozen=True):
    path: Path
    lock: Lock
    judge: Judge
    """For the lock's backend and Python, with the GPUs and driver that it will run on."""
    findings: list[Finding]
    gpu_is_here: bool

    @property
    def errors(self) -> list[Finding]:
        return errors_in(self.findings)


class Selector(Struct, frozen=True):
    matrix: Matrix
    machine: Machine
    named: tuple[Gpu, ...] | None
    """The GPUs of `--gpu`, which stand in for the ones found. Empty means the CPU."""
    spec: TargetSpec = field(default_factory=TargetSpec)
    """The settings' target. Locks for its backend, Python and ZLUDA come first."""

    @property
    def python(self) -> str:
        return ".".join(self.spec.python.strip().split(".")[:2])

    @property
    def platform(self) -> str:
        return f"{self.machine.os}-{self.machine.arch}"

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return (
            self.named if self.named is not None else tuple(dict.fromkeys(f.gpu for f in self.machine.usable))
        )

    @property
    def driver(self) -> str | None:
        """This machine's, unless the GPUs that were named are of another kind than its own."""
        return _driver_of(self._among_named(self.machine.gpus))

    def _among_named(self, cards: Sequence[DetectedGpu]) -> list[DetectedGpu]:
        """A card stands for every other of its architecture, so `sm_86` and `3090` both mean a 3060."""
        return [f for f in cards if self.named is None or f.gpu.arch in {gpu.arch for gpu in self.named}]

    def _judge(self, lock: Lock, gpus: Iterable[Gpu], driver: str | None) -> Judge:
        target = lock.target
        gpus = tuple(dict.fromkeys(gpus)) or target.gpus
        return Judge(
            lock.with_its_facts(self.matrix), replace(target, gpus=gpus, driver=driver or target.driver)
        )

    def fit(self, path: Path, lock: Lock) -> LockMatch:
        target, name = lock.target, path.name
        vendor = self.matrix.catalog.backends[target.backend].vendor
        cards = [f for f in self.machine.gpus if f.gpu.vendor == vendor and not f.display_only]
        here = self._among_named(cards)
        here = [found for found in here if not found.integrated] or here
        gpus = [f.gpu for f in here] if self.named is None else [g for g in self.named if g.vendor == vendor]
        judge = self._judge(lock, gpus, _driver_of(here))

        if target.platform != self.platform:
            message = f"{name} is for {target.platform}, and this machine is {self.platform}"
            wrong = Finding(finding_ids.WRONG_PLATFORM, "error", (), message, "Run `lora-env lock`.")
            return LockMatch(path, lock, judge, [wrong], False)
        findings = self._judged(judge, lock, name, found_here=self.named is None and bool(here))
        others = self.named or [f.gpu for f in self.machine.usable if not f.integrated and self.named is None]
        if vendor and not gpus and others and TORCH in lock.builds:
            message = f"{name} holds a {target.backend} build, which cannot run on the {others[0].name}"
            fix = "Run `lora-env lock`, or pass --gpu if the venv is for another machine."
            findings.insert(0, Finding(finding_ids.GPU_UNSUPPORTED, "error", (TORCH,), message, fix))
        elif cards and not here:
            findings += self._beside_other_cards(lock, name, cards, findings)
        elif vendor and not here:
            message = f"no GPU for {target.backend} was found here, so nothing is tried on one"
            findings.append(Finding(finding_ids.NO_GPU, "note", (), message))
        elif not vendor and self.gpus and TORCH in lock.builds:
            message = f"{name} is for the CPU, so the {self.gpus[0].name} will not be used"
            findings.append(
                Finding(finding_ids.CPU_BUILD, "warning", (TORCH,), message, "Run `lora-env lock` to use it.")
            )
        return LockMatch(path, lock, judge, findings, bool(here))

    def _judged(self, judge: Judge, lock: Lock, name: str, *, found_here: bool) -> list[Finding]:
        """Training runs on the first card, so an old one after it does not stop the install."""
        findings, target = _against(judge, lock, name), judge.target
        if not found_here or len(target.gpus) < 2:
            return findings
        alone = {gpu: self._judge(lock, [gpu], target.driver) for gpu in target.gpus}
        served = [gpu for gpu in target.gpus if not errors_in(_against(alone[gpu], lock, name))]
        if target.gpus[0] in served:
            return [replace(f, severity="warning") if f.severity == "error" else f for f in findings]
        advice = f"The {served[0].name} can run it. {ONE_CARD}" if served else ""
        return [replace(f, fix=f"{f.fix} {advice}".strip()) if f.severity == "error" else f for f in findings]

    def _beside_other_cards(
        self, lock: Lock, name: str, cards: Sequence[DetectedGpu], told: Sequence[Finding]
    ) -> Iterator[Finding]:
        """The venv may be for another machine, so what stands against it on this one only warns."""
        judge = self._judge(lock, [found.gpu for found in cards], _driver_of(cards))
        message = f"--gpu does not name this machine's {judge.target.gpu_names}, so nothing is tried on it"
        yield Finding(finding_ids.OTHER_GPU, "note", (), message)
        for error in errors_in(_against(judge, lock, name)):
            if error not in told:
                message = f"it will not run on this machine: {error.message}"
                yield replace(error, severity="warning", message=message)

    def candidates(
        self,
        locks: Mapping[Path, Lock],
        venv_python: str,
        is_fresh: Callable[[Path, Lock], bool] = lambda path, lock: True,
    ) -> list[LockMatch]:
        """The locks for this platform and kind of GPU, the best first; it fits if it has no errors."""
        backends = self.matrix.catalog.backends
        local = {path: lock for path, lock in locks.items() if lock.target.platform == self.platform}
        if self.gpus or self.named is not None:
            vendor = self.gpus[0].vendor if self.gpus else ""
            same = {
                p: k
                for p, k in local.items()
                if backends[k.target.backend].vendor == vendor or TORCH not in k.builds
            }
        else:
            same = {p: k for p, k in local.items() if k.target.backend == self.spec.backend} or local
            if len(locked := sorted({lock.target.backend for lock in same.values()})) > 1:
                raise UsageError(
                    f"no GPU was found, and there are locks for {', '.join(locked)}",
                    "Pass --gpu with the card that the venv is for, or --gpu cpu.",
                    id=finding_ids.GPU_NEEDED,
                )

        def rank(fit: LockMatch) -> tuple[object, ...]:
            target = fit.lock.target
            return (
                not fit.errors,
                not any(finding.id == finding_ids.GPU_UNSUPPORTED for finding in fit.findings),
                target.backend == self.spec.backend,
                target.python == self.python,
                bool(self.spec.zluda) and target.zluda == self.spec.zluda.removeprefix("v"),
                is_fresh(fit.path, fit.lock),
                not any(finding.id == finding_ids.DRIVER_TOO_OLD for finding in fit.findings),
                bool(self.gpus) and set(self.gpus) <= set(target.gpus),
                target.python == venv_python,
                target.python == self.machine.python,
                public(fit.lock.builds.get(TORCH, Version("0"))),
                Version(target.python),
            )

        return sorted((self.fit(path, lock) for path, lock in same.items()), key=rank, reverse=True)


def _driver_of(cards: Sequence[DetectedGpu]) -> str | None:
    return next((found.driver for found in cards if found.driver), None)


def _against(judge: Judge, lock: Lock, name: str) -> list[Finding]:
    return [*judge.findings(lock.builds, whole=True), *_made_for_other_gpus(judge, lock, name)]


def _made_for_other_gpus(judge: Judge, lock: Lock, name: str) -> Iterator[Finding]:
    """The stack may serve a GPU that this lock's own choice of kernels or of ZLUDA asset does not."""
    stack, locked = judge.stack(lock.builds.get(TORCH)), {gpu.arch for gpu in lock.target.gpus}
    for gpu in judge.target.gpus:
        if stack and stack.gpu_extra and locked and gpu.arch not in locked:
            message = f"{name} holds kernels only for the {lock.target.gpu_names}, not for the {gpu.name}"
            yield Finding(finding_ids.GPU_UNSUPPORTED, "error", (TORCH,), message, "Run `lora-env lock`.")
        if lock.zluda and not judge.matrix.zluda.sdks_for(lock.zluda.hip_sdks, [gpu]):
            message = f"{name} pins a ZLUDA for a HIP SDK that does not drive the {gpu.name}"
            yield Finding(finding_ids.ZLUDA_UNSUPPORTED, "error", ("zluda",), message, "Run `lora-env lock`.")
