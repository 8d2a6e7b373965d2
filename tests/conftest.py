"""The `--slow` flag, and the fixtures that give a test a project folder and a local index."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from pytest_httpserver import HTTPServer
from uv import find_uv_bin

from lora_env.matrix.load import load_matrix
from support.driver import Project
from support.fake_index import FakeIndex
from support.fork_server import ForkServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Without byte code on disk, every start of the command would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A batch file that stands in for a tool cannot spell every path, and finds Python by this variable.
os.environ["TESTS_PYTHON"] = sys.executable

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
# On Windows, Python's UTF-8 mode would hide every fault with the code page.
UTF8_OUTPUT = {"PYTHONIOENCODING": "utf-8"} if os.name == "nt" else {"PYTHONUTF8": "1"}
# The developer's own settings must not reach a test. The local index needs no certificates, and reading a
# bundle of them would be a good part of each command's time.
NOT_INHERITED = ("UV_", "PIP_", "LORA_ENV_", "SSL_CERT_", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def pytest_addoption(parser):
    parser.addoption(
        "--slow",
        action="store_true",
        help="also run the tests marked `slow` or `live`, and start a new Python for every command",
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        slow = {item for item in items if item.get_closest_marker("slow") or item.get_closest_marker("live")}
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]


@pytest.fixture(scope="session", autouse=True)
def fork_server(pytestconfig, tmp_path_factory):
    """Serve `Project.run` by forking. Windows cannot fork, and macOS's own libraries do not survive it."""
    if sys.platform == "linux" and not pytestconfig.getoption("--slow"):
        Project.fork_server = ForkServer({**os.environ, "PYTHONUTF8": "1"}, tmp_path_factory.mktemp("forks"))
    yield
    if Project.fork_server:
        Project.fork_server.close()


@pytest.fixture(scope="session", autouse=True)
def skip_without_links(tmp_path_factory):
    """Skip a test when it first makes a symbolic link, if that cannot be done. Wine 10 only pretends to."""
    link = tmp_path_factory.mktemp("links") / "link"
    with contextlib.suppress(OSError):
        link.symlink_to("target")

    def skip(*paths, **options):
        if not str(paths[0]).endswith("current"):  # pytest links such a name to each test's folder.
            pytest.skip("symbolic links cannot be made here, as under Wine 10")

    with pytest.MonkeyPatch.context() as patch:
        if not link.is_symlink():
            patch.setattr(os, "symlink", skip)
            patch.setattr(Path, "symlink_to", skip)
        yield


@pytest.fixture(scope="session")
def matrix():
    return load_matrix()


@pytest.fixture(scope="session")
def server():
    with HTTPServer(host="127.0.0.1", threaded=True) as running:
        yield running


@pytest.fixture
def index(server):
    server.clear()
    return FakeIndex(server)


@pytest.fixture(scope="session")
def probed_uv_cache(tmp_path_factory):
    """A uv cache that knows the tests' Python and no package, so that no test waits for that probe."""
    folder = tmp_path_factory.mktemp("probed")
    command = [find_uv_bin(), "python", "find", "--no-config", "--cache-dir", folder, sys.executable]
    subprocess.run(command, cwd=folder.parent, capture_output=True, check=True)
    return folder


@pytest.fixture
def project(tmp_path, index, probed_uv_cache):
    """An empty project that sees only the local index. Its folder's name has a space and an accent."""
    own = {key: value for key, value in os.environ.items() if not key.startswith(NOT_INHERITED)}
    (tmp_path / "marks").mkdir()
    shutil.copytree(probed_uv_cache, tmp_path / "uv")
    environment = {
        **own,
        **NO_GPU,
        "BUILD_MARKS": str(tmp_path / "marks"),
        "LORA_ENV_AMD_INDEX_URL": f"{index.url}/amd",
        "LORA_ENV_CACHE_DIR": str(tmp_path / "cache"),
        "LORA_ENV_DEBUG": "1",
        "LORA_ENV_PYTORCH_INDEX_URL": f"{index.url}/whl",
        "NO_PROXY": "127.0.0.1",
        "PIP_CONFIG_FILE": os.devnull,
        **UTF8_OUTPUT,
        "UV_CACHE_DIR": str(tmp_path / "uv"),
        "UV_DEFAULT_INDEX": f"{index.url}/simple",
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
    }
    return Project(tmp_path / "my trainér", environment)


@pytest.fixture
def live(tmp_path, tmp_path_factory):
    """A project that uses the real default index."""
    cache = tmp_path_factory.getbasetemp() / "live-cache"
    return Project(
        tmp_path / "live", {**os.environ, **NO_GPU, "PYTHONUTF8": "1", "LORA_ENV_CACHE_DIR": str(cache)}
    )


@pytest.fixture
def pypi(index):
    """Stand-ins for real releases, under their real versions, so that the shipped matrix governs them."""
    for torch, vision, triton, xformers, cudnn in (
        ("2.1.2", "0.16.2", "2.1.0", "0.0.23.post1", "8.9.2.26"),
        ("2.5.1", "0.20.1", "3.1.0", "0.0.29.post1", "9.1.0.70"),
        ("2.6.0", "0.21.0", "3.2.0", "0.0.29.post3", "9.1.0.70"),
        ("2.7.0", "0.22.0", "3.3.0", "0.0.30", "9.5.1.17"),
        ("2.7.1", "0.22.1", "3.3.1", "0.0.31", "9.5.1.17"),
        ("2.10.0", "0.25.0", "3.6.0", "0.0.34", "9.10.2.21"),
    ):
        on_linux = "; sys_platform == 'linux'"
        index.wheel("torch", torch, [f"triton=={triton}{on_linux}", f"nvidia-cudnn-cu12=={cudnn}{on_linux}"])
        index.wheel("torchvision", vision, [f"torch=={torch}", "numpy"])
        index.wheel("xformers", xformers, [f"torch=={torch}", "numpy"])
        index.wheel("triton", triton)
        index.wheel("nvidia-cudnn-cu12", cudnn)
    index.wheel("torch", "2.16.0")
    index.wheel("torchvision", "0.29.2", ["torch>=2.14.0", "numpy"])
    index.wheel("xformers", "0.0.36", ["torch>=2.10", "mslk"])
    index.wheel("mslk", "0.0.0")
    index.wheel("accelerate", "1.6.0", ["torch>=2", "numpy"])
    for name, versions in {
        "numpy": ("1.26.4", "2.2.6"),
        "setuptools": ("69.5.1", "80.0.0"),
        "bitsandbytes": ("0.44.0", "0.45.5"),
        "onnxruntime-gpu": ("1.18.1", "1.23.2", "1.32.0"),
    }.items():
        for version in versions:
            index.wheel(name, version, ["torch"] if name == "bitsandbytes" else [])
    for version, cudnn in (("0.4.28", ">=8.9.2.26,<9.0"), ("0.5.3", ">=9.1,<10.0"), ("0.6.2", ">=9.8,<10.0")):
        plugin = f"jax-cuda12-plugin[with-cuda]=={version}; extra == 'cuda12'"
        index.wheel("jax", version, ["numpy", plugin])
        index.wheel("jax-cuda12-plugin", version, [f"nvidia-cudnn-cu12{cudnn}; extra == 'with-cuda'"])
    return index
