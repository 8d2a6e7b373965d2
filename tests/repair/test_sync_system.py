"""`sync --system`, the Python API and the example notebook, each in a throwaway Python."""

import json
import os
import sys

import pytest

from lora_env import api
from lora_env.machine.host import host_arch, host_os
from support.driver import CHECKOUT
from support.installing import TOOL, Runtime, call, lock, ok, snapshot

linux_x86 = pytest.mark.skipif(
    (host_os(), host_arch()) != ("linux", "x86_64"), reason="the stand-ins are those of this platform"
)


@pytest.fixture
def runtime(project):
    return Runtime(project)


def test_it_installs_what_is_missing_and_removes_nothing_else(runtime, index):
    index.wheel("a", "1.0", files={**TOOL, "a/old/gone.py": ""})
    for name in ("b", "unrelated"):
        index.wheel(name, "1.0")
    index.wheel("picky", "1.0", ["a<2"])
    runtime.preinstall("a", "b", "unrelated", "picky")
    index.wheel("a", "2.0", ["b"], files=TOOL)
    lock(runtime, "a==2.0")
    before = snapshot(runtime.venv.path)
    assert ok(runtime.sync("--system", "--dry-run")).json["installed"] == {"a": "2.0"}
    assert snapshot(runtime.venv.path) == before

    index.requests.clear()
    result = ok(runtime.sync("--system"))
    assert runtime.installed == {"a": "2.0", "b": "1.0", "unrelated": "1.0", "picky": "1.0"}
    assert (result.ids("warning"), "picky" in result.out, index.asked("/b")) == ({"left-broken"}, True, [])
    assert not (runtime.venv.site_packages / "a" / "old").exists()
    assert ok(call(runtime, runtime.venv.python.parent / "atool")).out.strip() == "tool ran"
    assert ok(runtime.sync("--system")).json["changed"] is False
    assert not (runtime.root / ".venv").exists()


def test_a_failed_import_undoes_every_change(runtime, index):
    index.wheel("numpy", "1.0", files={"shared.py": "old"})
    runtime.preinstall("numpy")
    index.wheel(
        "numpy", "2.0", ["a"], files={"numpy/__init__.py": "raise OSError('bad')", "shared.py": "new"}
    )
    index.wheel("a", "1.0", files=TOOL)
    lock(runtime, "numpy==2.0")
    before = snapshot(runtime.venv.path)
    result = runtime.sync("--system")
    assert (result.code, result.ids()) == (1, {"import-failed"})
    assert snapshot(runtime.venv.path) == before


def test_a_lock_of_another_python_is_passed_over_or_refused(runtime, index):
    index.wheel("a", "1.0")
    lock(runtime, "a", "--python", "3.9")
    assert runtime.sync("--system", runtime.lockfiles[0]).ids() == {"wrong-platform"}
    assert runtime.sync("--system", "--exact").code == 2
    assert ("no-lock" in ok(runtime.sync("--system")).ids("note"), runtime.installed) == (True, {"a": "1.0"})


@pytest.mark.slow
@linux_x86
def test_preinstalled_torchaudio_and_jax_move_in_step(runtime, pypi):
    for version in ("2.5.1", "2.7.1"):
        pypi.wheel("torchaudio", version, [f"torch=={version}"])
    pypi.wheel("nvidia-cudnn-cu12", "9.10.2.21")
    pypi.wheel("torchaudio", "2.10.0", ["torch==2.10.0"])
    runtime.preinstall("torch==2.10.0", "torchaudio", "jax[cuda12]==0.6.2", "numpy==1.26.4")
    runtime.write("requirements.txt", "torch==2.5.1")
    ok(runtime.lock("--gpu", "a100", "--no-torchvision"))
    result = ok(runtime.sync("--system"))
    expected = {"torch": "2.5.1", "torchaudio": "2.5.1", "jax": "0.5.3", "jax-cuda12-plugin": "0.5.3"}
    assert {**expected, "numpy": "1.26.4"}.items() <= runtime.installed.items()
    assert ("moved-in-step" in result.ids("note"), "left-broken" in result.ids("warning")) == (True, False)


@pytest.mark.slow
@linux_x86
def test_a_preinstalled_torchao_that_stops_peft_is_replaced_and_torch_is_not(runtime, pypi):
    pypi.wheel("peft", "0.20.0", ["torch"])
    pypi.wheel("torchao", "0.10.0")
    runtime.preinstall("torch==2.10.0", "peft", "torchao")
    runtime.write("requirements.txt", "torch==2.10.0\npeft")
    ok(runtime.lock("--gpu", "t4", "--no-torchvision"))
    assert runtime.sync("--system").ids() == {"library-mismatch"}

    pypi.wheel("torchao", "0.16.0")
    assert ok(runtime.sync("--system")).json["installed"] == {"torchao": "0.16.0"}
    assert ok(runtime.sync("--system")).json["changed"] is False


@pytest.mark.slow
@linux_x86
def test_one_with_no_fitting_release_is_reported_and_stays(runtime, pypi):
    pypi.wheel("torchaudio", "2.7.1", ["torch==2.7.1"])
    runtime.preinstall("torchaudio")
    runtime.write("requirements.txt", "torch==2.5.1")
    ok(runtime.lock("--gpu", "a100", "--no-torchvision"))
    result = ok(runtime.sync("--system"))
    (warning,) = (finding for finding in result.json["findings"] if finding["id"] == "left-broken")
    assert ("torchaudio" in warning["packages"], runtime.installed["torchaudio"]) == (True, "2.7.1")


@pytest.mark.slow
def test_the_api_answers_and_raises(project, pypi, monkeypatch):
    monkeypatch.setattr(os, "environ", project.environment)
    project.write("json.py", "raise SystemExit('the trainer has a module of this name')")
    locked = api.lock("numpy<2", gpu="cpu", cwd=project.root)
    assert locked.data["locks"][0]["packages"] == {"numpy": "1.26.4"}
    assert api.sync(cwd=project.root, exact=False).data["imported"] == {"numpy": "1.26.4"}
    assert api.check(venv=project.venv.path, gpu=["cpu"]).ok
    pasted = project.write("freeze.txt", "torch==2.5.1+cpu\n")
    assert "cpu-build" in {finding.id for finding in api.check(freeze=pasted, gpu="a100").findings}
    error = AssertionError("Torch not compiled with CUDA enabled")
    assert api.explain(error).data["cause"] == "cpu-build"
    with pytest.raises(api.Failed, match="cpu-build") as refusal:
        api.lock("torch==2.5.1+cpu", gpu="a100", os="linux", cwd=project.root)
    assert refusal.value.result.exit_code == 1


def test_the_api_says_when_a_replaced_module_was_already_imported(runtime, index):
    index.wheel("a", "1.0")
    runtime.preinstall("a")
    for name in ("a", "b"):
        index.wheel(name, "2.0")
    lock(runtime, "a==2.0\nb")
    code = "import a; from lora_env import api; last = api.sync(system=True).findings[-1]; import b"
    assert ok(
        call(runtime, runtime.venv.python, "-c", f"{code}; print(last.id, *last.packages)")
    ).out.split() == [
        "restart-needed",
        "a",
    ]


@pytest.mark.slow
@linux_x86
def test_the_notebook_keeps_the_runtimes_torch(runtime, pypi, tmp_path):
    pypi.wheel("diffusers", "0.35.1")
    pypi.wheel("peft", "0.17.1", ["torch", "accelerate"])
    runtime.preinstall("torch==2.6.0", "numpy")
    runtime.plug_in(("Tesla T4", "7.5", "550.54.15"))
    kernel = {"argv": [str(runtime.venv.python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]}
    runtime.write(
        "../jupyter/kernels/ours/kernel.json",
        json.dumps({**kernel, "display_name": "", "language": "python"}),
    )
    runtime.write("notebook.ipynb", (CHECKOUT / "examples" / "notebook.ipynb").read_bytes())
    pypi.requests.clear()
    execute = (
        "import nbclient, nbformat; book = nbformat.read('notebook.ipynb', 4); "
        "nbclient.execute(book, kernel_name='ours', startup_timeout=300); "
        "print(*(out.get('text', '') for cell in book.cells for out in cell.get('outputs', ())))"
    )
    places = {"JUPYTER_PATH": str(tmp_path / "jupyter"), "IPYTHONDIR": str(tmp_path / "ipython")}
    printed = ok(call(runtime, sys.executable, "-c", execute, **places)).out
    assert ("No fault found." in printed, "peft 0.17.1" in printed) == (True, True), printed
    assert runtime.installed["torch"] == "2.6.0"
    whole = [path for path, part in pypi.requests if path.endswith(".whl") and not part]
    assert [path for path in whole if "torch" in path or "nvidia" in path] == []
