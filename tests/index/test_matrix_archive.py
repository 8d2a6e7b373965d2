"""A matrix given as an archive, with `--matrix URL#sha256=HASH`."""

import hashlib
import io
import subprocess
import sys
import tarfile
import zipfile

import pytest
from pytest_httpserver import HTTPServer

from lora_env.index.matrix_archives import LARGEST

CARD = b'format = 1\nvendor = "nvidia"\n[[group]]\narch = "sm_89"\nsource = "us"\ncards = ["Ours 1"]\n'


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files):
    """Return a .tar.gz of `files`, in which bytes are a file's content and text is a link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def host():
    with HTTPServer(host="127.0.0.1") as running:
        yield running


def publish(host, data, **response):
    host.expect_request("/matrix").respond_with_data(data, **response)
    return f"{host.url_for('/matrix')}#sha256={hashlib.sha256(data).hexdigest()}"


def query_gpu(project, *arguments):
    return project.run("matrix", "gpus", "--gpu", "Ours 1", "--os", "macos", "--json", *arguments)


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("inside", ["", "./", "ours-1.0/", "repository-1a2b/matrices/"])
def test_an_archive_is_laid_over_the_shipped_matrix(project, host, pack, inside):
    others = (
        {"repository-1a2b/pyproject.toml": b"", "repository-1a2b/run.py": b""} if "repo" in inside else {}
    )
    address = publish(host, pack({f"{inside}gpus/ours.toml": CARD, **others}))
    assert query_gpu(project, "--matrix", address).json["gpus"][0]["architecture"] == "sm_89"
    (folder,) = [path for path in (project.root.parent / "cache/matrices").iterdir() if path.is_dir()]
    assert {path.name for path in folder.rglob("*.*")} == {"ours.toml", "unpacked.sha256"}


def test_a_cached_archive_needs_neither_the_network_nor_httpx(project, host):
    address = publish(host, tarred({"gpus/ours.toml": CARD}), headers={"Content-Encoding": "gzip"})
    project.write("lora-env.toml", f'matrix = ["{address}"]\n')
    assert query_gpu(project).code == 0
    code = (
        "from lora_env.cli.main import main; import sys; sys.exit(main(['detect']) or 'httpx' in sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=project.root, env=project.environment).returncode
        == 0
    )
    assert len(host.log) == 1


def test_a_cached_copy_that_was_edited_is_fetched_again(project, host):
    address = publish(host, zipped({"gpus/ours.toml": CARD}))
    query_gpu(project, "--matrix", address)
    (cached,) = project.root.parent.glob("cache/matrices/*/gpus/ours.toml")
    cached.write_bytes(CARD.replace(b"sm_89", b"sm_86"))
    assert query_gpu(project, "--matrix", address).json["gpus"][0]["architecture"] == "sm_89"


def test_the_hash_is_required_and_checked(project, host):
    url = publish(host, zipped({"gpus/ours.toml": CARD})).partition("#")[0]
    result = query_gpu(project, "--matrix", url)
    assert (result.code, host.log) == (2, [])
    assert "#sha256=" in result.out
    result = query_gpu(project, "--matrix", f"{url.replace('://', '://me:secret@')}#sha256={'0' * 64}")
    assert (result.code, result.ids()) == (1, {"hash-mismatch"})
    assert "secret" not in result.out
    assert not (project.root.parent / "cache/matrices").exists()


def test_a_missing_archive_is_an_outside_failure(project, host):
    result = query_gpu(project, "--matrix", publish(host, b"gone", status=404))
    assert (result.code, result.ids()) == (3, {"network"})


UNUSABLE = {
    "parent": (lambda: zipped({"gpus/a.toml": CARD, "../../../out.toml": b""}), "unsafe path"),
    "backslash": (lambda: tarred({"gpus\\..\\..\\..\\out.toml": b""}), "unsafe path"),
    "absolute": (lambda: tarred({"/gpus/out.toml": b""}), "unsafe path"),
    "drive": (lambda: tarred({"C:/gpus/out.toml": b""}), "unsafe path"),
    "device": (lambda: tarred({"gpus/nul.toml": b""}), "unsafe path"),
    "link": (lambda: tarred({"gpus/a.toml": "../../out.toml"}), "is a link"),
    "zip-bomb": (lambda: zipped({"gpus/a.toml": bytes(LARGEST + 1)}), "more than"),
    "gzip-bomb": (lambda: tarred({"gpus/a.toml": CARD, "padding": bytes(LARGEST)}), "more than"),
    "cut-short": (lambda: tarred({"gpus/a.toml": CARD})[:60], "damaged"),
    "page": (lambda: b"<html>Sign in</html>", "not a zip or tar"),
    "no-matrix": (lambda: zipped({"pyproject.toml": b""}), "no matrix files"),
}


@pytest.mark.parametrize("case", UNUSABLE)
def test_an_unusable_archive_is_refused_and_leaves_nothing(project, host, case):
    make, reason = UNUSABLE[case]
    result = query_gpu(project, "--matrix", publish(host, make()))
    assert result.code == 2
    assert reason in result.out
    assert list(project.root.parent.rglob("*.toml")) == []


def test_an_archive_is_not_fetched_offline(project, host):
    address = publish(host, tarred({"gpus/ours.toml": CARD}))
    assert project.lock("torch", "--gpu", "cpu", "--matrix", address, "--offline").code == 3
    assert host.log == []
