"""Advice that takes other steps than repeating the refused command, as the rows of test_advice.py do."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from lora_env.machine.host import host_python
from support.advice import follow, run_line, ways_in
from support.explain_logs import COLAB, explained, shipped, traceback
from support.fake_index import project_files
from support.fake_releases import empty_matrix, publish
from support.installing import call, install, lock, ok
from support.second_day import locked_trainer

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are PyPI's Linux builds"),
]


def told(result):
    return result.out + result.err


def way_with(word, result):
    """Return the first way out in a command's output whose first command has this word."""
    ways = [way for way in ways_in(told(result)) if word in way[0]]
    assert ways, told(result)
    return ways[0]


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("run", "run -- python train.py"),
        ("add", "add wandb"),
        ("check --fix lock.toml --venv .venv", "sync"),
        ("remove ink", "why ink"),
        ("matrix show nothing", "matrix list"),
        ("lock --gpu nothing", "detect"),
    ],
)
def test_the_command_in_a_usage_error_runs(project, index, command, printed):
    index.wheel("ink", "1.0")
    index.wheel("wandb", "1.0")
    index.wheel("plot", "1.0", ["ink"])
    project.write("train.py", "")
    lock(project, "plot")
    if command == "run":
        ok(project.sync())
    refused = run_line(project, f"lora-env {command}")
    assert refused.code == 2
    follow(project, way_with(printed, refused))


def test_a_package_with_deleted_files_is_installed_again(project, index):
    index.wheel("brush", "1.0", files={"brush/__init__.py": "import brush.tip", "brush/tip.py": ""})
    project.write("train.py", "import brush")
    lock(project, "brush")
    ok(project.sync("--no-import-test"))
    (project.venv.site_packages / "brush/tip.py").unlink()
    follow(project, way_with("--reinstall", project.run("sync")))
    project.python("import brush")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("")], ids=["gone", "damaged"])
def test_a_bad_folder_of_wheels_is_downloaded_again(project, index, damage):
    index.wheel("brush", "1.0")
    lock(project, "brush")
    sync = re.search("lora-env sync .+", ok(project.run("download", "-o", "to go")).out)[0]
    sync = sync.replace("'", '"')
    damage(next(project.root.glob("to go/brush-*.whl")))
    (download,) = way_with("download", run_line(project, sync))
    follow(project, [f'{download} -o "to go"', f"{sync} --offline"])
    assert project.installed == {"brush": "1.0"}


def test_a_managed_python_is_changed_once_that_is_allowed(project, index):
    """The Python is a throwaway copy that is no venv, with links to the real standard library."""
    home, real = project.root.parent / "managed", Path(sysconfig.get_path("stdlib"))
    library = home / real.parent.name / real.name
    library.mkdir(parents=True)
    for path in real.iterdir():
        if path.name not in ("site-packages", "dist-packages", "sitecustomize.py", "EXTERNALLY-MANAGED"):
            (library / path.name).symlink_to(path)
    (library / "EXTERNALLY-MANAGED").write_text("[externally-managed]\n")
    (home / "bin").mkdir()
    python = shutil.copy(Path(sys.executable).resolve(), home / "bin" / f"python{host_python()}")
    site = Path(
        call(project, python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").out.strip()
    )
    if not site.is_relative_to(home):
        pytest.skip("this Python cannot be copied")
    site.mkdir(parents=True, exist_ok=True)
    (site / "borrowed.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!a})\n")
    index.wheel("brush", "1.0")
    lock(project, "brush")
    sync = (python, "-m", "lora_env", "sync", "--system")
    refused = call(project, *sync, PIP_BREAK_SYSTEM_PACKAGES="", UV_BREAK_SYSTEM_PACKAGES="")
    assert refused.code == 2 and not (site / "brush").exists()
    ok(call(project, *sync, re.search(r"pass (--[\w-]+)", told(refused))[1]))
    assert (site / "brush").is_dir()


def test_a_pin_of_the_project_is_changed_as_add_advises(project, index):
    locked_trainer(project, index)
    (add,) = way_with("--project", project.run("add", "core==2.0"))
    follow(project, [f"{add} core==2.0"])
    assert project.installed["core"] == "2.0"


@pytest.mark.parametrize(("word", "picky"), [("add -U", "2.0"), ("remove", None)])
def test_an_addition_that_a_pull_rules_out_is_freed_or_dropped(project, index, word, picky):
    locked_trainer(project, index)
    index.wheel("picky", "2.0", ["lib"])
    ok(project.run("add", "picky==1.0", "--no-sync"))
    lock(project, "lib==2.0")
    (either,) = (command for command in way_with("add -U", project.run("sync")) if word in command)
    follow(project, [either, "lora-env sync"])
    assert (project.installed["lib"], project.installed.get("picky")) == ("2.0", picky)


def test_a_package_installed_by_hand_is_removed_as_remove_advises(project, index):
    locked_trainer(project, index)
    ok(project.sync())
    install(project, "ink")
    follow(project, way_with("uninstall", project.run("remove", "ink")))
    assert "ink" not in project.installed


def test_a_list_that_was_replaced_by_mistake_comes_back_with_the_addition(project, index):
    locked_trainer(project, index)
    follow(project, way_with("undo", project.run("lock", "plot", "--gpu", "cpu")))
    assert {"core", "plot"} <= project.installed.keys()


def test_undo_goes_back_to_a_venv_that_does_not_start_when_told_to(project, index):
    locked_trainer(project, index)
    ok(project.sync())
    ok(project.run("add", "ink"))
    project.write("train.py", "import ink")
    project.write("lora-env.toml", 'start = [["python", "train.py"]]')
    option = re.search(r"(--[\w-]+) goes back anyway", told(project.run("undo")))[1]
    ok(project.run("undo", option))
    assert "ink" not in project.installed


def test_every_lock_that_a_radeons_log_is_advised_to_make_is_made(project, pypi):
    """The `sync` that comes next needs the card, and for ZLUDA also Windows and the HIP SDK."""
    for name in ("filelock", "fsspec", "jinja2", "networkx", "pillow", "sympy", "typing-extensions"):
        pypi.wheel(name, "99.0")
    project.write("requirements.txt", "torch")
    fixes = (fix for signature in shipped()[0] for fix in signature.fixes)
    commands = {way[0] for fix in fixes for way in ways_in(fix) if "--backend zluda" in way[0]}
    log = "Device: AMD Radeon RX 7900 XTX\n" + traceback("RuntimeError: HIP error: invalid device function")
    (rocm, _), *_ = ways_in(explained(log).findings[0].fix)
    for command, backend in [*((command, "zluda") for command in sorted(commands)), (rocm, "rocm")]:
        (made,) = follow(project, [f"{command} --no-import-check --json"]).json["locks"]
        assert backend in made["path"]
        ok(project.run("check", made["path"]))


def delete_builds(folder, package="torch"):
    path = folder / f"builds/{package}.toml"
    path.write_text(path.read_text("utf-8").partition("[[build]]")[0], "utf-8")


def change_a_build(folder):
    path = folder / "builds/torch.toml"
    path.write_text(path.read_text("utf-8").replace("sm_80", "sm_75"), "utf-8")


def name_a_build_without_a_wheel(folder):
    path = folder / "builds/torchvision.toml"
    path.write_text(re.sub(r"(?m)^(.*version = \")[\d.]+", r"\g<1>99.0", path.read_text("utf-8")), "utf-8")


@pytest.mark.parametrize(
    ("spoil", "command", "word", "deleted"),
    [
        (delete_builds, "lint matrices", "add torch==", None),
        (change_a_build, "verify", "add --new", "torch"),
        (name_a_build_without_a_wheel, "verify", "add --refresh", "torchvision"),
    ],
    ids=["no build", "a false build", "a build without a wheel"],
)
def test_a_maintainer_mends_the_matrix_as_advised(project, index, spoil, command, word, deleted):
    publish(index, 0)
    folder = empty_matrix(project)
    ok(project.run("matrix", "add", "--new"))
    spoil(folder)
    way = way_with(word, project.run("matrix", *command.split()))
    if deleted:
        delete_builds(folder, deleted)
    follow(project, [*way, f"lora-env matrix {command}"])


@pytest.mark.parametrize(
    "error",
    [
        "ImportError: _C.so: undefined symbol: _ZN3c104cuda9SetDeviceEi",
        "ImportError: libtorch_cuda.so: cannot open shared object file: No such file or directory",
        "ImportError: libcudart.so.11.0: cannot open shared object file: No such file or directory",
        "ImportError: DLL load failed while importing _C: The specified procedure could not be found.",
        "ImportError: DLL load failed while importing fast_cuda: The specified module could not be found.",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
    ],
)
def test_explain_advises_a_repair_only_for_an_extension_of_the_stack(error):
    def advice(module):
        return explained(traceback(error, f"{COLAB}/{module}/__init__.py in <module>")).findings[0].fix

    assert "--fix" in advice("xformers")
    for module in ("flash_attn", "torchao"):
        assert "--fix" not in advice(module) and "uninstall" in advice(module)


def test_a_false_record_of_another_index_is_mended_as_advised(project, index):
    publish(index, 0, cuda="12.6", platform="win_amd64", flavour="cu126")
    folder = empty_matrix(project)
    ok(project.run("matrix", "add", "--new", "--flavour", "cu126"))
    records = folder / "wheels/cu126.toml"
    records.write_text(re.sub("[0-9a-f]{64}", "0" * 64, records.read_text("utf-8")), "utf-8")
    way = way_with("--flavour", project.run("matrix", "verify"))
    records.unlink()
    follow(project, [*way, "lora-env matrix verify"])


def test_a_wheel_whose_address_needs_a_secret_is_downloaded_as_advised(project, index):
    served = index.wheel("a", "1.0")
    project.environment["TOKEN"] = "s3cret"
    lock(project, f"a @ {index.url}/simple/{served.name}?token=${{TOKEN}}")
    (download,) = way_with(
        "download", project.run("export", project.lockfiles[0], "--format", "requirements")
    )
    follow(project, [download, "lora-env sync --wheels wheels --offline"])
    assert project.installed == {"a": "1.0"}


def test_a_trainer_that_was_locked_without_itself_starts_once_it_is_locked_as_advised(project, pypi):
    files = project_files("mine", "1.0", ["torch"])
    files["backend.py"] = files["backend.py"].replace("os.getcwd()", "os.path.abspath('src')")
    files["pyproject.toml"] += '[project]\nname = "mine"\nversion = "1.0"\ndependencies = ["torch"]\n'
    files["hv_train_network.py"] = "import musubi_tuner.hv_train_network"
    files["src/musubi_tuner/hv_train_network.py"] = ""
    for name, text in files.items():
        project.write(name, text)
    project.write("lora-env.toml", 'gpu = "a100"\n')
    assert "without --no-project" in project.lock("--no-project").out
    ok(project.lock("--no-project", "--no-import-check"))
    (advice,) = ways_in(project.sync().json["findings"][-1]["fix"])
    started = follow(project, [*advice[:-1], f"{advice[-1]} --json"]).json["started"]
    assert [start["outcome"] for start in started] == ["passed"]


def test_an_unknown_card_in_a_rule_leads_to_the_list_of_cards(project):
    folder = empty_matrix(project)
    rule = 'id = "ours"\nwhen = "a"\nneeds = ["b"]\narchitectures = ["x"]\nreason = "x"\nsource = "ours"\n'
    rule += 'finding = "numpy-abi"\nevidence = "documented"\n'
    project.write("matrices/rules/ours.toml", f"format = 1\n[[rule]]\n{rule}")
    assert "sm_80" in follow(project, way_with("gpus", project.run("matrix", "lint", folder))).out
