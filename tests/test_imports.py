"""Imports point one way, down the table in docs/architecture.md."""

import ast

from support.driver import CHECKOUT

SOURCE = CHECKOUT / "src" / "lora_env"
LAYERS = [
    {"__main__", "api"},
    {"cli"},
    {"review"},
    {"curate"},
    {"diagnose"},
    {"install"},
    {"resolve"},
    {"project", "lockfile", "index", "machine", "binaries"},
    {"matrix"},
]


def depth(part):
    """The modules at the top of the package are the lowest layer."""
    assert any(part in layer for layer in LAYERS) or not (SOURCE / part).is_dir(), f"{part} has no layer"
    return next((number for number, layer in enumerate(LAYERS) if part in layer), len(LAYERS))


def imports():
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)


def test_no_import_points_upwards():
    upwards = [
        f"{path.relative_to(SOURCE)} imports {name}"
        for path, name in imports()
        if name.startswith("lora_env.")
        and path != SOURCE / "__init__.py"
        and depth(name.split(".")[1]) < depth(path.relative_to(SOURCE).parts[0].removesuffix(".py"))
    ]
    assert upwards == []


def test_the_matrix_has_no_network_and_the_tool_no_torch():
    for path, name in imports():
        top = name.partition(".")[0]
        assert top != "torch" or "in_venv" in path.parts, path
        assert top not in ("httpx", "socket", "subprocess") or path.parent.name != "matrix", path


def test_values_are_structs():
    """To mypy a struct is a dataclass, so it would let `dataclasses.replace` be called on one."""
    users = {path.name for path, name in imports() if name.startswith("dataclasses")}
    assert users == {"api.py", "findings.py", "values.py"}
