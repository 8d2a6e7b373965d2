"""This module adds requirements to a list and removes them, and keeps its comments and layout."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from lora_env.errors import UsageError
from lora_env.files import read_text
from lora_env.project.gathering import PYPROJECT
from lora_env.project.inputs import Inputs
from lora_env.project.lines import COMMAND_LINE, Line, Unreadable, parse_line, unquoted
from lora_env.project.list_file import ListFile
from lora_env.project.own_project import lines_of_project
from lora_env.project.pip_syntax import logical_lines, split_line
from lora_env.project.requirements import RequirementList
from lora_env.project.settings import Settings
from lora_env.tables import Table
from lora_env.values import Struct

_FOR_THE_WHOLE_LIST = ("--extra-index-url", "--find-links", "--requirement", "--constraint", "--pre")

Rewrite = Callable[[str, Line], str | None]
"""A function that gets a requirement as written and as parsed. It returns the new text, or None to keep it.

An empty text removes the requirement.
"""


class Addition(Struct, frozen=True):
    """One requirement to add: as it is to be written, and as it was understood."""

    text: str
    line: Line

    @classmethod
    def typed(cls, text: str, root: Path) -> Addition:
        """Read one argument of `add`. Raise UsageError unless it is exactly one requirement."""
        text, wanted = unquoted(text.replace("\ufeff", "")), RequirementList(root)
        fix = 'Give each package as an argument of its own, such as "wandb>=0.19".'
        if len(text.splitlines()) != 1 or re.search(r"(^|\s)#|\\$|\0", text):
            raise UsageError(f"{text[:200]!r} is not one requirement", fix)
        wanted.add(text, COMMAND_LINE)
        if len(wanted.lines) != 1 or wanted.lines[0].origin != COMMAND_LINE:
            raise UsageError(f"{text[:200]!r} is not one requirement", fix)
        return cls(text, wanted.lines[0])

    def put_into(self, editors: Sequence[ListEditor], *, frees: bool) -> None:
        """Change each line that asks for this package, or add a line to the first list if there is none."""
        found = []

        def rewrite(text: str, line: Line) -> str | None:
            if not is_same_package(self.line, line) or self.line.marker not in (None, line.marker):
                return None
            found.append(line)
            return self._in_place_of(line, frees=frees)

        for editor in editors:
            editor.rewrite(rewrite)
        if not found:
            editors[0].append(self)

    def _in_place_of(self, old: Line, *, frees: bool) -> str | None:
        """Return the text that replaces a line for the same package, or None if that line is to stay.

        What the addition does not mention stays: the extras, the marker and, unless it `frees` them, the
        versions.
        """
        new = self.line
        if old.is_direct and not (new.is_direct or new.specifier or new.extras or frees):
            return None
        if new.is_direct or old.is_direct or self.text != new.text:
            return self.text
        merged = Requirement(self.text)
        merged.extras = set(old.extras | new.extras)
        merged.marker = new.marker or old.marker
        merged.specifier = new.specifier if new.specifier or frees else old.specifier
        if merged.extras == old.extras and merged.specifier == old.specifier:
            return None
        return self.text if merged == Requirement(self.text) else str(merged)


def is_same_package(one: Line, other: Line) -> bool:
    """Return whether two lines ask for the same package. A line without a name goes by its place."""
    if one.name and other.name:
        return one.name == other.name
    places = [(line.folder, line.file, line.git and line.git.url, line.subdirectory) for line in (one, other)]
    return places[0] == places[1] if one.is_direct else one.text == other.text


class ListEditor(ABC):
    """Changes the requirements of one file in memory."""

    def __init__(self, path: Path, root: Path) -> None:
        self.path = path
        self._root = root
        if path.exists():
            read_text(path)  # This refuses a file that is unreadable or too large.
        self.original = path.read_bytes() if path.exists() else b""
        self._file = ListFile(self.original)

    @abstractmethod
    def rewrite(self, rewrite: Rewrite) -> None:
        """Put each requirement of the file through `rewrite`."""

    @abstractmethod
    def append(self, addition: Addition) -> None:
        """Add a requirement after the others."""

    def encoded(self) -> bytes:
        return self._file.encoded()

    def _parsed(self, text: str, *, editable: bool = False) -> Line:
        """Parse a requirement. One whose folder is gone is still returned, so that it can be removed."""
        try:
            return parse_line(text, "", self._root, self.path.parent, editable=editable)
        except Unreadable:
            return Line(text=text, origin="")


class PipListEditor(ListEditor):
    """Edits a list in pip's format."""

    def append(self, addition: Addition) -> None:
        self._file.append(addition.text)

    def rewrite(self, rewrite: Rewrite) -> None:
        lines = self._file.lines
        for number, text in reversed(list(logical_lines("\n".join(line.rstrip("\r\n") for line in lines)))):
            end = number
            while end < len(lines) and re.sub(r"(^|\s)#.*", "", lines[end - 1]).rstrip().endswith("\\"):
                end += 1
            written = "".join(lines[number - 1 : end])
            if (changed := self._rewritten(written, text, rewrite)) != written:
                lines[number - 1 : end] = [changed] if changed else []

    def _rewritten(self, written: str, text: str, rewrite: Rewrite) -> str:
        """Return one logical line as rewritten. `text` is the same without its comment and line ends."""
        try:
            words = split_line(text)
        except Unreadable:
            return written
        named = [(word, False) for word in words.requirements]
        named += [(word, True) for word in words.values("--editable")]
        left, is_shared = len(named), any(option in _FOR_THE_WHOLE_LIST for option, _ in words.options)
        for word, editable in named:
            new = rewrite(word, self._parsed(word, editable=editable))
            if new is None:
                continue
            if not new and left == 1 and not is_shared:
                return ""
            left -= not new
            pattern = _pattern_of(word)
            if editable:
                pattern = rf"""(?:-e|--editable)[\s=]*["']?{pattern}["']?"""
            pattern = rf"(?<!\S){pattern}(?![^\s\\])" + ("" if new else r"[ \t]*")
            if found := re.search(pattern, written):
                written = written[: found.start()] + new + written[found.end() :]
            written = re.sub(r"[ \t]*(\\\s*)?--hash[= ]\s*\S+", "", written)  # They were the old version's.
        return written


def _pattern_of(word: str) -> str:
    """Return a pattern for a requirement however it is spaced, and wherever its line is continued."""
    return r"(?:\s|\\(?=\s))+".join(map(re.escape, word.split()))


class TomlListEditor(ListEditor):
    """Edits an array of requirements in a TOML file, such as the `dependencies` of `pyproject.toml`."""

    def __init__(self, path: Path, root: Path, keys: tuple[str, ...]) -> None:
        import tomlkit  # It is slow to load, and most lists are not in TOML.

        super().__init__(path, root)
        self._keys = keys
        self._document = tomlkit.parse(self._file.text)

    def _table(self) -> Any:
        table: Any = self._document
        for key in self._keys[:-1]:
            table = table[key]
        return table

    def rewrite(self, rewrite: Rewrite) -> None:
        array = self._table().get(self._keys[-1], [])
        for index, text in reversed(list(enumerate(array))):
            if new := rewrite(str(text), self._parsed(str(text))):
                array[index] = self._checked(new)
            elif new is not None:
                del array[index]

    def append(self, addition: Addition) -> None:
        self._table().setdefault(self._keys[-1], []).append(self._checked(addition.text))

    def _checked(self, text: str) -> str:
        """Return the text, unless it is in pip's syntax and the array is one that other tools read too."""
        try:
            if self._keys[0] == "project":
                Requirement(text)
        except ValueError:
            raise UsageError(
                f"the dependencies in {self.path.name} cannot hold {text!r}",
                "Write it as `name @ URL` with no options, or add it without --project.",
            ) from None
        return text

    def encoded(self) -> bytes:
        text = self._document.as_string()
        # tomlkit ends the lines that it adds with `\n`, whatever the others have.
        self._file.lines = [re.sub(r"(?<!\r)\n", "\r\n", text) if self._file.line_end == "\r\n" else text]
        return super().encoded()


def editors_of(inputs: Inputs, settings: Settings) -> list[ListEditor]:
    """Return an editor for each file that the inputs' requirements stand in. The first takes new lines.

    That is the list which most targets share, where a project has several.
    """
    root, wanted = inputs.wanted.root, inputs.wanted
    files = sorted(wanted.lists, key=lambda path: path.name != "requirements.txt")
    editors: list[ListEditor] = [
        TomlListEditor(path, root, ("project", "dependencies"))
        if path.name == PYPROJECT
        else PipListEditor(path, root)
        for path in files
    ]
    if settings.packages and not inputs.recipe.names_lists:
        table = ("tool", "lora-env") if settings.origin == PYPROJECT else ()
        if not any(editor.path == root / settings.origin for editor in editors):
            editors.append(TomlListEditor(root / settings.origin, root, (*table, "packages")))
    names_itself = bool(lines_of_project(wanted)) and not inputs.implied_project
    if names_itself and root / PYPROJECT not in files and _lists_dependencies(root / PYPROJECT):
        editors.append(TomlListEditor(root / PYPROJECT, root, ("project", "dependencies")))
    return editors


def _lists_dependencies(path: Path) -> bool:
    return path.is_file() and "dependencies" in Table.read(path).table("project")


def requirements_in(editor: ListEditor) -> Iterator[Line]:
    """Yield the requirements that a file holds."""
    lines: list[Line] = []
    editor.rewrite(lambda text, line: lines.append(line))
    yield from reversed(lines)
