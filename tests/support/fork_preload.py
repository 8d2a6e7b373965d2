"""The work that the fork server does once, so that no run of the command has to repeat it.

This file holds every way in which a forked command differs from one that was really started.
"""

import importlib
import pickle
import pkgutil
from pathlib import Path

import pip
import tomli

import lora_env
from lora_env.matrix.load import load_matrix
from lora_env.platforms import tag_ranks
from support.driver import CHECKOUT
from support.fake_index import metadata_text, wheel_bytes

# These libraries are imported only inside functions, by lora-env or by a library that it uses.
_LIBRARIES = (
    "build.env",
    "concurrent.futures.thread",
    "difflib",
    "elftools.elf.elffile",
    "encodings.cp437",
    "encodings.idna",
    "filelock",
    "h11",
    "httpcore",
    "httpx",
    "netrc",
    "packaging.metadata",
    "packaging.pylock",
    "pefile",
    "platformdirs",
    "resolvelib",
    "tarfile",
    "tomlkit",
    "truststore",
    "uv",
    "zipfile",
)


def preload(folder):
    """Prepare this process to be forked. `folder` is for files that the forks share."""
    _parse_matrix_once()
    _import_everything()
    _fill_caches()
    _seed_venvs_with_small_pip(folder)


def _parse_matrix_once():
    """Make tomli answer from memory for the text of a shipped matrix file.

    The command still reads and checks each file, and a file that a test has edited is parsed as usual.
    """
    parse = tomli.loads
    texts = (path.read_text("utf-8") for path in (CHECKOUT / "matrices").rglob("*.toml"))
    parsed = {text: pickle.dumps(parse(text)) for text in texts}

    def loads(text, **options):
        return pickle.loads(parsed[text]) if text in parsed and not options else parse(text, **options)

    tomli.loads = loads


def _import_everything():
    """Import lora-env and its libraries, without the scripts that are meant for another Python."""
    for module in pkgutil.walk_packages(lora_env.__path__, "lora_env."):
        if not {"in_venv", "__main__"} & set(module.name.split(".")):
            importlib.import_module(module.name)
    for name in _LIBRARIES:
        importlib.import_module(name)


def _fill_caches():
    """Read the matrix and drop it, which leaves its patterns, version ranges and wheel tags in caches."""
    matrix = load_matrix()
    assert matrix.catalog and matrix.rules and matrix.stacks("linux-x86_64")
    matrix.gpus.find("a100")
    tag_ranks("linux-x86_64", "3.11")


def _seed_venvs_with_small_pip(folder):
    """Give each new venv a pip of one file, which leads to the tests' own pip and its byte code.

    The real wheel has some 500 files to unpack, copy and delete at each sync, and takes a second to compile.
    """
    lead = (
        Path(pip.__file__).read_text("utf-8") + f"__file__, __path__ = {pip.__file__!a}, {pip.__path__!a}\n"
    )
    files = {
        "pip/__init__.py": lead,
        "INFO/entry_points.txt": "[console_scripts]\npip = pip._internal.cli.main:main\n",
    }
    wheel = Path(folder, f"pip-{pip.__version__}-py3-none-any.whl")
    wheel.write_bytes(wheel_bytes("pip", pip.__version__, metadata_text("pip", pip.__version__), files=files))
    installer = importlib.import_module("lora_env.install.packages.installer").Installer
    installer.bundled_pip = lambda self, python: wheel
