"""Parse the outline of a module: its top-level statements, without the bodies of functions and classes.

Leaving the bodies out makes parsing several times quicker. It also hides most of the syntax of a Python that
is newer than ours.
"""

from __future__ import annotations

import ast
import contextlib
import re

# Each closing quote is optional, so that an unclosed string is passed once instead of being searched again.
_STRING = "|".join(
    [rf"{q * 3}[^{q}\\]*(?:(?:\\.|{q}(?!{q * 2}))[^{q}\\]*)*(?:{q * 3})?" for q in "\"'"]
    + [rf"{q}[^{q}\\\n]*(?:\\.[^{q}\\\n]*)*{q}?" for q in "\"'"]
)
_TEXT = rf"(?P<string>{_STRING})|#[^\n]*"
_BODY = rf"""(?:[^\n"'#]+|\n(?=(?P=indent)[ \t]|[ \t]*[\n#)\]])|{_STRING}|#[^\n]*)*"""
_KEYWORD = r"(?:async +def|def|class|type(?= +\w+ *[=\[]))"
_DEFINITION = rf"\n(?P<indent>[ \t]*){_KEYWORD} +(?P<name>\w+){_BODY}"
_WITHOUT_BODIES = re.compile(f"{_DEFINITION}|{_TEXT}", re.DOTALL)
_WITH_BODIES = re.compile(_TEXT, re.DOTALL)
_NAME_IN_QUOTES = re.compile(r"""(["'])[\w.]{0,200}\1""", re.ASCII)

_LONGEST_OUTLINE = 600_000
_PUNCTUATION = re.compile(r"[-+*/%@&|^<>.,()\[\]{}\n]")
_MOST_PUNCTUATION = 60_000
"""The syntax tree takes about a kilobyte for each of these marks."""
_LONGEST_CHAIN = 1000
"""Python 3.10 crashes, instead of raising an error, on an expression that is nested deeply enough."""


def parse_outline(source: str) -> ast.Module | None:
    """Return the module's outline with its line numbers intact, or None if it is too complex or not Python.

    A line that is indented less than its function, inside brackets, defeats the shortcut. The bodies are
    then parsed too.
    """
    for pattern in (_WITHOUT_BODIES, _WITH_BODIES):
        outline = pattern.sub(_stand_in, "\n" + source)[1:]
        if len(outline) <= _LONGEST_OUTLINE and _is_small_enough(outline):
            with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
                return ast.parse(outline)
    return None


def _stand_in(match: re.Match[str]) -> str:
    """Return a short text that takes the place of a definition, a string or a comment, on as many lines."""
    text = match[0]
    if text.startswith("\n"):
        return f"\n{match['indent']}def {match['name']}(): pass" + "\n" * (text.count("\n") - 1)
    if text.startswith("#"):
        return ""
    return text if _NAME_IN_QUOTES.fullmatch(text) else '""" ' + "\n" * text.count("\n") + '""" '


def _is_small_enough(outline: str) -> bool:
    """Return whether parsing the outline is safe for our memory and for the interpreter's stack."""
    marks = _PUNCTUATION.findall(re.sub(r"\n\n+", "\n", outline.replace("\\\n", "")))
    if not _LONGEST_CHAIN < len(marks) <= _MOST_PUNCTUATION:
        return len(marks) <= _LONGEST_CHAIN
    chains = [0]  # The number of operators so far in the expression inside each open bracket.
    for mark in marks:
        if mark in ")]}":
            chains = chains[:-1] or [0]
        elif mark == "," or (mark == "\n" and len(chains) == 1):
            chains[-1] = 0
        elif mark != "\n":
            chains[-1] += 1
            chains += [0] * (mark in "([{")
            if sum(chains) > _LONGEST_CHAIN:
                return False
    return True
