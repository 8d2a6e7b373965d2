"""This module reads from a traceback which module asked for something, and which module failed it.

It deals in the names that `import` uses. Which distribution holds such a module is for the caller to find,
from an environment or from the matrix.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from lora_env.logs.cleanup import tidy
from lora_env.logs.tracebacks import LoggedException, exceptions_in
from lora_env.values import Struct

PROGRAM = "__main__"
"""This stands for any code that is neither installed nor Python's own, such as a trainer's scripts."""

_INSTALLED = re.compile(r"(?:site|dist)-packages/(?!.*-packages/)(?:[^/ ]+\.egg/)?([\w/]+)")
_STANDARD = re.compile(r"(?:/lib(?:64)?/python3[.\d]*t?/|/[Ll]ib/|\.zip/|^(?=importlib/|runpy))(\w+)")
_MODULE = r"(?P<module>\w[\w.]{0,200})"
_MISSING = tuple(
    map(
        re.compile,
        (
            rf"cannot import name '(?P<name>\w+)' from (?:partially initialized module )?'{_MODULE}'",
            rf"module '?{_MODULE}'? (?:from '[^']{{1,300}}' )?has no attribute '?(?P<name>\w+)",
            rf"No module named '?{_MODULE}(?<!\.)",
            r"(?P<module>np)\.(?P<name>\w+) was removed in the NumPy",
        ),
    )
)
_LAZY_LOADER = "_get_module"
_ON_BEHALF = ("__getattr__", _LAZY_LOADER)
"""A lazy module raises in these functions on behalf of the code that asked it for a name."""


class Blame(Struct, frozen=True, kw_only=True):
    """The parties to one exception. A module that the traceback does not show is an empty string."""

    exception: str
    """The exception's type, such as `ImportError`."""
    message: str
    modules: tuple[str, ...]
    """The dotted module of each frame, outermost first, without the standard library's."""
    caller: str
    """The top-level module whose code made the failing import, read or call. It may be `PROGRAM`."""
    provider: str
    """The top-level module that lacks the name, or else the installed one in which the failure arose."""
    missing_module: str
    """The dotted module that was not found, or that lacks `missing_name`."""
    missing_name: str
    """The name that `missing_module` lacks. It is empty if the module itself was not found."""

    @property
    def is_circular(self) -> bool:
        """Return whether the name was missing only because its module had not finished loading."""
        return "partially initialized module" in self.message


def top_level(module: str) -> str:
    """Return the first part of a dotted module name."""
    return module.partition(".")[0]


def module_of(path: str) -> str:
    """Return the dotted module of a file, `PROGRAM` if it is not installed, or "" if it is Python's own."""
    if installed := _INSTALLED.search(path):
        return installed[1].removesuffix("/__init__").strip("/").replace("/", ".")
    standard = _STANDARD.search(path)
    return "" if standard and standard[1] in sys.stdlib_module_names else PROGRAM


def _missing_in(message: str) -> tuple[str, str]:
    """Return the module and the name that a message says are missing."""
    for pattern in _MISSING:
        if match := pattern.search(message):
            module = match["module"]
            return "numpy" if module == "np" else module, match.groupdict().get("name", "")
    return "", ""


def blame_for(exception: str, message: str, frames: Sequence[str]) -> Blame:
    """Return the parties to an exception, given its frames as `path in function`, outermost first."""
    places = [(module, frame.rpartition(" in ")[2]) for frame in frames if (module := module_of(frame))]
    modules = tuple(module for module, _ in places)
    missing_module, missing_name = _missing_in(message)
    if provider := top_level(missing_module):
        while places and places[-1][1] in _ON_BEHALF and top_level(places[-1][0]) == provider:
            places.pop()
        # A lazy module's loader as the last frame means that the paste lacks the frames that follow it.
        is_cut = bool(places) and places[-1][1] == _LAZY_LOADER
        callers = [] if is_cut else [top_level(module) for module, _ in places]
    else:
        # The loader names the compiled file that it could not load, and that file has no frame.
        compiled = re.search(r"\S{0,300}-packages/\S{1,200}?\.(?:so|pyd|dylib)\b", message)
        parties = [*map(top_level, modules), *([top_level(module_of(compiled[0]))] if compiled else [])]
        provider = parties[-1] if parties and parties[-1] != PROGRAM else ""
        callers = [party for party in parties if party != provider]
    return Blame(
        exception=exception,
        message=message,
        modules=modules,
        caller=callers[-1] if callers else "",
        provider=provider,
        missing_module=missing_module,
        missing_name=missing_name,
    )


def blame_at(text: str, exceptions: Sequence[LoggedException]) -> Blame:
    """Return the parties to the last of these exceptions of a tidied log, or to the one that it passes on."""
    raised = next((each for each in reversed(exceptions) if not each.wraps), exceptions[0])
    exception, _, message = text[raised.start : raised.end].partition(":")
    return blame_for(exception.split()[0], message.strip(), raised.frames)


def blame_in(traceback: str) -> Blame | None:
    """Return the parties to the last exception in a traceback's text, or None if it holds no exception.

    An exception that only passes on another, as the lazy modules of transformers and diffusers do, gives way
    to that other one.
    """
    text = tidy(traceback)
    exceptions = exceptions_in(text)
    return blame_at(text, exceptions) if exceptions else None
