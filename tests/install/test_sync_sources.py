"""Every kind of source, through `sync`, `download` and `export`, with the real uv and the real pip."""

import shlex
import shutil
import sys

import pytest
from werkzeug import Response

from support.driver import Project
from support.fake_index import metadata_text, project_files, wheel_bytes
from support.installing import call, commit, edit_lock, lock, new_venv, ok, uv, versions_in

EVERYTHING = dict.fromkeys(
    ("plain", "built", "repo", "private", "linked", "onefile", "ondisk", "mine"), "1.0"
)
posix = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are Linux's")


@pytest.fixture
def mixed(project, index, tmp_path):
    index.wheel("plain", "1.0")
    index.wheel("helper", "1.0")
    needs_helper = project_files("built", "1.0")["pyproject.toml"].replace("[]", '["helper"]')
    index.sdist("built", "1.0", files={"pyproject.toml": needs_helper}, backend_code="import helper")
    index.wheel("private", "1.0", at="private")
    one = index.wheel("onefile", "1.0", at="files")
    for folder, name in (("our wheels", "linked"), ("vendor", "ondisk")):
        project.write(
            f"{folder}/{name}-1.0-py3-none-any.whl", wheel_bytes(name, "1.0", metadata_text(name, "1.0"))
        )
    for name, text in project_files("mine", "1.0").items():
        project.write(f"mine/{name}", text)
    repository = commit(tmp_path / "repo", {f"sub/{n}": t for n, t in project_files("repo", "1.0").items()})
    lines = [
        f"--extra-index-url {index.url}/private",
        '--find-links "our wheels"',
        *("plain", "built", "private", "linked", "./vendor/ondisk-1.0-py3-none-any.whl", "-e ./mine"),
        f"onefile @ {index.url}/files/{one.name}",
        f"repo @ {repository}#subdirectory=sub",
    ]
    lock(project, "\n".join(lines))
    return project


def test_each_kind_is_installed_and_a_build_is_announced_or_refused(mixed, tmp_path):
    kinds = {package.source.partition(":")[0] for package in mixed.only_lock.packages}
    assert kinds == {"pypi", "index", "links", "url", "git", "path"}
    for mark in (tmp_path / "marks").iterdir():
        mark.unlink()
    refused = mixed.sync("--no-build")
    named = {name for finding in refused.json["findings"] for name in finding["packages"]}
    assert (refused.code, refused.ids(), named) == (1, {"source-build"}, {"built", "repo", "mine"})
    assert (list((tmp_path / "marks").iterdir()), mixed.venv.exists) == ([], False)

    commit(tmp_path / "repo", {"sub/repo.py": "raise ImportError('a later commit')"})
    assert ok(mixed.sync()).err.count("which runs its code") == 3
    assert mixed.installed == EVERYTHING
    mixed.python(f"import {', '.join(EVERYTHING)}")
    assert ok(mixed.sync("--no-build")).json["changed"] is False
    ok(mixed.run("check", mixed.lockfiles[0], "--venv", ".venv"))

    ok(mixed.lock("--gpu", "cpu", "-P", "repo"))
    assert ok(mixed.sync()).json["installed"] == {"repo": "1.0"}


def test_a_folder_of_wheels_serves_a_machine_with_no_network(mixed, index, tmp_path):
    first = ok(mixed.run("download", "--json", "-o", "to go")).json
    assert first["fetched"] == first["files"]
    assert ok(mixed.run("download", "--json", "-o", "to go")).json["fetched"] == []

    caches = {"UV_CACHE_DIR": str(tmp_path / "uv2"), "LORA_ENV_CACHE_DIR": str(tmp_path / "cache2")}
    shutil.copytree(mixed.root, tmp_path / "far away")
    far = Project(tmp_path / "far away", {**mixed.environment, **caches})
    (tmp_path / "repo").rename(tmp_path / "gone")
    index.requests.clear()
    wheel = far.root / "to go" / "plain-1.0-py3-none-any.whl"
    data = wheel.read_bytes()
    wheel.write_bytes(data[:-1])
    assert far.sync("--wheels", "to go").ids() == {"hash-mismatch"}
    wheel.unlink()
    lacking = far.sync("--wheels", "to go")
    assert (lacking.code, lacking.ids(), wheel.name in lacking.out) == (3, {"file-gone"}, True)
    wheel.write_bytes(data)
    ok(far.sync("--wheels", "to go"))
    assert (far.installed, index.requests) == (EVERYTHING, [])


def test_a_lock_for_another_platform_is_downloaded(project, index):
    for tag in ("cp310-cp310-win_amd64", "cp310-cp310-manylinux_2_17_x86_64"):
        index.wheel("native", "1.0", tag=tag)
    lock(project, "native", "--os", "windows", "--python", "3.10")
    ok(project.run("download"))
    assert [p.name for p in project.root.glob("wheels/*.whl")] == ["native-1.0-cp310-cp310-win_amd64.whl"]


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize(("form", "name"), [("pylock", "pylock.toml"), ("requirements", "locked.txt")])
def test_pip_and_uv_install_an_export(mixed, index, tmp_path, tool, form, name):
    commands = ok(mixed.run("export", "--json", mixed.lockfiles[0], "--format", form, "-o", name)).json[
        "commands"
    ]
    venv = new_venv(tmp_path / "theirs")
    for command in commands:
        words = shlex.split(command)[1:]
        if tool == "uv":
            ok(uv(mixed, "pip", *words, "--python", venv.python))
        else:
            pip = (sys.executable, "-m", "pip", "--python", venv.python)
            ok(call(mixed, *pip, *words, PIP_INDEX_URL=f"{index.url}/simple", PIP_NO_CACHE_DIR="1"))
    assert versions_in(venv) == EVERYTHING


@pytest.mark.parametrize("form", ["pylock", "requirements"])
def test_an_export_has_hashes_and_no_credentials_and_spares_the_list(project, index, form):
    served = index.wheel("a", "1.0")
    index.login = ("me", "s3cret-word")
    url = index.url.replace("://", "://me:s3cret-word@")
    lock(project, f"--index-url {url}/simple\na\n")
    text = ok(project.run("export", project.lockfiles[0], "--format", form)).out
    assert (served.sha256 in text, "s3cret" in text) == (True, False)
    assert project.run("export", project.lockfiles[0], "--format", form, "-o", "requirements.txt").code == 2
    assert (project.root / "requirements.txt").read_text().endswith("\na\n")


@pytest.fixture
def extension(project, pypi):
    """Its build imports torch and a build tool, and writes down what it was built for."""
    index, nvcc = (
        pypi,
        project.write("cuda/bin/nvcc", "#!/bin/sh\necho 'Cuda compilation tools, release 12.4'\n"),
    )
    nvcc.chmod(0o755)
    for name in ("setuptools", "wheel", "ninja", "packaging"):
        index.wheel(name, "70.0")
    code = "if os.environ.get('DIST_EXTRA_CONFIG') and os.environ.get('BUILDING'):\n    import torch, ninja\n"
    code += "    archs = os.environ['TORCH_CUDA_ARCH_LIST']\n"
    code += "    pathlib.Path('ext.py').write_text(f'FOR = {torch.__version__!r}, {archs!r}')"
    index.sdist("ext", "1.0", backend_code=code)

    def locked(version):
        project.environment.pop("BUILDING", None)
        project.write("requirements.txt", f"torch=={version}\next\n")
        ok(project.lock("--gpu", "a100", "--no-torchvision"))
        edit_lock(project, "ext", builds_with_torch=True)
        project.environment.update(BUILDING="1", CXX="sh", CUDA_HOME=str(nvcc.parents[1]))

    return locked


@posix
def test_an_extension_is_built_against_the_locked_torch_and_again_for_another(project, extension):
    for version in ("2.6.0", "2.7.1"):
        extension(version)
        ok(project.sync())
        assert project.python("import ext; print(*ext.FOR)") == f"{version} 8.0"
    assert "ninja" not in project.installed


@posix
def test_a_missing_compiler_is_named_before_any_download(project, index, extension):
    extension("2.7.1")
    project.environment["CXX"] = "no-such-compiler"
    project.write("cuda/bin/nvcc", "#!/bin/sh\necho 'Cuda compilation tools, release 11.8'\n")
    index.requests.clear()
    result = project.sync()
    assert (result.code, result.ids(), index.requests) == (1, {"tool-missing"}, [])
    assert ("no-such-compiler" in result.out, "release 11.8" in result.out) == (True, True)


def test_a_stacks_index_that_does_not_answer_is_told_from_pypi(project, index):
    index.wheel("torch", "2.2.1+cu118", at="whl/cu118")
    project.write("requirements.txt", "torch==2.2.1+cu118\n")
    ok(project.lock("--gpu", "4090", "--no-torchvision"))
    project.environment["LORA_ENV_PYTORCH_INDEX_URL"] = f"{index.url}/blocked"
    index.failures.append(Response(status=451))
    result = project.sync("--gpu", "4090")
    (error,) = (finding for finding in result.json["findings"] if finding["severity"] == "error")
    assert (result.code, error["id"]) == (3, "network")
    assert "torch 2.2.1+cu118 from pytorch/cu118, not from PyPI" in error["message"]
    assert "LORA_ENV_PYTORCH_INDEX_URL" in error["fix"]
