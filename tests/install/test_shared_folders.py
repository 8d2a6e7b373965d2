"""`download` and `cache clean` in folders that hold other people's files."""

import hashlib

import pytest

from lora_env.index.cache import Cache
from lora_env.install.packages.wheel_folder import WheelFolder
from lora_env.operations.cache import CleanRequest, clean_cache
from support.installing import lock, ok, snapshot

HASH = "0" * 64
WHEEL = "a-1.0-py3-none-any.whl"


def test_download_only_adds_lines_and_files(project, index):
    served = index.wheel("a", "1.0")
    lock(project, "a")
    own = hashlib.sha256(b"my build").hexdigest()
    lines = (
        f"# mine\r\n{HASH} *model.bin\r\n{HASH}  /abs/x\nSHA256 (y) = {HASH}\n{own}  {WHEEL}".encode()
        + b"\n\xe9"
    )
    sums, wheel = project.write("wheels/SHA256SUMS", lines), project.write(f"wheels/{WHEEL}", "my build")
    ok(project.run("download"))
    assert sums.read_bytes() == lines + f"\n{served.sha256}  {served.sha256[:12]}/{WHEEL}\n".encode()
    assert wheel.read_text() == "my build"
    ok(project.sync("--wheels", "wheels"))


def test_a_list_of_hashes_in_utf_16_is_left_alone(tmp_path):
    (tmp_path / "SHA256SUMS").write_text(f"{HASH}  model.bin\n", "utf-16")
    WheelFolder(tmp_path).record_hash(tmp_path / WHEEL, HASH)
    assert (tmp_path / "SHA256SUMS").read_text("utf-16") == f"{HASH}  model.bin\n"
    assert WheelFolder(tmp_path).recorded_hash(tmp_path / WHEEL) == HASH


def test_cache_clean_removes_only_what_lora_env_wrote(tmp_path):
    cache, name = tmp_path / "cache", "ab" * 16
    for path in (
        f"photos-1/{name}",
        f"downloads/{name}/x.whl",
        f"matrices/{name}/a.toml",
        f"models-2/{name}/w.bin",
    ):
        (cache / path).parent.mkdir(parents=True)
        (cache / path).write_text("mine")
    Cache(tmp_path / "elsewhere").put("pages-1", "key", 1)
    try:
        (cache / "pages-1").symlink_to(tmp_path / "elsewhere" / "pages-1")
    except OSError:
        pytest.skip("needs symbolic links")
    before = snapshot(tmp_path)
    Cache(cache).put("photos-1", "key", 1)
    download = cache / "downloads" / ("cd" * 8)
    download.mkdir()
    (download / "lora-env-files.txt").write_text(WHEEL)
    (download / f"{WHEEL}.part").write_text("half")
    assert clean_cache(CleanRequest(folder=cache)).removed_bytes > 0
    assert snapshot(tmp_path) == before
