"""Read one module: the imports that always run in it, and the names that it defines."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from lora_env.imports.conditions import may_be_decided
from lora_env.imports.outline import parse_outline
from lora_env.values import Struct

# Each pattern begins with plain text, which the regex engine finds many times faster than a choice of texts.
_REACHES_OWN_NAMES = ("globals()", "modules[__name__]", "global_enum", "._convert_(")
_ALIASES_MODULES = re.compile(r"modules(?:\[[^\n]{0,200}\] *=[^=]|\.(?:update|setdefault)\()")
_CHANGE = r" *(?:\.(?:append|extend|insert)|\+?=[^=]|\[[-\d:]*\] *=[^=])"
_CHANGES_OWN_PATH = re.compile(f"__path__{_CHANGE}")
_CHANGES_SYS_PATH = re.compile(rf"sys\.path{_CHANGE}")
_PATCHED_MODULE = re.compile(r"""modules(?:\[|\.setdefault\()["']([\w.]+)["']""")
_PATCHED_NAME = re.compile(r"""setattr\([\w.]+, *["'](\w+)["']""")
_GLOBAL_NAMES = re.compile(r"global +(\w+(?: *, *\w+)*)")
_LEAVES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Name, ast.Constant, ast.alias)


class Import(Struct, frozen=True, array_like=True):
    """An import statement that runs whenever its module is imported, provided that `conditions` hold."""

    module: str
    """The full name of the imported module."""
    names: tuple[str, ...] = ()
    """The names after `from module import`."""
    line: int = 0
    conditions: tuple[str, ...] = ()
    """The tests of the Python version and the platform that stand around the statement."""

    def __str__(self) -> str:
        return f"from {self.module} import {', '.join(self.names)}" if self.names else f"import {self.module}"


class ModuleFacts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a module's source says about its imports and its names. None of it depends on a target."""

    imports: tuple[Import, ...] = ()
    names: frozenset[str] = frozenset()
    """Every name that any branch of the module's top level binds."""
    stars: tuple[str, ...] = ()
    """The modules of every `from module import *`, on any branch."""
    listed: frozenset[str] = frozenset()
    """The names in `__all__`. They count as defined, since compiled code may add them to the module."""
    exports_only_listed: bool = False
    """`__all__` is one plain list, so a star import brings exactly `listed`."""
    kind: Literal["plain", "lazy", "dynamic"] = "plain"
    """A plain module has only its `names` and those of its `stars`. A lazy one loads names on demand, and
    declares them to type checkers. A dynamic one makes names in a way that cannot be read."""
    aliases_modules: bool = False
    """The module writes to `sys.modules`, so a module may exist without a file."""
    hooks_imports: bool = False
    """The module installs an import hook or changes its `__path__`."""
    changes_path: bool = False
    """The module changes `sys.path`."""
    patches: frozenset[str] = frozenset()
    """The attributes that the module sets on other objects, and the modules that it puts in `sys.modules`."""


def read_module(source: str, package: str) -> ModuleFacts | None:
    """Return the facts of a module whose relative imports start at `package`, or None if it is unreadable."""
    tree = parse_outline(source)
    if tree is None:
        return None
    try:
        imports = tuple(_imports_that_run(tree.body, package, ()))
    except RecursionError:
        return None
    nodes = list(_top_level_nodes(tree))
    names = {name for node in nodes for name in _names_bound_by(node)}
    names.update(name for listed in _GLOBAL_NAMES.findall(source) for name in re.findall(r"\w+", listed))
    reaches_own_names = any(text in source for text in _REACHES_OWN_NAMES)
    is_dynamic = "__getattr__" in names or reaches_own_names or any(map(_makes_names, nodes))
    stores = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    froms = (node for node in nodes if isinstance(node, ast.ImportFrom))
    return ModuleFacts(
        imports=imports,
        names=frozenset(names),
        stars=tuple(sorted({_full_name(node, package) for node in froms if node.names[0].name == "*"})),
        listed=frozenset(_listed_names(nodes) if "__all__" in source else ()),
        exports_only_listed=source.count("__all__") == 1 and any(map(_is_plain_list, tree.body)),
        kind="plain" if not is_dynamic else "lazy" if _declares_lazy_names(nodes) else "dynamic",
        aliases_modules=bool(_ALIASES_MODULES.search(source)),
        hooks_imports="meta_path" in source
        or "declare_namespace" in source
        or bool(_CHANGES_OWN_PATH.search(source)),
        changes_path="addsitedir" in source or bool(_CHANGES_SYS_PATH.search(source)),
        patches=frozenset(
            [*(n.attr for n in stores), *_PATCHED_MODULE.findall(source), *_PATCHED_NAME.findall(source)]
        ),
    )


def may_make_name(source: str, name: str) -> bool:
    """Return whether code that makes names on demand could make this one.

    It could if it mentions the name, or if it handles names by a beginning or an ending that this one has,
    as in `name.endswith("Fast")` or `f"{name}_fast"`.
    """
    pieces = re.findall(r"""(?:swith\(|fix\()["'](\w{3,})["']|\}(\w{3,})["']|f["'](\w{3,})\{""", source)
    affixes = tuple(piece for group in pieces for piece in group if piece)
    return name.startswith(affixes) or name.endswith(affixes) or bool(re.search(rf"\b{name}\b", source))


def _imports_that_run(body: list[ast.stmt], package: str, conditions: tuple[str, ...]) -> Iterator[Import]:
    """Yield the imports of a block. Those in a `try`, a `with`, a loop or an undecidable `if` may not run."""
    for statement in body:
        if isinstance(statement, ast.Import):
            yield from (Import(alias.name, (), statement.lineno, conditions) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and (module := _full_name(statement, package)):
            names = tuple(alias.name for alias in statement.names if alias.name != "*")
            yield Import(module, names, statement.lineno, conditions)
        elif isinstance(statement, ast.If) and may_be_decided(test := ast.unparse(statement.test)):
            yield from _imports_that_run(statement.body, package, (*conditions, test))
            yield from _imports_that_run(statement.orelse, package, (*conditions, f"not ({test})"))


def _full_name(statement: ast.ImportFrom, package: str) -> str:
    """Return the absolute name of the module after `from`, or "" if the dots lead out of the package."""
    if not statement.level:
        return statement.module or ""
    parts = package.split(".") if package else []
    kept = len(parts) - statement.level + 1
    return ".".join(filter(None, [*parts[:kept], statement.module])) if kept > 0 else ""


def _top_level_nodes(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes that run in the module's own namespace, on any branch."""
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _LEAVES):
            pending += ast.iter_child_nodes(node)


def _names_bound_by(node: ast.AST) -> Iterable[str]:
    if isinstance(node, ast.Name):
        return (node.id,) if isinstance(node.ctx, ast.Store) else ()
    if isinstance(node, ast.alias):
        return (node.asname or node.name.partition(".")[0],)
    name = getattr(node, "name", None)  # A function, a class, or what an `except` or a `case` captures.
    return (name,) if isinstance(name, str) else ()


def _makes_names(node: ast.AST) -> bool:
    """Return whether a node can add names unseen: by using the namespace or handing the module over."""
    if isinstance(node, ast.Name):
        return node.id in ("exec", "locals", "vars", "setattr", "__dict__")
    call = node.value if isinstance(node, ast.Expr) else None
    arguments = (
        [*call.args, *(keyword.value for keyword in call.keywords)] if isinstance(call, ast.Call) else []
    )
    return any(isinstance(argument, ast.Name) and argument.id == "__name__" for argument in arguments)


def _declares_lazy_names(nodes: list[ast.AST]) -> bool:
    """Return whether a module repeats, under `if TYPE_CHECKING`, a table of names that it loads on demand.

    A module that puts a lazy stand-in into its own place may declare the names by star imports instead.
    """
    blocks = [n.body for n in nodes if isinstance(n, ast.If) and "TYPE_CHECKING" in _words_of(n.test)]
    declarations = [node for block in blocks for statement in block for node in _top_level_nodes(statement)]
    declared = {node.name for node in declarations if isinstance(node, ast.alias)}
    strings = {node.value for node in nodes if isinstance(node, ast.Constant)}
    stores = (node for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
    if "*" in declared and any({"modules", "__name__"} <= _words_of(node) for node in stores):
        return True
    return len(declared & strings) > len(declared) / 2


def _words_of(expression: ast.AST) -> set[str]:
    return {getattr(node, "id", "") or getattr(node, "attr", "") for node in ast.walk(expression)}


def _listed_names(nodes: list[ast.AST]) -> Iterator[str]:
    """Yield the strings in every statement that sets or extends `__all__`."""
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr) and "__all__" in _words_of(
            node
        ):
            yield from (str(part.value) for part in ast.walk(node) if isinstance(part, ast.Constant))


def _is_plain_list(statement: ast.stmt) -> bool:
    """Return whether a statement sets `__all__` to a list of strings."""
    match statement:
        case ast.Assign(targets=[ast.Name(id="__all__")], value=ast.List(elts=items) | ast.Tuple(elts=items)):
            return all(isinstance(item, ast.Constant) for item in items)
    return False
