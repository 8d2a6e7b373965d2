"""Choose the lock that suits this machine, and explain why another lock does not."""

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
    """A lock match is a lock together with the findings from judging it against this machine."""

    path: Path
    lock: Lock
    judge: Judge
    """This judge has the lock's backend and Python, and the GPUs and driver that the lock will run on."""
    findings: list[Finding]
    gpu_is_here: bool
    """This is True if this machine has a GPU that the venv is meant for, so that torch should see it."""

    @property
    def errors(self) -> list[Finding]:
        return errors_in(self.findings)


class Selector(Struct, frozen=True):
    """A selector judges locks against this machine, or against the GPUs that the user named."""

    matrix: Matrix
    machine: Machine
    named: tuple[Gpu, ...] | None
    """The GPUs named by `--gpu` replace the detected ones. Empty means the CPU; None means no `--gpu`."""
    spec: TargetSpec = field(default_factory=TargetSpec)
    """This is the target in the project's settings. Locks with its backend, Python and ZLUDA rank first."""

    @property
    def python(self) -> str:
        """Return the minor version of Python that the settings ask for, or an empty string."""
        return ".".join(self.spec.python.strip().split(".")[:2])

    @property
    def platform(self) -> str:
        return f"{self.machine.os}-{self.machine.arch}"

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """Return the GPUs that the venv is for: the named GPUs, or else the usable detected ones."""
        return (
            self.named
            if self.named is not None
            else tuple(dict.fromkeys(card.gpu for card in self.machine.usable))
        )

    @property
    def driver(self) -> str | None:
        """Return this machine's driver version, or None if the named GPUs are unlike its own cards."""
        return _driver_of(self._named_cards(self.machine.gpus))

    def _named_cards(self, cards: Sequence[DetectedGpu]) -> list[DetectedGpu]:
        """Return the detected cards that `--gpu` refers to, which is all of them if it was not given.

        A name stands for every card of its architecture, so `sm_86` and `3090` both include a 3060.
        """
        return [
            card for card in cards if self.named is None or card.gpu.arch in {gpu.arch for gpu in self.named}
        ]

    def _judge_for(self, lock: Lock, gpus: Iterable[Gpu], driver: str | None) -> Judge:
        """Return a judge for the lock's target with these GPUs and this driver, where they are known."""
        target = lock.target
        gpus = tuple(dict.fromkeys(gpus)) or target.gpus
        return Judge(
            lock.with_its_facts(self.matrix), replace(target, gpus=gpus, driver=driver or target.driver)
        )

    def fit(self, path: Path, lock: Lock) -> LockMatch:
        """Judge one lock against this machine. The lock can be installed if the result has no errors."""
        target, name = lock.target, path.name
        vendor = self.matrix.catalog.backends[target.backend].vendor
        vendors_cards = [
            card for card in self.machine.gpus if card.gpu.vendor == vendor and not card.display_only
        ]
        cards_in_use = self._named_cards(vendors_cards)
        cards_in_use = [card for card in cards_in_use if not card.integrated] or cards_in_use
        gpus = (
            [card.gpu for card in cards_in_use]
            if self.named is None
            else [gpu for gpu in self.named if gpu.vendor == vendor]
        )
        judge = self._judge_for(lock, gpus, _driver_of(cards_in_use))

        if target.platform != self.platform:
            message = f"{name} is for {target.platform}, and this machine is {self.platform}"
            error = Finding(finding_ids.WRONG_PLATFORM, "error", (), message, "Run `lora-env lock`.")
            return LockMatch(path, lock, judge, [error], False)
        findings = self._findings_for_cards(
            judge, lock, name, were_detected=self.named is None and bool(cards_in_use)
        )
        other_gpus = self.named or [
            card.gpu for card in self.machine.usable if not card.integrated and self.named is None
        ]
        if vendor and not gpus and other_gpus and TORCH in lock.builds:
            message = f"{name} holds a {target.backend} build, which cannot run on the {other_gpus[0].name}"
            fix = "Run `lora-env lock`, or pass --gpu if the venv is for another machine."
            findings.insert(0, Finding(finding_ids.GPU_UNSUPPORTED, "error", (TORCH,), message, fix))
        elif vendors_cards and not cards_in_use:
            findings += self._warn_about_unnamed_cards(lock, name, vendors_cards, findings)
        elif vendor and not cards_in_use:
            message = f"no GPU for {target.backend} was found here, so nothing is tried on one"
            findings.append(Finding(finding_ids.NO_GPU, "note", (), message))
        elif not vendor and self.gpus and TORCH in lock.builds:
            message = f"{name} is for the CPU, so the {self.gpus[0].name} will not be used"
            findings.append(
                Finding(finding_ids.CPU_BUILD, "warning", (TORCH,), message, "Run `lora-env lock` to use it.")
            )
        return LockMatch(path, lock, judge, findings, bool(cards_in_use))

    def _findings_for_cards(
        self, judge: Judge, lock: Lock, name: str, *, were_detected: bool
    ) -> list[Finding]:
        """Return the judge's findings, adjusted for a machine in which several cards were detected.

        Training runs on the first card, so errors become warnings if the lock supports that card. If it
        supports only a later card, the errors say how to use that card alone.
        """
        findings, target = _findings_for(judge, lock, name), judge.target
        if not were_detected or len(target.gpus) < 2:
            return findings
        judge_of = {gpu: self._judge_for(lock, [gpu], target.driver) for gpu in target.gpus}
        supported = [gpu for gpu in target.gpus if not errors_in(_findings_for(judge_of[gpu], lock, name))]
        if target.gpus[0] in supported:
            return [
                replace(finding, severity="warning") if finding.severity == "error" else finding
                for finding in findings
            ]
        advice = f"The {supported[0].name} can run it. {ONE_CARD}" if supported else ""
        return [
            replace(finding, fix=f"{finding.fix} {advice}".strip())
            if finding.severity == "error"
            else finding
            for finding in findings
        ]

    def _warn_about_unnamed_cards(
        self, lock: Lock, name: str, cards: Sequence[DetectedGpu], reported: Sequence[Finding]
    ) -> Iterator[Finding]:
        """Yield the findings for this machine's own cards when `--gpu` names different ones.

        The venv may be meant for another machine, so an error on this machine is only a warning.
        """
        judge = self._judge_for(lock, [card.gpu for card in cards], _driver_of(cards))
        message = f"--gpu does not name this machine's {judge.target.gpu_names}, so nothing is tried on it"
        yield Finding(finding_ids.OTHER_GPU, "note", (), message)
        for error in errors_in(_findings_for(judge, lock, name)):
            if error not in reported:
                message = f"it will not run on this machine: {error.message}"
                yield replace(error, severity="warning", message=message)

    def candidates(
        self,
        locks: Mapping[Path, Lock],
        venv_python: str,
        is_fresh: Callable[[Path, Lock], bool] = lambda path, lock: True,
    ) -> list[LockMatch]:
        """Judge the locks for this platform and GPU vendor, and return them with the best first.

        The first lock can be installed if it has no errors. `rank` below lists the preferences, with the
        most important first.
        """
        backends = self.matrix.catalog.backends
        for_platform = {path: lock for path, lock in locks.items() if lock.target.platform == self.platform}
        if self.gpus or self.named is not None:
            vendor = self.gpus[0].vendor if self.gpus else ""
            eligible = {
                path: lock
                for path, lock in for_platform.items()
                if backends[lock.target.backend].vendor == vendor or TORCH not in lock.builds
            }
        else:
            eligible = {
                path: lock for path, lock in for_platform.items() if lock.target.backend == self.spec.backend
            } or for_platform
            if len(locked_backends := sorted({lock.target.backend for lock in eligible.values()})) > 1:
                raise UsageError(
                    f"no GPU was found, and there are locks for {', '.join(locked_backends)}",
                    "Pass --gpu with the card that the venv is for, or --gpu cpu.",
                    id=finding_ids.GPU_NEEDED,
                )

        def rank(match: LockMatch) -> tuple[object, ...]:
            target = match.lock.target
            return (
                not match.errors,
                not any(finding.id == finding_ids.GPU_UNSUPPORTED for finding in match.findings),
                target.backend == self.spec.backend,
                target.python == self.python,
                bool(self.spec.zluda) and target.zluda == self.spec.zluda.removeprefix("v"),
                is_fresh(match.path, match.lock),
                not any(finding.id == finding_ids.DRIVER_TOO_OLD for finding in match.findings),
                bool(self.gpus) and set(self.gpus) <= set(target.gpus),
                target.python == venv_python,
                target.python == self.machine.python,
                public(match.lock.builds.get(TORCH, Version("0"))),
                Version(target.python),
            )

        return sorted((self.fit(path, lock) for path, lock in eligible.items()), key=rank, reverse=True)


def _driver_of(cards: Sequence[DetectedGpu]) -> str | None:
    return next((card.driver for card in cards if card.driver), None)


def _findings_for(judge: Judge, lock: Lock, name: str) -> list[Finding]:
    """Return all that the judge finds about the lock's packages on the judge's GPUs.

    A package that only lacks another's aid still imports, so a lock that has it installs, with a warning.
    """
    builds = lock.builds
    unaided = [
        finding
        for package, version in builds.items()
        for finding in judge.unaided(package, version, builds.get(TORCH), builds)
    ]
    findings = [
        replace(finding, severity="warning") if finding in unaided else finding
        for finding in judge.findings(builds, whole=True)
    ]
    return [*findings, *_gpu_specific_errors(judge, lock, name)]


def _gpu_specific_errors(judge: Judge, lock: Lock, name: str) -> Iterator[Finding]:
    """Yield an error for each GPU that the stack supports but this particular lock does not.

    A lock may hold kernel packages, or a ZLUDA archive, for only the GPUs that it was made for.
    """
    stack, locked = judge.stack(lock.builds.get(TORCH)), {gpu.arch for gpu in lock.target.gpus}
    for gpu in judge.target.gpus:
        if stack and stack.gpu_extra and locked and gpu.arch not in locked:
            message = f"{name} holds kernels only for the {lock.target.gpu_names}, not for the {gpu.name}"
            yield Finding(finding_ids.GPU_UNSUPPORTED, "error", (TORCH,), message, "Run `lora-env lock`.")
        if lock.zluda and not judge.matrix.zluda.sdks_for(lock.zluda.hip_sdks, [gpu]):
            message = f"{name} pins a ZLUDA for a HIP SDK that does not drive the {gpu.name}"
            yield Finding(finding_ids.ZLUDA_UNSUPPORTED, "error", ("zluda",), message, "Run `lora-env lock`.")
