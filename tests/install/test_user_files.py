"""What the user has linked, edited or saved in an environment outlives every way of changing it."""

import os
import shutil

import pytest

from support.fake_index import project_files
from support.installing import Runtime, install, lock, ok, snapshot
from support.windows import link_folder


def move_out(folder, to):
    shutil.copytree(folder, to, symlinks=True)
    shutil.rmtree(folder)
    link_folder(folder, to)
    return to


def append(path, text="# mine\n"):
    """Edit in place, as `>>` does, which changes every hard link to the file."""
    with path.open("a") as file:
        file.write(text)


def kept(project, pattern):
    return sorted(project.venv.path.glob(f"**/lora-env-kept/**/{pattern}"))


def said(result, finding_id):
    return " ".join(f"{f['message']} {f['fix']}" for f in result.json["findings"] if f["id"] == finding_id)


@pytest.fixture
def releases(index):
    for version in ("1.0", "2.0"):
        index.wheel("a", version, files={"a/core.py": f"VERSION = {version!r}\n", "shared/a.py": ""})
    index.wheel("b", "1.0", files={"shared/b.py": ""})


@pytest.fixture
def synced(project, releases):
    lock(project, "a==1.0\nb")
    ok(project.sync())
    return project


@pytest.fixture(params=["venv", "system"])
def either(request, project, releases):
    """A synced project, and the options with which it is synced."""
    project, options = (project, ()) if request.param == "venv" else (Runtime(project), ("--system",))
    lock(project, "a==1.0\nb")
    ok(project.sync(*options))
    return project, options


@pytest.mark.slow
def test_links_edits_and_files_in_the_way_are_set_aside_and_named(either, index, tmp_path):
    project, options = either
    site = project.venv.site_packages
    fork = move_out(site / "a", tmp_path / "fork")
    shared = move_out(site / "shared", tmp_path / "other disk")
    link_folder(site / "c", project.write("../my c/__init__.py", "mine").parent)
    (site / "d.py").write_text("my d")
    append(site / "b" / "__init__.py")
    before = [snapshot(folder) for folder in (fork, shared, tmp_path / "my c")]
    index.wheel("c", "1.0", files={"d.py": ""})

    lock(project, "a==2.0\nb\nc")
    message = said(ok(project.sync(*options)), "files-moved")
    assert [snapshot(folder) for folder in (fork, shared, tmp_path / "my c")] == before
    assert all(text in message for text in (str(fork), "d.py", "lora-env-kept"))
    assert [path.resolve() for path in kept(project, "a")] == [fork]
    assert [path.read_text() for path in kept(project, "d.py")] == ["my d"]
    assert project.python("import a.core, c, shared.a, shared.b; print(a.core.VERSION)") == "2.0"
    assert (site / "b" / "__init__.py").read_text().endswith("# mine\n")

    append(site / "a" / "core.py")
    lock(project, "a==1.0\nb\nc")
    assert "a/core.py" in said(ok(project.sync(*options)), "edits-saved")
    assert [path.read_text() for path in kept(project, "a~/core.py")] == ["VERSION = '2.0'\n# mine\n"]
    assert snapshot(fork) == before[0]


def test_a_link_stays_while_its_package_does_and_is_set_aside_when_that_leaves(synced, index, tmp_path):
    fork = move_out(synced.venv.site_packages / "a", tmp_path / "fork")
    index.wheel("c", "1.0")
    lock(synced, "a==1.0\nb\nc")
    assert ok(synced.sync()).ids("warning") == set()
    assert (synced.venv.site_packages / "a").resolve() == fork
    lock(synced, "b")
    assert ok(synced.sync()).ids("warning") == {"files-moved"}
    assert ((synced.venv.site_packages / "a").exists(), (fork / "core.py").exists()) == (False, True)


def test_a_site_packages_that_is_a_link_is_only_read(synced, tmp_path):
    elsewhere = move_out(synced.venv.site_packages, tmp_path / "other disk")
    before = snapshot(elsewhere)
    lock(synced, "a==2.0\nb")
    assert ok(synced.sync()).ids("warning") == {"files-moved"}
    assert (snapshot(elsewhere), synced.installed) == (before, {"a": "2.0", "b": "1.0"})


def test_a_failed_change_in_place_puts_the_link_back(project, releases, index, tmp_path):
    runtime = Runtime(project)
    runtime.preinstall("a==1.0")
    fork = move_out(runtime.venv.site_packages / "a", tmp_path / "fork")
    before = snapshot(runtime.venv.path), snapshot(fork)
    index.wheel("torch", "2.7.1", files={"torch/__init__.py": "raise RuntimeError('broken')"})
    runtime.write("lora-env.toml", "torchvision = false\n")
    runtime.write("requirements.txt", "a==2.0\ntorch==2.7.1")
    ok(runtime.lock("--gpu", "a100"))
    assert runtime.sync("--system").ids() == {"import-failed"}
    assert (snapshot(runtime.venv.path), snapshot(fork)) == before


@pytest.mark.parametrize("is_venv", [True, False])
def test_a_repair_keeps_links_and_edits(project, pypi, tmp_path, is_venv):
    install(project, "torch==2.5.1", "torchvision==0.22.1", "xformers==0.0.30", "numpy==2.2.6")
    install(project, "triton==3.1.0", "nvidia-cudnn-cu12==9.1.0.70")
    site = project.venv.site_packages
    fork = move_out(site / "torchvision", tmp_path / "fork")
    append(site / "xformers" / "__init__.py")
    before = snapshot(fork)
    if not is_venv:
        (project.venv.path / "pyvenv.cfg").rename(project.venv.python.with_name("pyvenv.cfg"))
    result = ok(project.run("check", "--gpu", "a100", "--fix", "--yes", "--json"))
    assert {"files-moved", "edits-saved"} <= result.ids("warning")
    assert snapshot(fork) == before
    (saved,) = project.venv.path.glob("**/lora-env-kept/**/xformers/__init__.py")
    assert saved.read_text().endswith("# mine\n")


def test_what_is_saved_during_a_sync_is_kept(synced):
    synced.write(".venv/notes.txt", "old")
    saves = (
        f"venv = pathlib.Path({str(synced.venv.path)!a})\n"
        "if os.path.exists(os.environ['BUILD_MARKS'] + '/go'):\n"
        "    (venv / 'out').mkdir(exist_ok=True); (venv / 'out' / 'lora.bin').write_text('weights')\n"
        "    (venv / 'next').write_text('new'); (venv / 'next').replace(venv / 'notes.txt')\n"
    )
    for name, text in project_files("slow", "1.0", backend_code=saves).items():
        synced.write(f"slow/{name}", text)
    lock(synced, "a==2.0\nb\n./slow")
    synced.write("../marks/go", "")
    assert ok(synced.sync()).ids("warning") == set()
    assert [(synced.venv.path / name).read_text() for name in ("out/lora.bin", "notes.txt")] == [
        "weights",
        "new",
    ]


@pytest.mark.parametrize("has_new_venv", [True, False])
def test_what_a_killed_sync_left_in_the_old_venv_is_kept(synced, has_new_venv):
    old = synced.venv.path.rename(synced.root / ".venv.lora-env-old")
    if has_new_venv:
        shutil.copytree(old, synced.venv.path, symlinks=True)
    (old / "early.txt").write_text("early")
    synced.write(".venv/late.txt", "late")
    ok(synced.sync())
    assert [(synced.venv.path / f"{name}.txt").read_text() for name in ("early", "late")] == ["early", "late"]
    assert (old.exists(), synced.installed) == (False, {"a": "1.0", "b": "1.0"})


@pytest.mark.slow
def test_an_edit_reaches_no_other_venv_and_reinstall_undoes_it(either, index, tmp_path):
    project, options = either
    core = project.venv.site_packages / "a" / "core.py"
    with core.open("r+") as file:
        file.write("VERSIOM")
    for name, more in (("second", ()), ("third", ("--offline",))):
        ok(project.sync("--venv", tmp_path / name, *more))
        assert [path.read_text() for path in (tmp_path / name).rglob("a/core.py")] == ["VERSION = '1.0'\n"]
    assert core.read_text() == "VERSIOM = '1.0'\n"
    assert ok(project.sync("--reinstall", *options)).ids("warning") == {"edits-saved"}
    assert [path.read_text()[:7] for path in (core, *kept(project, "core.py"))] == ["VERSION", "VERSIOM"]


def test_reinstall_and_check_see_an_edit_that_keeps_size_and_time(synced, tmp_path):
    core = synced.venv.site_packages / "a" / "core.py"
    before = core.stat()
    core.write_text(core.read_text().replace("1.0", "6.6"))
    os.utime(core, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "edited" not in synced.run("check", "--gpu", "cpu", "--json").json
    result = ok(synced.run("check", "--gpu", "cpu", "--files", "--json"))
    assert (result.json["edited"], "files-edited" in result.ids("warning")) == ({"a": ["a/core.py"]}, True)
    ok(synced.sync("--reinstall"))
    assert [path.read_text()[11:14] for path in (core, *kept(synced, "core.py"))] == ["1.0", "6.6"]
    assert synced.run("check", "--gpu", "cpu", "--files", "--json").json["edited"] == {}


def test_an_edited_cache_and_no_network_is_an_error_and_no_venv(synced, tmp_path):
    append(synced.venv.site_packages / "a" / "core.py")
    result = synced.sync("--venv", tmp_path / "second", "--offline")
    assert (result.code, "a/core.py" in result.out, (tmp_path / "second").exists()) == (3, True, False)


@pytest.mark.slow
def test_changed_code_of_a_listed_folder_is_installed_again(either):
    project, options = either
    for name, text in project_files("pkg", "1.0").items():
        project.write(f"pkg/{name}", text)
    lock(project, "./pkg")
    ok(project.sync(*options))
    project.write("pkg/outputs/lora.safetensors", "not code")
    assert ok(project.sync(*options)).json["changed"] is False
    project.write("pkg/pkg.py", "__version__ = 'new'\n")
    assert ok(project.sync(*options)).json["installed"] == {"pkg": "1.0"}
    assert project.python("import pkg; print(pkg.__version__)") == "new"
