"""`check --run` does not fail a healthy machine for what lies outside the environment."""

import sys
from pathlib import Path

import pytest
from packaging.version import Version

from lora_env.environment.probes import in_venv, smoke_test
from lora_env.environment.probes.import_test import Imports
from lora_env.target import Target

STEPS = """
import json, sys, time
output, step, _ = sys.argv[1:]
outcome = {{"status": "passed"}}
{before}
with open(output, "w") as file:
    json.dump(outcome, file)
{after}
"""


@pytest.fixture
def smoke(matrix, monkeypatch, tmp_path):
    """Run the smoke test with stand-in steps, which run some code before and after writing their outcome."""
    monkeypatch.setattr(smoke_test, "try_imports", lambda *arguments: Imports())
    monkeypatch.setattr(in_venv, "__file__", str(tmp_path / "__init__.py"))

    def run(before="", after="", seconds=None, announce=print, **target):
        (tmp_path / "steps.py").write_text(STEPS.format(before=before, after=after))
        steps, findings = smoke_test.SmokeTest(
            python=Path(sys.executable),
            versions={"torch": Version("2.7.1+cu118"), "triton": Version("3.3.1")},
            target=Target(**{"os": "linux", "arch": "x86_64", "python": "3.12", "backend": "cuda", **target}),
            catalog=matrix.catalog,
            seconds=seconds,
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
    steps, ids = smoke(
        f"if step == 'triton': outcome.update(status='failed', detail={error!r})", driver=driver
    )
    triton = steps["a triton kernel"]
    assert (triton.status, ids) == (("not tried", set()) if reason else ("failed", {"triton-mismatch"}))
    assert (reason or error) in triton.detail


def test_zluda_gets_time_for_its_first_compile_and_may_hang_at_exit(smoke, monkeypatch):
    monkeypatch.setattr(smoke_test, "STEP_SECONDS", 0)
    said = []
    steps, ids = smoke(after="if step == 'lora': time.sleep(600)", announce=said.append, backend="zluda")
    assert (steps["a LoRA training step"].status, ids) == ("passed", set())
    assert "half an hour" in said[0]


def test_a_step_that_hangs_before_its_outcome_fails(smoke):
    steps, ids = smoke("time.sleep(600)", seconds=0.01)
    assert steps["a LoRA training step"].detail == "it did not finish in 0.01 seconds"
    assert "run-failed" in ids
