"""`matrix diff` on folders and git revisions."""

import shutil
import subprocess

import pytest

from support.driver import A100, CHECKOUT

RULE = """format = 1
[[rule]]
id = "ours"
finding = "gpu-unsupported"
when = "{when}"
architectures = ["sm_80"]
broken = true
reason = "hangs"
fix = "Use another."
evidence = "documented"
source = "our tests"
"""
MATRICES = CHECKOUT / "matrices"


def changes(result):
    assert result.code == 0, result.out
    return {
        (change["about"], change["asking"], change["driver"]): change for change in result.json["changes"]
    }


def test_a_matrix_does_not_differ_from_itself(project):
    assert project.run("matrix", "diff", MATRICES, CHECKOUT).out == "0 targets would lock differently.\n"


def test_the_change_that_it_tells_of_is_the_one_that_lock_makes(project, pypi):
    project.write("mine/rules/ours.toml", RULE.format(when="torch>=2.8"))
    result = project.run("matrix", "diff", MATRICES, "mine", *A100, "--gpu", "t4", "--json")
    assert result.json["entries"] == [{"kind": "rule", "name": "ours", "change": "added", "keys": []}]
    change = changes(result)["torch", "", ""]
    assert change["targets"] == {"sm_80": ["3.11"]}
    for side, flags in (("old", ()), ("new", ("--matrix", "mine"))):
        (lock,) = project.lock("torch", "torchvision", *A100, "--upgrade", *flags).json["locks"]
        assert change[side] == f"{lock['packages']['torch'].partition('+')[0]}+{lock['flavour']}"
    assert "2.10.0+cu128" in changes(result)["pin", "", ""]["old"].split()


def test_a_companion_that_changes_beside_the_same_torch(project):
    project.write("mine/rules/ours.toml", RULE.format(when="bitsandbytes>0.49.1"))
    out = project.run("matrix", "diff", MATRICES, "mine", *A100).out
    assert "-> 0.49.1\n      Python 3.11: sm_80\n" in out
    assert "torch:" not in out
    assert out.endswith("1 target would lock differently.\n")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_revision_against_the_working_copy(project):
    shutil.copytree(MATRICES, project.root / "matrices")
    who = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), (*who, "commit", "-m", "The matrix")):
        subprocess.run(["git", *command], cwd=project.root, check=True, capture_output=True)
    (project.root / "matrices/stacks/linux-x86_64/cu117.toml").unlink()
    project.root /= "matrices"
    result = project.run("matrix", "diff", "HEAD", ".", *A100, "--json")
    assert [(e["change"], e["name"]) for e in result.json["entries"]] == [
        ("removed", "torch2.0.1-cu117-linux-x86_64")
    ]
    assert changes(result)["pin", "", ""]["old"] == "2.0.1+cu117"
    assert project.run("matrix", "diff", "no-such-branch", ".").code == 2
