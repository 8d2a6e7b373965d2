"""This module parses one requirement, written as a name, a path, a URL or a git address."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from lora_env.credentials import redacted
from lora_env.files import path_of, relative_to
from lora_env.values import Struct, field, replace

COMMAND_LINE = "command line"
"""This is the `origin` of a requirement that was given as an argument."""
PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tgz", ".tar.bz2")
_EXTRAS = r"(?:\[(?P<extras>[\w\s,.-]*)\])?"
_NAME_AT = re.compile(rf"(?P<name>[A-Za-z0-9][\w.-]*)\s*{_EXTRAS}\s*@\s*(?P<place>.+)")
_PLACE = rf"(?P<place>.+?){_EXTRAS}"
_IS_PATH = re.compile(r"[.~/\\]|[A-Za-z]:[/\\]|[\w.-]+[/\\]")
_IS_URL = re.compile(r"[a-z+]+://|file:|git\+")


class Unreadable(Exception):
    """A line cannot be parsed. The caller adds where the line stands, and raises a UsageError."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem)
        self.fix = fix


class Repository(Struct, frozen=True):
    """A git repository, with the branch, tag or commit that was asked for."""

    url: str
    ref: str = ""


class Line(Struct, frozen=True, kw_only=True):
    """One requirement or constraint, with where it was written so that messages can point at it."""

    text: str
    origin: str
    """Where the line was written, for messages, such as `requirements.txt:3`."""
    name: str = ""
    """The package's name. It may be empty for a folder, an archive or a repository."""
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    marker: Marker | None = None
    folder: Path | None = None
    editable: bool = False
    file: str = ""
    """The URL of a wheel or an archive, or its path from the project's folder."""
    git: Repository | None = None
    subdirectory: str = ""
    source: str = ""
    """An `index:` or `links:` source that serves this package alone."""
    constraint: bool = False
    """This is true if the line limits a package without asking for it to be installed."""
    override: bool = False
    """This is true if the line replaces what other packages require of this package."""
    layer: int = 0
    """The number of the `--override` list that holds the line, from 1. A later list wins over an earlier."""
    is_addition: bool = False
    """This is true if the user has added the line on top of the project's lists."""
    no_deps: bool = False
    hashes: frozenset[str] = frozenset()
    paths_tried: tuple[Path, ...] = ()
    """The files that were looked for to find the local project or archive that the line names."""

    @property
    def is_direct(self) -> bool:
        """Return whether the line names a folder, a file or a repository, and so needs no index."""
        return bool(self.folder or self.file or self.git)


def unquoted(text: str) -> str:
    """Return `text` without the quotes around its first part."""
    return re.sub(r"""^(["'])(.*)\1""", r"\2", text.strip())


def portable(path: str) -> str:
    """Return a path with forward slashes and `~` expanded, so that a list from Windows works anywhere."""
    return os.path.expanduser(path.replace("\\", "/"))  # noqa: PTH111


def names_a_place(text: str) -> bool:
    """Return whether `text` is a path or a URL, with or without `name @` before it."""
    bare = text.partition(";")[0].strip()
    return bool(
        _IS_URL.match(text) or _IS_PATH.match(text) or _NAME_AT.fullmatch(bare) or bare.endswith(_ARCHIVES)
    )


def parse_line(text: str, origin: str, root: Path, beside: Path, *, editable: bool = False) -> Line:
    """Parse one requirement, or raise Unreadable. The result's addresses hold no credentials.

    `root` is the project's folder, and `beside` is the folder of the file that holds the line.
    """
    line = Line(text=redacted(text), origin=origin)
    text = unquoted(text)
    try:
        if editable or names_a_place(text):
            return _parse_direct(replace(line, editable=editable), text, root, beside)
        if text.endswith((".txt", ".toml")):
            raise Unreadable("it is a file's name, not a package's", "Pass a requirement list with -r.")
        requirement = Requirement(text)
    except (ValueError, RecursionError) as error:
        fix = "Write it as pip takes it, such as torch==2.5.1."
        raise Unreadable(str(error).partition("\n")[0], fix) from None
    return replace(
        line,
        name=canonicalize_name(requirement.name),
        specifier=requirement.specifier,
        extras=frozenset(map(canonicalize_name, requirement.extras)),
        marker=requirement.marker,
    )


def _extras(text: str | None) -> frozenset[str]:
    return frozenset(map(canonicalize_name, re.findall(r"[\w.-]+", text or "")))


def _parse_direct(line: Line, text: str, root: Path, beside: Path) -> Line:
    """Fill in `line` from a requirement that names a path, a URL or a git address."""
    place, *marker = re.split(
        r"\s*;\s*(?=[\s(]*(?:\w+\s*[<>=!~]|\w+\s+(?:not|in)\b|[\"']))", text, maxsplit=1
    )
    line = replace(line, marker=Marker(marker[0]) if marker else None)
    if not _IS_URL.match(place) and (named := _NAME_AT.fullmatch(place)):
        line = replace(line, name=canonicalize_name(named["name"]), extras=_extras(named["extras"]))
        place = named["place"]
    if not (parts := re.fullmatch(_PLACE, place.strip())):
        raise Unreadable("it names no folder", "Write the project's folder, as in `-e .`.")
    line, place = replace(line, extras=line.extras | _extras(parts["extras"])), unquoted(parts["place"])
    if not _IS_URL.match(place):
        return _with_local_path(line, portable(place), root, beside)

    url, _, fragment = place.partition("#")
    options = {key: values[0] for key, values in parse_qs(fragment).items()}
    subdirectory = options.get("subdirectory", "").strip("/")
    if ":" in subdirectory or ".." in re.split(r"[/\\]", subdirectory):
        raise Unreadable(
            "its subdirectory lies outside the project", "Give `subdirectory=` a path without `..`."
        )
    egg = re.match(r"[A-Za-z0-9][\w.-]*", options.get("egg", ""))
    line = replace(line, name=line.name or (canonicalize_name(egg[0]) if egg else ""))
    if path := path_of(url):
        return _with_local_path(line, str(path / subdirectory), root, beside)
    line = replace(line, subdirectory=subdirectory, editable=False)
    if url.startswith(("git+", "git://")):
        return replace(line, git=_parse_repository(url.removeprefix("git+")))
    if not url.startswith(("https://", "http://")) or re.search(r"\s", url):
        raise Unreadable("its address is not supported", "Use an https://, git+ or file: address.")
    hashes = frozenset([options["sha256"].lower()] if "sha256" in options else [])
    return _with_file(replace(line, hashes=hashes), redacted(url), unquote(urlsplit(url).path))


def _parse_repository(url: str) -> Repository:
    """Parse a git address, refusing any that git could take for an option or a command."""
    if short := re.fullmatch(r"([\w.-]+@[\w.-]+):(?!//)(.+)", url):
        url = f"ssh://{short[1]}/{short[2]}"
    parts = urlsplit(url.replace(" ", "%20"))
    path, _, ref = parts.path.partition("@")
    if parts.scheme not in ("https", "http", "ssh", "git", "file") or parts.netloc.startswith("-"):
        raise Unreadable("its git address is not supported", "Use git+https://, git+ssh:// or git+file://.")
    if ref and not re.fullmatch(r"\w[\w./+@-]*", ref := unquote(ref)):
        raise Unreadable(f"{ref!r} is not a branch, a tag or a commit", "Correct the part after the @.")
    return Repository(redacted(f"{parts.scheme}://{parts.netloc}{path.rstrip('/')}"), ref)


def _with_file(line: Line, address: str, path: str) -> Line:
    """Return `line` pointing at a wheel or an archive.

    A wheel's name gives its package and version, so a mismatch can be refused without any request.
    """
    if not path.endswith(".whl"):
        return replace(line, file=address)
    name, version, _, _ = parse_wheel_filename(path.rpartition("/")[2])
    if line.name not in ("", name):
        raise Unreadable(f"the wheel is one of {name}, not {line.name}", "Correct the name or the address.")
    return replace(line, file=address, name=name, specifier=SpecifierSet(f"=={version}"))


def _with_local_path(line: Line, text: str, root: Path, beside: Path) -> Line:
    """Return `line` pointing at the local project or archive that `text` names.

    The path is taken from the project's folder, as pip takes it from the working folder. If nothing is there,
    it is taken from the list's own folder, so that a list also works when run from elsewhere.
    """
    # os.path is used because pathlib raises for a name that no file can have.
    for base in (root, beside):
        path = Path(os.path.normpath(base / text))
        build_files = [path / name for name in PROJECT_FILES[:2]]
        line = replace(line, paths_tried=(*line.paths_tried, *build_files))
        if any(map(os.path.isfile, build_files)):
            return replace(line, folder=path)
        if path.name.endswith(_ARCHIVES):
            line = replace(line, paths_tried=(*line.paths_tried, path))
            if os.path.isfile(path):  # noqa: PTH113
                return _with_file(replace(line, editable=False), relative_to(path, root), path.name)
    if text.endswith(_ARCHIVES):
        raise Unreadable("it names no file that exists", "Correct the path.")
    fix = "Correct the path. If it is a git submodule, run `git submodule update --init`."
    raise Unreadable("it names no folder with a pyproject.toml or setup.py", fix)
