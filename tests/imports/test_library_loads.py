"""A module needs its libraries only if it raises on every path when they do not load."""

import pytest

from lora_env.imports.library_loads import needs_its_libraries
from lora_env.target import Target

LINUX = Target(os="linux", arch="x86_64", python="3.11", backend="cpu")
TRIES_EACH = """
def load():
    for version in (7, 6):
        try:
            torch.ops.load_library(f"core{version}")
            return
        except Exception as error:
            errors.append(error)
"""


@pytest.mark.parametrize(
    ("source", "is_needed"),
    [
        ("lib = ctypes.CDLL(path)", True),
        (f"{TRIES_EACH}    raise RuntimeError\nwith folder():\n    version = load()", True),
        (f"{TRIES_EACH}load()", False),
        (f"{TRIES_EACH}    raise RuntimeError", False),
        ("try:\n    CDLL(path)\nexcept OSError as error:\n    raise ImportError from error", True),
        ("try:\n    CDLL(path)\nexcept OSError:\n    if strict:\n        raise", False),
        ("with suppress(OSError):\n    CDLL(path)", False),
        ("for path in found:\n    CDLL(path)", False),
        ("if found:\n    CDLL(path)", False),
        ("if sys.platform == 'linux':\n    CDLL(path)", True),
        ("if sys.platform == 'win32':\n    CDLL(path)", False),
        ("def load():\n    if done:\n        return\n    CDLL(path)\nload()", False),
        ("def load():\n    load()\nload()", False),
        ("raise ImportError('CDLL')", False),
        ("CDLL(path)\nx = " + "1+" * 100_000 + "1", False),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_whether_a_failed_load_stops_the_import(source, is_needed):
    assert needs_its_libraries(source, [], LINUX) == is_needed


def test_the_load_may_be_in_a_helper():
    assert needs_its_libraries("from .helper import load\nload()", ["def load():\n    CDLL(path)"], LINUX)
