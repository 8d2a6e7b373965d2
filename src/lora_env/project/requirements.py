"""This module reads requirement lists in pip's format. Each requirement remembers its file and line."""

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
from lora_env.project.pip_syntax import SplitLine, logical_lines, split_line
from lora_env.values import Struct, field, replace

MOST_DEPTH = 32
MOST_LINES = 10_000
LONGEST_LINE = 100_000


class FlavourLine(Struct, frozen=True):
    """A line that names one of PyTorch's indexes.

    Such a line selects a flavour of torch. It does not make that index a source for other packages.
    """

    flavour: Flavour
    line: Line


class RequirementList(Struct):
    """The requirements and options of all of a project's lists, collected as each is read."""

    root: Path
    """The project's folder, from which relative paths are taken."""
    lines: list[Line] = field(default_factory=list)
    index_url: str | None = None
    """The default index, with any credentials, from a line or from the settings."""
    own_index: str = ""
    """The default index as a lock names it, if a line sets it."""
    flavours: list[FlavourLine] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    """Further `index:` and `links:` sources, which serve every package outside the stack."""
    nightly: str = ""
    """The source of PyTorch's nightly builds. It is used only for a pin of a nightly version."""
    no_index: bool = False
    pre: bool = False
    trust: frozenset[str] = frozenset()
    """The third parties whose wheels of extensions may be used."""
    exclude_newer: str = ""
    python: str = ""
    """The project's `requires-python`."""
    urls: list[str] = field(default_factory=list)
    """Every address in the lists with its credentials, which the lines and sources do not keep."""
    no_binary: set[str] = field(default_factory=set)
    only_binary: set[str] = field(default_factory=set)
    builds_with_torch: set[str] = field(default_factory=set)
    """The packages marked `--no-build-isolation`, whose build needs the locked torch."""
    paths_read: set[Path] = field(default_factory=set)
    """The files that were read or looked for, and the folders that were listed, to fill this list."""
    lists: list[Path] = field(default_factory=list)
    """The files whose requirements were taken, in the order of reading. Constraint files are left out."""
    _files_added: set[tuple[Path, bool]] = field(default_factory=set)

    @property
    def flavour(self) -> Flavour | None:
        """Return the first flavour of torch that is named without a marker, or None."""
        return next((named.flavour for named in self.flavours if not named.line.marker), None)

    def add_file(self, path: Path, *, constraint: bool = False, parents: tuple[Path, ...] = ()) -> None:
        """Read a list and those that it includes. `parents` are the lists that led to this one."""
        shown, resolved = relative_to(path, self.root), path.resolve()
        if resolved in parents:
            raise UsageError(f"{shown} includes itself", "Remove the -r or -c line that leads back to it.")
        if len(parents) > MOST_DEPTH:
            raise UsageError(
                f"{shown} is {MOST_DEPTH} includes deep",
                "Use fewer nested -r lines.",
                id=finding_ids.TOO_LARGE,
            )
        self.paths_read.add(path)
        if (resolved, constraint) not in self._files_added:
            self._files_added.add((resolved, constraint))
            self.lists += [] if constraint else [Path(os.path.normpath(path))]
            for number, text in logical_lines(read_text(path)):
                if "\0" in text:
                    raise UsageError(
                        f"{shown}:{number} holds NUL bytes, as UTF-16 text without a byte order mark does",
                        "Save the file as UTF-8.",
                    )
                self._add(text, f"{shown}:{number}", path.parent, constraint, (*parents, resolved))

    def add_override(self, path: Path, layer: int) -> None:
        """Read a list that wins over those before it. An index for torch in it replaces theirs."""
        lines, flavours = len(self.lines), len(self.flavours)
        self.add_file(path)
        self.lines[lines:] = [replace(line, layer=layer) for line in self.lines[lines:]]
        self.flavours = self.flavours[flavours:] or self.flavours

    def add(self, text: str, origin: str = COMMAND_LINE) -> None:
        """Add one line that is not from a list, such as an argument or an entry of a preset."""
        self._add(text.strip(), origin, self.root, False, ())

    def _add(self, text: str, origin: str, beside: Path, constraint: bool, parents: tuple[Path, ...]) -> None:
        """Add one line, and read the lists that it includes. `beside` is the folder of its file."""
        if len(self.lines) > MOST_LINES or len(text) > LONGEST_LINE:
            message = f"{origin}: over {MOST_LINES} requirements, or {LONGEST_LINE} characters in a line"
            raise UsageError(message, "Check that this is a requirement list.", id=finding_ids.TOO_LARGE)
        try:
            try:
                filled = expanded(text)
            except KeyError as unset:
                raise Unreadable(
                    f"the variable {unset.args[0]} is not set", "Set that environment variable."
                ) from None
            words = split_line(" ".join(filled.splitlines()))
            self._add_requirements(words, Line(text=redacted(filled), origin=origin), beside, constraint)
            for option, value in words.options:
                if option in ("--requirement", "--constraint"):
                    if "://" in value:
                        raise Unreadable(
                            "a list cannot be read from a URL", "Download it, and name the file."
                        )
                    if not os.path.isfile(included := beside / portable(value)):  # noqa: PTH113
                        raise Unreadable("it names no file that exists", "Correct the path.")
                    is_constraint = constraint or option == "--constraint"
                    self.add_file(included, constraint=is_constraint, parents=parents)
        except Unreadable as error:
            message = (
                f"{origin}: cannot read {with_scheme_forgotten(text)[:200]!r}: {redacted(str(error))[:200]}"
            )
            raise UsageError(message, error.fix) from None

    def _add_requirements(self, words: SplitLine, whole_line: Line, beside: Path, constraint: bool) -> None:
        """Add a line's requirements, and apply its options other than -r and -c."""
        written = [(text, False) for text in words.requirements]
        written += [(text, True) for text in words.values("--editable")]
        lines = []
        for text, editable in written:
            line = parse_line(text, whole_line.origin, self.root, beside, editable=editable)
            self.paths_read.update(line.paths_tried)
            self.urls += re.findall(r"https?://[^\s#;\"']+", text)
            lines.append(
                self._pytorch_wheel_as_pin(replace(line, text=whole_line.text) if editable else line)
            )
        source = ""
        for option, value in words.options:
            if option == "--index-url" and lines:
                source = self.source_of("index", value, replace(whole_line, marker=lines[0].marker), beside)
            elif option == "--index-url":
                self.set_index(value, whole_line)
            elif option in ("--extra-index-url", "--find-links"):
                self.add_source("links" if option == "--find-links" else "index", value, whole_line, beside)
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

    def _pytorch_wheel_as_pin(self, line: Line) -> Line:
        """Turn the URL of a wheel on PyTorch's index into a pin and a flavour.

        The matrix's records and any mirror can then serve the same wheel.
        """
        folder = line.file.rpartition("/")[0]
        if not (line.name and _is_pytorch_host(folder) and flavour_of_index(folder)):
            return line
        self.source_of("index", folder, line, self.root)
        return replace(line, file="")

    def source_of(self, kind: str, address: str, line: Line, beside: Path) -> str:
        """Return an address as a lock names it, and record any flavour of torch that it selects.

        `kind` is `index` or `links`. The result is empty for PyTorch's own index, since the matrix decides
        what is taken from there.
        """
        if path := path_of(address) or (None if "://" in address else Path(portable(address))):
            if kind == "index" or with_scheme_forgotten(address) != address:
                raise Unreadable("it is not an index URL", "Start it with https://, or use --find-links.")
            self.paths_read.update((beside / path, self.root / path))
            existing = (base / path for base in (beside, self.root) if os.path.exists(base / path))  # noqa: PTH110
            return f"links:{relative_to(next(existing, self.root / path), self.root)}"
        if not re.fullmatch(r"https?://[^\s/\[\]]+(/\S*)?|https?://\[[\w:]+\]\S*", address):
            raise Unreadable("it is not an index URL", "Give one that starts with https:// or http://.")
        self.urls.append(address)
        source = f"{kind}:{redacted(address)}"
        if flavour := flavour_of_index(address):
            self.flavours.append(FlavourLine(flavour, line))
            if kind == "index" and re.search(r"/(nightly|test)/[\w.]+/?$", address):
                self.nightly = source
        return "" if _is_pytorch_host(address) else source

    def add_source(self, kind: str, address: str, line: Line, beside: Path) -> None:
        """Add an extra index or a `--find-links` place for all packages."""
        if (source := self.source_of(kind, address, line, beside)) and source not in self.sources:
            self.sources.append(source)

    def set_index(self, url: str, line: Line) -> None:
        """Set the default index. PyTorch's index is never the default, since it lacks most packages."""
        if flavour_of_index(url) or _is_pytorch_host(url):
            self.add_source("index", url, line, self.root)
        else:
            self.index_url, self.own_index = url, self.source_of("index", url, line, self.root)


def _is_pytorch_host(url: str) -> bool:
    try:
        return (urlsplit(url).hostname or "").endswith(".pytorch.org")
    except ValueError:
        return False
