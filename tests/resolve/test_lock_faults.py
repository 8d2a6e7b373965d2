"""`lock` when the index, the disk or the process fails."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from werkzeug import Response

from support.driver import LINUX
from support.fake_index import FakeIndex

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX's signals and limits")
CPU = ("--gpu", "cpu")
PORTAL = "<html><title>Hotel Wi-Fi</title><form action='/login'></form><a href='/terms'>Terms</a></html>"


class Moody(FakeIndex):
    """`mood` may answer in its own way each request whose path ends in `ending`."""

    mood, ending = None, ""

    def _respond(self, request):
        response = super()._respond(request)
        return (self.mood and request.path.endswith(self.ending) and self.mood(request, response)) or response


@pytest.fixture
def index(server):
    server.clear()
    return Moody(server)


@pytest.fixture
def growing(project, index):
    """A lock, and a list that has since gained a package."""
    index.wheel("old", "1.0")
    index.wheel("new", "1.0", ["dep"])
    index.wheel("dep", "1.0")
    project.write("requirements.txt", "old")
    assert project.lock(*CPU).code == 0
    project.write("requirements.txt", "old\nnew")
    project.environment["LORA_ENV_HTTP_TIMEOUT"] = "2"
    return project


WHOLE = {"old": "1.0", "new": "1.0", "dep": "1.0"}


def cut_off(request, response):
    data = response.get_data()
    headers = {**response.headers, "Content-Length": str(len(data)), "Connection": "close"}
    return Response(iter([data[: len(data) // 2]]), response.status_code, headers)


def reset(request, response):
    request.environ["werkzeug.socket"].shutdown(2)


MOODS = {
    "429": lambda *_: Response("", 429, {"Retry-After": "0"}),
    "503": lambda *_: Response("", 503, {"Retry-After": "0"}),
    "stall": lambda *_: time.sleep(3),
    "reset": reset,
    "cut off": cut_off,
    "loop": lambda request, _: Response("", 302, {"Location": request.url}),
    "portal": lambda *_: Response(PORTAL, content_type="text/html"),
}


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["/new/", ".whl"], ids=["page", "wheel"])
@pytest.mark.parametrize("mood", MOODS)
def test_a_bad_index_is_exit_3_and_poisons_nothing(growing, index, mood, ending):
    before = growing.lockfiles[0].read_bytes()
    index.mood, index.ending = MOODS[mood], ending
    result = growing.lock(*CPU)
    assert result.code == 3 and result.json["findings"][0]["fix"], result.out
    assert growing.lockfiles[0].read_bytes() == before
    index.mood = None
    growing.environment["LORA_ENV_HTTP_TIMEOUT"] = "30"
    assert growing.lock(*CPU).packages == WHOLE


@pytest.mark.parametrize("mood", ["429", "reset", "cut off"])
def test_one_failure_of_each_request_is_got_over(growing, index, mood):
    seen = set()

    def once(request, response):
        if request.path not in seen:
            seen.add(request.path)
            return MOODS[mood](request, response)
        return None

    index.mood = once
    assert growing.lock(*CPU).packages == WHOLE


def test_a_proxy_that_forbids_a_stacks_index_is_named(project, pypi):
    result = project.lock(
        "--gpu", "RX 7900 XTX", "--os", "windows", "--backend", "rocm", "--python", "3.12", "torch"
    )
    assert result.code == 3 and "LORA_ENV_AMD_INDEX_URL" in result.out


def test_a_page_cannot_point_at_this_machines_files(project, index, tmp_path):
    served = index.wheel("a1", "1.0")
    (tmp_path / served.name).write_bytes(served.data)
    page = f'<h1>a1</h1><a href="{(tmp_path / served.name).as_uri()}">{served.name}</a>'
    index.mood, index.ending = lambda *_: Response(page, content_type="text/html"), "/a1/"
    assert project.lock(*CPU, "a1").ids() == {"not-found"}


def test_an_sdist_cannot_write_outside_its_folder(project, index, tmp_path):
    index.sdist("a1", "1.0", files={"../../escaped": "x"})
    project.environment["TMPDIR"] = str(tmp_path)
    assert project.lock(*CPU, "a1").ids() == {"bad-metadata"}
    assert not list(tmp_path.rglob("escaped"))


KILLED = """
import os, signal, sys
left = int(sys.argv.pop(1))
def count(event, details):
    global left
    if event in ("os.rename", "socket.connect", "os.remove"):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
from lora_env.__main__ import main
sys.exit(main())
"""


@pytest.mark.slow
@posix
def test_killed_at_every_request_and_every_write(growing, tmp_path):
    path = growing.lockfiles[0]
    before, killed = path.read_bytes(), 0
    for step in range(1, 100):
        path.write_bytes(before)
        growing.environment["LORA_ENV_CACHE_DIR"] = str(tmp_path / f"cache{step}")
        command = [sys.executable, "-c", KILLED, str(step), "lock", *CPU]
        if not subprocess.run(command, cwd=growing.root, env=growing.environment, check=False).returncode:
            break
        killed += 1
        assert not growing.only_lock.edited and growing.only_lock.builds.keys() in ({"old"}, WHOLE.keys())
        assert growing.lock(*CPU).packages == WHOLE
        assert growing.lockfiles == [path]
    assert 5 < killed < 99


@posix
def test_ctrl_c_while_the_index_is_silent(growing, index):
    asked, released = threading.Event(), threading.Event()
    index.mood = lambda *_: asked.set() or (released.wait(100) and None)
    growing.environment["LORA_ENV_HTTP_TIMEOUT"] = "200"
    process = growing.start("lock", *CPU, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    try:
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)
    finally:
        released.set()
    assert process.returncode == 130 and "Traceback" not in err
    assert growing.only_lock.builds.keys() == {"old"}


@posix
def test_a_full_disk(growing):
    import resource

    before = growing.lockfiles[0].read_bytes()
    process = growing.start(
        "lock", *CPU, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    )
    _, err = process.communicate()
    assert process.returncode == 3 and "error[disk]" in err
    assert [path.read_bytes() for path in (growing.root / "lockfiles").iterdir()] == [before]


def test_a_build_that_fills_the_disk_does_not_lock_an_older_version(project, index):
    index.wheel("a1", "1.0")
    index.sdist(
        "a1", "2.0", backend_code="import errno, os\nraise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))"
    )
    result = project.lock(*CPU, "a1")
    assert (result.code, result.ids(), project.lockfiles) == (3, {"disk"}, [])


def test_a_cache_that_cannot_be_written_costs_nothing(growing):
    growing.environment["LORA_ENV_CACHE_DIR"] = str(growing.write("../a file", "") / "cache")
    assert growing.lock(*CPU).packages == WHOLE


def test_runs_at_once_share_a_cache_and_a_folder(project, pypi):
    cards = ("a100", "t4", "4090", "a100")
    processes = [project.start("lock", "--gpu", card, *LINUX, "torch") for card in cards]
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0] * 4
    assert len(project.lockfiles) == 3 and project.lock("--check").code == 0


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[: text.index("[integrity]")], "cut off"),
        (lambda text: f"<<<<<<< ours\n{text}", "merge-conflict"),
        (lambda text: text.replace("format = 1", "format = 99"), "Upgrade lora-env"),
    ],
)
def test_a_damaged_lock_is_never_replaced_in_silence(growing, damage, words):
    path = growing.lockfiles[0]
    path.write_text(text := damage(path.read_text()))
    for arguments in (("lock", *CPU), ("lock", *CPU, "--upgrade"), ("sync",), ("check", path)):
        result = growing.run(*arguments)
        assert result.code == 2 and words in result.err
    assert growing.lockfiles == [path] and path.read_text() == text
