"""The shipped matrix and lockfiles agree with themselves and with known facts."""

import pytest
from packaging.version import Version

from lora_env.errors import UsageError
from lora_env.input_options import InputOptions
from lora_env.lockfile.folder import LockFolder
from lora_env.lockfile.format import dumps
from lora_env.matrix.flavours import flavour_in, has_kernels
from lora_env.matrix.judge import Judge
from lora_env.matrix.load import load_matrix
from lora_env.platforms import tag_ranks, tags_of
from lora_env.project.choices import gather
from lora_env.project.settings import Settings
from lora_env.target import BACKENDS, PLATFORMS, Target
from support.driver import CHECKOUT

SHIPPED = LockFolder(CHECKOUT / "lockfiles")


@pytest.mark.slow
def test_the_generated_stacks_are_what_the_builds_and_the_plan_give(project):
    """If this fails after a new rule or record, run `lora-env matrix add --refresh`."""
    result = project.run(
        "matrix", "add", "--refresh", "--dry-run", "--json", "--matrix", CHECKOUT / "matrices"
    )
    assert (result.json["stacks"], result.json["findings"]) == ([], [])


def test_every_pypi_release_has_a_linux_stack(matrix):
    stacks = {stack.torch: stack for stack in matrix.stacks("linux-x86_64") if stack.index == "pypi"}
    assert set(stacks) == {version for version in matrix.builds("torch") if version >= Version("2.0.1")}
    for stack in stacks.values():
        assert (stack.data["evidence"], stack.flavour.family) == ("wheel", "cuda")
        assert all(
            stack.cells[name].offers(name) for name in ("torchvision", "torchaudio", "triton", "bitsandbytes")
        )


def test_every_record_belongs_to_a_known_index_and_fits_its_platform(matrix):
    checked = 0
    for platform in PLATFORMS:
        for index in {stack.index for stack in matrix.stacks(platform)} - {"pypi"}:
            for name in matrix.catalog.indexes[index.partition("/")[0]].packages:
                for record in matrix.records(index, name, platform):
                    assert flavour_in(record.version.local) in (None, flavour_in(index.partition("/")[2]))
                    for file, _ in record.files:
                        assert file.startswith(f"{name.replace('-', '_')}-{record.version}-")
                        assert any(
                            tags_of(file) & tag_ranks(platform, f"3.{minor}").keys() for minor in range(8, 16)
                        )
                        checked += 1
    assert checked > 1000


@pytest.mark.parametrize(
    ("built", "gpu", "runs"),
    [
        ("sm_86", "sm_89", True),
        ("sm_86", "sm_80", False),
        ("sm_90", "sm_100", False),
        ("sm_120", "sm_121", True),
        ("sm_100a", "sm_103", False),
        ("compute_80", "sm_120", True),
        ("compute_80", "sm_75", False),
        ("gfx1030", "gfx1031", False),
    ],
)
def test_which_code_runs_on_which_gpu(built, gpu, runs):
    assert has_kernels([built], gpu) is runs


@pytest.mark.parametrize(
    ("torch", "platform", "gpu", "runs"),
    [
        ("2.14.1+cu130", "linux-aarch64", "Jetson AGX Orin", False),
        ("2.14.1+cu132", "linux-aarch64", "Jetson AGX Orin", True),
        ("2.8.0+cu128", "windows-x86_64", "GTX 1070", True),
        ("2.8.0+cu128", "linux-x86_64", "GTX 1070", False),
        ("2.8.0+cu129", "windows-x86_64", "GTX 1070", False),
        ("2.9.1+cu128", "windows-x86_64", "GTX 1070", False),
        ("2.9.1+cu130", "linux-x86_64", "sm_130", True),
        ("2.11.0+cu130", "linux-x86_64", "sm_130", False),
    ],
)
def test_which_build_serves_which_card(matrix, torch, platform, gpu, runs):
    os, arch = platform.split("-")
    target = Target(os=os, arch=arch, python="3.12", backend="cuda", gpus=(matrix.gpus.match(gpu),))
    faults = [finding.id for finding in Judge(matrix, target).findings({"torch": Version(torch)})]
    assert faults == ([] if runs else ["gpu-unsupported"])


@pytest.mark.parametrize("path", SHIPPED.locks, ids=lambda path: path.stem)
def test_the_judge_accepts_each_shipped_lock(matrix, tmp_path, path):
    lock = SHIPPED.locks[path]
    findings = Judge(matrix, lock.target).findings(lock.builds, whole=True)
    assert [finding for finding in findings if finding.id != "gpu-limited"] == []  # A V100 has a caution.
    assert lock.inputs.digest == gather(tmp_path, InputOptions(), Settings()).digest
    assert dumps(lock) == path.read_text("utf-8")


def test_the_shipped_locks_cover_every_backend():
    assert SHIPPED.unreadable == {}
    assert {lock.target.backend for lock in SHIPPED.locks.values()} == set(BACKENDS)


def test_a_bad_matrix_entry_is_named(tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules" / "mine.toml").write_text('format = 1\n[[rule]]\nneed = ["a<1"]\n')
    with pytest.raises(
        UsageError, match=r"mine\.toml, rule 1: `need` is not a known key; did you mean `needs`"
    ):
        _ = load_matrix([tmp_path]).rules


@pytest.mark.parametrize("platform", PLATFORMS)
def test_reading_only_one_backends_files_loses_none_of_its_stacks(matrix, platform):
    """If this fails, move the new row into the file that is named after its flavour."""
    for backend in BACKENDS:
        expected = [(s.id, s.evidence) for s in matrix.stacks(platform) if backend in s.backends]
        assert [(s.id, s.evidence) for s in load_matrix().stacks_for(platform, backend)] == expected


def test_a_users_stack_is_read_whatever_its_file_is_called(tmp_path):
    row = (CHECKOUT / "matrices/stacks/linux-x86_64/cu117.toml").read_text("utf-8")
    (tmp_path / "stacks/linux-x86_64").mkdir(parents=True)
    (tmp_path / "stacks/linux-x86_64/rocm6.4.toml").write_text(row.replace('"2.0.1"', '"2.0.9"'), "utf-8")
    stacks = load_matrix([tmp_path]).stacks_for("linux-x86_64", "cuda")
    assert "torch2.0.9-cu117-linux-x86_64" in {stack.id for stack in stacks}
