"""This module reads a `pyproject.toml`: dependencies, extras, groups, and uv's sources and indexes."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import quote

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from lora_env.credentials import expanded, redacted
from lora_env.errors import UsageError
from lora_env.files import read_text, relative_to
from lora_env.project.lines import Line, Unreadable, parse_line
from lora_env.project.requirements import RequirementList
from lora_env.project.settings import cutoff_in
from lora_env.tables import Table
from lora_env.values import replace


def _keys_by_name(table: Table) -> dict[str, str]:
    """Map the normalised form of each key of a table to the key as it was written."""
    return {canonicalize_name(key): key for key in table.data}


def _matching_folders(base: Path, pattern: str) -> tuple[list[Path], list[Path]]:
    """Return the folders that a glob pattern names, and the folders that were listed to find them."""
    folders, listed = [base], []
    for part in Path(pattern.lstrip("/")).parts:
        if not re.search(r"[*?[]", part):
            folders = [folder / part for folder in folders]
            continue
        listed += folders
        folders = [match for folder in folders for match in folder.glob(part) if match.is_dir()]
        if part == "**":
            listed += folders
    return folders, listed


def project_scripts(root: Path) -> dict[str, str]:
    """Return the `[project.scripts]` of the project in `root`: each command with its `module:function`."""
    if not (root / "pyproject.toml").is_file():
        return {}
    scripts = Table.read(root / "pyproject.toml").table("project").table("scripts")
    return {command: scripts.text(command) for command in scripts.data}


class Pyproject:
    """One `pyproject.toml`, whose `add_` methods put what it declares into a requirement list."""

    def __init__(self, path: Path, requirements: RequirementList) -> None:
        self._folder, self._requirements = path.parent, requirements
        self._shown = relative_to(path, requirements.root)
        self._text = read_text(path)
        requirements.paths_read.add(path)
        self._file = Table.parse(self._text, self._shown)
        self._project = self._file.table("project")
        self._uv = self._file.table("tool").table("uv")

    @property
    def python(self) -> str:
        """Return the project's `requires-python`, or an empty string."""
        return self._project.text("requires-python", "")

    @property
    def name(self) -> str:
        """Return the project's normalised name, or an empty string."""
        return canonicalize_name(self._project.text("name", ""))

    @property
    def version(self) -> str:
        """Return the project's version if the file states it, or else an empty string."""
        return self._project.text("version", "")

    @property
    def is_package(self) -> bool:
        """Return whether the project is itself meant to be installed, by the rule that uv has."""
        return bool(self.name) and self._uv.flag("package", "build-system" in self._file)

    @property
    def extras(self) -> tuple[str, ...] | None:
        """Return the names of the project's extras, or None if only its build can tell them."""
        if "project" not in self._file or "optional-dependencies" in self._project.texts("dynamic"):
            return None
        return tuple(_keys_by_name(self._project.table("optional-dependencies")))

    @property
    def is_static(self) -> bool:
        """Return whether the file lists the project's dependencies itself."""
        return bool(self._project.texts("dependencies") or "optional-dependencies" in self._project) and (
            "dependencies" not in self._project.texts("dynamic")
        )

    @property
    def is_built(self) -> bool:
        """Return whether the project must be built to learn its dependencies."""
        return "dependencies" in self._project.texts("dynamic") or "poetry" in self._file.table("tool")

    def add_all(self, extras: Collection[str], groups: Collection[str], *, dependencies: bool = True) -> None:
        """Add the dependencies, these extras and groups, and the settings in `[tool.uv]`."""
        lines = [*(self._dependencies(extras) if dependencies else ())]
        lines += [line for group in groups for line in self._group(group, ())]
        self._requirements.lines += self._expand_own_extras(lines, set(extras))
        for key, override in (("constraint-dependencies", False), ("override-dependencies", True)):
            bounds = map(self._line, self._uv.texts(key))
            self._requirements.lines += [replace(line, constraint=True, override=override) for line in bounds]
        # uv also takes a span such as "7 days". That is ignored, since the lock would change from day to day.
        if str(self._uv.data.get("exclude-newer"))[:4].isdecimal():
            self._requirements.exclude_newer = cutoff_in(self._uv)
        self._add_indexes()
        self._add_sources({line.name for line in self._requirements.lines}, extras, groups)

    def add_sources_only(self, extras: Collection[str]) -> None:
        """Add only the uv sources of the dependencies, for a project that a list names.

        Without them, a dependency that the project keeps in a folder beside it would be looked for on PyPI.
        """
        if "sources" in self._uv:
            known = set(extras) & _keys_by_name(self._project.table("optional-dependencies")).keys()
            names = {line.name for line in self._dependencies(known)}
            self._add_sources(
                names if self.is_static else _keys_by_name(self._uv.table("sources")), extras, ()
            )

    def _origin(self, text: str) -> str:
        """Return the file's name and the number of the first line that holds `text` in quotes."""
        positions = [at for mark in "\"'" if (at := self._text.find(f"{mark}{text}{mark}")) >= 0]
        return (
            f"{self._shown}:{self._text.count(chr(10), 0, min(positions)) + 1}" if positions else self._shown
        )

    def _line(self, text: str, *, editable: bool = False) -> Line:
        """Parse one requirement of this file. Raise UsageError with its position if that fails."""
        origin, requirements = self._origin(text), self._requirements
        try:
            filled = self._expanded(text)
            requirements.urls += re.findall(r"https?://[^\s#;\"']+", filled)
            line = parse_line(filled, origin, requirements.root, self._folder, editable=editable)
        except Unreadable as error:
            raise UsageError(f"{origin}: cannot read {redacted(text)!r}: {error}", error.fix) from None
        requirements.paths_read.update(line.paths_tried)
        return line

    def _expanded(self, text: str) -> str:
        """Return `text` with `${PROJECT_ROOT}` and environment variables filled in."""
        try:
            return expanded(text.replace("${PROJECT_ROOT}", self._folder.resolve().as_posix()))
        except KeyError as unset:
            origin = self._origin(text)
            raise UsageError(
                f"{origin}: the variable {unset.args[0]} is not set", "Set that environment variable."
            ) from None

    def _key_of(self, table: Table, name: str, kind: str) -> str:
        """Return the key of an extra or a group as it was written. Raise UsageError if there is none."""
        if name not in (keys := _keys_by_name(table)):
            fix = f"Choose from: {', '.join(table.data)}." if table.data else f"It has none: drop the {kind}."
            raise UsageError(f"{self._shown} has no {kind} named {name}", fix)
        return keys[name]

    def _extra(self, name: str) -> Iterator[Line]:
        table = self._project.table("optional-dependencies")
        return map(self._line, table.texts(self._key_of(table, name, "extra")))

    def _dependencies(self, extras: Collection[str]) -> Iterator[Line]:
        yield from map(self._line, self._project.texts("dependencies"))
        for extra in extras:
            yield from self._extra(extra)

    def _group(self, name: str, parents: tuple[str, ...]) -> Iterator[Line]:
        """Yield a dependency group's requirements. `parents` are the groups that include this one."""
        table = self._file.table("dependency-groups")
        if name == "dev" and "dev-dependencies" in self._uv:
            yield from map(self._line, self._uv.texts("dev-dependencies"))
            if name not in table:
                return
        entries = table.data[key := self._key_of(table, name, "group")]
        if name in parents or not isinstance(entries, list):
            table.fail(key, "includes itself" if name in parents else "must be a list")
        for entry in entries:
            if isinstance(entry, str):
                yield self._line(entry)
            elif isinstance(entry, dict) and isinstance(entry.get("include-group"), str):
                yield from self._group(canonicalize_name(entry["include-group"]), (*parents, name))
            else:
                table.fail(key, "may hold only requirements and include-group tables")

    def _expand_own_extras(self, lines: list[Line], taken: set[str]) -> Iterator[Line]:
        """Replace each reference to the project itself, such as `trainer[gui]`, with that extra's lines."""
        own = self.name
        for line in lines:
            if line.name != own or not own or line.is_direct:
                yield line
                continue
            for extra in sorted(line.extras - taken):
                for inner in self._expand_own_extras([*self._extra(extra)], taken | {extra}):
                    both = line.marker and inner.marker and Marker(f"({line.marker}) and ({inner.marker})")
                    yield replace(inner, marker=both or line.marker or inner.marker)

    def _index(self, row: Table, marker: Marker | None = None) -> tuple[str, str, Line]:
        """Return a uv index's kind, its URL with the login from uv's variables, and a line for messages."""
        url, name = self._expanded(row.text("url")), re.sub(r"\W", "_", row.text("name", "")).upper()
        line = Line(text=redacted(url), origin=self._origin(url), marker=marker)
        login = [os.environ.get(f"UV_INDEX_{name}_{part}", "") for part in ("USERNAME", "PASSWORD")]
        if any(login) and "@" not in url:
            url = url.replace("://", f"://{':'.join(quote(part, safe='') for part in login)}@", 1)
        return "links" if row.text("format", "") == "flat" else "index", url, line

    def _add_indexes(self) -> None:
        """Add uv's indexes and `find-links`, except the indexes that only a source may use."""

        def add(kind: str, url: str, line: Line, *, default: bool = False) -> None:
            try:
                if default:
                    self._requirements.set_index(url, line)
                else:
                    self._requirements.add_source(kind, url, line, self._folder)
            except Unreadable as error:
                raise UsageError(f"{line.origin}: cannot read {line.text!r}: {error}", error.fix) from None

        for row in self._uv.tables("index"):
            if not row.flag("explicit"):
                add(*self._index(row), default=row.flag("default"))
        for key, kind in (("index-url", "index"), ("extra-index-url", "index"), ("find-links", "links")):
            for url in map(self._expanded, self._uv.texts(key)):
                add(kind, url, Line(text=redacted(url), origin=self._origin(url)), default=key == "index-url")

    def _add_sources(self, names: Collection[str], extras: Collection[str], groups: Collection[str]) -> None:
        """Add the uv sources of these packages.

        Each is a constraint, because it says where a package comes from and does not ask for the package.
        """
        sources = self._uv.table("sources")
        for name, key in _keys_by_name(sources).items():
            rows = sources.tables(key) if isinstance(sources.data[key], list) else [sources.table(key)]
            for row in rows if name in names else ():
                chosen = {"extra": extras, "group": groups}
                if all(canonicalize_name(row.text(k)) in chosen[k] for k in chosen if k in row):
                    marker = row.parsed("marker", Marker) if "marker" in row else None
                    line = replace(self._source(name, row, marker), name=name, marker=marker, constraint=True)
                    self._requirements.lines.append(line)

    def _source(self, name: str, row: Table, marker: Marker | None) -> Line:
        """Return the line for one uv source: an index, a repository, a URL or a folder."""
        if "index" in row:
            indexes = {index.text("name", ""): index for index in self._uv.tables("index")}
            kind, url, line = self._index(indexes[row.choice("index", indexes)], marker)
            try:
                return replace(line, source=self._requirements.source_of(kind, url, line, self._folder))
            except Unreadable as error:
                row.fail("index", f"names an index that cannot be used: {error}")
        inside = f"#subdirectory={row.text('subdirectory')}" if "subdirectory" in row else ""
        if "git" in row:
            ref = next((f"@{row.text(key)}" for key in ("rev", "tag", "branch") if key in row), "")
            place = f"git+{row.text('git').removeprefix('git+')}{ref}{inside}"
        elif "url" in row:
            place = row.text("url") + inside
        else:
            path = (
                self._workspace_member(name, row)
                if row.flag("workspace")
                else self._folder / row.text("path")
            )
            place = f"./{relative_to(path, self._requirements.root)}"
        line = self._line(place, editable=row.flag("editable", row.flag("workspace")))
        return replace(line, origin=f"{self._shown}, the source of {name}")

    def _workspace_member(self, name: str, row: Table) -> Path:
        """Return the folder of the workspace member with this name."""
        for pattern in self._uv.table("workspace").texts("members"):
            folders, listed = _matching_folders(self._folder, pattern)
            files = sorted(folder / "pyproject.toml" for folder in folders)
            self._requirements.paths_read.update(listed, files)
            for path in filter(os.path.isfile, files):
                if canonicalize_name(Table.read(path).table("project").text("name", "")) == name:
                    return path.parent
        return row.fail("workspace", f"is true, but no member of the workspace is named {name}")
