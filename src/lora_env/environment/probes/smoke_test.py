"""This module runs `check --run`: small pieces of real training in the environment's own Python."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from packaging.version import Version

from lora_env import finding_ids
from lora_env.environment.probes import in_venv
from lora_env.environment.probes.import_test import try_imports
from lora_env.findings import Finding
from lora_env.matrix.catalog import Catalog
from lora_env.matrix.flavours import parse_flavour
from lora_env.matrix.judge import TORCH, driver_below
from lora_env.programs import exit_code_in_words
from lora_env.target import Target
from lora_env.values import Struct

# Each row has a step's key in steps.py, the packages that it needs, its title, and its finding id on failure.
_STEPS = (
    ("nms", ("torchvision", TORCH), "torchvision.ops.nms", finding_ids.TORCH_MISMATCH),
    ("numpy", ("numpy", TORCH), "arrays to and from NumPy", finding_ids.NUMPY_ABI),
    ("lora", (TORCH,), "a LoRA training step", finding_ids.RUN_FAILED),
    ("attention", ("xformers", TORCH), "xformers attention", finding_ids.RUN_FAILED),
    ("triton", ("triton", TORCH), "a triton kernel", finding_ids.TRITON_MISMATCH),
    ("8-bit", ("bitsandbytes", TORCH), "an 8-bit optimizer step", finding_ids.BITSANDBYTES_BINARY),
    ("dot-fp32", (TORCH,), "an fp32 dot product", finding_ids.RUN_FAILED),
    ("dot-bf16", (TORCH,), "a bf16 dot product", finding_ids.RUN_FAILED),
    ("jax", ("jax",), "a jax operation", finding_ids.RUN_FAILED),
)

_POLL_SECONDS = 0.5
STEP_SECONDS = 300
ZLUDA_STEP_SECONDS = 3600
"""ZLUDA compiles each kernel at its first use, which has taken 30 minutes in all (vladmandic/sdnext#3785)."""
# triton builds a helper with the system's C compiler. It finds none, or that lacks Python's headers.
_NO_COMPILER = re.compile(r"Failed to find C compiler|Python\.h|Command '.*(cuda|hip|spirv)_utils")


class Step(Struct, frozen=True):
    """The outcome of one step of the smoke test."""

    name: str
    status: str
    """This is `passed`, `failed` or `not tried`."""
    device: str = ""
    detail: str = ""


class SmokeTest(Struct, frozen=True, kw_only=True):
    """A test of an environment by running it. Each step has its own process, since it may crash or hang."""

    python: Path
    versions: Mapping[str, Version]
    target: Target
    catalog: Catalog
    seconds: float | None
    """The time limit for each step, if the user gave one."""
    gpu_is_here: bool
    """This is true if this machine has the target's GPU, so that torch should find it."""
    cpu_only: bool
    announce: Callable[[str], None]
    """This is called with a line of progress before each step."""

    @property
    def _limit(self) -> float:
        return self.seconds or (ZLUDA_STEP_SECONDS if self._is_on_zluda else STEP_SECONDS)

    @property
    def _is_on_zluda(self) -> bool:
        return self.target.backend == "zluda" and not self.cpu_only

    def run(self) -> tuple[list[Step], list[Finding]]:
        """Try the imports and then every step, and return the outcomes and the findings."""
        if self._is_on_zluda:
            self.announce(
                "ZLUDA compiles each kernel at its first use, and again after a driver update. "
                f"That can take half an hour; each step may take up to {self._limit:g} seconds."
            )
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            self.announce("Trying imports")
            imports = try_imports(
                self.python,
                self.versions,
                self.target.backend,
                self.catalog,
                Path(scratch),
                self.seconds or STEP_SECONDS,
            )
            findings = list(imports.findings)
            broken = {
                name for finding in findings if finding.severity == "error" for name in finding.packages
            }
            detail = ", ".join(sorted(broken) or imports.versions)
            steps = [Step("imports", "failed" if broken else "passed", "", detail)]
            for step, finding in self._steps(Path(scratch), broken):
                steps.append(step)
                findings += [finding] if finding else []
        if self.gpu_is_here and not self.cpu_only and imports.sees_gpu is False:
            message = f"torch does not see the {self.target.gpu_names}, so the steps ran on the CPU"
            findings.append(
                Finding(
                    finding_ids.GPU_NOT_SEEN,
                    "error",
                    (TORCH,),
                    message,
                    "Check torch's build and the GPU's driver.",
                )
            )
        return steps, findings

    def _steps(self, scratch: Path, broken: set[str]) -> Iterator[tuple[Step, Finding | None]]:
        """Yield each step's outcome, and a finding if it failed. The `broken` packages do not import."""
        # triton is published under several names, so a package also counts as its column in the matrix.
        present = {self.catalog.package(name).column or name for name in self.versions} | set(self.versions)
        broken = broken | {self.catalog.package(name).column for name in broken}
        for key, packages, name, finding_id in _STEPS:
            if lacking := [package for package in packages if package not in present or package in broken]:
                why = "does not import" if lacking[0] in broken else "is not installed"
                yield Step(name, "not tried", "", f"{lacking[0]} {why}"), None
                continue
            self.announce(f"Trying {name}")
            step = Step(name, **self._run(key, scratch / f"{key}.json"))
            if key == "triton" and step.status == "failed" and (lack := self._what_triton_lacks(step)):
                step = Step(name, "not tried", "", lack)
            if step.status != "failed":
                yield step, None
                continue
            if self.target.backend == "zluda" and "NOT_SUPPORTED" in step.detail:
                finding_id = finding_ids.ZLUDA_UNSUPPORTED
            elif "no kernel image" in step.detail or "invalid device function" in step.detail:
                finding_id = finding_ids.GPU_UNSUPPORTED
            fix = "If `lora-env check` finds a fault, mend that first."
            yield step, Finding(finding_id, "error", packages, f"{name} failed: {step.detail}", fix)

    def _what_triton_lacks(self, failed: Step) -> str:
        """Return what the machine lacks for triton, if that is why it failed. Plain training needs neither.

        Even beside a torch for CUDA 11, triton brings CUDA 12's assembler (pytorch/pytorch#119054).
        """
        if _NO_COMPILER.search(failed.detail):
            return "triton's helper did not build: it needs a C compiler (gcc or clang) and Python's headers"
        driver = self.target.driver
        needed = self.catalog.min_driver(parse_flavour("cu12"), self.target.os)
        if self.target.backend == "cuda" and driver and needed and driver_below(driver, needed):
            return f"triton compiles for CUDA 12, which needs driver {needed}, not {driver}"
        return ""

    def _run(self, key: str, output: Path) -> dict[str, str]:
        """Run one step in a child process, and return the fields of its `Step`."""
        script = Path(in_venv.__file__).with_name("steps.py")
        environment = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        if self.cpu_only or not self.gpu_is_here:
            # jax's plugin would ask CUPTI for its version, and CUPTI 13.2 crashes where there is no driver.
            environment |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
        process = subprocess.Popen(
            [self.python, "-I", "-B", script, output, key, "cpu" if self.cpu_only else "any"],
            cwd=output.parent,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        deadline = time.monotonic() + self._limit
        try:
            # A step that has written its outcome is done, even if Python then hangs on its way out, as it can
            # under ZLUDA (lshqqytiger/ZLUDA#80).
            while process.poll() is None and not _outcome_in(output) and time.monotonic() < deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
            code = process.poll()
        finally:
            process.kill()
            process.wait()
        if code is None:
            how_it_ended = f"it did not finish in {self._limit:g} seconds"
        else:
            how_it_ended = f"Python stopped with {exit_code_in_words(code)}"
        return _outcome_in(output) or {"status": "failed", "detail": how_it_ended}


def _outcome_in(output: Path) -> dict[str, str]:
    """Return what a step has written, or an empty dict if it has not written all of it."""
    try:
        outcome: dict[str, str] = json.loads(output.read_bytes())
    except (OSError, ValueError):
        return {}
    return outcome
