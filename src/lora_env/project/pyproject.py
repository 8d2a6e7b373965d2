"""A `pyproject.toml`: dependencies, extras, dependency groups, and uv's sources and indexes."""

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


def _by_name(table: Table) -> dict[str, str]:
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


class Pyproject:
    def __init__(self, path: Path, wanted: RequirementList) -> None:
        self._folder, self._wanted = path.parent, wanted
        self._shown = relative_to(path, wanted.root)
        self._text = read_text(path)
        wanted.paths_read.add(path)
        self._file = Table.parse(self._text, self._shown)
        self._project = self._file.table("project")
        self._uv = self._file.table("tool").table("uv")

    @property
    def python(self) -> str:
        return self._project.text("requires-python", "")

    @property
    def is_static(self) -> bool:
        """Whether it lists dependencies itself."""
        return bool(self._project.texts("dependencies") or "optional-dependencies" in self._project) and (
            "dependencies" not in self._project.texts("dynamic")
        )

    @property
    def is_built(self) -> bool:
        """Whether its build backend knows of dependencies that it does not list."""
        return "dependencies" in self._project.texts("dynamic") or "poetry" in self._file.table("tool")

    def add_all(self, extras: Collection[str], groups: Collection[str], *, dependencies: bool = True) -> None:
        lines = [*(self._dependencies(extras) if dependencies else ())]
        lines += [line for group in groups for line in self._group(group, ())]
        self._wanted.lines += self._without_itself(lines, set(extras))
        for key, override in (("constraint-dependencies", False), ("override-dependencies", True)):
            bounds = map(self._line, self._uv.texts(key))
            self._wanted.lines += [replace(line, constraint=True, override=override) for line in bounds]
        # uv also takes a span such as "7 days", with which the same inputs would not give the same lock.
        if str(self._uv.data.get("exclude-newer"))[:4].isdecimal():
            self._wanted.exclude_newer = cutoff_in(self._uv)
        self._add_indexes()
        self._add_sources({line.name for line in self._wanted.lines}, extras, groups)

    def add_sources_only(self, extras: Collection[str]) -> None:
        """For a folder that a list names, lest a dependency that it keeps beside it be sought on PyPI."""
        if "sources" in self._uv:
            known = set(extras) & _by_name(self._project.table("optional-dependencies")).keys()
            names = {line.name for line in self._dependencies(known)}
            self._add_sources(names if self.is_static else _by_name(self._uv.table("sources")), extras, ())

    def _origin(self, text: str) -> str:
        found = [at for mark in "\"'" if (at := self._text.find(f"{mark}{text}{mark}")) >= 0]
        return f"{self._shown}:{self._text.count(chr(10), 0, min(found)) + 1}" if found else self._shown

    def _line(self, text: str, *, editable: bool = False) -> Line:
        origin, wanted = self._origin(text), self._wanted
        try:
            filled = self._filled(text)
            wanted.urls += re.findall(r"https?://[^\s#;\"']+", filled)
            line = parse_line(filled, origin, wanted.root, self._folder, editable=editable)
        except Unreadable as error:
            raise UsageError(f"{origin}: cannot read {redacted(text)!r}: {error}", error.fix) from None
        wanted.paths_read.update(line.paths_tried)
        return line

    def _filled(self, text: str) -> str:
        try:
            return expanded(text.replace("${PROJECT_ROOT}", self._folder.resolve().as_posix()))
        except KeyError as unset:
            origin = self._origin(text)
            raise UsageError(f"{origin}: the variable {unset.args[0]} is not set", "Set it.") from None

    def _entry(self, table: Table, name: str, kind: str) -> str:
        if name not in (keys := _by_name(table)):
            fix = f"Choose from: {', '.join(table.data)}." if table.data else f"It has none: drop the {kind}."
            raise UsageError(f"{self._shown} has no {kind} named {name}", fix)
        return keys[name]

    def _extra(self, name: str) -> Iterator[Line]:
        table = self._project.table("optional-dependencies")
        return map(self._line, table.texts(self._entry(table, name, "extra")))

    def _dependencies(self, extras: Collection[str]) -> Iterator[Line]:
        yield from map(self._line, self._project.texts("dependencies"))
        for extra in extras:
            yield from self._extra(extra)

    def _group(self, name: str, parents: tuple[str, ...]) -> Iterator[Line]:
        table = self._file.table("dependency-groups")
        if name == "dev" and "dev-dependencies" in self._uv:
            yield from map(self._line, self._uv.texts("dev-dependencies"))
            if name not in table:
                return
        entries = table.data[key := self._entry(table, name, "group")]
        if name in parents or not isinstance(entries, list):
            table.fail(key, "includes itself" if name in parents else "must be a list")
        for entry in entries:
            if isinstance(entry, str):
                yield self._line(entry)
            elif isinstance(entry, dict) and isinstance(entry.get("include-group"), str):
                yield from self._group(canonicalize_name(entry["include-group"]), (*parents, name))
            else:
                table.fail(key, "may hold only requirements and include-group tables")

    def _without_itself(self, lines: list[Line], taken: set[str]) -> Iterator[Line]:
        """`trainer[gui]` inside trainer's own file stands for that extra's lines."""
        own = canonicalize_name(self._project.text("name", ""))
        for line in lines:
            if line.name != own or not own or line.is_direct:
                yield line
                continue
            for extra in sorted(line.extras - taken):
                for inner in self._without_itself([*self._extra(extra)], taken | {extra}):
                    both = line.marker and inner.marker and Marker(f"({line.marker}) and ({inner.marker})")
                    yield replace(inner, marker=both or line.marker or inner.marker)

    def _index(self, row: Table, marker: Marker | None = None) -> tuple[str, str, Line]:
        """Its kind, its address with the credentials of uv's variables, and a line that stands for it."""
        url, name = self._filled(row.text("url")), re.sub(r"\W", "_", row.text("name", "")).upper()
        line = Line(text=redacted(url), origin=self._origin(url), marker=marker)
        login = [os.environ.get(f"UV_INDEX_{name}_{part}", "") for part in ("USERNAME", "PASSWORD")]
        if any(login) and "@" not in url:
            url = url.replace("://", f"://{':'.join(quote(part, safe='') for part in login)}@", 1)
        return "links" if row.text("format", "") == "flat" else "index", url, line

    def _add_indexes(self) -> None:
        def add(kind: str, url: str, line: Line, *, default: bool = False) -> None:
            try:
                if default:
                    self._wanted.set_index(url, line)
                else:
                    self._wanted.add_source(kind, url, line, self._folder)
            except Unreadable as error:
                raise UsageError(f"{line.origin}: cannot read {line.text!r}: {error}", error.fix) from None

        for row in self._uv.tables("index"):
            if not row.flag("explicit"):
                add(*self._index(row), default=row.flag("default"))
        for key, kind in (("index-url", "index"), ("extra-index-url", "index"), ("find-links", "links")):
            for url in map(self._filled, self._uv.texts(key)):
                add(kind, url, Line(text=redacted(url), origin=self._origin(url)), default=key == "index-url")

    def _add_sources(self, names: Collection[str], extras: Collection[str], groups: Collection[str]) -> None:
        """Each as a constraint: it says where a package comes from, and does not ask for it."""
        sources = self._uv.table("sources")
        for name, key in _by_name(sources).items():
            rows = sources.tables(key) if isinstance(sources.data[key], list) else [sources.table(key)]
            for row in rows if name in names else ():
                chosen = {"extra": extras, "group": groups}
                if all(canonicalize_name(row.text(k)) in chosen[k] for k in chosen if k in row):
                    marker = row.parsed("marker", Marker) if "marker" in row else None
                    line = replace(self._source(name, row, marker), name=name, marker=marker, constraint=True)
                    self._wanted.lines.append(line)

    def _source(self, name: str, row: Table, marker: Marker | None) -> Line:
        if "index" in row:
            indexes = {index.text("name", ""): index for index in self._uv.tables("index")}
            kind, url, line = self._index(indexes[row.choice("index", indexes)], marker)
            try:
                return replace(line, source=self._wanted.source_of(kind, url, line, self._folder))
            except Unreadable as error:
                row.fail("index", f"names an index that cannot be used: {error}")
        inside = f"#subdirectory={row.text('subdirectory')}" if "subdirectory" in row else ""
        if "git" in row:
            ref = next((f"@{row.text(key)}" for key in ("rev", "tag", "branch") if key in row), "")
            place = f"git+{row.text('git').removeprefix('git+')}{ref}{inside}"
        elif "url" in row:
            place = row.text("url") + inside
        else:
            path = self._member(name, row) if row.flag("workspace") else self._folder / row.text("path")
            place = f"./{relative_to(path, self._wanted.root)}"
        line = self._line(place, editable=row.flag("editable", row.flag("workspace")))
        return replace(line, origin=f"{self._shown}, the source of {name}")

    def _member(self, name: str, row: Table) -> Path:
        for pattern in self._uv.table("workspace").texts("members"):
            folders, listed = _matching_folders(self._folder, pattern)
            files = sorted(folder / "pyproject.toml" for folder in folders)
            self._wanted.paths_read.update(listed, files)
            for path in filter(os.path.isfile, files):
                if canonicalize_name(Table.read(path).table("project").text("name", "")) == name:
                    return path.parent
        return row.fail("workspace", f"is true, but no member of the workspace is named {name}")
