"""Decide whether importing a module fails if the shared libraries that it loads by hand cannot be loaded."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterable

from lora_env.imports.conditions import holds
from lora_env.target import Target

LOADERS = ("load_library", "CDLL", "LoadLibrary")
_RAISES, _RETURNS, _BREAKS, _CONTINUES, _ENDS = range(5)
"""These are the ways in which a block of statements can be left."""
_OPERATORS = re.compile(r"[-+*/%@&|^<>.(\[]")
_MOST_OPERATORS = 8000
"""Whole function bodies are parsed here, and Python 3.10 crashes on one that is nested deeply enough."""


def needs_its_libraries(source: str, helpers: Iterable[str], target: Target) -> bool:
    """Return whether the module raises on every path if its loads fail, and not if they succeed.

    `helpers` are the sources of the modules whose functions it may call.
    """
    bodies = [_statements_of(text) for text in (*helpers, source)]
    functions = {node.name: node for body in bodies for node in body if isinstance(node, ast.FunctionDef)}
    with contextlib.suppress(RecursionError):
        failing, working = (_Paths(functions, target, loads_fail=fail) for fail in (True, False))
        return failing.exits(bodies[-1]) == {_RAISES} != working.exits(bodies[-1])
    return False


def _statements_of(source: str) -> list[ast.stmt]:
    if len(_OPERATORS.findall(source)) <= _MOST_OPERATORS:
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.parse(source).body
    return []


class _Paths:
    """Follows every path through a block, given that all loads fail or that none does."""

    def __init__(self, functions: dict[str, ast.FunctionDef], target: Target, *, loads_fail: bool) -> None:
        self._functions = functions
        self._target = target
        self._raising = dict.fromkeys(LOADERS, loads_fail)

    def exits(self, block: list[ast.stmt]) -> set[int]:
        """Return each way in which the block may be left."""
        exits = {_ENDS}
        for statement in block:
            if _ENDS in exits:
                exits = (exits - {_ENDS}) | self._exits_of(statement)
        return exits

    def _exits_of(self, statement: ast.stmt) -> set[int]:
        match statement:
            case ast.Expr(value) | ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.Return(value):
                if self._raises(value):
                    return {_RAISES}
                return {_RETURNS if isinstance(statement, ast.Return) else _ENDS}
            case ast.Raise():
                return {_RAISES}
            case ast.Break() | ast.Continue():
                return {_BREAKS if isinstance(statement, ast.Break) else _CONTINUES}
            case ast.If(test, body, orelse):
                text, target = ast.unparse(test), self._target
                branches = ((body, f"not ({text})"), (orelse, text))
                possible = (block for block, bar in branches if not holds(bar, target.os, target.python))
                return {way for block in possible for way in self.exits(block)}
            case ast.With(items, body):
                may_swallow = any("suppress" in ast.unparse(item) for item in items)
                return self.exits(body) | ({_ENDS} if may_swallow else set())
            case ast.For() | ast.While():
                return self._exits_of_loop(statement)
            case ast.Try(body, handlers, orelse, finalbody):
                exits = self.exits(body)
                after = self.exits(orelse) if _ENDS in exits else set()
                if handlers and _RAISES in exits:
                    after.update(way for handler in handlers for way in self.exits(handler.body))
                    exits.remove(_RAISES)
                return (exits - {_ENDS}) | after | (self.exits(finalbody) - {_ENDS})
        return {_ENDS}

    def _exits_of_loop(self, loop: ast.For | ast.While) -> set[int]:
        inside = self.exits(loop.body)
        runs = isinstance(loop, ast.For) and isinstance(loop.iter, ast.Tuple | ast.List) and loop.iter.elts
        after = self.exits(loop.orelse) if not runs or inside & {_ENDS, _CONTINUES} else set()
        return (inside & {_RAISES, _RETURNS}) | after | ({_ENDS} if _BREAKS in inside else set())

    def _raises(self, value: ast.expr | None) -> bool:
        """Return whether an expression is a call that is certain to raise."""
        match value:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                if name not in self._raising and name in self._functions:
                    self._raising[name] = False  # This is the answer to a call from within itself.
                    self._raising[name] = self.exits(self._functions[name].body) == {_RAISES}
                return self._raising.get(name, False)
        return False
