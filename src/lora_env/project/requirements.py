"""What a project asks for, from lists in pip's format. Each requirement remembers its line."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from lora_env import finding_ids
from lora_env.credentials import expanded, redacted, with_scheme_forgotten
from lora_env.errors import UsageError
from lora_env.files import path_of, read_text, relative_to
from lora_env.matrix.flavours import Flavour, flavour_of_index
from lora_env.project.lines import COMMAND_LINE, Line, Unreadable, parse_line, portable
from lora_env.project.words import Words, logical_lines, split
from lora_env.values import Struct, field, replace

MOST_DEPTH = 32
MOST_LINES = 10_000
LONGEST_LINE = 100_000


class FlavourLine(Struct, frozen=True):
    """One of PyTorch's indexes was named. That selects a flavour, and opens no other package to it."""

    flavour: Flavour
    line: Line


class RequirementList(Struct):
    root: Path
    lines: list[Line] = field(default_factory=list)
    index_url: str | None = None
    own_index: str = ""
    """The default index, if a line names it."""
    flavours: list[FlavourLine] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    """Further `index:` and `links:` sources, for every package outside the stack."""
    nightly: str = ""
    """The source of PyTorch's nightly builds, which serves only a pin of one."""
    no_index: bool = False
    pre: bool = False
    exclude_newer: str = ""
    python: str = ""
    """The project's `requires-python`."""
    urls: list[str] = field(default_factory=list)
    """Every address in it, with its credentials, which nothing else keeps."""
    no_binary: set[str] = field(default_factory=set)
    only_binary: set[str] = field(default_factory=set)
    builds_with_torch: set[str] = field(default_factory=set)
    paths_read: set[Path] = field(default_factory=set)
    """The files that were read or looked for, and the folders that were listed, to fill this list."""
    _read: set[tuple[Path, bool]] = field(default_factory=set)

    @property
    def flavour(self) -> Flavour | None:
        """The first that is named for every platform."""
        return next((named.flavour for named in self.flavours if not named.line.marker), None)

    def add_file(self, path: Path, *, constraint: bool = False, parents: tuple[Path, ...] = ()) -> None:
        shown, whole = relative_to(path, self.root), path.resolve()
        if whole in parents:
            raise UsageError(f"{shown} includes itself", "Remove the -r or -c line that leads back to it.")
        if len(parents) > MOST_DEPTH:
            raise UsageError(
                f"{shown} is {MOST_DEPTH} includes deep", "Flatten the lists.", id=finding_ids.TOO_LARGE
            )
        self.paths_read.add(path)
        if (whole, constraint) not in self._read:
            self._read.add((whole, constraint))
            for number, text in logical_lines(read_text(path)):
                self._add(text, f"{shown}:{number}", path.parent, constraint, (*parents, whole))

    def add(self, text: str, origin: str = COMMAND_LINE) -> None:
        self._add(text.strip(), origin, self.root, False, ())

    def _add(self, text: str, origin: str, beside: Path, constraint: bool, parents: tuple[Path, ...]) -> None:
        if len(self.lines) > MOST_LINES or len(text) > LONGEST_LINE:
            message = f"{origin}: over {MOST_LINES} requirements, or {LONGEST_LINE} characters in a line"
            raise UsageError(message, "Check that this is a requirement list.", id=finding_ids.TOO_LARGE)
        try:
            try:
                filled = expanded(text)
            except KeyError as unset:
                raise Unreadable(f"the variable {unset.args[0]} is not set", "Set it.") from None
            words = split(" ".join(filled.splitlines()))
            self._add_requirements(words, Line(text=redacted(filled), origin=origin), beside, constraint)
            for option, value in words.options:
                if option in ("--requirement", "--constraint"):
                    if "://" in value:
                        raise Unreadable(
                            "a list cannot be read from a URL", "Download it, and name the file."
                        )
                    if not os.path.isfile(included := beside / portable(value)):  # noqa: PTH113
                        raise Unreadable("it names no file that exists", "Correct the path.")
                    only_bounds = constraint or option == "--constraint"
                    self.add_file(included, constraint=only_bounds, parents=parents)
        except Unreadable as error:
            message = (
                f"{origin}: cannot read {with_scheme_forgotten(text)[:200]!r}: {redacted(str(error))[:200]}"
            )
            raise UsageError(message, error.fix) from None

    def _add_requirements(self, words: Words, whole: Line, beside: Path, constraint: bool) -> None:
        written = [(text, False) for text in words.requirements]
        written += [(text, True) for text in words.values("--editable")]
        lines = []
        for text, editable in written:
            line = parse_line(text, whole.origin, self.root, beside, editable=editable)
            self.paths_read.update(line.paths_tried)
            self.urls += re.findall(r"https?://[^\s#;\"']+", text)
            lines.append(self._from_its_index(replace(line, text=whole.text) if editable else line))
        source = ""
        for option, value in words.options:
            if option == "--index-url" and lines:
                source = self.source_of("index", value, replace(whole, marker=lines[0].marker), beside)
            elif option == "--index-url":
                self.set_index(value, whole)
            elif option in ("--extra-index-url", "--find-links"):
                self.add_source("links" if option == "--find-links" else "index", value, whole, beside)
            elif option in ("--no-binary", "--only-binary"):
                names = self.no_binary if option == "--no-binary" else self.only_binary
                names.update(canonicalize_name(word.strip()) for word in value.split(","))
                if ":none:" in names:
                    names.clear()
        self.pre |= bool(words.values("--pre"))
        self.no_index |= bool(words.values("--no-index"))
        if words.values("--no-build-isolation"):
            self.builds_with_torch |= {line.name for line in lines}
        hashes = {text[7:].lower() for text in words.values("--hash") if text.startswith("sha256:")}
        if words.values("--hash") and not hashes:
            raise Unreadable("only sha256 hashes can be checked", "Give one, as in --hash=sha256:...")
        self.lines += [
            replace(
                line,
                source=source,
                constraint=constraint,
                hashes=line.hashes | hashes,
                no_deps=bool(words.values("--no-deps")),
            )
            for line in lines
        ]

    def _from_its_index(self, line: Line) -> Line:
        """A wheel of PyTorch's index is a release and a flavour, which records and mirrors also serve."""
        folder = line.file.rpartition("/")[0]
        if not (line.name and _is_pytorchs(folder) and flavour_of_index(folder)):
            return line
        self.source_of("index", folder, line, self.root)
        return replace(line, file="")

    def source_of(self, kind: str, address: str, line: Line, beside: Path) -> str:
        """As a lock names it; empty for PyTorch's index, from which the matrix takes what it needs."""
        if path := path_of(address) or (None if "://" in address else Path(portable(address))):
            if kind == "index" or with_scheme_forgotten(address) != address:
                raise Unreadable("it is not an index URL", "Start it with https://, or use --find-links.")
            self.paths_read.update((beside / path, self.root / path))
            found = (base / path for base in (beside, self.root) if os.path.exists(base / path))  # noqa: PTH110
            return f"links:{relative_to(next(found, self.root / path), self.root)}"
        if not re.fullmatch(r"https?://[^\s/\[\]]+(/\S*)?|https?://\[[\w:]+\]\S*", address):
            raise Unreadable("it is not an index URL", "Give one that starts with https:// or http://.")
        self.urls.append(address)
        source = f"{kind}:{redacted(address)}"
        if flavour := flavour_of_index(address):
            self.flavours.append(FlavourLine(flavour, line))
            if kind == "index" and re.search(r"/(nightly|test)/[\w.]+/?$", address):
                self.nightly = source
        return "" if _is_pytorchs(address) else source

    def add_source(self, kind: str, address: str, line: Line, beside: Path) -> None:
        if (source := self.source_of(kind, address, line, beside)) and source not in self.sources:
            self.sources.append(source)

    def set_index(self, url: str, line: Line) -> None:
        if flavour_of_index(url) or _is_pytorchs(url):
            self.add_source("index", url, line, self.root)
        else:
            self.index_url, self.own_index = url, self.source_of("index", url, line, self.root)


def _is_pytorchs(url: str) -> bool:
    try:
        return (urlsplit(url).hostname or "").endswith(".pytorch.org")
    except ValueError:
        return False
