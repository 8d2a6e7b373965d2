"""`lora-env explain`, through the real command."""

import json
import random
import subprocess

import pytest
import tomli

from support.driver import SHARED
from support.explain_logs import BAD_IMAGE, CPU_TORCH, NO_NMS, TRANS_B, XFORMERS, explained, steps, zluda_dot


def run(project, log, *options):
    result = project.run("explain", project.write("my log.txt", log), *options)
    assert result.code == 0, result.out + result.err
    return result


def error_in(result):
    (error,) = (finding for finding in result.json["findings"] if finding["severity"] == "error")
    return error


def test_torchvision_is_the_cause_and_jax_a_lesser_finding(project):
    result = run(project, NO_NMS, "--json")
    assert result.json["cause"] == error_in(result)["id"] == "torch-mismatch"
    assert error_in(result)["packages"] == ["torchvision", "torch"]
    assert result.json["quote"] == "RuntimeError: operator torchvision::nms does not exist"
    assert [f["packages"] for f in result.json["findings"] if f["severity"] == "warning"] == [["jax"]]
    assert result.json["seen"]["os"] == "linux"


def test_a_bad_image_after_the_jax_warning_is_not_the_environments(project):
    assert run(project, BAD_IMAGE, "--json").json["cause"] == "none"
    lines = run(project, BAD_IMAGE).out.splitlines()
    assert lines[0] == "cause: none (the failure is not the environment's)"
    assert "/content/data/7.png" in lines[1]
    assert lines[2].startswith("error[bad-data]")


def test_xformers_predates_triton_2(project):
    result = run(project, TRANS_B, "--json")
    assert result.json["cause"] == "triton-mismatch"
    assert "predates triton 2.0" in error_in(result)["message"]


@pytest.mark.parametrize(("call", "release"), [("cublasSdot", "3.7-pre5"), ("cublasDotEx", "3.8-pre1")])
def test_zluda_lacks_a_call_that_a_later_release_has(project, call, release):
    result = run(project, zluda_dot(call), "--json")
    assert result.json["cause"] == "zluda-unsupported"
    assert f"ZLUDA has {call} from release {release}" in error_in(result)["fix"]


def test_a_cpu_torch_is_the_cause_with_xformers_beside_it(project):
    result = run(project, CPU_TORCH, "--json")
    assert result.json["cause"] == error_in(result)["id"] == "cpu-build"
    assert {"torch-mismatch", "bitsandbytes-binary"} <= result.ids("warning")
    assert result.json["seen"]["packages"] == {"torch": "2.5.1+cpu"}


def test_standard_input(project):
    process = project.start("explain", "-", "--json", stdin=subprocess.PIPE)
    out, _ = process.communicate(steps(1, 9) + NO_NMS, timeout=120)
    assert (process.returncode, json.loads(out)["cause"]) == (0, "torch-mismatch")


@pytest.mark.parametrize("data", [b"", b" \r\n", b"\0" * 999, random.Random(1).randbytes(100_000)], ids=len)
def test_a_file_that_is_not_a_log_is_unknown(project, data):
    result = run(project, data, "--json")
    assert (result.json["cause"], result.ids()) == ("unknown", set())


@pytest.mark.parametrize("path", ["absent.log", "."])
def test_a_log_that_cannot_be_read(project, path):
    result = project.run("explain", path, "--json")
    assert (result.code, result.ids()) == (2, {"bad-input"})
    assert f"cannot read {path}" in result.json["findings"][0]["message"]


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_the_quote_holds_no_secret_and_no_control_character(project, options):
    controls = "\x07\x08\x1b\x7f\x9b\u202e\u2066"
    log = f"ConnectionError: https://me:hunter2@example.com/a?token=s3cret hf_{'Zq' * 17} {controls}c"
    text = run(project, log, *options).out
    assert "example.com" in text
    assert not any(secret in text for secret in ("hunter2", "s3cret", "ZqZq", *controls))


def test_a_message_holds_no_control_character_of_the_log(project):
    text = run(project, XFORMERS.format("2.5.1\x1bc\x9b")).out
    assert r"not 2.5.1\x1bc\x9b" in text
    assert not {"\x1b", "\x9b"} & set(text)


OWN = """format = 1
[[signature]]
id = "mine"
strength = "error"
finding = "library-mismatch"
pattern = '{}'
message = "widget {{number}} is too old"
source = "our wiki"
example = "widget 3 gave way"
"""


def test_a_users_own_signature(project):
    project.write("own/signatures/mine.toml", OWN.format("widget (?P<number>[0-9]{1,3}) gave way"))
    result = run(project, "ValueError: widget 7 gave way", "--matrix", "own", "--json")
    assert error_in(result)["message"] == "widget 7 is too old"


def test_a_signature_that_could_hang_is_refused(project):
    project.write("own/signatures/mine.toml", OWN.format("(?P<number>a+)+b"))
    result = project.run("explain", project.write("log", "a"), "--matrix", "own")
    assert result.code == 2
    assert "mine.toml" in result.err
    assert "bound every repetition" in result.err


def test_the_shared_cases():
    logs = sorted(SHARED.glob("cases/*/log.txt"))
    if not logs:
        pytest.skip("no shared cases beside this checkout")
    wrong = {}
    for log in logs:
        case = tomli.loads(log.with_name("case.toml").read_text("utf-8"))
        found = explained(log.read_bytes())
        named = {"python", *(name for f in found.findings if f.id == found.cause for name in f.packages)}
        assert case["fault"] != "none" or found.cause in ("none", "unknown"), log
        if found.cause != case["fault"] or named.isdisjoint(case.get("moves") or named):
            wrong[log.parent.name] = (case["fault"], found.cause, named)
    assert len(wrong) <= len(logs) * 0.05, wrong
