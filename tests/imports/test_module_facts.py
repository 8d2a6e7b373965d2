"""What is read from one module's source."""

import subprocess
import sys

import pytest

from lora_env.imports.conditions import holds
from lora_env.imports.module import read_module


def imported(source, os="linux", python="3.11"):
    statements = read_module(source, "pkg.sub").imports
    return [str(one) for one in statements if all(holds(test, os, python) for test in one.conditions)]


@pytest.mark.parametrize(
    "source",
    [
        "try:\n    import a\nexcept ImportError:\n    import b",
        "def f():\n    import a",
        "async def f():\n\timport a",
        "if TYPE_CHECKING:\n    import a",
        "if typing.TYPE_CHECKING or False:\n    import a",
        "if is_available():\n    import a\nelse:\n    import b",
        "if sys.platform == 'linux' and HAS_GPU:\n    import a\nelse:\n    import b",
        "if sys.version_info >= (3, 11, 4):\n    import a\nelse:\n    import b",
        "with suppress(ImportError):\n    import a",
        "if __name__ == '__main__':\n    import a",
        'def f():\n    """\nimport a\n"""',
        'text = """\nimport a\n"""',
        "text = 'one \\\nimport a'",
        "from ....beyond import a",
    ],
)
def test_an_import_that_may_not_run_is_left_out(source):
    assert imported(f"import first\n{source}\nimport last\n") == ["import first", "import last"]


@pytest.mark.parametrize(
    ("test", "true_on"),
    [
        ("sys.platform == 'win32'", {"windows 3.10", "windows 3.12"}),
        ("sys.platform.startswith(('linux', 'darwin'))", {"linux 3.10", "linux 3.12"}),
        ("os.name != 'nt' and sys.version_info[:2] < (3, 11)", {"linux 3.10"}),
        (
            "platform.system() in ('Windows',) or sys.version_info.minor > 11",
            {"windows 3.10", "windows 3.12", "linux 3.12"},
        ),
        ("not (3, 11) <= sys.version_info < (4,)", {"linux 3.10", "windows 3.10"}),
        ("not TYPE_CHECKING and sys.version_info[0] == 2", set()),
    ],
)
def test_a_plain_test_is_decided_for_the_target(test, true_on):
    for target in ("linux 3.10", "linux 3.12", "windows 3.10", "windows 3.12"):
        found = imported(f"if {test}:\n    import yes\nelse:\n    import no", *target.split())
        assert found == ["import yes" if target in true_on else "import no"]


def test_relative_imports_are_made_absolute_and_keep_their_lines():
    source = '"""One.\n\nTwo."""\ndef f(\n    a,\n):\n    pass\n\n# It\'s a comment.\n'
    source += "from .. import a\nfrom .b import (c,\n d)"
    facts = read_module(source, "pkg.sub")
    assert [(str(one), one.line) for one in facts.imports] == [
        ("from pkg import a", 10),
        ("from pkg.sub.b import c, d", 11),
    ]


def test_every_way_to_bind_a_name_counts():
    source = """
import os.path, json as js
a, (b, *c) = d = 1, (2, 3)
e: int = (f := 1)
for g in (): pass
with open("x") as h: pass
try: from x import i
except ImportError: j = None
@decorated
class K:
    not_this = 1
def m():
    global n, o
    not_this = [
1]
"""
    assert read_module(source, "").names == {"os", "js", "K", *"abcdefghijmno"}


def test_the_syntax_of_a_newer_python_is_read():
    source = 'type A[T] = list[T]\ndef b[T](x: T): return f"{x["k"]}"\nclass C[T]: ...\n'
    source += 'd = f"{A!r:>{9}}"\nimport e'
    facts = read_module(source, "")
    assert facts.names == set("AbCde") and imported(source) == ["import e"]


def test_hostile_modules_are_skipped_without_a_crash():
    """This runs in a child process, since the failure that it guards against takes the interpreter down."""
    code = """
from lora_env.imports.module import read_module
for source in [
    "x = " + "(" * 100_000, "x = " + "1+" * 25_000 + "1", "x = a" + ".b" * 25_000, "x = f" + "(1,2)" * 15_000,
    "x = 1" + " \\\\\\n+ 1" * 25_000, "x = (1" + "\\n+ 1" * 25_000 + ")", "x = [" + "1," * 900_000 + "]",
    "x = " + "not " * 100_000 + "1", "x = " + "1 if a else " * 100_000 + "1", "\\0", "def (:",
    "x = " + "a and " * 300_000 + "1",
    "".join(" " * n + "if a:\\n" for n in range(1500)),
    "if a: pass\\n" + "elif sys.platform: pass\\n" * 20_000,
]:
    assert read_module(source, "") is None, source[:30]
for source in ['x = "' + '\\\\"' * 900_000, "def f():" + "\\n" * 1_900_000, "modules[" * 200_000 + "'"]:
    read_module(source, "")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
