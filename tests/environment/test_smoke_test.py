"""`check --run` does not fail a healthy machine for what lies outside the environment."""

import subprocess
from pathlib import Path

import pytest
from packaging.version import Version

from lora_env.environment.probes import smoke_test
from lora_env.environment.probes.import_test import Imports
from lora_env.target import Target

PASSED = '{"status": "passed", "device": "cuda", "detail": ""}'


@pytest.fixture
def smoke(matrix, monkeypatch):
    """Run the smoke test, with a function in place of each step's process."""
    monkeypatch.setattr(smoke_test, "try_imports", lambda *arguments: Imports())

    def run(process, announce=print, **target):
        def stand_in(command, *, timeout, **options):
            process(command[5], Path(command[4]), timeout)
            return subprocess.CompletedProcess(command, 0)

        monkeypatch.setattr(subprocess, "run", stand_in)
        steps, findings = smoke_test.SmokeTest(
            python=Path("python"),
            versions={"torch": Version("2.7.1+cu118"), "triton": Version("3.3.1")},
            target=Target(**{"os": "linux", "arch": "x86_64", "python": "3.12", "backend": "cuda", **target}),
            catalog=matrix.catalog,
            seconds=None,
            gpu_is_here=True,
            cpu_only=False,
            announce=announce,
        ).run()
        return {step.name: step for step in steps}, {finding.id for finding in findings}

    return run


@pytest.mark.parametrize(
    ("error", "driver", "reason"),
    [
        ("RuntimeError: Failed to find C compiler. Please specify via CC", "570", "C compiler"),
        (
            "CalledProcessError: Command '['/usr/bin/gcc', '-o', '/t/cuda_utils.so']' returned 1",
            "570",
            "headers",
        ),
        ("RuntimeError: Triton Error [CUDA]: device kernel image is invalid", "470.82", "driver 525"),
        ("RuntimeError: Triton Error [CUDA]: device kernel image is invalid", "570", None),
    ],
)
def test_triton_is_not_blamed_for_what_the_machine_lacks(smoke, error, driver, reason):
    def process(step, output, timeout):
        output.write_text(f'{{"status": "failed", "detail": "{error}"}}' if step == "triton" else PASSED)

    steps, ids = smoke(process, driver=driver)
    triton = steps["a triton kernel"]
    assert (triton.status, ids) == (("not tried", set()) if reason else ("failed", {"triton-mismatch"}))
    assert (reason or error) in triton.detail


@pytest.mark.parametrize(("backend", "ids"), [("zluda", set()), ("cuda", {"run-failed"})])
def test_zluda_gets_time_for_its_first_compile_and_may_hang_at_exit(smoke, backend, ids):
    def process(step, output, timeout):
        if step != "lora" or timeout > 30 * 60:
            output.write_text(PASSED)
        raise subprocess.TimeoutExpired("python", timeout)

    said = []
    assert smoke(process, said.append, backend=backend)[1] == ids
    assert any("half an hour" in line for line in said) == (backend == "zluda")
