"""`matrix list`, `show` and `gpus`."""

import pytest

from support.driver import A100, LINUX


def stacks(project, *arguments):
    result = project.run("matrix", "list", "--json", *arguments)
    assert result.code == 0, result.out
    return {f"{stack['torch']}+{stack['flavour']}": stack for stack in result.json["stacks"]}


def test_which_xformers_goes_with_my_torch(project):
    result = project.run("matrix", "list", "torch==2.5.1", "xformers", *LINUX)
    (line,) = [line for line in result.out.splitlines() if line.startswith("  2.5.1+cu124")]
    assert line.split()[1:5] == ["PyPI", "3.11", "525+", "0.0.28.post3..0.0.29.post1"]
    assert "torchvision" not in result.out
    assert "+cpu" not in result.out


def test_which_torch_goes_with_my_xformers(project):
    assert {stack["torch"] for stack in stacks(project, "xformers==0.0.30", *LINUX).values()} == {"2.7.0"}


def test_the_filters_are_the_judges(project):
    blackwell = stacks(project, "--gpu", "RTX 5090", "--os", "windows")
    assert {"2.7.0+cu128", "2.9.0+cu130"} <= set(blackwell)
    assert not {"2.7.0+cu126", "2.6.0+cu124", "2.7.0+cpu"} & set(blackwell)
    # The cell has an xformers, and a rule says that it fails on this card.
    assert "0.0.30" in blackwell["2.7.0+cu128"]["cells"]["xformers"]["versions"]
    assert blackwell["2.7.0+cu128"]["fits"]["versions"]["xformers"] == ""
    assert {stack["flavour"] for stack in stacks(project, *A100, "--driver", "470").values()} == {
        "cu117",
        "cu118",
    }
    assert {stack["flavour"] for stack in stacks(project, "--gpu", "cpu", "--os", "windows").values()} == {
        "cpu"
    }
    assert {stack["flavour"] for stack in stacks(project, "--backend", "zluda").values()} == {"cu118"}
    assert all("3.8" in stack["pythons"] for stack in stacks(project, "--python", "3.8").values())


def test_the_marked_stack_is_the_one_that_lock_takes(project, pypi):
    (marked,) = [stack for stack in stacks(project, *A100).values() if stack["first_choice"]]
    assert marked["id"] == project.lock("torch", "torchvision", *A100).json["locks"][0]["stack"]


@pytest.mark.parametrize(
    ("arguments", "code", "fault"),
    [
        (["list", "torch==2.1.2", "--gpu", "RTX 5090"], 1, "no-stack"),
        (["list", "xformerz"], 2, "bad-input"),
        (["list", "torch=2"], 2, "bad-input"),
        (["list", "--gpu", "RTX 9999"], 2, "unknown-gpu"),
        (["list", "--os", "windows", "--arch", "arm64"], 2, "bad-input"),
        (["list", "--python", "eleven"], 2, "bad-input"),
        (["show", "2.99"], 2, "bad-input"),
        (["show", "2.1.2", "--gpu", "RTX 5090"], 1, "no-stack"),
        (["gpus", "torch==1.0"], 1, "no-stack"),
    ],
)
def test_no_answer_and_bad_questions(project, arguments, code, fault):
    result = project.run("matrix", *arguments, "--json")
    assert (result.code, result.ids()) == (code, {fault})


def test_show_gives_a_stack_in_full(project):
    out = project.run("matrix", "show", "torch2.6.0-cu124-linux-x86_64").out
    for expected in (
        "torchvision==0.21.0 from PyPI",
        "unavailable: ZLUDA",
        "sm_89: ",
        "not tried on hardware",
    ):
        assert expected in out
    assert "sm_120" not in out
    (mac,) = project.run("matrix", "show", "2.6.0", "--os", "macos", "--json").json["stacks"]
    assert mac["id"] == "torch2.6.0-mps-macos-arm64"


def test_gpus_tells_where_support_begins_and_ends(project):
    result = project.run("matrix", "gpus", "--gpu", "5090", "--gpu", "k80", "--os", "windows", "--json")
    gpus = {gpu["architecture"]: gpu for gpu in result.json["gpus"]}
    assert "RTX 5060" in gpus["sm_120"]["cards"]
    assert gpus["sm_120"]["support"][0]["torch"][0] == "2.7.0"
    assert gpus["sm_37"]["support"][0]["torch"][-1] == "2.7.1"
    out = project.run("matrix", "gpus", "torch==2.1.2", "--backend", "rocm").out
    assert "RX 7900 XTX" in out
    assert "RX 9070" not in out
    assert "RTX" not in out


def test_the_driver_is_the_greater_of_the_stacks_and_the_cards(project):
    listed = project.run("matrix", "list", "torch==2.8.0", "--gpu", "5090", "--os", "windows").out
    assert "570+" in listed
    assert "525+" not in listed
    shown = project.run("matrix", "show", "2.8.0+cu128", "--gpu", "5060", "--os", "windows").out
    assert "NVIDIA 570.158.01 or later" in shown
    assert "HIP SDK 6.4" in project.run("matrix", "list", "--gpu", "8060s", "--backend", "zluda").out
