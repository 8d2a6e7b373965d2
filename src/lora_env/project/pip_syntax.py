"""This module splits a list into lines, and a line into options and requirements as pip's command would."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator

from lora_env.project.lines import Unreadable, names_a_place, unquoted
from lora_env.values import Struct, field

_LONG_NAMES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-U": "--upgrade",
    "-I": "--ignore-installed",
    "-q": "--quiet",
}
_PATH_OPTIONS = ("--requirement", "--constraint", "--editable")
_ONE_WORD_OPTIONS = (
    *("--index-url", "--extra-index-url", "--find-links", "--hash", "--no-binary", "--only-binary"),
    *("--trusted-host", "--use-feature"),
)
_FLAGS = (
    *("--pre", "--no-deps", "--no-index", "--no-build-isolation"),
    # These change nothing in what a lock holds.
    *("--prefer-binary", "--require-hashes", "--upgrade", "--ignore-installed", "--force-reinstall"),
    *("--no-cache-dir", "--use-pep517", "--quiet", "--no-warn-script-location"),
)
_OPTION = re.compile(r"(?P<name>--[a-z][a-z0-9-]*|-[A-Za-z])(?:\s*=\s*|\s*)(?P<value>.*)")
_PROSE = r"an?|and|are|be|for|i[nst]|install|not|o[fr]|the|this|to|use|with|v?\d+(\.[\w+]+)*"
"""These words show that a line is a sentence, or a name and a bare version, and not several packages."""


class SplitLine(Struct):
    """The requirements on one line, and its options as pairs of a long name and a value."""

    requirements: list[str] = field(default_factory=list)
    options: list[tuple[str, str]] = field(default_factory=list)

    def values(self, option: str) -> list[str]:
        """Return the value of each use of an option. A flag's value is an empty string."""
        return [value for name, value in self.options if name == option]


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line's number and text, without comments and with continued lines joined."""
    number, position, start, joined = 1, 0, 0, io.StringIO()
    # Searching passes over blank lines at no cost, where splitting would make an object of each.
    for match in re.finditer(r"\S.*", text):
        number += (line_ends := text.count("\n", position, match.start()))
        position = match.end()
        if start and line_ends > 1:  # A blank line ends a continued one.
            yield start, joined.getvalue().strip()
            start, joined = 0, io.StringIO()
        if not start and match[0].startswith("#"):
            continue
        line = re.sub(r"(^|\s)#.*", "", match[0].lstrip("\ufeff")).strip()
        if words := line.removesuffix("\\").strip():
            start = start or number
            joined.write(f"{words} ")
        if start and not line.endswith("\\"):
            yield start, joined.getvalue().strip()
            start, joined = 0, io.StringIO()
    if start:
        yield start, joined.getvalue().strip()


def split_line(text: str) -> SplitLine:
    """Split a line into its options and requirements. Raise Unreadable for an unknown option."""
    words = SplitLine()
    for chunk in re.split(r"\s(?=--[a-z]|-[A-Za-z](?:\s|$))", text):
        chunk = chunk.strip()
        if chunk.startswith("-"):
            option = _OPTION.fullmatch(chunk)
            name, value = (_LONG_NAMES.get(option[1], option[1]), option[2]) if option else (chunk, "")
            is_folder = name == "--find-links" and "://" not in value
            if name in _PATH_OPTIONS or is_folder:
                chunk = ""
            elif name in _ONE_WORD_OPTIONS:
                value, chunk = (*value.split(maxsplit=1), "", "")[:2]
            elif name in _FLAGS:
                value, chunk = "", value
            else:
                raise Unreadable(f"the option {name} is not supported", "Remove it from the list.")
            if not value and name not in (*_FLAGS, "--editable"):
                raise Unreadable(f"{name} has no value", "Give it one.")
            words.options.append((name, unquoted(value)))
        words.requirements += _split_requirements(chunk)
    return words


def _split_requirements(text: str) -> list[str]:
    """Split text at its spaces, except where an operator, a bracket or a marker continues."""
    if names_a_place(text) and "://" not in text:
        return [text]  # A path, which may hold spaces.
    requirements: list[str] = []
    for word in re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", text):
        last = requirements[-1] if requirements else ""
        continues = last.endswith((*"<>=~,;@([",)) or word.startswith((*"<>=!~,;@([])",))
        if last and (continues or (";" in last and last[0] not in "\"'")):
            requirements[-1] += f" {word}"
        else:
            requirements.append(word)
    if len(requirements) > 1 and any(re.fullmatch(_PROSE, word.lower()) for word in requirements):
        raise Unreadable("it is not a list of requirements", "Write torch==2.5.1, or start a comment with #.")
    return requirements
