"""Decide the plain tests of the Python version and the platform that stand around imports."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from lora_env.target import numbers

_PLATFORMS = {
    "linux": {"sys.platform": "linux", "os.name": "posix", "platform.system()": "Linux"},
    "macos": {"sys.platform": "darwin", "os.name": "posix", "platform.system()": "Darwin"},
    "windows": {"sys.platform": "win32", "os.name": "nt", "platform.system()": "Windows"},
}
_SUBJECTS = ("sys.version_info", "TYPE_CHECKING", *_PLATFORMS["linux"])
_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def may_be_decided(test: str) -> bool:
    """Return whether an `if` test mentions anything whose value a target gives."""
    return any(subject in test for subject in _SUBJECTS)


@cache
def holds(test: str, os: str, python: str) -> bool:
    """Return whether a test is certainly true on a target, whichever patch release of its Python is used."""
    try:
        node = ast.parse(test, mode="eval").body
        return all(_value(node, _known_values(os, (*numbers(python), patch))) for patch in (0, 99))
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError):
        return False


def _known_values(os: str, version: tuple[int, ...]) -> dict[str, object]:
    return {
        **_PLATFORMS[os],
        "sys.version_info": (*version, "final", 0),
        "sys.version_info.major": version[0],
        "sys.version_info.minor": version[1],
    }


def _value(node: ast.expr, known: dict[str, object]) -> Any:
    """Return an expression's value. Raise ValueError if it depends on anything that is not known."""
    text = ast.unparse(node)
    if text in known or text.rpartition(".")[2] == "TYPE_CHECKING":
        return known.get(text, False)
    match node:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return not _value(operand, known)
        case ast.BoolOp(op=op, values=parts):
            return (all if isinstance(op, ast.And) else any)(_value(part, known) for part in parts)
        case ast.Compare(left=left, ops=ops, comparators=others):
            values = [_value(part, known) for part in (left, *others)]
            return all(_COMPARISONS[type(op)](*values[n : n + 2]) for n, op in enumerate(ops))
        case ast.Subscript(value=whole, slice=ast.Slice(lower=lower, upper=upper, step=None)):
            return _value(whole, known)[lower and _value(lower, known) : upper and _value(upper, known)]
        case ast.Subscript(value=whole, slice=index):
            return _value(whole, known)[_value(index, known)]
        case ast.Call(func=ast.Attribute(value=subject, attr="startswith"), args=[prefix]):
            return str.startswith(_value(subject, known), _value(prefix, known))
        case ast.Call(func=ast.Attribute(value=subject, attr="lower"), args=[]):
            return str.lower(_value(subject, known))
    return ast.literal_eval(node)
