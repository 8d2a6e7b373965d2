"""`matrix add` writes whole rows from the wheels, and changes nothing else in a file."""

import re
import shutil

import pytest

from support.driver import A100
from support.fake_releases import (
    MATRICES,
    WINDOWS,
    contents,
    empty_matrix,
    publish,
    publish_bitsandbytes,
    rows_in,
)

FIRST = "torch7.0.0-cu128-linux-x86_64"


def add(project, *arguments, code=0):
    result = project.run("matrix", "add", "--json", *arguments)
    assert result.code == code, result.out + result.err
    return result


def changes(result):
    return {(stack["id"], stack["change"], *stack["keys"]) for stack in result.json["stacks"]}


def delete(folder, pattern, holding):
    """Remove the rows that hold all of these texts, as one would in an editor."""
    for path in folder.glob(pattern):
        head, *rows = re.split(r"(?m)^(?=\[\[)", path.read_text("utf-8"))
        if len(kept := [row for row in rows if not all(text in row for text in holding)]) < len(rows):
            path.write_bytes(("".join([head, *kept]).rstrip("\n") + "\n").encode())


def test_a_release_gets_a_whole_row_that_lints_verifies_and_locks(project, index):
    publish(index, 0)
    publish(index, 1)
    for version, libraries in (("9.0", ["128"]), ("9.1", ["130"]), ("9.2", ["128", "130"])):
        publish_bitsandbytes(index, version, *libraries)
    assert changes(add(project, "torch==7.0.0", "--matrix", "mine")) == {(FIRST, "added")}
    (row,) = rows_in(project.root / "mine").values()
    expected = {
        "runtime": "12.8",
        "driver": "525",
        "pythons": ["3.11", "3.12"],
        "architectures": ["sm_80", "sm_90", "sm_120"],
        "torchvision": "5.0.0",
        "xformers": ">=0.0.35,<=3.0",  # 0.0.35 is for any torch from 2.10 on.
        "triton": "9.0.0",
        "bitsandbytes": ">=9.0,<=9.2,!=9.1",
        "evidence": "wheel",
    }
    assert {key: row[key] for key in expected} == expected
    assert all(wanted for path, wanted in index.requests if path.endswith(".whl")), "only range requests"
    assert project.run("matrix", "lint", "--matrix", "mine").code == 0
    locked = project.lock("torch", "xformers", "bitsandbytes<9.2", *A100, "--matrix", "mine").packages
    assert locked == {"torch": "7.0.0", "xformers": "3.0", "bitsandbytes": "9.0", "triton": "9.0.0"}


@pytest.mark.slow
def test_every_shipped_pypi_row_is_written_again_from_the_builds(project):
    folder = shutil.copytree(MATRICES, project.root / "matrices")
    delete(folder, "stacks/*/*.toml", ['\nindex = "pypi"'])
    gone = rows_in(MATRICES).keys() - rows_in(folder).keys()
    assert len(gone) > 90
    assert changes(add(project, "--refresh")) == {(name, "added") for name in gone}
    assert contents(folder) == contents(MATRICES)


@pytest.mark.live
@pytest.mark.parametrize("torch", ["2.1.2", "2.10.0"])
def test_a_shipped_release_is_written_again_from_pypi(live, torch):
    folder = shutil.copytree(MATRICES, live.root / "matrices")
    shipped = rows_in(folder)[f"torch{torch}-{'cu121' if torch == '2.1.2' else 'cu128'}-linux-x86_64"]
    delete(folder, "stacks/*/*.toml", [f'torch = "{torch}"\n'])
    delete(folder, "builds/torch.toml", [f'version = "{torch}"'])
    delete(folder, "builds/torchvision.toml", [f'version = "{shipped["torchvision"]}"'])
    add(live, f"torch=={torch}")
    written = rows_in(folder)
    # A release of these that is newer than the matrix rightly widens the row.
    moving = ("jax", "bitsandbytes", "generated")
    for name, row in rows_in(MATRICES).items():
        if row["torch"] == torch:
            assert {**written[name], **{key: row[key] for key in moving}} == row


def test_new_adds_what_is_lacking_and_keeps_comments_order_and_line_ends(project, index):
    folder = empty_matrix(project)
    publish(index, 0)
    publish(index, 2)
    publish_bitsandbytes(index, "9.0", "128")
    add(project, "--new")
    path = folder / "stacks" / "linux-x86_64" / "cu128.toml"
    text = path.read_text("utf-8").replace("[[stack]]", "# ours: für später\n[[stack]]")
    text = text.replace('bitsandbytes = "9.0"', 'bitsandbytes = "9.0"  # beside it')
    path.write_bytes(text.replace("\n", "\r\n").encode())
    assert add(project, "--new").json["files"] == []

    publish(index, 1)
    publish_bitsandbytes(index, "9.1", "128")
    project.environment["LORA_ENV_CACHE_DIR"] += "-later"
    before = contents(folder)
    expected = {
        (FIRST, "updated", "bitsandbytes"),
        ("torch7.1.0-cu128-linux-x86_64", "added"),
        ("torch7.2.0-cu128-linux-x86_64", "updated", "bitsandbytes"),
    }
    assert changes(add(project, "--new", "--dry-run")) == expected
    assert contents(folder) == before
    assert changes(add(project, "--new")) == expected
    after = path.read_bytes().decode()
    assert re.findall(r'(# ours: für später\r\n)?\[\[stack]]\r\ntorch = "(.*)"', after) == [
        ("# ours: für später\r\n", "7.0.0"),
        ("", "7.1.0"),
        ("# ours: für später\r\n", "7.2.0"),
    ]
    assert after.count('">=9.0,<=9.1"  # beside it\r\n') == 2
    assert after.count("\n") == after.count("\r\n")


def test_an_edited_row_is_left_alone(project, index):
    folder = empty_matrix(project)
    publish(index, 0)
    add(project, "--new")
    (path,) = folder.glob("stacks/*/*.toml")
    path.write_bytes(edited := path.read_bytes().replace(b', "3.12"', b""))
    assert add(project, "torch==7.0.0").ids("warning") == {"row-kept"}
    assert path.read_bytes() == edited


def test_a_flavours_index_is_recorded_so_that_lock_needs_no_request_to_it(project, index):
    publish(index, 0)
    publish(index, 0, cuda=None, platform=WINDOWS)
    publish(index, 0, cuda="12.6", codes=["sm_61"], platform=WINDOWS, flavour="cu126", hashed=False)
    asked = ("torch==7.0.0", "--flavour", "cu126", "--matrix", "mine")
    assert "no-hash" in add(project, *asked, "--dry-run").ids("note")
    assert changes(add(project, *asked, "--hash-missing")) == {("torch7.0.0-cu126-windows-x86_64", "added")}
    row = rows_in(project.root / "mine")["torch7.0.0-cu126-windows-x86_64"]
    assert (row["evidence"], row["architectures"]) == ("wheel", ["sm_61"])
    assert row["xformers"] == {"versions": "3.0", "index": "pytorch/cu126"}
    assert project.run("matrix", "lint", "--matrix", "mine").code == 0

    index.requests.clear()
    project.environment["LORA_ENV_CACHE_DIR"] += "-later"
    target = ("--gpu", "gtx 1080", "--os", "windows", "--arch", "x86_64", "--python", "3.12")
    locked = project.lock("torch>=7", "torchvision", *target, "--matrix", "mine").packages
    assert (locked, index.asked("whl/")) == ({"torch": "7.0.0+cu126", "torchvision": "5.0.0+cu126"}, [])


def test_rocm_architectures_come_from_the_bundled_kernels(project, index):
    files = {
        "torch/version.py": "__version__ = '7.0.0+rocm7.2'\ncuda = None\nhip = '7.2.1'",
        **{f"torch/lib/rocblas/library/Kernels.so-000-{arch}.hsaco": "" for arch in ("gfx1100", "gfx90a")},
    }
    tag = "cp312-cp312-manylinux_2_28_x86_64"
    index.wheel("torch", "7.0.0+rocm7.2", tag=tag, files=files, at="whl/rocm7.2")
    add(project, "torch==7.0.0+rocm7.2", "--matrix", "mine")
    (row,) = rows_in(project.root / "mine").values()
    assert (row["backends"], row["architectures"]) == (["rocm"], ["gfx90a", "gfx1100"])


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ((), 2, "nothing is named"),
        (("xformers==3.0",), 2, "not a release of torch"),
        (("torch==7.0.0", "--flavour", "cuda12"), 2, "not a flavour"),
        (("torch==8",), 1, "PyPI has no wheel of torch==8"),
        (("torch==7.0.0", "--flavour", "cu126"), 1, "pytorch/cu126 has no wheel"),
        (("torch==7.1.0",), 3, "does not say what it was built for"),
    ],
)
def test_a_failure_writes_nothing(project, index, arguments, code, words):
    publish(index, 0)
    index.wheel("torch", "7.1.0", files={"torch/version.py": "not Python ("})
    assert words in add(project, *arguments, "--matrix", "mine", code=code).json["findings"][0]["message"]
    assert not (project.root / "mine").exists()
