"""Before a venv replaces the old one, `sync` imports its packages and runs the `start` commands."""

import json
import sys
import time
from pathlib import Path

import pytest

from lora_env.environment.probes.attempts import Attempt, Prober
from lora_env.environment.probes.child import run_child
from lora_env.install.proof.starting import run_start
from support.driver import PYPI_GPU
from support.installing import TOOL, Runtime, lock, new_venv, ok

BROKEN = "raise ValueError('it is broken')\n"
NO_DRIVER = "raise RuntimeError('Found no NVIDIA driver on your system.')\n"


def start(project, *commands):
    project.write("lora-env.toml", f"start = {json.dumps(commands)}\n")


def messages(result, severity):
    return "\n".join(
        f"{f['message']} {f['fix']}" for f in result.json["findings"] if f["severity"] == severity
    )


def test_a_failed_import_is_an_error_only_if_the_trainer_needs_it(project, index):
    index.wheel("a", "1.0")
    index.wheel("b", "1.0", files={"b/__init__.py": BROKEN})
    project.write("train.py", "import a\nimport helper\nraise SystemExit('the trainer must not be run')\n")
    project.write("helper/__init__.py", "")
    lock(project, "a\nb==1.0\n")
    first = ok(project.sync())
    assert "importing b 1.0 failed: ValueError: it is broken" in messages(first, "warning")
    assert first.json["evidence"] == (
        "imported 1 of 2 modules of listed packages; ran 1 import statement of the trainer's; "
        "no trainer was started, since no `start` command is set"
    )
    assert "nothing was tried again" in ok(project.sync()).json["evidence"]

    project.write("helper/__init__.py", "import b\n")
    for _ in range(2):
        failed = project.sync()
        assert (failed.code, failed.ids()) == (1, {"import-failed"})
    assert "Traceback" not in failed.out and "--repair" not in messages(failed, "error")
    assert ok(project.sync("--no-import-test")).json["started"] == []


def test_start_commands_run_in_the_new_venv_before_it_replaces_the_old(project, index):
    index.wheel("a", "1.0", files=TOOL)
    index.wheel("a", "2.0", files=TOOL)
    project.write("train.py", "import a, sys\nassert sys.argv[1] == 'x; $y'\nassert a.__version__ == '1.0'\n")
    commands = [["python", "train.py", "x; $y"], ["atool"]]
    start(project, *commands)
    lock(project, "a==1.0\n")
    assert ok(project.sync()).json["started"] == [{"command": c, "outcome": "passed"} for c in commands]

    lock(project, "a==2.0\n")
    failed = project.sync()
    assert (failed.code, failed.ids(), project.installed["a"]) == (1, {"start-failed"}, "1.0")
    assert "failed with exit code 1: AssertionError" in messages(failed, "error")

    lock(project, "a==1.0\n")
    start(project, ["no-such-program"], ["python", "-c", "input()"], ["python", "-c", "while True: pass"])
    project.environment["LORA_ENV_START_TIMEOUT"] = "2"
    errors = messages(project.sync(), "error")
    assert all(
        text in errors for text in ("no program no-such-program", "EOFError", "not finish in 2 seconds")
    )


def test_a_real_start_outweighs_the_bare_statements(project, index):
    index.wheel("a", "1.0", files={"a/__init__.py": "import os\nos.environ['SET_BY_THE_TRAINER']\n"})
    project.write("train.py", "import os\nos.environ['SET_BY_THE_TRAINER'] = '1'\nimport a\n")
    start(project, ["python", "train.py"])
    lock(project, "a\n")
    assert "The trainer starts all the same" in messages(ok(project.sync()), "warning")


def test_a_start_that_only_wants_a_gpu_is_not_the_environments_fault(project, index):
    index.wheel("a", "1.0")
    project.write("requirements.txt", "a\n")
    project.write("train.py", NO_DRIVER)
    start(project, ["python", "train.py"])
    result = ok(project.sync("--gpu", "4090"))
    assert result.json["started"][0]["outcome"] == "asked-for-gpu"
    assert result.json["evidence"].endswith("`python train.py` got as far as asking for a GPU")
    project.lockfiles[0].unlink()
    assert project.sync("--gpu", "cpu").code == 1


def test_a_missing_system_library_is_named_and_not_repaired(project, index):
    error = "raise ImportError('libGL.so.1: cannot open shared object file: No such file or directory')\n"
    index.wheel("a", "1.0")
    index.wheel("a", "2.0", files={"a/__init__.py": error})
    project.write("requirements.txt", "a\n")
    result = project.sync("--gpu", "cpu")
    assert (result.code, project.installed["a"]) == (1, "2.0")
    assert "the operating system lacks the library libGL.so.1" in messages(result, "error")


def test_a_provider_that_is_installed_and_has_lost_the_module_is_named(project, index):
    index.wheel("setuptools", "82.0.0")
    index.wheel("a", "1.0", files={"a/__init__.py": "__import__('pkg_resources')\n"})
    lock(project, "a\nsetuptools\n")
    assert "pkg_resources, which setuptools 82.0.0 does not have" in messages(project.sync(), "error")


def test_the_settings_beside_a_lock_from_elsewhere_run_nothing(project, index):
    index.wheel("a", "1.0")
    lock(project, "a\n")
    project.write("theirs/requirements.txt", "a\n")
    project.write("theirs/lora-env.toml", """start = [["python", "-c", "open('ran', 'w')"]]\n""")
    theirs = project.write("theirs/lockfiles/lock.toml", project.lockfiles[0].read_text("utf-8"))
    assert "its settings are in another folder" in ok(project.sync(theirs)).json["evidence"]
    assert list(project.root.rglob("ran")) == []


def test_the_running_python_gets_the_same_proof(project, index):
    index.wheel("a", "1.0")
    runtime = Runtime(project)
    runtime.write("train.py", "import a\na.gone\n")
    start(runtime, ["python", "train.py"])
    lock(project, "a==1.0\n")
    failed = runtime.sync("--system")
    assert (failed.code, "a" in runtime.installed) == (1, False)
    assert "the trainer uses a.gone, which a 1.0 does not have" in messages(failed, "error")


def test_no_failure_hides_another_or_is_blamed_on_another(tmp_path):
    modules = {
        "spoils": "import json\ndel json.loads\nraise ValueError('spoilt')",
        "innocent": "from json import loads",
        "crashes": "import os\nos._exit(9)",
        "hangs": "import time\ntime.sleep(60)",
        "asks": "input()",
        "fine": "",
    }
    (tmp_path / "site").mkdir()
    for name, text in modules.items():
        (tmp_path / "site" / f"{name}.py").write_text(text)
    attempts = [Attempt(name, package=name) for name in modules]
    python = _python_that_sees(tmp_path)
    errors = [outcome.error for outcome in Prober(python, "cpu", tmp_path, seconds=1.5).run(attempts)]
    assert errors == [
        "ValueError: spoilt",
        "",
        "Python stopped with exit code 9.",
        "it did not finish in 1.5 seconds",
        "EOFError: EOF when reading a line",
        "",
    ]


def test_a_torch_that_crashes_is_not_blamed_on_all_that_import_it(project, index):
    index.wheel("torch", "2.5.1", files={"torch/__init__.py": "import os\nos._exit(3)"})
    index.wheel("optimizer", "1.0", files={"optimizer/__init__.py": "import torch"})
    project.write("lora-env.toml", "torchvision = false\n")
    project.write("requirements.txt", "torch==2.5.1\noptimizer\n")
    ok(project.lock("--gpu", PYPI_GPU))
    failed = [f for f in project.sync("--gpu", PYPI_GPU).json["findings"] if f["id"] == "import-failed"]
    assert [finding["packages"] for finding in failed] == [["torch"]]


def _python_that_sees(folder):
    venv = new_venv(folder / "venv")
    (venv.site_packages / "site.pth").write_text(str(folder / "site"))
    return venv.python


def test_a_start_is_asked_to_send_no_telemetry(tmp_path, monkeypatch):
    monkeypatch.delenv("DO_NOT_TRACK", raising=False)
    words = ["python", "-c", "import os; print(os.environ['DO_NOT_TRACK'])"]
    assert run_start(words, Path(sys.executable), tmp_path, tmp_path, offline=False).last_line == "1"


def test_only_the_end_of_a_flood_of_output_is_kept(tmp_path):
    ending = run_child([sys.executable, "-c", "print('x' * 20_000_000); print('end')"], tmp_path, 60)
    assert (ending.exit_code, ending.last_line, len(ending.output) < 300_000) == (0, "end", True)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_what_a_command_left_running_is_stopped(tmp_path):
    code = "import subprocess; print(subprocess.Popen(['sleep', '60']).pid)"
    command_line = Path("/proc", run_child([sys.executable, "-c", code], tmp_path, 60).last_line, "cmdline")
    time.sleep(0.1)
    assert not command_line.exists() or command_line.read_bytes() == b""
