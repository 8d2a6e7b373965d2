"""`matrix verify` fails on any false cell, and evidence counts only for the row that earned it."""

import random
import re
import shutil
import sys

import pytest
import tomlkit

from lora_env.curate.verify.installing import requirements_of
from lora_env.machine.host import host_arch, host_python
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import read_stack
from lora_env.tables import Table
from support.advice import follow, ways_in
from support.driver import LINUX
from support.fake_releases import MATRICES, WINDOWS, empty_matrix, publish, publish_bitsandbytes, rows_in

FIRST = "torch7.0.0-cu128-linux-x86_64"
FALSE_CELLS = [
    ("torch", "8.0.0"),
    ("flavour", "cu126"),
    ("backends", ["cuda", "rocm"]),
    ("index", "pytorch/cu126"),
    ("runtime", "12.6"),
    ("driver", "470"),
    ("pythons", ["3.10", "3.11", "3.12"]),
    ("pythons", []),
    ("architectures", ["sm_75", "sm_80"]),
    ("architectures", ["sm_80", "12.0+PTX"]),
    ("architectures", []),
    ("torchvision", "5.0.0"),
    ("torchvision", ">=5"),
    ("torchaudio", "2.0.0"),
    ("xformers", ">=3.0,<=3.99"),
    ("xformers", {"package": "torchvision", "versions": "*"}),
    ("triton", "9.0.0"),
    ("triton", {"unavailable": "no reason"}),
    ("jax", {"package": "jax-cuda12-plugin", "versions": "0.5.3", "via": "jax[cuda12]"}),
    ("bitsandbytes", ">=9.0,<=9.1"),
    ("zluda", "3.9.5"),
]


def verify(project, *arguments):
    return project.run("matrix", "verify", "--json", *arguments)


def statuses(result):
    return {stack["id"]: stack["status"] for stack in result.json["stacks"]}


def edit(folder, change):
    """Give `change` each row's id and table. Returns the ids of the rows that it changed."""
    changed = set()
    for path in sorted(folder.glob("stacks/*/*.toml")):
        document = tomlkit.parse(path.read_text("utf-8"))
        for row in document["stack"]:
            before = row.unwrap()
            change(read_stack(Table(before, "")).id, row)
            if row.unwrap() != before:
                changed.add(read_stack(Table(row.unwrap(), "")).id)
        path.write_bytes(tomlkit.dumps(document).encode())
    return changed


def written(project):
    folder = empty_matrix(project)
    result = project.run("matrix", "add", "--new")
    assert result.code == 0, result.out + result.err
    return folder


def test_each_false_cell_of_a_hand_written_row_is_caught(project, index):
    """One cell in each row, dealt by a seed. Without `generated`, only the wheels can show it false."""
    for minor in range(len(FALSE_CELLS) + 2):
        publish(index, minor)
    publish_bitsandbytes(index, "9.0", "128")
    publish_bitsandbytes(index, "9.1", "130")
    folder = written(project)
    first, modest, *others = rows_in(folder)
    dealt = dict(zip(random.Random(6).sample(others, len(others)), FALSE_CELLS, strict=True))
    dealt[modest] = ("architectures", ["8.6", "9.0"])

    def change(name, row):
        del row["generated"]
        row.update([dealt[name]] if name in dealt else [])

    edit(folder, change)
    result = verify(project)
    assert result.code == 1
    assert {name for name, status in statuses(result).items() if status != "false"} == {first, modest}
    told = " ".join(finding["message"] for finding in result.json["findings"])
    for name in others:
        key = dealt[name][0]
        assert key in ("torch", "flavour") or f"{name}: `{key}`" in told


def mutate(folder, seed):
    """Give each row another row's value in one cell, which is as plausible as a wrong value gets."""
    chance, rows = random.Random(seed), rows_in(folder)

    def change(name, row):
        key = chance.choice(
            [k for k in row if k not in ("torch", "flavour", "backends", "platform", "generated")]
        )
        values = [other[key] for other in rows.values() if other.get(key, row[key]) != rows[name][key]]
        if values:
            value = chance.choice(values)
            row[key] = tomlkit.inline_table() if isinstance(value, dict) else value
            if isinstance(value, dict):
                row[key].update(value)

    return edit(folder, change)


@pytest.mark.live
def test_one_changed_cell_in_a_shipped_row_is_caught(live):
    """Only some releases are compared, since each means reading its wheels."""
    folder = shutil.copytree(MATRICES, live.root / "matrices")
    changed = mutate(folder, seed=6)
    found = statuses(verify(live, "--pypi-only", "torch>=2.10,<2.13"))
    assert len(changed & found.keys()) > 50
    assert {name for name, status in found.items() if status == "false"} == changed & found.keys()


def test_false_builds_and_records_are_caught(project, index):
    publish(index, 0)
    publish(index, 0, cuda="12.6", platform=WINDOWS, flavour="cu126")
    folder = written(project)
    assert project.run("matrix", "add", "torch==7.0.0+cu126").code == 0
    assert set(statuses(verify(project)).values()) == {"true"}
    assert statuses(verify(project, "cu126-windows", "--pypi-only")) == {
        "torch7.0.0-cu126-windows-x86_64": "not read"
    }
    assert verify(project, "torch==9").code == 2

    builds, records = folder / "builds" / "torch.toml", folder / "wheels" / "cu126.toml"
    builds.write_bytes(builds.read_bytes().replace(b"sm_80", b"sm_75 sm_80"))
    records.write_bytes(re.sub(rb'"[0-9a-f]{64}"', b'"' + b"0" * 64 + b'"', records.read_bytes(), count=1))
    assert project.run("matrix", "add", "--refresh").code == 0
    assert verify(project).ids() == {"false-build", "false-record", "false-cell"}


def test_evidence_counts_only_while_its_row_is_unchanged(project, index):
    publish(index, 0)
    folder = written(project)
    (row,) = rows_in(folder).values()
    run = {"stack": FIRST, "row": row["generated"], "level": "imported", "python": "3.11"}
    run |= {"versions": "newest", "packages": "torch==7.0.0", "passed": ["imports"], "date": "2026-01-01"}
    project.write("matrices/evidence/linux-x86_64.toml", tomlkit.dumps({"format": 1, "run": [run]}))

    def evidence():
        result = project.lock("torch==7.0.0", "--gpu", "a100", *LINUX, "--matrix", folder)
        return result.json["locks"][0]["summary"]["evidence"].partition(":")[0]

    (path,) = folder.glob("stacks/*/*.toml")
    path.write_bytes(path.read_bytes().replace(b"[[stack]]", b"# a comment\n[[stack]]"))
    assert evidence() == "imported"
    edit(folder, lambda name, row: row.update(pythons=["3.11"]))
    assert evidence() == "wheel"
    edit(folder, lambda name, row: row.update(pythons=["3.11", "3.12"]))
    publish_bitsandbytes(index, "9.0", "128")
    project.environment["LORA_ENV_CACHE_DIR"] += "-later"
    assert project.run("matrix", "add", "--new", "--json").ids("note") == {"evidence-dropped"}
    assert evidence() == "wheel"


def test_no_shipped_run_is_left_from_an_earlier_row(matrix):
    """If this fails, run `matrix verify --install` on those stacks, or delete their entries."""
    for path in MATRICES.glob("evidence/*.toml"):
        counted = [run for stack in matrix.stacks(path.stem) for run in stack.runs]
        assert {run.stack for run in matrix.runs(path.stem) if run not in counted} == set()


@pytest.mark.parametrize(("python", "jax"), [("3.10", []), ("3.11", ["jax[cuda13]==0.7.2"])])
def test_install_asks_only_for_releases_that_have_a_wheel_for_its_python(matrix, python, jax):
    stack = next(s for s in matrix.stacks("linux-x86_64") if s.id == "torch2.11.0-cu130-linux-x86_64")
    assert [line for line in requirements_of(matrix, stack, python, "oldest") if "jax" in line] == jax


# Just enough of a tensor for the steps of `check --run`: its one value falls when it is stepped.
TORCH = """
import os, types
__version__, float32, bfloat16, state = "7.0.0+cu128", 0, 0, [64.0]
class Anything:
    def __getattr__(self, name): return self
    def __call__(self, *others, **options): return self
    __add__ = __sub__ = __matmul__ = __truediv__ = __call__
    def __eq__(self, other): return True
    def item(self): return state[0]
    def step(self): state[0] *= float(os.environ.get("LOSS_FACTOR", "0.5"))
def __getattr__(name):
    if name.startswith("__"): raise AttributeError(name)
    return Anything()
has_gpu = "CUDA_VISIBLE_DEVICES" not in os.environ
cuda = types.SimpleNamespace(is_available=lambda: has_gpu, get_device_capability=lambda: (8, 0))
version = types.SimpleNamespace(cuda="12.8", hip=None)
xpu, backends = None, types.SimpleNamespace()
"""


@pytest.mark.slow
@pytest.mark.skipif((sys.platform, host_arch()) != ("linux", "x86_64"), reason="the wheels are for Linux")
def test_install_records_what_it_earned_and_withdraws_what_fails(project, index):
    files = {
        "torch/__init__.py": TORCH,
        "torch/version.py": "cuda = '12.8'",
        "torch/include/ATen/cuda/CUDAConfig.h": "code=sm_80",
    }
    tag = "cp{0}-cp{0}-manylinux_2_28_x86_64".format(host_python().replace(".", ""))
    index.wheel("torch", "7.0.0", tag=tag, files=files)
    index.wheel("numpy", "2.2.7", files={"numpy/__init__.py": "def ones(*size, dtype): pass"})
    folder = written(project)

    def runs():
        (stack,) = Matrix([folder]).stacks("linux-x86_64")
        return stack.evidence, [(run.level, run.gpu, run.driver) for run in stack.runs]

    result = verify(project, "--install")
    assert (result.code, runs()) == (0, ("imported", [("imported", "", "")])), result.out
    assert project.run("matrix", "lint").code == 0

    (recorded,) = folder.glob("evidence/*.toml")
    recorded.write_text(re.sub("(?m)^row = .*", f'row = "{0:016}"', recorded.read_text("utf-8")), "utf-8")
    assert runs() == ("wheel", [])
    follow(project, ways_in(project.run("matrix", "lint", folder).out)[0])
    assert runs() == ("imported", [("imported", "", "")])

    project.environment["LOSS_FACTOR"] = "1"
    result = verify(project, "--install", FIRST)
    assert (result.code, statuses(result), runs()) == (1, {FIRST: "failed"}, ("wheel", []))

    del project.environment["LOSS_FACTOR"]
    project.plug_in(("NVIDIA A100-SXM4-80GB", "8.0", "570.86"))
    result = verify(project, "--install")
    assert (result.code, runs()) == (0, ("ran", [("ran", "A100", "570.86")])), result.out
