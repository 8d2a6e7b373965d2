"""`sync` and `check --fix` when the process, the disk or the connection fails."""

import ctypes
import os
import random
import shutil
import signal
import subprocess
import sys
import threading

import pytest
from werkzeug import Response

from lora_env.values import replace
from support.fake_index import FakeIndex
from support.installing import TOOL, Runtime, call, edit_lock, lock, new_venv, ok, uv, versions_in
from support.killing import kill_points
from support.small_disk import on_small_disk

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX's signals, limits or permissions")
BIG = "big-1.0-py3-none-any.whl"
SIZE = 400_000


class Moody(FakeIndex):
    """`mood` may answer a request for the big wheel in its own way."""

    mood = None

    def _respond(self, request):
        response = super()._respond(request)
        return (self.mood and request.path.endswith(BIG) and self.mood(response)) or response


@pytest.fixture
def index(server):
    server.clear()
    return Moody(server)


@pytest.fixture
def updating(project, index):
    """A working venv, and a lock that adds a small wheel and a big one to it."""
    index.wheel("a", "1.0", files=TOOL)
    index.wheel("small", "1.0")
    index.wheel("big", "1.0", files={"big/data": random.Random(0).randbytes(SIZE)})
    lock(project, "a")
    ok(project.sync())
    lock(project, "a\nsmall\nbig")
    project.environment.update(UV_HTTP_RETRIES="0", UV_CONCURRENT_DOWNLOADS="2")
    index.requests.clear()
    return project


def is_as_it_was(project):
    ran = call(project, project.venv.python.parent / "atool").out.strip()
    return (ran, project.installed, list(project.root.glob(".venv.*"))) == ("tool ran", {"a": "1.0"}, [])


def cut(response, size):
    """The connection ends after `size` bytes of the body."""
    data = response.get_data()
    response.response = iter([data[:size]])
    response.headers["Connection"] = "close"
    return response


def first(times, answer):
    left = iter(range(times))
    return lambda response: answer(response) if next(left, None) is not None else None


@posix
@pytest.mark.slow
@pytest.mark.parametrize("system", [False, True])
def test_sync_killed_at_every_step(project, index, system):
    project, flags = (Runtime(project), ["--system"]) if system else (project, [])
    versions = ["1.0", "2.0"]
    for version in versions:
        index.wheel("numpy", version, files={f"numpy/v{version[0]}.py": ""})
        lock(project, f"numpy=={version}", "-o", version)

    def next_lock():
        return next(project.root.glob(f"{versions[0]}/*.toml"))

    ok(project.sync(next_lock(), *flags))
    versions.reverse()
    for point in kill_points(project, "sync", next_lock, *flags):
        if not system:
            code = "import numpy, importlib as i; i.import_module('numpy.v' + numpy.__version__[0])"
            ok(project.run("run", "--", "python", "-c", code))
        ok(project.sync(next_lock(), *flags))
        files = sorted(path.name for path in project.venv.site_packages.glob("numpy/*.py"))
        assert (project.installed, files) == (
            {"numpy": versions[0]},
            ["__init__.py", f"v{versions[0][0]}.py"],
        )
        assert not [*project.root.glob(".venv.*"), *project.venv.site_packages.parent.glob("*.lora-env")], (
            point
        )
        versions.reverse()


@posix
@pytest.mark.slow
@pytest.mark.parametrize("portable", [False, True])
def test_a_repair_killed_at_every_step(project, index, portable):
    index.wheel("transformers", "4.54.1", ["huggingface-hub<1"])
    for version in ("0.36.0", "1.2.0"):
        index.wheel("huggingface-hub", version)
    venv = new_venv(project.root / "env")
    site = venv.site_packages
    ok(uv(project, "pip", "install", "--python", venv.python, "--no-deps", "transformers", "huggingface-hub"))
    if portable:
        # To lora-env a folder without pyvenv.cfg is no venv. Python also finds the file beside itself.
        (venv.path / "pyvenv.cfg").rename(venv.python.parent / "pyvenv.cfg")
    shutil.copytree(venv.path, drifted := venv.path.with_name("drifted"), symlinks=True)
    command = ("check", "--venv", venv.path, "--gpu", "cpu", "--fix", "--yes")
    for point in kill_points(project, *command):
        if not portable:
            ok(project.run("run", "--venv", venv.path, "--", "python", "-c", "import huggingface_hub"))
        ok(project.run(*command))
        assert [path.name for path in site.glob("*_hub-*")] == ["huggingface_hub-0.36.0.dist-info"], point
        assert "0.36.0" in (site / "huggingface_hub/__init__.py").read_text()
        shutil.rmtree(venv.path)
        shutil.copytree(drifted, venv.path, symlinks=True)


@posix
@pytest.mark.parametrize(("number", "code"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_sync_stopped_in_a_download_goes_on_afterwards(updating, index, number, code):
    reached, released = threading.Event(), threading.Event()
    index.mood = first(1, lambda response: (reached.set(), released.wait(120), None)[-1])
    process = updating.start(
        "sync", start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    assert reached.wait(120)
    os.killpg(process.pid, getattr(signal, number))
    err = process.communicate()[1]
    released.set()
    assert (process.returncode, "Traceback" in err, updating.installed) == (code, False, {"a": "1.0"})
    assert "big" in ok(updating.sync()).json["installed"]


def test_a_download_that_keeps_dropping_is_resumed_and_nothing_else_is_fetched_again(updating, index):
    index.mood = lambda response: cut(response, SIZE // 7)
    ok(updating.sync())
    ranges = [part for path, part in index.requests if path.endswith(BIG) and part]
    assert ranges == [f"bytes={SIZE // 7 * step}-" for step in range(1, 8)]
    assert len(index.asked("small-1.0")) <= 2
    assert updating.python("import big, small; print('both')") == "both"


@pytest.mark.slow
def test_a_connection_that_goes_down_costs_the_next_sync_only_the_rest(updating, index):
    index.mood = lambda response: (
        Response(status=503) if response.status_code == 206 else cut(response, SIZE // 2)
    )
    result = updating.sync()
    assert (result.code, result.ids(), is_as_it_was(updating)) == (3, {"network"}, True)
    index.mood = None
    index.requests.clear()
    ok(updating.sync())
    assert [one for one in index.requests if one[0].endswith(".whl")] == [
        (f"/simple/{BIG}", f"bytes={SIZE // 2}-")
    ]
    assert not list((updating.root.parent / "cache" / "downloads").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["429", "500", "stall", "no ranges"])
def test_passing_trouble_is_outlasted(updating, index, trouble):
    released = threading.Event()
    updating.environment.update(UV_HTTP_TIMEOUT="2", LORA_ENV_HTTP_TIMEOUT="2")
    index.honours_range = trouble != "no ranges"
    answers = {
        "429": lambda response: Response(status=429, headers={"Retry-After": "1"}),
        "500": lambda response: Response(status=500),
        "stall": lambda response: released.wait(60) and None,
        "no ranges": lambda response: cut(response, 1000),
    }
    index.mood = first(2, answers[trouble])
    result = updating.sync()
    released.set()
    assert "big" in ok(result).json["installed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "code", "fault"),
    [
        ("redirect loop", 3, "network"),
        ("sign-in page", 3, "network"),
        ("deleted", 3, "network"),
        ("other bytes", 1, "hash-mismatch"),
        ("more bytes", 1, "hash-mismatch"),
    ],
)
def test_lasting_trouble_is_named_and_poisons_nothing(updating, index, trouble, code, fault):
    index.mood = lambda response: {
        "redirect loop": Response(status=302, headers={"Location": f"/simple/{BIG}"}),
        "sign-in page": Response("<html>Welcome to the hotel</html>", content_type="text/html"),
        "deleted": Response(status=404),
        "other bytes": Response(response.get_data()[::-1]),
        "more bytes": Response(response.get_data() * 3),
    }[trouble]
    result = updating.sync()
    assert (result.code, result.ids(), BIG in result.out, is_as_it_was(updating)) == (
        code,
        {fault},
        True,
        True,
    )
    index.mood = None
    ok(updating.sync())


def test_a_size_that_differs_from_the_locks_is_refused(updating):
    (file,) = next(package.files for package in updating.only_lock.packages if package.name == "big")
    edit_lock(updating, "big", files=(replace(file, size=file.size + 1),))
    result = updating.sync()
    assert (result.code, result.ids(), is_as_it_was(updating)) == (1, {"hash-mismatch"}, True)


def test_a_yanked_file_is_installed_with_a_word_and_a_delisted_one_is_named(updating, index):
    page = index.folders["simple"].pop("big")
    result = updating.sync()
    assert (result.code, result.ids(), "lock -P big" in result.out) == (3, {"file-gone"}, True)
    index.folders["simple"]["big"] = page
    page[BIG].yanked = "it eats \x1b[2Jdata"
    assert "yanked since it was locked: it eats \\x1b[2Jdata" in ok(updating.sync()).err


def test_a_second_venv_fetches_only_what_is_new_and_survives_a_damaged_cache(updating, index, tmp_path):
    ok(updating.sync())
    index.requests.clear()
    ok(updating.sync("--venv", "second"))
    assert index.requests == []
    index.wheel("new", "1.0")
    lock(updating, "a\nbig\nnew")
    index.requests.clear()
    ok(updating.sync("--venv", "wider"))
    assert index.asked(".whl") == ["/simple/new-1.0-py3-none-any.whl"]
    for entry in (tmp_path / "cache").glob("*-1/*"):
        entry.write_bytes(entry.read_bytes()[:-3])
    assert len(ok(updating.sync("--venv", "third")).json["installed"]) == 3


def test_too_little_room_is_refused_before_any_download(updating, index):
    (file,) = next(package.files for package in updating.only_lock.packages if package.name == "big")
    edit_lock(updating, "big", files=(replace(file, size=10**15),))
    for result in (updating.sync(), updating.run("download", "--json")):
        assert (result.code, result.ids(), "GB is needed" in result.out) == (3, {"disk"}, True)
    assert (index.asked(".whl"), is_as_it_was(updating)) == ([], True)


@posix
def test_a_disk_that_fills_up(updating):
    import resource

    limit = (SIZE // 2, SIZE // 2)
    process = updating.start("sync", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    err = process.communicate()[1]
    assert (process.returncode, "error[disk]" in err, is_as_it_was(updating)) == (3, True, True), err
    ok(updating.sync())


@pytest.mark.parametrize("left", [0, 300_000], ids=["before the download", "in the download"])
def test_a_disk_that_uv_fills_is_named_and_nothing_is_fetched_again(updating, index, tmp_path, left):
    small = tmp_path / "small disk"
    variables = {"UV_CACHE_DIR": str(small), "LORA_ENV_NO_SPACE_CHECK": "1"}
    result = on_small_disk(updating, small, left, "sync", "--json", **variables)
    assert (result.code, result.ids(), is_as_it_was(updating)) == (3, {"disk"}, True), result.err
    assert "small disk" in result.out + result.err and "Going on" not in result.err
    assert len(index.asked(BIG)) == bool(left)
    ok(updating.sync())


def test_a_write_to_a_full_disk_says_where_there_is_no_room(updating):
    result = on_small_disk(updating, updating.root, 0, "lock", "--json", "--backend", "cpu", "small")
    assert (result.code, result.ids()) == (3, {"disk"}), result.err
    assert f"0 kB free in {updating.root}" in result.json["details"]


def obey_permissions():
    """Root gives up, for the command that it starts, its right to write anywhere."""
    drop_capability, dac_override = 24, 1
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(drop_capability, dac_override, 0, 0, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's capabilities")
def test_a_read_only_folder(updating):
    def sync_read_only():
        updating.root.chmod(0o555)
        process = updating.start("sync", "--no-build", preexec_fn=obey_permissions)
        err = process.communicate()[1]
        updating.root.chmod(0o755)
        return process.returncode, "error[disk]" in err and "Permission denied" in err

    assert (sync_read_only(), is_as_it_was(updating)) == ((3, True), True)
    ok(updating.sync())
    assert sync_read_only() == (0, False)


def test_a_project_that_was_moved_goes_on_working(updating):
    updating.root = updating.root.rename(updating.root.with_name("moved here"))
    assert is_as_it_was(updating)
    assert set(ok(updating.sync()).json["installed"]) == {"big", "small"}
    assert updating.run("run", "--", "atool").out.strip() == "tool ran"


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS does not show who uses a venv")
def test_a_venv_that_is_in_use(updating):
    code = "print(flush=True); input(); import a"
    with subprocess.Popen(
        [updating.venv.python, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as user:
        user.stdout.readline()
        result = updating.sync()
        user.communicate(b"\n")
    assert user.returncode == 0
    if result.code:
        assert (os.name, result.code, is_as_it_was(updating)) == ("nt", 3, True)
    elif os.name != "nt":
        assert (result.ids("warning"), str(user.pid) in result.out) == ({"restart-needed"}, True)


@pytest.mark.parametrize("second_venv", [".venv", "other"])
def test_two_syncs_at_once(updating, index, second_venv):
    lock(updating, "small\nbig")
    reached, released = threading.Event(), threading.Event()
    index.mood = first(1, lambda response: (reached.set(), released.wait(120), None)[-1])
    one = updating.start("sync")
    assert reached.wait(120)
    other = updating.start("sync", "--venv", second_venv)
    waited = any(line.startswith("Waiting for another") for line in other.stderr)
    released.set()
    one.communicate(), other.communicate()
    assert (waited, one.returncode, other.returncode) == (True, 0, 0)
    for name in (".venv", second_venv):
        assert versions_in(replace(updating.venv, path=updating.root / name)) == {
            "big": "1.0",
            "small": "1.0",
        }
