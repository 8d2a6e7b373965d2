"""Packages from other places than the default index: git, URLs, links and private indexes."""

import ssl
import subprocess

import pytest
import trustme
from pytest_httpserver import HTTPServer

from lora_env.distributions.static_setup import plain_setup
from support.driver import A100, LINUX
from support.fake_index import FakeIndex, metadata_text, project_files, wheel_bytes
from support.small_disk import on_small_disk

SECRET = "s3cr3t-t0ken"


def git(folder, *arguments):
    identity = ("-c", "user.name=tests", "-c", "user.email=tests@example.invalid")
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, capture_output=True, check=True)
    return done.stdout.decode().strip()


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "work")
    return git(folder, "rev-parse", "HEAD")


def locked(project):
    return {package.name: package for package in project.only_lock.packages}


def lock_list(project, text, *more):
    project.write("requirements.txt", text)
    return project.lock("--gpu", "cpu", *more)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    ["git+{url}@v1", "tool @ git+{url}@{commit}", "-e git+{url}@{short}#egg=tool", "git+{url}@stable#0.45"],
)
def test_git_is_locked_to_a_whole_commit_and_installed(project, index, tmp_path, line):
    index.wheel("dep", "1.0")
    folder = tmp_path / "the repo"
    first = commit(folder, project_files("tool", "1.0", ["dep"]))
    git(folder, "tag", "-a", "v1", "-m", "one")
    git(folder, "branch", "stable")
    commit(folder, project_files("tool", "2.0"))
    result = lock_list(project, line.format(url=folder.as_uri(), commit=first, short=first[:7]))
    assert result.packages == {"tool": "1.0", "dep": "1.0"}
    assert locked(project)["tool"].commit == first
    assert project.sync().code == 0
    assert project.installed == result.packages


def test_a_branch_stays_at_its_commit_until_it_is_upgraded(project, index, tmp_path):
    index.wheel("other", "1.0")
    line = f"git+{(folder := tmp_path / 'r').as_uri()}#subdirectory=sub"
    files = {f"sub/{name}": text for name, text in project_files("tool", "1.0").items()}
    first = commit(folder, files)
    lock_list(project, line)
    second = commit(folder, {"README": "more"})
    assert lock_list(project, f"{line}\nother").code == 0
    assert locked(project)["tool"].commit == first
    assert project.lock("--gpu", "cpu", "-P", "tool").json["locks"][0]["changes"] == [
        f"~ tool 1.0 (commit {second[:12]})"
    ]


def test_a_repository_brings_the_one_that_it_names(project, tmp_path):
    inner = commit(tmp_path / "inner", project_files("inner", "3.0"))
    commit(
        tmp_path / "outer", project_files("outer", "1.0", [f"inner @ git+{(tmp_path / 'inner').as_uri()}"])
    )
    assert lock_list(project, f"git+{(tmp_path / 'outer').as_uri()}").packages == {
        "outer": "1.0",
        "inner": "3.0",
    }
    assert locked(project)["inner"].commit == inner


def test_git_failures(project, tmp_path):
    commit(tmp_path / "r", project_files("tool", "1.0"))
    url = (tmp_path / "r").as_uri()
    outcomes = [lock_list(project, line) for line in (f"git+{url}@nope", f"git+{url}x", f"b @ git+{url}")]
    assert [(one.code, *one.ids()) for one in outcomes] == [
        (1, "not-found"),
        (3, "network"),
        (2, "bad-input"),
    ]


def test_wheels_and_archives_by_address_and_by_path(project, index):
    index.wheel("dep", "1.0")
    index.wheel("remote", "9.0")
    remote = index.wheel("remote", "1.0", ["dep"], at="files")
    index.sdist("archive", "2.0", at="files")
    project.write(
        "my wheels/near-3.0-py3-none-any.whl", wheel_bytes("near", "3.0", metadata_text("near", "3.0"))
    )
    lines = [f"{index.url}/files/{name}" for name in (f"{remote.name} -U -I", "archive-2.0.tar.gz")]
    result = lock_list(project, "\n".join([*lines, "my wheels\\near-3.0-py3-none-any.whl"]))
    assert result.packages == {"remote": "1.0", "dep": "1.0", "archive": "2.0", "near": "3.0"}
    assert locked(project)["remote"].files[0].sha256 == remote.sha256
    assert project.sync().code == 0
    assert project.installed == result.packages

    project.write(
        "my wheels/near-3.0-py3-none-any.whl",
        wheel_bytes("near", "3.0", metadata_text("near", "3.0", ["dep"])),
    )
    assert project.lock("--check").ids() == {"stale-lock"}


def test_no_deps_and_a_wrong_hash(project, index):
    served = index.wheel("remote", "1.0", ["absent"], at="files")
    url = f"{index.url}/files/{served.name}"
    assert lock_list(project, f"{url}#sha256={'0' * 64} --no-deps").ids() == {"hash-mismatch"}
    assert lock_list(project, f"{url}#sha256={served.sha256} --no-deps").packages == {"remote": "1.0"}
    assert lock_list(project, f"{url} --no-deps\nremote").ids() == {"not-found"}


def test_a_wheel_for_another_platform_or_torch_is_refused_without_a_request(project, index):
    project.write("requirements.txt", f"torch==2.5.1\n{index.url}/xformers-0.0.27-py3-none-any.whl")
    assert project.lock(*A100).ids() == {"torch-mismatch"}
    project.write("requirements.txt", f"{index.url}/tool-1.0-cp311-cp311-win_amd64.whl")
    assert project.lock(*A100).ids() == {"no-wheel"}
    assert not index.requests


def test_links_add_to_the_index(project, index):
    for name, version in (("a1", "1.0"), ("b1", "5.0")):
        index.wheel(name, version)
    for name in ("a1", "b1", "c1"):
        project.write(
            f"wheels/{name}-2.0-py3-none-any.whl", wheel_bytes(name, "2.0", metadata_text(name, "2.0"))
        )
    index.as_json = False
    index.wheel("d1", "1.0", at="page")
    result = lock_list(project, f"-f wheels\na1 b1 c1 d1 -f {index.url}/page/d1/")
    assert result.packages == {"a1": "2.0", "b1": "5.0", "c1": "2.0", "d1": "1.0"}
    assert project.sync().code == 0
    assert project.installed == result.packages
    (project.root / "wheels" / "a1-2.0-py3-none-any.whl").unlink()
    assert project.lock("--gpu", "cpu").packages["a1"] == "1.0"


def test_a_private_name_is_not_captured_by_the_default_index(project, index):
    index.wheel("ours", "99.0")
    index.wheel("dep", "1.0")
    index.wheel("ours", "1.0", ["dep"], at="private")
    assert lock_list(project, f"--extra-index-url {index.url}/private\nours").packages == {
        "ours": "1.0",
        "dep": "1.0",
    }
    assert not index.asked("/simple/ours")


def test_an_index_after_a_requirement_is_for_that_line(project, index):
    for name in ("ours", "theirs"):
        index.wheel(name, "1.0")
        index.wheel(name, "2.0", at="private")
    result = lock_list(project, f"ours --index-url {index.url}/private\ntheirs")
    assert result.packages == {"ours": "2.0", "theirs": "1.0"}


def test_a_copy_of_pytorchs_index_gives_only_the_torch_family(project, pypi):
    del project.environment["LORA_ENV_PYTORCH_INDEX_URL"]
    pypi.wheel("torch", "2.2.1+cu118", ["numpy"], at="whl/cu118")
    pypi.wheel("numpy", "1.24.1", at="whl/cu118")
    project.write("requirements.txt", f"torch==2.2.1 --extra-index-url {pypi.url}/whl/cu118")
    assert project.lock(*A100, "--no-torchvision").packages == {"torch": "2.2.1+cu118", "numpy": "1.26.4"}


def test_another_projects_index_of_the_same_shape_is_an_extra_index(project, pypi):
    pypi.wheel("kernels", "1.0", at="whl/cu124")
    project.write("requirements.txt", f"--extra-index-url {pypi.url}/whl/cu124\nkernels\ntorch==2.5.1")
    assert project.lock(*A100).packages["kernels"] == "1.0"


def test_an_index_for_another_backend_is_only_an_offer(project, pypi):
    project.write(
        "requirements.txt", "--extra-index-url https://download.pytorch.org/whl/cu121\ntorch==2.5.1"
    )
    result = project.lock("--gpu", "m2", "--python", "3.11")
    assert (result.json["locks"][0]["flavour"], result.ids("note")) == ("mps", {"index-unused"})


@pytest.mark.slow
@pytest.mark.parametrize("way", ["url", "variable", "path", "netrc", "uv"])
def test_credentials_are_used_and_written_nowhere(project, index, tmp_path, way):
    index.wheel("dep", "1.0")
    with HTTPServer(host="127.0.0.1", threaded=True) as server:
        private = FakeIndex(server)
        private.login = None if way == "path" else ("me", SECRET)
        private.wheel("ours", "1.0", ["dep"], at=SECRET if way == "path" else "simple")
        plain = f"{private.url}/simple"
        project.environment.update(
            MY_TOKEN=SECRET, UV_INDEX_OURS_USERNAME="me", UV_INDEX_OURS_PASSWORD=SECRET
        )
        url = {
            "url": plain.replace("//", f"//me:{SECRET}@"),
            "variable": plain.replace("//", "//me:${MY_TOKEN}@"),
            "path": f"{private.url}/${{MY_TOKEN}}",
        }.get(way, plain)
        if way == "netrc":
            project.environment["NETRC"] = str(
                project.write("../netrc", f"machine 127.0.0.1 login me password {SECRET}")
            )
        if way == "uv":
            text = f'[project]\ndependencies = ["ours"]\n[[tool.uv.index]]\nname = "ours"\nurl = "{url}"'
            project.write("pyproject.toml", text)
        else:
            project.write("requirements.txt", f"--extra-index-url {url}\nours")
        results = [project.run("lock", "--gpu", "cpu", "--verbose"), project.run("sync")]
        assert [one.code for one in results] == [0, 0], results
        assert project.installed == {"ours": "1.0", "dep": "1.0"}
    results.append(project.run("lock", "--gpu", "cpu", "--upgrade"))
    assert results[-1].code == 3
    kept = [
        path.read_bytes() for path in (*project.lockfiles, *(tmp_path / "cache").rglob("*")) if path.is_file()
    ]
    assert SECRET not in repr([results, kept])


def test_a_login_is_not_sent_to_another_host(project, index):
    with HTTPServer(host="127.0.0.1", threaded=True) as server:
        index.login = ("me", SECRET)
        server.expect_request("/simple/ours/").respond_with_data(
            "", 302, {"Location": f"{index.url}/simple/ours/"}
        )
        url = server.url_for("/simple").replace("//", f"//me:{SECRET}@")
        result = lock_list(project, f"-i {url}\nours")
    assert result.code == 3 and "401" in result.out and "needs a login" in result.out


def test_a_proxy_is_used(project, index):
    index.wheel("a1", "1.0")
    del project.environment["NO_PROXY"]
    project.environment.update(http_proxy=index.url, no_proxy="")
    assert project.lock("--gpu", "cpu", "a1", "--index-url", "http://index.invalid/simple").packages == {
        "a1": "1.0"
    }


EXTENSION = {
    "setup.py": "import torch\nfrom torch.utils.cpp_extension import CUDAExtension\n",
    "fast.egg-info/requires.txt": "einops\n\n[dev]\npytest\n",
}


def test_an_extension_is_locked_to_be_built_against_torch_only_when_asked(project, pypi, tmp_path):
    pypi.wheel("einops", "0.8.0")
    pypi.sdist("fast", "1.0", files=EXTENSION)
    assert project.lock(*A100, "fast").ids() == {"source-build"}
    for arguments in (("fast", "--allow-source-build", "fast"), ("fast --no-build-isolation",)):
        result = project.lock(*A100, *arguments, "-U")
        assert {"torch", "einops"} <= result.packages.keys() and "source-build" in result.ids("warning")
        assert locked(project)["fast"].builds_with_torch
    assert not list((tmp_path / "marks").iterdir())


def test_an_extension_in_a_repository_is_read_without_torch(project, pypi, tmp_path):
    setup = "import torch\nNAME = 'fast'\nsetup(name=NAME, version=find(), install_requires=['numpy'])"
    commit(tmp_path / "r", {"setup.py": setup, "fast/__init__.py": "__version__ = '2.8.3'"})
    result = project.lock(*A100, f"git+{(tmp_path / 'r').as_uri()}")
    assert result.packages["fast"] == "2.8.3" and locked(project)["fast"].builds_with_torch


def test_no_build_runs_nothing(project, index, tmp_path):
    index.wheel("tool", "1.0")
    index.sdist("tool", "2.0")
    arguments = ("--gpu", "cpu", *LINUX, "--no-build")
    assert project.lock(*arguments, "tool").packages == {"tool": "1.0"}
    assert project.lock(*arguments, "tool>1").ids() == {"source-build"}
    assert not list((tmp_path / "marks").iterdir())


PLAIN = (
    "from setuptools import *\nsetup(name='My_Lib', install_requires=['a1>1'], extras_require={'x': ['b1']})"
)


@pytest.mark.parametrize(
    ("files", "requires"),
    [
        ({"setup.py": PLAIN}, ("a1>1", "b1 ; extra == 'x'")),
        ({"setup.py": PLAIN.replace("['a1>1']", "NEEDS")}, None),
        ({"setup.py": PLAIN.replace("name=", "use_scm_version=True, name=")}, None),
        ({"setup.py": PLAIN.replace("})", "}, **more)")}, None),
        ({"setup.py": f"import patches\n{PLAIN}"}, None),
        ({"setup.py": PLAIN, "setup.cfg": "[options]\ninstall_requires = c1"}, None),
        ({"setup.py": PLAIN, "pyproject.toml": "[build-system]\nrequires = ['setuptools-scm']"}, None),
    ],
)
def test_a_setup_py_is_read_only_where_running_it_could_not_differ(tmp_path, files, requires):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    found = plain_setup(tmp_path)
    assert (found and (found.name, found.version, found.requires)) == (
        requires and ("my-lib", "0.0.0", requires)
    )


def test_naming_pytorchs_index_needs_no_request_to_it_where_the_wheels_are_recorded(project, pypi):
    del project.environment["LORA_ENV_PYTORCH_INDEX_URL"]
    project.environment["https_proxy"] = pypi.url  # So that a request to it would show here.
    for name in ("filelock", "typing-extensions", "networkx", "jinja2", "fsspec", "sympy"):
        pypi.wheel(name, "99.0")
    project.write(
        "requirements.txt", "--extra-index-url https://download.pytorch.org/whl/cu128\ntorch==2.7.0+cu128"
    )
    result = project.lock("--gpu", "5090", "--os", "windows", "--python", "3.11", "--no-torchvision")
    assert result.packages["torch"] == "2.7.0+cu128" and not pypi.asked("pytorch")


def test_another_index_in_the_list_makes_the_lock_stale(project, index):
    index.wheel("ours", "2.0", at="one")
    index.wheel("ours", "7.0", at="other")
    lock_list(project, f"-i {index.url}/one\nours")
    assert lock_list(project, f"-i {index.url}/other\nours").packages == {"ours": "7.0"}


def test_a_private_certificate_authority(project, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ours.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    project.environment["SSL_CERT_FILE"] = str(tmp_path / "other.pem")
    with HTTPServer(host="127.0.0.1", ssl_context=context, threaded=True) as server:
        (private := FakeIndex(server)).wheel("ours", "1.0")
        refused = lock_list(project, f"-i {private.url}/simple\nours")
        assert refused.code == 3 and "SSL_CERT_FILE" in refused.out
        project.environment["PIP_CERT"] = str(tmp_path / "ours.pem")
        assert project.lock("--gpu", "cpu").packages == {"ours": "1.0"}
        assert project.sync().code == 0


def test_a_checkout_that_fills_the_disk_is_not_blamed_on_the_network(project, tmp_path):
    commit(repository := tmp_path / "repository", {"data": "x" * 10**6})
    small, line = tmp_path / "small disk", f"a1 @ git+{repository.as_uri()}"
    result = on_small_disk(project, small, 300_000, "lock", "--json", *A100, line, TMPDIR=str(small))
    assert (result.code, result.ids(), "while git" in result.out) == (3, {"disk"}, True), result.out
