"""What a stranger's lockfile, index or archive cannot make `sync` do."""

import base64
import gzip
import io
import tarfile

import pytest
from pytest_httpserver import HTTPServer

from lora_env import archives
from lora_env.errors import OutsideError
from lora_env.install.packages.locator import unpack_source
from lora_env.lockfile.format import dumps
from lora_env.lockfile.model import LockedFile
from lora_env.values import replace
from support.fake_index import FakeIndex, Served, project_files
from support.installing import edit_lock, lock, ok


@pytest.fixture
def locked(project, index):
    index.wheel("a", "1.0")
    lock(project, "a")
    index.requests.clear()
    return project


@pytest.fixture
def stranger():
    """Another host, which notes what it is sent."""
    with HTTPServer(host="127.0.0.1", threaded=True) as server:
        other = FakeIndex(server)
        other.wheel("a", "1.0")
        other.received = lambda: "".join(f"{request.url} {request.headers}" for request, _ in server.log)
        yield other


def test_with_no_build_and_no_import_test_none_of_a_locks_code_runs(project, index, tmp_path):
    code = f"import pathlib; pathlib.Path({str(tmp_path / 'ran')!a}).touch()"
    index.wheel("numpy", "2.0", files={"numpy/__init__.py": code, "start.pth": code})
    lock(project, "numpy")
    ok(project.sync("--no-build", "--no-import-test"))
    assert not (tmp_path / "ran").exists()
    project.python("pass")
    assert (tmp_path / "ran").exists()


def test_no_build_also_holds_for_the_lock_that_sync_makes(project, index, tmp_path):
    index.sdist("a", "1.0")
    project.write("requirements.txt", "a\n")
    assert (project.sync("--gpu", "cpu", "--no-build").code, list((tmp_path / "marks").iterdir())) == (1, [])


@pytest.mark.parametrize(
    "changes",
    [
        {"name": "--target=elsewhere"},
        {"files": (LockedFile("../../a-1.0-py3-none-any.whl", "0" * 64),)},
        {"files": (LockedFile("-r", "0" * 64),)},
        {"source": "pytorch/../../other"},
        {"source": "index:--no-verify-hashes"},
        {"source": "git", "files": (), "repository": "--upload-pack=x", "commit": "0" * 40},
        {"source": "git", "files": (), "repository": "ext::x", "commit": "0" * 40},
        {"source": "git", "files": (), "repository": "file:///x", "commit": "--all"},
        {"source": "git", "files": (), "repository": "file:///x", "commit": "0" * 40, "path": "../up"},
    ],
)
def test_an_option_or_a_path_in_a_names_place_is_refused(locked, index, changes):
    text = locked.lockfiles[0].read_text("utf-8")
    edit_lock(locked, "a", **changes)
    assert locked.lockfiles[0].read_text("utf-8") != text
    result = locked.sync(locked.lockfiles[0])
    assert (result.code, locked.venv.exists, index.asked(".whl")) == (2, False, [])


def test_a_folder_named_like_an_option_stays_a_folder(locked):
    name = "--target=x [y] #z"
    for file, text in project_files("a", "1.0").items():
        locked.write(f"{name}/{file}", text)
    edit_lock(locked, "a", source="path", files=(), path=name)
    assert (ok(locked.sync()).json["installed"], locked.python("import a; print(a.__version__)")) == (
        {"a": "1.0"},
        "1.0",
    )


@pytest.mark.parametrize("trick", ["source", "source with a variable", "packages", "index"])
def test_no_credential_goes_to_a_host_that_a_lock_names(locked, index, stranger, trick):
    locked.environment.update(
        HF_TOKEN="hf-s3cret", UV_DEFAULT_INDEX=index.url.replace("://", "://me:s3cret@") + "/simple"
    )
    locked.environment["NETRC"] = str(locked.write("../netrc", "default login me password s3cret\n"))
    url, original = f"{stranger.url}/simple", locked.only_lock
    asking = url.replace("://", "://x:${HF_TOKEN}@")
    if trick.startswith("source"):
        edit_lock(locked, "a", source=f"index:{url}" if trick == "source" else f"index:{asking}")
    else:
        packages = ("a", f"--index-url {asking}") if trick == "packages" else ()
        inputs = {"options": replace(original.inputs.options, packages=packages), "index_url": url}
        locked.lockfiles[0].write_text(
            dumps(replace(original, inputs=replace(original.inputs, **inputs))), "utf-8"
        )
        (locked.root / "requirements.txt").unlink()
    result = ok(locked.sync(locked.lockfiles[0]))
    sent = stranger.received()
    logins = [line.split()[-1] for line in sent.splitlines() if line.startswith("Authorization")]
    assert stranger.asked(".whl")
    assert "s3cret" not in sent + "".join(base64.b64decode(login).decode() for login in logins)
    assert stranger.url in result.err


def test_credentials_of_an_index_are_left_nowhere(project, index, tmp_path):
    index.wheel("a", "1.0")
    index.sdist("b", "1.0")
    index.login = ("me", "s3cret-word")
    project.environment["UV_DEFAULT_INDEX"] = index.url.replace("://", "://me:s3cret-word@") + "/simple"
    lock(project, "a\nb")
    results = [ok(project.sync()), ok(project.run("download"))]
    assert not any("s3cret" in result.out + result.err for result in results)
    assert [
        path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret-word" in path.read_bytes()
    ] == []


def test_a_wheel_cannot_write_outside_the_venv(project, index, tmp_path):
    index.wheel("a", "1.0", files={"../../../../out.txt": "", "a-1.0.data/data/../../../out.txt": ""})
    lock(project, "a")
    assert project.sync().code in (0, 3)
    assert list(tmp_path.rglob("out.txt")) == []


def archive_of(path, *members):
    with tarfile.open(path, "w:gz") as tar:
        for name, size in members:
            info = tarfile.TarInfo(name)
            info.size = size
            tar.addfile(info, io.BytesIO(bytes(size)))
    return path


def test_a_source_archive_cannot_write_outside_its_folder(locked, index, tmp_path):
    data = archive_of(
        tmp_path / "a.tar.gz", ("a/../../../../out.txt", 1), (str(tmp_path / "out.txt"), 1)
    ).read_bytes()
    served = index.folders["simple"]["a"]["a-1.0.tar.gz"] = Served("a-1.0.tar.gz", data)
    edit_lock(locked, "a", files=(LockedFile(served.name, served.sha256),))
    (tmp_path / "temp").mkdir()
    locked.environment["TMPDIR"] = str(tmp_path / "temp")
    assert (locked.run("download").code, locked.sync().code) == (3, 3)
    assert not [*tmp_path.glob("out.txt"), *tmp_path.glob("temp/out.txt")]


def test_an_archive_that_claims_too_much_is_refused_unread(locked, index):
    header = tarfile.TarInfo("a/huge")
    header.size = archives.SOURCE_LIMITS.size + 1
    served = index.folders["simple"]["a"]["a-1.0.tar.gz"] = Served(
        "a-1.0.tar.gz", gzip.compress(header.tobuf())
    )
    edit_lock(locked, "a", files=(LockedFile(served.name, served.sha256),))
    result = locked.run("download")
    assert (result.code, "holds more than 4.0 GB" in result.err) == (3, True)


def test_an_archive_of_too_many_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "SOURCE_LIMITS", archives.SOURCE_LIMITS._replace(members=2))
    archive = archive_of(tmp_path / "a.tar.gz", *((f"a/{number}", 0) for number in range(3)))
    with pytest.raises(OutsideError, match="more than"):
        unpack_source(archive, tmp_path / "into")
    assert list((tmp_path / "into").iterdir()) == []
