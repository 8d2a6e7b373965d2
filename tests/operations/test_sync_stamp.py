"""A sync with nothing to do is answered from a stamp, which any change of its inputs voids."""

import json
import shutil
import sys

import pytest

from lora_env.install import stamp
from support.fake_index import project_files
from support.installing import call, lock, ok, uv


def sync(project, *arguments):
    """The result, and whether it came without the rest of lora-env being imported."""
    code = "import sys, lora_env.__main__ as m; code = m.main(); "
    code += "print('QUICK' * ('argparse' not in sys.modules), file=sys.stderr); sys.exit(code)"
    result = call(project, sys.executable, "-I", "-X", "utf8", "-c", code, "sync", *arguments)
    return result, "QUICK" in result.err


@pytest.fixture
def stamped(project, index):
    index.wheel("a", "1.0", ["b"])
    index.wheel("b", "1.0")
    project.write("lora-env.toml", 'matrix = "ours"\n')
    project.write("ours/rules/mine.toml", "format = 1\n")
    project.write("lists/more.txt", "--index-url ${OUR_INDEX}\n")
    for name, text in project_files("mine", "1.0").items():
        project.write(f"mine/{name}", text)
    project.environment["OUR_INDEX"] = f"{index.url}/simple"
    lock(project, "a\n-r lists/more.txt\n-e ./mine\n")
    if sys.platform != "darwin":
        project.plug_in(("NVIDIA A100", "8.0", "580.95.05"))
    ok(project.sync())
    return project


@pytest.mark.slow
def test_the_quick_answer_is_the_long_one(stamped):
    quick = [sync(stamped, *flags) for flags in ((), ("--json",))]
    assert [was_quick for _, was_quick in quick] == [True, True]
    for (answer, _), flags in zip(quick, ((), ("--json",)), strict=True):
        (stamped.venv.path / stamp.NAME).unlink()
        long, was_quick = sync(stamped, *flags)
        assert (long.code, long.out, was_quick) == (answer.code, answer.out, False)
    assert sync(stamped, "--locked")[1] is False
    assert [sync(stamped, "--reinstall")[1] for _ in range(2)] == [False, False]


def test_a_change_of_the_trainers_code_is_proven_and_a_failed_proof_leaves_no_stamp(project, index):
    index.wheel("a", "1.0")
    project.write("lora-env.toml", 'start = [["python", "train.py"]]\n')
    project.write("train.py", "import library.util\n")
    project.write("library/util.py", "import a\n")
    lock(project, "a\n")
    ok(project.sync())
    assert sync(project)[1] is True
    project.write("library/util.py", "from a import gone\n")
    assert [sync(project)[0].code for _ in range(2)] == [1, 1]


def test_every_change_is_noticed(stamped, index):
    def append(path):
        path.write_bytes(path.read_bytes() + b"\n# more\n")

    root, site = stamped.root, stamped.venv.site_packages
    index.wheel("added", "1.0")
    pip = ("pip", "install", "--python", stamped.venv.python)
    changes = {
        "list": lambda: append(root / "requirements.txt"),
        "included list": lambda: append(root / "lists/more.txt"),
        "lock": lambda: append(stamped.lockfiles[0]),
        "another lock": lambda: shutil.copy(stamped.lockfiles[0], root / "lockfiles/other.toml"),
        "settings": lambda: append(root / "lora-env.toml"),
        "matrix file": lambda: append(root / "ours/rules/mine.toml"),
        "new matrix folder": lambda: stamped.write("ours/stacks/more.toml", "format = 1\n"),
        "local project": lambda: append(root / "mine/pyproject.toml"),
        "variable": lambda: stamped.environment.update(OUR_INDEX=f"{index.url}/simple/"),
        "driver": lambda: stamped.plug_in(("NVIDIA A100", "8.0", "590.10.01")),
        "gpu": lambda: stamped.plug_in(("NVIDIA H100", "9.0", "590.10.01")),
        "hidden gpu": lambda: stamped.environment.update(CUDA_VISIBLE_DEVICES="0"),
        "same version again": lambda: ok(uv(stamped, *pip, "--reinstall", "b")),
        "added package": lambda: ok(uv(stamped, *pip, "added")),
        "deleted module": lambda: (site / "a/__init__.py").unlink(),
        "damaged stamp": lambda: (stamped.venv.path / stamp.NAME).write_text('{"watched": 1}'),
    }
    for name, change in changes.items():
        change()
        result, was_quick = sync(stamped)
        assert (result.code, was_quick) == (0, False), f"{name}: {result.out}{result.err}"
        assert sync(stamped)[1], name
    assert stamped.python("import a; print(a.__version__)") == "1.0"


def test_a_failure_is_never_answered_from_the_stamp_and_no_secret_is_in_it(stamped, index):
    url = f"{index.url}/simple".replace("://", "://me:s3cret-word@")
    assert [sync(stamped, "--locked", "--index-url", url)[1] for _ in range(2)] == [False, True]
    assert "s3cret" not in json.dumps(json.loads((stamped.venv.path / stamp.NAME).read_bytes()))
    stamped.write("requirements.txt", "b\n")
    assert [sync(stamped, "--locked", "--index-url", url)[0].code for _ in range(2)] == [1, 1]


def test_the_venv_of_the_settings_or_of_a_flag_is_found(project, index):
    index.wheel("a", "1.0")
    project.write("pyproject.toml", '[tool.lora-env]\nvenv = "envs/main"\n')
    lock(project, "a")
    for flags in ((), ("--venv", "other one")):
        assert [sync(project, *flags)[1] for _ in range(2)] == [False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's files")
@pytest.mark.parametrize(
    "path",
    ["proc/driver/nvidia/version", "proc/sys/kernel/random/boot_id", "dev/nvidia1", "dev/dri/renderD129"],
)
def test_the_kernels_word_on_gpus_and_drivers_counts(tmp_path, path):
    before = stamp.machine(f"{tmp_path}/")
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text("new")
    assert stamp.machine(f"{tmp_path}/") != before
