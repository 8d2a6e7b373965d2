"""A list's text cut into lines, and a line into options and requirements, as a pip command would be."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lora_env.project.lines import Unreadable, names_a_place, unquoted
from lora_env.values import Struct, field

_SHORT = {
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
_WORD_OPTIONS = (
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


class Words(Struct):
    requirements: list[str] = field(default_factory=list)
    options: list[tuple[str, str]] = field(default_factory=list)

    def values(self, option: str) -> list[str]:
        return [value for name, value in self.options if name == option]


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments and with continued lines joined; each has the number of its first line."""
    start, parts = 0, []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line.lstrip("\ufeff")).strip()
        start = start or number
        parts.append(line.removesuffix("\\").strip())
        if not line.endswith("\\"):
            if joined := " ".join(parts).strip():
                yield start, joined
            start, parts = 0, []


def split(text: str) -> Words:
    words = Words()
    for chunk in re.split(r"\s(?=--[a-z]|-[A-Za-z](?:\s|$))", text):
        chunk = chunk.strip()
        if chunk.startswith("-"):
            option = _OPTION.fullmatch(chunk)
            name, value = (_SHORT.get(option[1], option[1]), option[2]) if option else (chunk, "")
            is_folder = name == "--find-links" and "://" not in value
            if name in _PATH_OPTIONS or is_folder:
                chunk = ""
            elif name in _WORD_OPTIONS:
                value, chunk = (*value.split(maxsplit=1), "", "")[:2]
            elif name in _FLAGS:
                value, chunk = "", value
            else:
                raise Unreadable(f"the option {name} is not supported", "Remove it from the list.")
            if not value and name not in (*_FLAGS, "--editable"):
                raise Unreadable(f"{name} has no value", "Give it one.")
            words.options.append((name, unquoted(value)))
        words.requirements += _requirements(chunk)
    return words


def _requirements(text: str) -> list[str]:
    """A space ends a requirement unless an operator, a bracket or a marker goes on across it."""
    if names_a_place(text) and "://" not in text:
        return [text]  # A path, which may hold spaces.
    found: list[str] = []
    for word in re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", text):
        last = found[-1] if found else ""
        goes_on = last.endswith((*"<>=~,;@([",)) or word.startswith((*"<>=!~,;@([])",))
        if last and (goes_on or (";" in last and last[0] not in "\"'")):
            found[-1] += f" {word}"
        else:
            found.append(word)
    if len(found) > 1 and any(re.fullmatch(_PROSE, word.lower()) for word in found):
        raise Unreadable("it is not a list of requirements", "Write torch==2.5.1, or start a comment with #.")
    return found
