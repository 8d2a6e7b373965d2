"""Talking to indexes, through the real command."""

import random

import pytest
from werkzeug import Response

from lora_env.index.client import PAGES
from support.driver import LINUX

CPU = ("--gpu", "cpu", *LINUX)
PADDING = {"big/weights.bin": random.Random(0).randbytes(600_000)}


@pytest.fixture
def big(index):
    index.wheel("dep", "1.0")
    return index.wheel("big", "1.0", ["dep"], files=PADDING)


@pytest.mark.parametrize("as_json", [True, False])
def test_published_metadata_spares_the_wheel(project, index, big, as_json):
    index.as_json, index.publishes_metadata = as_json, True
    assert list(project.lock(*CPU, "big", "--no-import-check").packages) == ["big", "dep"]
    assert index.asked(big.name) == [f"/simple/{big.name}.metadata"]


@pytest.mark.parametrize("as_json", [True, False])
def test_without_published_metadata_one_range_of_the_wheel_is_read(project, index, big, as_json):
    index.as_json = as_json
    assert list(project.lock(*CPU, "big", "--no-import-check").packages) == ["big", "dep"]
    (span,) = (span for path, span in index.requests if big.name in path)
    assert span.startswith("bytes=")


def test_a_wheel_is_read_from_a_server_that_ignores_range(project, index, big):
    index.honours_range = False
    assert list(project.lock(*CPU, "big").packages) == ["big", "dep"]


def test_the_cache_serves_offline_and_survives_damage(project, index, big, tmp_path):
    assert project.lock(*CPU, "big", "--offline").code == 3
    project.lock(*CPU, "big")
    index.requests.clear()
    assert list(project.lock(*CPU, "big", "--offline", "--upgrade").packages) == ["big", "dep"]
    assert index.requests == []
    for entry in (tmp_path / "cache").glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert list(project.lock(*CPU, "big", "--upgrade").packages) == ["big", "dep"]


def test_a_temporary_failure_is_retried_and_a_lasting_one_exits_with_3(project, index, big):
    index.failures = [Response(status=503), Response(status=429, headers={"Retry-After": "0"})]
    assert project.lock(*CPU, "big").code == 0
    index.failures = [Response(status=500, headers={"Retry-After": "0"}) for _ in range(4)]
    result = project.lock(*CPU, "big", "--upgrade")
    assert (result.code, result.ids()) == (3, {"network"})


def test_a_file_without_a_hash_is_downloaded_once(project, index):
    served = index.wheel("a", "1.0", hashed=False)
    for _ in range(2):
        project.lock(*CPU, "a", "--upgrade")
    assert project.only_lock.packages[0].files[0].sha256 == served.sha256
    assert index.requests.count((f"/simple/{served.name}", None)) == 1


def test_the_flag_overrides_the_list_which_overrides_pip_and_then_uv(project, index, tmp_path):
    for folder, version in (("simple", "1"), ("pip", "2"), ("uv", "3"), ("list", "4"), ("flag", "5")):
        index.wheel("a", version, at=folder)
    project.write("requirements.txt", "a\n")
    (tmp_path / "uv.toml").write_text(f'index-url = "{index.url}/uv"\n')
    del project.environment["UV_DEFAULT_INDEX"], project.environment["UV_NO_CONFIG"]
    project.environment["UV_CONFIG_FILE"] = str(tmp_path / "uv.toml")
    assert project.lock(*CPU, "-U").packages == {"a": "3"}
    (tmp_path / "pip.ini").write_text(f"[global]\nindex-url = {index.url}/pip\n")
    project.environment["PIP_CONFIG_FILE"] = str(tmp_path / "pip.ini")
    assert project.lock(*CPU, "-U").packages == {"a": "2"}
    project.write("requirements.txt", f"a\n--index-url {index.url}/list\n")
    assert project.lock(*CPU, "-U").packages == {"a": "4"}
    assert project.lock(*CPU, "-U", "--index-url", f"{index.url}/flag").packages == {"a": "5"}


@pytest.mark.parametrize("encoding", ["cp1252", "gbk", "utf-8-sig", "utf-16"])
def test_pips_settings_as_windows_saves_them(project, index, encoding):
    index.wheel("a", "2", at="pip")
    del project.environment["UV_DEFAULT_INDEX"]
    text = f"; Mirror, café\r\n[global]\r\ncache-dir = C:\\José\r\nindex-url = {index.url}/pip\r\n"
    project.environment["PIP_CONFIG_FILE"] = str(project.write("../pip.ini", text.encode(encoding)))
    assert project.lock(*CPU, "a").packages == {"a": "2"}


def test_an_index_in_pips_settings_that_cannot_be_read_is_not_passed_over(project):
    del project.environment["UV_DEFAULT_INDEX"]
    text = b"[global]\nindex-url = http://jos\xe9:secret@127.0.0.1/simple\n"
    project.environment["PIP_CONFIG_FILE"] = str(project.write("../pip.ini", text))
    result = project.lock(*CPU, "a")
    assert (result.code, "UTF-8" in result.out, "secret" in result.out) == (2, True, False)


def test_credentials_are_sent_but_never_written(project, index, tmp_path):
    index.wheel("a", "1.0")
    index.login = ("me", "s3cret!")
    project.write(
        "requirements.txt", f"--index-url {index.url.replace('://', '://me:s3cret%21@')}/simple\na\n"
    )
    results = [project.lock("--gpu", "cpu"), project.sync()]
    assert ([result.code for result in results], project.installed) == ([0, 0], {"a": "1.0"})
    index.login = ("me", "other")
    results.append(project.lock("--gpu", "cpu", "--upgrade"))
    assert results[-1].code == 3
    written = [path.read_text("utf-8") for path in (*project.lockfiles, *(tmp_path / "cache").glob("*/*"))]
    assert not any("s3cret" in text for text in (*written, *(result.out + result.err for result in results)))


def test_control_characters_from_an_index_do_not_reach_the_terminal(project, index):
    index.wheel("a", "1.0", yanked="\x1b[2Jgone")
    out = project.run("lock", *CPU, "a==1.0").out
    assert ("\x1b" in out, "\\x1b[2Jgone" in out) == (False, True)


def test_a_page_that_is_damaged_past_its_first_line_is_fetched_again(project, index, tmp_path):
    index.wheel("a", "1.0")
    serve = index._json
    index._json = lambda *arguments: Response(
        serve(*arguments).data, headers={"Cache-Control": "max-age=600"}, content_type="application/json"
    )
    project.lock("--gpu", "cpu", "a")
    index.requests.clear()
    assert project.lock("--gpu", "cpu", "a", "-U").code == 0 and not index.requests
    for path in (tmp_path / "cache" / PAGES).iterdir():
        path.write_bytes(path.read_bytes()[:-20])
    assert project.lock("--gpu", "cpu", "a", "-U").packages == {"a": "1.0"} and index.asked("/a/")
