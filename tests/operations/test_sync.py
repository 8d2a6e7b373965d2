"""`sync` and `run`, with the real uv."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from packaging.version import Version

from lora_env.environment.probes.import_test import try_imports
from lora_env.machine.host import host_arch, host_os, host_python
from support.fake_index import project_files

PLATFORM = f"{host_os()}-{host_arch()}"
needs_cuda_platform = pytest.mark.skipif(host_os() == "macos", reason="macOS has no CUDA")
TOOL = {
    "a/cli.py": "def main():\n    print('tool ran')\n",
    "INFO/entry_points.txt": "[console_scripts]\natool = a.cli:main\n",
}


@pytest.fixture
def synced(project, index):
    """A venv that holds `a` and its dependency `b`."""
    index.wheel("a", "1.0", ["b"], files=TOOL)
    index.wheel("b", "1.0")
    project.write("requirements.txt", "a\n")
    project.lock("--gpu", "cpu")
    result = project.sync()
    assert result.code == 0, result.out + result.err
    return project


def relock(project, text):
    project.write("requirements.txt", text)
    assert project.lock("--gpu", "cpu").code == 0


def pip_install(project, name):
    index = project.environment["UV_DEFAULT_INDEX"]
    result = project.run(
        "run",
        "--",
        "python",
        "-m",
        "pip",
        "install",
        "--no-cache-dir",
        "--disable-pip-version-check",
        "-i",
        index,
        name,
    )
    assert result.code == 0, result.err


@pytest.fixture
def stacks(project, index):
    """Two builds of an invented torch 9.0 for this platform. Their xformers files have one name."""
    rows = ""
    for flavour, architectures, driver in (
        ("cu126", '"sm_60", "sm_80"', "525"),
        ("cu130", '"sm_80", "sm_120"', "580"),
    ):
        at = f"whl/{flavour}"
        index.wheel("torch", f"9.0+{flavour}", at=at)
        index.wheel("torchvision", f"9.0+{flavour}", ["torch==9.0"], at=at)
        index.wheel(
            "xformers", "9.0", ["torch==9.0"], at=at, files={"xformers/built.py": f"FOR = {flavour!r}"}
        )
        rows += f"""
            [[stack]]
            torch = "9.0"
            flavour = "{flavour}"
            backends = ["cuda"]
            platform = "{PLATFORM}"
            index = "pytorch/{flavour}"
            driver = "{driver}"
            pythons = ["{host_python()}"]
            architectures = [{architectures}]
            torchvision = {{ versions = "9.0", index = "pytorch/{flavour}" }}
            xformers = {{ versions = "9.0", index = "pytorch/{flavour}" }}
            triton = "3.6.0"
            evidence = "documented"
            source = "a test"
        """
        rows += "".join(
            f'{name} = {{ unavailable = "a test" }}\n'
            for name in ("torchaudio", "jax", "bitsandbytes", "zluda")
        )
    project.write("matrix/stacks/test.toml", f"format = 1\n{rows}")
    project.write("lora-env.toml", 'matrix = "matrix"\n')
    project.write("requirements.txt", "torch==9.0\nxformers==9.0\n")
    return project


def test_a_first_sync_and_a_second(synced, index):
    assert synced.installed == {"a": "1.0", "b": "1.0"}
    assert synced.run("run", "--", "atool").out.strip() == "tool ran"
    assert "pip" in synced.run("run", "--", "pip", "--version").out
    index.requests.clear()
    assert "nothing changed" in synced.run("sync").out
    assert index.requests == []
    assert sorted(path.name for path in synced.root.iterdir()) == [".venv", "lockfiles", "requirements.txt"]


def test_run_passes_arguments_and_the_exit_code_on(synced):
    code = "import os, sys; print(sys.argv[1:], os.environ['VIRTUAL_ENV']); sys.exit(7)"
    result = synced.run("run", "--", "python", "-c", code, "two words", "--json", "$HOME")
    assert (result.code, result.out.strip()) == (
        7,
        f"['two words', '--json', '$HOME'] {synced.venv.path.resolve()}",
    )
    assert synced.run("run", "--", "no-such-program").code == 2
    assert synced.run("run", "--venv", "nowhere", "--", "python").code == 2


def test_an_sdist_and_an_editable_project_are_installed(project, index):
    index.sdist("schedulefree", "1.4")
    for name, text in project_files("library", "0.0.0").items():
        project.write(name, text)
    project.write("requirements.txt", "schedulefree==1.4\n-e .\n")
    project.lock("--gpu", "cpu")
    assert project.sync().code == 0
    project.write("library.py", "__version__ = 'edited'")
    assert (
        project.python("import library, schedulefree as s; print(library.__version__, s.__version__)")
        == "edited 1.4"
    )
    assert project.sync().json["changed"] is False


def test_what_left_the_lock_goes_and_what_the_user_added_stays(synced, index):
    for name, needs in (("c", []), ("mine", ["b"])):
        index.wheel(name, "1.0", needs)
    pip_install(synced, "mine")
    relock(synced, "c\n")
    assert synced.sync().ids("note") == {"added-by-hand"}
    assert synced.installed == {"b": "1.0", "c": "1.0", "mine": "1.0"}
    synced.sync("--exact")
    assert synced.installed == {"c": "1.0"}
    assert "pip" in synced.venv.installed()


def test_a_locked_package_that_pip_changed_is_put_back(synced, index):
    index.wheel("b", "2.0")
    pip_install(synced, "b==2.0")
    assert synced.sync().json["installed"] == {"b": "1.0"}
    assert synced.python("import b; print(b.__version__)") == "1.0"


def test_a_file_that_two_packages_share_survives_the_removal_of_one(synced, index):
    for name in ("cu12", "cu13"):
        index.wheel(name, "1.0", files={"shared/lib.py": ""})
    relock(synced, "cu12\ncu13\n")
    synced.sync()
    relock(synced, "cu13\n")
    synced.sync()
    assert synced.python("import shared.lib; print('there')") == "there"


def test_a_dry_run_changes_nothing(synced, index):
    index.wheel("c", "1.0")
    relock(synced, "c\n")
    assert "  + c 1.0\n  - a 1.0\n  - b 1.0\n" in synced.run("sync", "--dry-run").out
    assert synced.installed == {"a": "1.0", "b": "1.0"}


@pytest.mark.parametrize(
    ("fault", "code"), [("other bytes", 1), ("other hash", 1), ("gone", 3), ("bad wheel", 3), ("import", 1)]
)
def test_a_failed_sync_leaves_the_previous_venv(synced, index, fault, code):
    files = {
        "import": {"numpy/__init__.py": "raise RuntimeError('bad binary')"},
        "bad wheel": {"numpy-2.0.data/nowhere/x": ""},
    }
    served = index.wheel("numpy", "2.0", files=files.get(fault))
    index.wheel("b", "2.0")
    relock(synced, "b==2.0\nnumpy\n")
    if fault == "other bytes":
        served.data = index.wheel("numpy", "2.0", files={"numpy/evil.py": ""}, at="elsewhere").data
    elif fault == "other hash":
        served.sha256 = "0" * 64
    elif fault == "gone":
        del index.folders["simple"]["numpy"]
    assert synced.sync().code == code
    assert synced.installed == {"a": "1.0", "b": "1.0"}
    assert synced.run("run", "--", "atool").out.strip() == "tool ran"
    assert not list(synced.root.glob(".venv.*"))


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs process groups")
@pytest.mark.parametrize("number", ["SIGINT", "SIGKILL"])
def test_an_interrupted_sync_leaves_the_previous_venv(synced, index, tmp_path, number):
    waiting = tmp_path / "waiting"
    code = f"import pathlib, time\nmark = pathlib.Path({str(waiting)!r})\n"
    code += "if not mark.exists(): mark.touch(); time.sleep(600)"
    index.wheel("numpy", "2.0", files={"numpy/__init__.py": code})
    relock(synced, "numpy\n")
    process = synced.start(
        "sync", start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while not waiting.exists() and process.poll() is None:
        time.sleep(0.05)
    os.killpg(process.pid, getattr(signal, number))
    assert "Traceback" not in process.communicate()[1]
    assert synced.run("run", "--", "atool").out.strip() == "tool ran"
    assert synced.sync().code == 0
    assert (synced.installed, list(synced.root.glob(".venv.*"))) == ({"numpy": "2.0"}, [])


def test_a_venv_that_a_killed_sync_had_moved_aside_is_put_back(synced):
    synced.venv.path.rename(synced.root / ".venv.lora-env-old")
    assert synced.run("run", "--", "atool").out.strip() == "tool ran"


def test_a_folder_that_is_not_a_venv_is_never_touched(synced):
    kept = synced.write("outputs/lora.safetensors", "days of work")
    result = synced.sync("--venv", "outputs")
    assert (result.code, [path.name for path in kept.parent.iterdir()]) == (2, [kept.name])


def test_a_venv_made_by_another_tool_is_taken_over(synced):
    shutil.rmtree(synced.venv.path)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", synced.venv.path], check=True)
    assert synced.sync().code == 0
    assert synced.run("run", "--", "atool").out.strip() == "tool ran"


@pytest.mark.slow
def test_a_venv_whose_python_is_gone_is_rebuilt_with_what_the_user_put_there(synced, index):
    index.wheel("mine", "1.0")
    pip_install(synced, "mine")
    notes = synced.write(".venv/notes.txt", "mine")
    synced.venv.python.unlink()
    assert synced.sync().code == 0
    assert (synced.python("import a, mine; print('both')"), notes.read_text()) == ("both", "mine")


@pytest.mark.slow
def test_a_rebuild_does_not_swap_the_users_own_project_for_a_namesake_on_the_index(synced, index):
    index.wheel("mine", "1.0")
    for name, text in project_files("mine", "1.0").items():
        synced.write(f"mine/{name}", text)
    pip_install(synced, "./mine")
    synced.venv.python.unlink()
    assert (synced.sync().code, index.asked("mine")) == (2, [])
    assert synced.sync("--exact").code == 0


def test_what_the_user_added_is_held_to_its_own_requirements(synced, index):
    index.wheel("mine", "1.0", ["b<2"])
    pip_install(synced, "mine")
    index.wheel("b", "2.0")
    relock(synced, "b==2.0\n")
    assert synced.sync().ids("warning") == {"library-mismatch"}


def test_a_missing_python_is_explained(project, index):
    index.wheel("a", "1.0")
    project.lock("--gpu", "cpu", "--python", "3.99", "a")
    result = project.sync()
    assert (result.code, result.ids()) == (3, {"python-missing"})
    assert f"--python {host_python()}" in result.out
    assert not project.venv.path.exists()


def test_a_changed_list_is_reported_with_the_command_that_refreshes_the_lock(synced):
    synced.write("requirements.txt", "a\nb\n")
    assert (synced.sync("--locked").code, synced.sync("--locked").ids()) == (1, {"stale-lock"})
    result = synced.sync()
    assert (result.code, result.ids("warning")) == (0, {"stale-lock"})
    command = result.json["findings"][-1]["fix"].partition("lora-env ")[2]
    assert synced.run(*command.split()).code == 0
    assert (synced.sync("--locked").code, len(synced.lockfiles)) == (0, 1)


def test_a_lock_without_its_list_installs_as_it_stands(synced):
    (synced.root / "requirements.txt").unlink()
    result = synced.sync("--venv", "other")
    assert (result.code, result.ids("note")) == (0, {"list-absent"})
    assert synced.sync("--locked").ids() == {"list-absent"}


@pytest.mark.parametrize("folder", ["sub/lockfiles", "sub/locks"])
def test_a_lock_in_another_folder_answers_to_the_list_that_it_was_made_from(synced, folder):
    synced.lock("--gpu", "cpu", "-o", folder)
    (lock,) = synced.root.glob(f"{folder}/*.toml")
    synced.write("sub/requirements.txt", "b\n")
    assert synced.sync(lock, "--locked").code == 0
    synced.write("requirements.txt", "a\nb\n")
    assert synced.sync(lock, "--locked").ids() == {"stale-lock"}
    (synced.root / "sub/requirements.txt").unlink()
    assert synced.sync(lock, "--locked").ids() == {"stale-lock"}


def test_locked_does_not_pass_when_the_list_was_renamed(synced):
    listed = synced.write("train.txt", "a\n")
    synced.lock("--gpu", "cpu", "-r", "train.txt")
    listed.rename(synced.root / "renamed.txt")
    result = synced.sync("--locked")
    assert (result.code, result.ids(), "train.txt" in result.out) == (1, {"list-absent"}, True)


def test_a_fresh_lock_comes_before_a_stale_one_and_the_python_setting_before_both(synced):
    def chosen():
        return synced.sync("--dry-run").json["lock"]["python"]

    synced.lock("--gpu", "cpu", "--python", "3.9")
    assert chosen() == host_python()
    synced.write("lora-env.toml", 'python = "3.9"\n')
    assert chosen() == "3.9"
    synced.write("lora-env.toml", "")
    synced.write("requirements.txt", "a\nb\n")
    synced.lock("--gpu", "cpu", "--python", "3.9")
    assert chosen() == "3.9"
    synced.write("lora-env.toml", f'python = "{host_python()}"\n')
    assert chosen() == host_python()


def as_of_another_python(project):
    """Make the venv one of Python 3.7, which a sync must make anew."""
    site, config = project.venv.site_packages, project.venv.path / "pyvenv.cfg"
    config.write_text(
        re.sub(r"version_info = .*", "version_info = 3.7.1", config.read_text("utf-8")), "utf-8"
    )
    site.parent.rename(project.venv.site_packages.parent)


def test_a_venv_made_anew_keeps_the_users_files_and_nothing_else(synced, index):
    programs = synced.venv.python.parent.name
    own = ["library/train.py", "scripts/go.sh", "share/models/x.bin", f"{programs}/mytool", "include/my.h"]
    for name in own:
        synced.write(f".venv/{name}", name)
    synced.write("elsewhere/mine.py", "")
    site = synced.venv.site_packages
    (site / "mine.pth").write_text(f"import sys; sys.path.append({str(synced.root / 'elsewhere')!a})")
    (site / "c").mkdir()
    (site / "c" / "__init__.py").write_text("my own c")
    index.wheel("c", "1.0")
    relock(synced, "c\n")
    as_of_another_python(synced)
    assert synced.sync().ids("warning") == {"files-moved"}
    assert [(synced.venv.path / name).read_text() for name in own] == own
    assert synced.python("import c, mine; print(c.__version__)") == "1.0"
    assert [path.read_text() for path in synced.venv.path.glob("lora-env-kept/**/*.py")] == ["my own c"]
    assert [*synced.venv.path.rglob("atool*"), *synced.venv.path.rglob("cli.py")] == []


@pytest.mark.parametrize("anew", [False, True])
def test_a_project_installed_by_a_link_is_not_lost_unasked(synced, anew):
    folder = synced.write("../linked/mine.py", "").parent.resolve()
    synced.write("../linked/mine.egg-info/PKG-INFO", "Metadata-Version: 1.0\nName: mine\nVersion: 2.5\n")
    (synced.venv.site_packages / "mine.egg-link").write_text(f"{folder}\n.")
    (synced.venv.site_packages / "easy-install.pth").write_text(f"{folder}\nanother\n")
    if anew:
        as_of_another_python(synced)
    result = synced.sync()
    assert (result.code, "mine" in result.out, synced.installed["mine"]) == (2 if anew else 0, True, "2.5")
    assert synced.sync("--exact").json["removed"] == {"mine": "2.5"}
    assert (synced.venv.site_packages / "easy-install.pth").read_text() == "another\n"
    assert ("mine" in synced.installed, (folder / "mine.py").exists()) == (False, True)


@pytest.mark.slow
@pytest.mark.parametrize("deleted", ["numpy", "numpy/__init__.py", "xformers/ops.py"])
def test_a_deleted_module_fails_the_import_test(synced, index, matrix, tmp_path, deleted):
    index.wheel(
        "c", "1.0", files={"numpy/__init__.py": "", "xformers/__init__.py": "", "xformers/ops.py": ""}
    )
    relock(synced, "c\n")
    synced.sync()
    path = synced.venv.site_packages / deleted
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    versions = dict.fromkeys(("numpy", "xformers", "peft"), Version("1"))
    found = try_imports(synced.venv.python, versions, "cpu", matrix.catalog, tmp_path).findings
    assert {f.packages[0]: f.severity for f in found} == {deleted.split("/")[0]: "error", "peft": "warning"}


def test_a_package_whose_folder_was_deleted_is_put_back(synced):
    shutil.rmtree(synced.venv.site_packages / "b")
    assert synced.sync().json["installed"] == {"b": "1.0"}


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no #! lines or modes")
@pytest.mark.parametrize(
    ("text", "mode", "command", "said"),
    [
        ("#!/bin/sh\n", 0o644, "./tool", "is not executable"),
        ("#!/bin/sh\n", 0o644, "tool", "is not executable"),
        ("#!/bin/sh\n", 0o755, "tool", "Write it as ./tool"),
        ("#!/moved/bin/python\n", 0o755, "./tool", "/moved/bin/python, which does not exist"),
        ("#!/bin/sh\r\n", 0o755, "./tool", "Windows line ends"),
        ("echo\n", 0o755, "./tool", "nor a script with a #! line"),
        ("", 0o644, "./lockfiles", "is a folder"),
    ],
)
def test_run_says_why_a_program_does_not_start(synced, text, mode, command, said):
    synced.write("tool", text).chmod(mode)
    result = synced.run("run", "--", command)
    assert (result.code, said in result.err) == (2, True), result.err


def test_a_lock_installs_through_another_mirror(synced, index):
    index.folders["mirror"] = index.folders.pop("simple")
    assert synced.sync("--venv", "other", "--index-url", f"{index.url}/mirror").code == 0


def test_a_lock_for_another_platform_is_refused(project, index):
    index.wheel("a", "1.0")
    project.lock("--gpu", "cpu", "--os", "linux" if host_os() == "windows" else "windows", "a")
    assert project.sync(project.lockfiles[0]).ids() == {"wrong-platform"}


@needs_cuda_platform
class TestWithGpus:
    def test_with_no_gpu_it_installs_imports_and_says_so(self, stacks):
        stacks.lock("--gpu", "a100")
        result = stacks.sync()
        assert (result.code, result.ids("note")) == (0, {"no-gpu"})
        assert result.json["imported"] == {
            "torch": "9.0+cu126",
            "torchvision": "9.0+cu126",
            "xformers": "9.0",
        }

    @pytest.mark.parametrize(
        ("card", "fault"),
        [
            (("NVIDIA GeForce GTX 1080", "6.1", "580.95.05"), "gpu-unsupported"),
            (("NVIDIA A100", "8.0", "535.104.05"), "driver-too-old"),
        ],
    )
    def test_a_lock_that_cannot_run_on_the_gpu_found_is_refused(self, stacks, card, fault):
        stacks.lock("--gpu", "5090")
        stacks.plug_in(card)
        for result in (stacks.sync(stacks.lockfiles[0]), stacks.sync("--locked")):
            assert (result.code, fault in result.ids()) == (1, True)
        assert not stacks.venv.path.exists()

    def test_the_driver_counts_for_any_name_of_this_machines_kind_of_card(self, stacks):
        stacks.lock("--gpu", "5090")
        (lock,) = stacks.lockfiles
        stacks.plug_in(("NVIDIA GeForce RTX 3060", "8.6", "535.104.05"))
        for name in ("sm_86", "3090"):
            assert stacks.sync(lock, "--gpu", name).ids() == {"driver-too-old"}
        result = stacks.sync(lock, "--gpu", "5090", "--dry-run")
        assert (result.code, result.ids("warning"), result.ids("note")) == (
            0,
            {"driver-too-old"},
            {"other-gpu"},
        )
        result = stacks.sync("--gpu", "sm_86")
        assert (stacks.installed["torch"], "no-gpu" in result.ids("note")) == ("9.0+cu126", False)

    def test_of_two_unlike_cards_the_first_must_be_served(self, stacks):
        stacks.lock("--gpu", "5090")
        old, new = ("NVIDIA GeForce GTX 1080", "6.1", "580.95"), ("NVIDIA GeForce RTX 5090", "12.0", "580.95")
        stacks.plug_in(new, old)
        result = stacks.sync("--dry-run")
        assert (result.code, result.ids("warning")) == (0, {"gpu-unsupported"})
        stacks.plug_in(old, new)
        for result in (stacks.sync(stacks.lockfiles[0]), stacks.sync("--locked"), stacks.sync()):
            assert (result.code, "--gpu" in result.out, "CUDA_VISIBLE_DEVICES" in result.out) == (
                1,
                True,
                True,
            )
        assert stacks.sync("--gpu", "5090", "--dry-run").code == 0

    def test_each_machine_gets_its_lock_and_a_new_flavour_replaces_equal_versions(self, stacks):
        stacks.lock("--gpu", "5090")
        stacks.lock("--gpu", "GTX 1080")
        for card, flavour in (
            (("NVIDIA GeForce RTX 5070", "12.0", "580.95"), "cu130"),
            (("Tesla P40", "6.1", "535.1"), "cu126"),
        ):
            stacks.plug_in(card)
            assert stacks.sync("--locked").code == 0
            assert stacks.python("import xformers.built as built; print(built.FOR)") == flavour

    def test_if_no_lock_fits_the_list_is_locked_for_this_machine(self, stacks):
        stacks.lock("--gpu", "GTX 1080")
        stacks.plug_in(("NVIDIA Future 9000", "12.7", "610.20"))
        assert stacks.sync("--dry-run").code == 0
        assert len(stacks.lockfiles) == 1
        assert "no-lock" in stacks.sync().ids("note")
        assert (stacks.installed["torch"], len(stacks.lockfiles)) == ("9.0+cu130", 2)

    def test_a_bare_lock_is_for_this_machine_whose_driver_counts_only_for_its_own_gpu(self, stacks):
        stacks.plug_in(("NVIDIA A100-SXM4-80GB", "8.0", "580.95.05"))
        assert stacks.lock().packages["torch"] == "9.0+cu130"
        assert stacks.lock("--gpu", "3090").packages["torch"] == "9.0+cu126"
        assert stacks.run("detect", "--json").json["gpus"][0]["name"] == "A100"

    def test_settings_that_say_cpu_hold_on_a_machine_with_a_gpu(self, synced):
        synced.write("lora-env.toml", 'gpu = "cpu"\n')
        synced.plug_in(("NVIDIA A100", "8.0", "580.95.05"))
        assert (synced.sync().json["lock"]["backend"], len(synced.lockfiles)) == ("cpu", 1)

    def test_with_no_gpu_and_several_backends_it_asks(self, stacks):
        stacks.lock("--gpu", "a100")
        stacks.write("lockfiles/copy.toml", stacks.lockfiles[0].read_text("utf-8").replace('"cuda"', '"cpu"'))
        assert (stacks.sync().code, stacks.sync().ids()) == (2, {"gpu-needed"})
        assert stacks.sync("--gpu", "a100").code == 0

    def test_an_import_that_wants_the_driver_fails_only_where_the_gpu_is(self, stacks, index):
        index.wheel("numpy", "2.0", files={"numpy/__init__.py": "None.cuDeviceGetCount"})
        stacks.write("requirements.txt", "torch==9.0\nnumpy\n")
        stacks.lock("--gpu", "a100")
        result = stacks.sync()
        assert (result.code, "import-failed" in result.ids("warning")) == (0, True)
        stacks.plug_in(("NVIDIA A100", "8.0", "580.95.05"))
        assert stacks.sync("--venv", "other").ids() == {"import-failed"}

    def test_what_the_user_added_is_judged(self, stacks, index):
        stacks.lock("--gpu", "a100")
        stacks.sync()
        index.wheel("triton", "2.0.0")
        pip_install(stacks, "triton")
        result = stacks.sync()
        assert (result.code, "triton-mismatch" in result.ids()) == (1, True)
        assert "triton" in stacks.installed
        assert stacks.sync("--exact").code == 0

    def test_a_folder_with_no_list_gets_a_shipped_lock_without_resolving(self, project, index):
        gpu = "gh200" if host_arch() == "aarch64" else "a100"
        result = project.sync("--gpu", gpu, "--dry-run")
        assert (result.code, result.json["lock"]["flavour"]) == (0, "cu128")
        assert {"torch", "diffusers", "peft"} <= set(result.json["installed"])
        assert (index.requests, list(project.root.iterdir())) == ([], [])
