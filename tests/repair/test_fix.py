"""`check --fix` and `check --run`, on real venvs of stand-in packages."""

import subprocess
import sys

import pytest

from support.installing import install

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are PyPI's Linux builds")


def fix(project, *arguments):
    return project.run("check", "--json", "--gpu", "a100", "--fix", *arguments)


@pytest.fixture
def drifted(project, pypi):
    pypi.wheel("mine", "1.0")
    stack = ("torch==2.5.1", "triton==3.1.0", "nvidia-cudnn-cu12==9.1.0.70", "numpy==1.26.4")
    install(project, *stack, "torchvision==0.21.0", "mine", "setuptools")
    return project


def test_the_smallest_change_is_made_and_the_rest_is_kept(drifted):
    before = drifted.installed
    result = fix(drifted, "--yes")
    assert (result.code, result.json["fix"]["install"]) == (0, {"torchvision": "0.20.1+cu124"})
    assert drifted.installed == {**before, "torchvision": "0.20.1"}
    assert "Download:" in result.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "code", "version"), [("y\n", 0, "0.20.1"), ("n\n", 1, "0.21.0"), ("", 1, "0.21.0")]
)
def test_it_asks_first(drifted, answer, code, version):
    process = drifted.start("check", "--gpu", "a100", "--fix", stdin=subprocess.PIPE)
    out, _ = process.communicate(answer)
    assert "~ torchvision 0.21.0 -> 0.20.1" in out
    assert (process.returncode, drifted.installed["torchvision"]) == (code, version)


def test_torch_itself_moves_for_a_card_that_it_cannot_serve(drifted):
    result = drifted.run("check", "--json", "--gpu", "5090", "--fix", "--yes")
    assert result.code == 0, result.out
    assert drifted.installed["torch"] == "2.10.0" and drifted.installed["torchvision"] == "0.25.0"
    assert drifted.installed["mine"] == "1.0" and drifted.installed["numpy"] == "1.26.4"


def test_a_library_is_moved_as_little_as_it_can_be(project, index):
    for version in ("0.30.0", "0.36.0", "1.2.0"):
        index.wheel("huggingface-hub", version)
    index.wheel("transformers", "4.54.1", ["huggingface-hub<1"])
    install(project, "transformers", "huggingface-hub==1.2.0")
    assert fix(project, "--yes").code == 0
    assert project.installed == {"transformers": "4.54.1", "huggingface-hub": "0.36.0"}


@pytest.mark.parametrize("is_venv", [True, False], ids=["venv", "portable"])
def test_a_repair_that_does_not_import_is_undone(drifted, pypi, is_venv):
    pypi.wheel(
        "torchvision", "0.20.1", ["torch==2.5.1"], files={"torchvision/__init__.py": "raise OSError('no')"}
    )
    if not is_venv:
        # Python and uv also accept this file beside the program, where lora-env takes it for no venv.
        (drifted.venv.path / "pyvenv.cfg").rename(drifted.venv.path / "bin" / "pyvenv.cfg")

    def contents():
        files = (path for path in drifted.root.rglob("*") if path.is_file() and path.name != ".lock")
        return {path: path.read_bytes() for path in files if path.suffix != ".pyc"}

    before = contents()
    result = fix(drifted, "--yes")
    assert result.code == 1 and "import-failed" in result.ids()
    assert contents() == before


def test_steps_report_what_failed_hung_or_was_not_tried(project, index):
    index.wheel(
        "jax",
        "0.5.3",
        files={
            "jax/__init__.py": "import sys, time\nif 'jax' in sys.argv and 'any' in sys.argv: time.sleep(600)"
        },
    )
    install(project, "jax")
    for arguments, detail in ((("--timeout", "5"), "did not finish"), (("--gpu", "cpu"), "AttributeError")):
        result = project.run("check", "--json", "--run", *arguments)
        steps = {step["name"]: step for step in result.json["steps"]}
        assert (result.code, result.ids()) == (1, {"run-failed"})
        assert detail in steps["a jax operation"]["detail"]
        assert steps["a LoRA training step"]["status"] == "not tried"
