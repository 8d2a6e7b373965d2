"""`lock`: what it reads, what it writes, and locking again."""

import pytest

from lora_env.machine.host import host_python
from support.driver import A100, LINUX
from support.fake_index import project_files

CPU = ("--gpu", "cpu", *LINUX)


def test_the_summary(project, pypi):
    project.write("requirements.txt", "accelerate\n")
    result = project.run("lock", *A100)
    assert result.code == 0
    for text in (
        "Wrote lockfiles/linux-x86_64-cuda-cu128-py3.11.toml",
        "from      requirements.txt",
        "torch 2.10.0 (cu128), torchvision 0.25.0",
        "runs on any CUDA 12 driver (yours is unknown",
        "imported: installed and imported with one version of each cell; not tried on hardware",
        "NVIDIA 525 or later",
        "added     torchvision",
        "download  6 kB",
    ):
        assert text in result.out


@pytest.mark.parametrize(("other", "is_advised"), [("numpy", True), ("xformers", False)])
def test_a_driver_is_asked_for_only_if_a_newer_stack_would_then_fit(project, pypi, other, is_advised):
    result = project.run("lock", *A100, "torch<2.12", other)
    assert (result.code, "pass --driver" in result.out) == (0, is_advised)


def test_the_lock_holds_hashes_and_who_needs_what_but_no_address(project, pypi):
    project.lock(*A100, "accelerate")
    (torch,) = (package for package in project.only_lock.packages if package.name == "torch")
    served = pypi.folders["simple"]["torch"]["torch-2.10.0-py3-none-any.whl"]
    assert [(file.name, file.sha256, file.size) for file in torch.files] == [
        (served.name, served.sha256, len(served.data))
    ]
    assert (torch.source, torch.needed_by) == ("pypi", ("accelerate",))
    text = project.lockfiles[0].read_text("utf-8")
    assert "127.0.0.1" not in text
    assert project.root.name not in text


def test_torchvision_comes_with_a_list_unless_turned_off(project, pypi):
    project.write("requirements.txt", "accelerate\n")
    assert "torchvision" in project.lock(*A100).packages
    assert "torchvision" not in project.lock(*A100, "accelerate").packages
    assert "torchvision" not in project.lock(*A100, "--no-torchvision").packages
    project.write("lora-env.toml", "torchvision = false\n")
    assert "torchvision" not in project.lock(*A100).packages


def test_a_list_without_torch_gets_no_torchvision(project, pypi):
    project.write("requirements.txt", "numpy\n")
    assert project.lock(*A100).packages == {"numpy": "2.2.6"}


def test_where_the_requirements_come_from(project, index):
    for name in ("a", "b", "c", "d"):
        index.wheel(name, "1.0")
    project.write("pyproject.toml", '[project]\nname = "x"\ndependencies = ["a"]\n')
    assert list(project.lock(*CPU).packages) == ["a"]
    project.write("requirements.txt", "b\n")
    assert list(project.lock(*CPU).packages) == ["b"]
    project.write("lora-env.toml", 'packages = ["c"]\n')
    assert list(project.lock(*CPU).packages) == ["c"]
    assert list(project.lock("d", *CPU, "-r", "requirements.txt", "a").packages) == ["a", "b", "d"]


def test_includes_and_constraints(project, index):
    for name in ("a", "b", "unused"):
        index.wheel(name, "1.0", ["b"] if name == "a" else [])
        index.wheel(name, "2.0", ["b"] if name == "a" else [])
    project.write("requirements.txt", "-r more lists/base.txt\n")
    project.write("more lists/base.txt", "a\n-c bounds.txt\n")
    project.write("more lists/bounds.txt", "b<2\nunused==1.0\n")
    assert project.lock(*CPU).packages == {"a": "2.0", "b": "1.0"}


def test_the_same_inputs_give_the_same_bytes(project, pypi, tmp_path):
    project.write("requirements.txt", "accelerate\nxformers\njax\n")
    project.lock(*A100)
    project.environment.update(LORA_ENV_CACHE_DIR=str(tmp_path / "other"), PYTHONHASHSEED="7")
    project.write("requirements.txt", "# reordered\r\njax\r\nxformers\r\naccelerate")
    project.lock(*A100, "-o", tmp_path / "elsewhere")
    assert [path.read_bytes() for path in (tmp_path / "elsewhere").iterdir()] == [
        project.lockfiles[0].read_bytes()
    ]


def test_locking_again_keeps_pins_until_told_otherwise(project, index):
    for name in ("a", "b", "c"):
        index.wheel(name, "1.0")
    project.write("requirements.txt", "a\nb\n")
    project.lock(*CPU)
    for name in ("a", "b"):
        index.wheel(name, "2.0")
    index.requests.clear()
    assert "No package changed." in project.run("lock", *CPU).out
    assert index.requests == []

    project.write("requirements.txt", "a\nb\nc\n")
    assert project.lock(*CPU).packages == {"a": "1.0", "b": "1.0", "c": "1.0"}
    assert project.run("lock", *CPU, "-P", "A").out.endswith("Changes:\n  ~ a 1.0 -> 2.0\n")
    assert project.lock(*CPU, "--upgrade").packages == {"a": "2.0", "b": "2.0", "c": "1.0"}


def test_the_stack_is_kept_and_a_new_flavour_replaces_the_old_file(project, pypi):
    project.lock(*A100, "torch==2.6.0")
    assert project.lock(*A100, "torch", "numpy").packages["torch"] == "2.6.0"
    assert project.lock(*A100, "torch", "numpy", "-P", "torch").packages["torch"] == "2.10.0"
    assert [path.name for path in project.lockfiles] == ["linux-x86_64-cuda-cu128-py3.11.toml"]


def test_two_targets_do_not_share_a_file(project, pypi):
    for gpu in ("a100", "4090", "A100-SXM4-80GB"):
        project.lock("--gpu", gpu, *LINUX, "torch")
    assert [path.stem for path in project.lockfiles] == [
        "linux-x86_64-cuda-cu128-py3.11-rtx4090",
        "linux-x86_64-cuda-cu128-py3.11",
    ]


def test_check(project, pypi):
    project.write("requirements.txt", "accelerate\n")
    assert project.lock(*A100, "--check").code == 1
    project.lock(*A100)
    written = project.lockfiles[0].read_bytes()
    pypi.requests.clear()
    project.write("requirements.txt", "accelerate  # a comment\n")
    assert [project.lock(*A100, "--check").code, project.lock("--check").code] == [0, 0]
    project.write("requirements.txt", "accelerate\nnumpy<2\n")
    for result in (project.lock(*A100, "--check"), project.lock("--check")):
        assert (result.code, result.ids()) == (1, {"stale-lock"})
    assert project.lockfiles[0].read_bytes() == written
    assert pypi.requests == []


def test_a_hand_edited_lock_is_stale_and_is_mended(project, pypi):
    project.lock(*A100, "accelerate")
    path = project.lockfiles[0]
    written = path.read_bytes()
    path.write_bytes(written.replace(b'needed-by = ["accelerate"]', b"needed-by = []"))
    assert project.lock(*A100, "accelerate", "--check").code == 1
    project.lock(*A100, "accelerate")
    assert path.read_bytes() == written


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text[: text.rindex("[[package]]")], "cut off"),
        (lambda text: "<<<<<<< HEAD\n" + text, "merge-conflict"),
        (lambda text: text.replace("format = 1", "format = 9"), "Upgrade lora-env"),
    ],
)
def test_a_damaged_lock_is_reported_and_left_alone(project, pypi, damage, said):
    project.lock(*A100, "accelerate")
    path = project.lockfiles[0]
    damaged = damage(path.read_text("utf-8"))
    path.write_text(damaged, "utf-8")
    for result in (project.run("lock", *A100, "accelerate"), project.run("sync", path)):
        assert (result.code, said in result.err) == (2, True)
    assert [other.read_text("utf-8") for other in project.lockfiles] == [damaged]


def test_markers_and_tags_are_the_targets(project, index):
    index.wheel(
        "a",
        "1.0",
        ["win; sys_platform == 'win32'", "old; python_version < '3.10'", "mac; platform_machine == 'arm64'"],
    )
    for name in ("win", "old", "mac"):
        index.wheel(name, "1.0")
    for tag in ("cp39-cp39-win_amd64", "cp311-cp311-win_amd64", "cp39-abi3-macosx_11_0_arm64"):
        index.wheel("native", "1.0", tag=tag)
    windows = project.lock("--gpu", "cpu", "--os", "windows", "--python", "3.9", "a", "native")
    assert list(windows.packages) == ["a", "native", "old", "win"]
    assert project.only_lock.packages[1].files[0].name == "native-1.0-cp39-cp39-win_amd64.whl"
    assert list(project.lock("--gpu", "m2", "--python", "3.12", "a", "native").packages) == [
        "a",
        "mac",
        "native",
    ]
    assert project.lock(*CPU, "native").ids() == {"no-wheel"}


def test_extras(project, index):
    index.wheel("a", "1.0", ["b[deep]; extra == 'fast-io'", "unused; extra == 'docs'"])
    index.wheel("b", "1.0", ["c; extra == 'deep'"])
    index.wheel("b", "2.0", ["missing; extra == 'deep'"])
    index.wheel("c", "1.0")
    assert project.lock(*CPU, "a[Fast_IO]").packages == {"a": "1.0", "b": "1.0", "c": "1.0"}
    assert project.lock(*CPU, "a[typo]").ids("warning") == {"unknown-extra"}


@pytest.mark.parametrize("as_json", [True, False])
def test_yanked_files_pre_releases_and_requires_python(project, index, as_json):
    index.as_json = as_json
    index.wheel("a", "1.0")
    index.wheel("a", "2.0", yanked="it is broken")
    index.wheel("a", "3.0", python=">=3.12")
    index.wheel("a", "4.0rc1")
    index.wheel("beta", "1.0b1")
    assert project.lock(*CPU, "a", "beta").packages == {"a": "1.0", "beta": "1.0b1"}
    assert project.lock(*CPU, "a", "--pre", "-U").packages == {"a": "4.0rc1"}
    assert project.lock(*CPU, "a>=4.0rc1", "-U").packages == {"a": "4.0rc1"}
    pinned = project.lock(*CPU, "a==2.0")
    assert (pinned.packages, pinned.ids("warning")) == ({"a": "2.0"}, {"yanked"})
    assert project.lock(*CPU, "a==3.0").ids() == {"python-unsupported"}


def test_another_python_is_taken_if_this_one_has_no_wheels(project, index):
    others = [python for python in ("3.8", "3.9", "3.10") if python != host_python()]
    for python in others:
        index.wheel("native", "1.0", tag="cp{0}-cp{0}-manylinux2014_x86_64".format(python.replace(".", "")))
    index.sdist("native", "1.0")
    result = project.lock("--gpu", "a100", "--os", "linux", "--arch", "x86_64", "native==1.0")
    assert (result.json["locks"][0]["python"], result.ids("note")) == (others[-1], {"python-changed"})
    assert (
        project.lock("--gpu", "a100", "--os", "linux", "--arch", "x86_64", "native==1.0", "--check").code == 0
    )


def test_a_conflict_is_told_in_the_users_own_lines(project, pypi):
    pypi.wheel("painter", "1.0", ["brush"])
    pypi.wheel("brush", "1.0", ["numpy<2"])
    project.write("requirements.txt", "accelerate\npainter\nnumpy==2.2.6\n")
    result = project.run("lock", *A100)
    assert result.code == 1
    assert "requirements.txt:3 asks for numpy==2.2.6" in result.out
    assert "brush 1.0 needs numpy<2" in result.out
    assert "  painter         requirements.txt:2" in result.out
    assert not pypi.asked("/whl/")


def test_what_the_index_lacks(project, pypi):
    assert "no package named acelerate" in project.run("lock", *A100, "acelerate").out
    assert "Its newest versions are 2.2.6, 1.26.4" in project.run("lock", *A100, "numpy==7").out


def test_a_lists_hashes_are_held(project, index):
    good = index.wheel("a", "1.0").sha256
    project.write("requirements.txt", f"a==1.0 \\\n  --hash=sha256:{good}\n")
    assert project.lock(*CPU).packages == {"a": "1.0"}
    project.write("requirements.txt", f"a==1.0 --hash=sha256:{'0' * 64}\n")
    assert project.lock(*CPU).ids() == {"hash-mismatch"}


def test_an_sdist_and_a_local_project_are_asked_for_their_dependencies(project, index):
    index.sdist("schedulefree", "1.4", ["dep"])
    index.wheel("dep", "1.0")
    for name, text in project_files("library", "0.0.0", ["schedulefree==1.4"]).items():
        project.write(name, text)
    project.write("requirements.txt", "-e .\n")
    assert project.lock(*CPU).packages == {"dep": "1.0", "library": "0.0.0", "schedulefree": "1.4"}
    library = project.only_lock.packages[1]
    assert (library.path, library.editable) == (".", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {"csrc/kernel.cu": ""},
        {"setup.py": "from torch.utils.cpp_extension import CUDAExtension"},
        {"pyproject.toml": '[build-system]\nrequires = ["torch>=2"]'},
    ],
)
def test_a_gpu_extension_is_never_built_by_accident(project, index, tmp_path, files):
    index.sdist("fastops", "2.0", files=files)
    assert project.lock(*A100, "fastops").ids() == {"source-build"}
    index.wheel("fastops", "1.0")
    result = project.lock(*A100, "fastops")
    assert (result.packages, result.ids("warning")) == ({"fastops": "1.0"}, {"source-build"})
    assert list((tmp_path / "marks").iterdir()) == []


def test_a_known_gpu_extension_is_not_even_downloaded_unless_allowed(project, index):
    index.sdist("mamba_ssm", "2.2.4")
    assert project.lock(*A100, "mamba-ssm").ids() == {"source-build"}
    assert not index.asked(".tar.gz")
    assert project.lock(*A100, "mamba-ssm", "--allow-source-build", "mamba_ssm").packages == {
        "mamba-ssm": "2.2.4"
    }


def test_an_older_wheel_is_preferred_to_compiling(project, index):
    index.wheel("native", "1.0", tag="cp311-cp311-manylinux2014_x86_64")
    index.wheel("native", "2.0", tag="cp311-cp311-win_amd64")
    index.sdist("native", "2.0")
    assert project.lock(*CPU, "native").packages == {"native": "1.0"}
    assert project.lock(*CPU, "native==2.0").ids("warning") == {"source-build"}


def test_an_sdist_that_fails_to_build_or_to_unpack_is_explained(project, index, tmp_path):
    index.sdist("broken", "1.0", backend_code="raise SystemExit('no compiler here')")
    index.sdist("escaping", "1.0", files={"../../escaped.txt": ""})
    assert "no compiler here" in project.run("lock", *CPU, "broken").out
    assert "unsafe path" in project.run("lock", *CPU, "escaping").out


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--gpu", "4095"), "RTX 4090"),
        (("--gpu", "a100", "--python", "three"), "--python 3.11"),
        (("--gpu", "a100", *LINUX, "--driver", "12.4"), "not its CUDA version"),
        (("--gpu", "a100", "--backend", "rocm"), "cannot drive a100"),
        (("--gpu", "a100", "--gpu", "RX 6800"), "different backends"),
        (("--gpu", "m2", "--os", "windows"), "--os macos"),
        ((*A100, "-r", "nowhere.txt"), "cannot read"),
        ((*A100, "torch=2.5"), "cannot read 'torch=2.5'"),
        ((*A100, "--preset", "nope"), "default"),
        ((*A100, "--matrix", "."), "not a matrix folder"),
        (("--nope",), "lora-env lock --help"),
    ],
)
def test_bad_usage(project, arguments, said):
    result = project.lock(*arguments)
    assert result.code == 2
    assert said in result.out
    assert result.json["findings"][0]["fix"]
    assert list(project.root.iterdir()) == []


def test_a_misspelt_setting_is_named(project):
    project.write("pyproject.toml", '[tool.lora-env]\ngpus = "a100"\n')
    assert "did you mean `gpu`?" in project.run("lock").err


def test_a_kept_answer_gives_way_to_any_change(project, index):
    for version in ("1.0", "2.0"):
        index.wheel("a1", version)
    project.write("requirements.txt", "-r more/list.txt")
    project.write("more/list.txt", "a1==${WANTED}".encode("utf-16"))
    project.environment["WANTED"] = "1.0"

    def settled(*arguments):
        results = [project.lock("--gpu", "cpu", *arguments) for _ in range(3)]
        assert results[1] == results[2]
        return results[2]

    assert settled("--check", "-o", "more/deep/locks").code == 1
    assert settled("-o", "more/deep/locks").packages == {"a1": "1.0"}
    assert settled("--check", "-o", "more/deep/locks").code == 0
    project.environment["WANTED"] = "2.0"
    assert settled("--check", "-o", "more/deep/locks").code == 1
    assert settled().packages == {"a1": "2.0"}
    project.write("more/list.txt", "a1<2")
    assert settled().packages == {"a1": "1.0"}
    project.lockfiles[0].unlink()
    assert settled().code == 0 and project.lockfiles
