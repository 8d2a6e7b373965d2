"""The source keeps the shape that docs/architecture.md describes.

Each rule is checked on the real source, and on a tiny tree that breaks it, to show that the check can fail.
"""

import pytest

from support.driver import CHECKOUT
from support.structure import Tree

# A part imports only the layers after its own. The remaining top-level modules come last.
LAYERS = [
    {"__main__", "api"},
    {"cli"},
    {"operations"},
    {"curate"},
    {"repair"},
    {"install"},
    {"resolve"},
    {"environment"},
    {"logs"},
    {"project", "lockfile", "index", "machine"},
    {"distributions", "imports"},
    {"matrix"},
]
PROCESS_TRICKS = ("sys.addaudithook", "sys.setswitchinterval", "os.sched_setaffinity", "os._exit")

RULES = {
    "layers": lambda tree: tree.layer_faults(LAYERS),
    "no cycle of modules": Tree.module_cycles,
    "no cycle of packages": Tree.package_cycles,
    "no private import": Tree.private_imports,
    "argparse only in cli": lambda tree: tree.imports_of("argparse", outside="lora_env.cli"),
    "operations do not print": lambda tree: tree.uses_of("print", inside="lora_env.operations"),
    # A sync may replace packages that a notebook has loaded, so the API runs each command in a child process.
    "api is a client": lambda tree: tree.imports_of(
        "lora_env.operations", "lora_env.cli", inside="lora_env.api"
    ),
    "no process tricks": lambda tree: tree.uses_of(*PROCESS_TRICKS) + tree.imports_of("gc"),
    "the matrix has no network": lambda tree: tree.imports_of(
        "httpx", "socket", "subprocess", inside="lora_env.matrix"
    ),
    "torch only in a venv": lambda tree: [
        fault for fault in tree.imports_of("torch") if ".in_venv." not in fault
    ],
    "docstrings": Tree.missing_docstrings,
}

# For each rule, trees that break it: the text of each module, and a part of the fault that must be reported.
BROKEN = [
    ("layers", {"matrix/a": "import lora_env.cli.b", "cli/b": ""}, "matrix.a imports lora_env.cli.b"),
    ("layers", {"index/a": "from ..machine import b", "machine/b": ""}, "imports lora_env.machine.b"),
    ("layers", {"text": "def f():\n from lora_env.matrix.b import c", "matrix/b": ""}, "text imports"),
    ("layers", {"cli/a": "from lora_env import api", "api": ""}, "imports lora_env.api"),
    ("layers", {"helpers/a": ""}, "helpers has no layer"),
    ("no cycle of modules", {"a": "from lora_env import b", "b": "def f():\n import lora_env.a"}, "a -> "),
    ("no cycle of modules", {"a": "from .b import c", "b": "if TYPE_CHECKING:\n from .a import d"}, "a -> "),
    (
        "no cycle of packages",
        {"p/x/a": "from ..y import a", "p/y/a": "", "p/y/b": "from ..x import b", "p/x/b": ""},
        "lora_env.p.x -> lora_env.p.y",
    ),
    (
        "no cycle of packages",
        {"p/top": "from .x import a", "p/x/a": "", "p/x/b": "from .. import top"},
        "lora_env.p.top -> lora_env.p.x",
    ),
    ("no private import", {"a": "from lora_env.b import _c", "b": ""}, "imports lora_env.b._c"),
    ("no private import", {"a": "from lora_env import b\nb._c()", "b": ""}, "uses b._c"),
    ("argparse only in cli", {"operations/a": "from argparse import Namespace"}, "imports argparse"),
    ("operations do not print", {"operations/matrix/a": "print(1)"}, "uses print"),
    ("api is a client", {"api": "from lora_env.operations.lock import lock"}, "imports lora_env.operations"),
    ("no process tricks", {"a": "import sys\nsys.addaudithook(id)"}, "uses sys.addaudithook"),
    ("no process tricks", {"a": "from os import sched_setaffinity"}, "uses os.sched_setaffinity"),
    ("no process tricks", {"a": "def f():\n import gc"}, "imports gc"),
    ("the matrix has no network", {"matrix/a": "import httpx"}, "imports httpx"),
    ("torch only in a venv", {"environment/a": "import torch.cuda"}, "imports torch"),
    ("docstrings", {"a": "b = 1"}, "lora_env.a"),
    ("docstrings", {"a": "'A module.'\nclass Thing: pass"}, "lora_env.a.Thing"),
]


@pytest.fixture(scope="module")
def source():
    return Tree(CHECKOUT / "src" / "lora_env")


def made_up(folder, modules):
    for name, text in modules.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.py").write_text(text)
    return Tree(folder)


@pytest.mark.parametrize("rule", RULES)
def test_the_source_keeps_the_rule(source, rule):
    faults = RULES[rule](source)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(("rule", "modules", "fault"), BROKEN, ids=[rule for rule, _, _ in BROKEN])
def test_a_broken_rule_is_reported(tmp_path, rule, modules, fault):
    (reported,) = RULES[rule](made_up(tmp_path / "lora_env", modules))
    assert fault in reported


def test_every_rule_has_a_tree_that_breaks_it():
    assert {rule for rule, _, _ in BROKEN} == set(RULES)


def test_a_test_imports_no_other_test(tmp_path):
    """What tests share belongs in `support/`."""
    assert Tree(CHECKOUT / "tests").imports_of_tests() == []
    broken = made_up(tmp_path / "tests", {"test_a": "from test_b import c", "test_b": "from . import test_a"})
    assert broken.imports_of_tests() == ["tests.test_a imports test_b.c", "tests.test_b imports tests.test_a"]


def test_values_are_structs(source):
    """To mypy a struct is a dataclass, so it would let `dataclasses.replace` be called on a struct."""
    users = {found.importer for found in source.imports if found.module == "dataclasses"}
    assert users == {"lora_env.api", "lora_env.findings", "lora_env.values"}
