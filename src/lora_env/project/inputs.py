"""What to lock: the packages and lists that were named, or else the ones that the folder offers."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from lora_env.errors import UsageError
from lora_env.files import relative_to, shipped
from lora_env.matrix.flavours import Flavour
from lora_env.matrix.load import Matrix, load_matrix
from lora_env.project.layouts import find_layout, in_layout, in_settings, layout_of
from lora_env.project.lines import COMMAND_LINE, Line
from lora_env.project.local import file_digest, folder_digest, folder_paths, links_digest, links_paths
from lora_env.project.pyproject import Pyproject
from lora_env.project.requirements import RequirementList
from lora_env.project.settings import Lists, Settings
from lora_env.tables import Table
from lora_env.target import Target
from lora_env.values import Struct, asdict, replace

DEFAULT_PRESET = "default"
PYPROJECT = "pyproject.toml"


class NoListError(UsageError):
    """The folder has lists, and nothing says which is meant."""


class InputOptions(Struct, frozen=True, kw_only=True):
    """The part of a `lock` command that says what to lock. A lock keeps it, to tell when it is stale."""

    packages: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    preset: str = ""
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    pre: bool = False
    no_torchvision: bool = False
    allow_source_build: tuple[str, ...] = ()
    no_build: bool = False
    exclude_newer: str = ""
    loosen: bool = False

    @property
    def names_lists(self) -> bool:
        return bool(self.packages or self.requirements or self.preset)


class Inputs(Struct, frozen=True, kw_only=True, dict=True):
    recipe: InputOptions
    wanted: RequirementList
    description: str
    adds_torchvision: bool
    allow_source_build: frozenset[str]
    preset_only: bool
    """The folder has no list of its own."""
    python_is_binding: bool = False
    """The requirements are those of the project that gives `requires-python`."""
    no_build: bool = False
    exclude_newer: str = ""
    loosen: bool = False
    note: str = ""
    """What a preset cannot bring."""
    chosen_by: frozenset[Path] = frozenset()
    """The paths that decided that these lists are meant: a layout's files, and the other candidate lists."""

    @cached_property
    def paths_read(self) -> tuple[Path, ...]:
        """Return the absolute path of every file and folder on which these inputs and their digest depend.

        These are the files that were read or looked for, so some do not exist, and the folders that were
        listed. While none of them changes, the same options and settings give the same inputs.
        """
        paths = {*self.chosen_by, *self.wanted.paths_read}
        for folder in {line.folder for line in self.wanted.lines if line.folder}:
            paths.update(folder_paths(folder))
        for links in self._local_links():
            paths.update(links_paths(links))
        return tuple(sorted({path.absolute() for path in paths}))

    def _local_links(self) -> list[Path]:
        """Return the `--find-links` folders and pages that are on this machine."""
        wanted = self.wanted
        return [
            wanted.root / source.removeprefix("links:")
            for source in (*wanted.sources, *sorted({line.source for line in wanted.lines}))
            if source.startswith("links:") and "://" not in source
        ]

    @cached_property
    def digest(self) -> str:
        """Changes with what is asked for, but not with comments, order, line ends or a mirror."""
        wanted = self.wanted
        facts: list[object] = [
            sorted({self._describe(line) for line in wanted.lines}),
            [str(wanted.flavour), wanted.pre, self.adds_torchvision],
            [sorted(names) for names in (wanted.no_binary, wanted.only_binary, self.allow_source_build)],
        ]
        by_marker = sorted({f"{n.flavour};{n.line.marker}" for n in wanted.flavours if n.line.marker})
        python = wanted.python if self.python_is_binding else ""
        rarer = [wanted.sources, wanted.no_index, by_marker, python]
        rarer += [wanted.own_index, self.no_build, self.exclude_newer, self.loosen]
        rarer += map(links_digest, self._local_links())
        return hashlib.sha256(json.dumps(facts + (rarer if any(rarer) else [])).encode()).hexdigest()

    def _describe(self, line: Line) -> str:
        parts = [line.name, str(line.specifier), sorted(line.extras), str(line.marker), line.constraint]
        if line.folder:
            parts += [relative_to(line.folder, self.wanted.root), line.editable, folder_digest(line.folder)]
        if line.file and "://" not in line.file:
            parts.append(file_digest(self.wanted.root / line.file))
        git = [line.git.url, line.git.ref] if line.git else []
        rarer = [line.file, git, line.subdirectory, line.source, line.override, line.no_deps]
        return json.dumps([*parts, sorted(line.hashes), *(rarer if any(rarer) else [])])


def gather(root: Path, recipe: InputOptions, settings: Settings, target: Target | None = None) -> Inputs:
    return alternatives(root, recipe, settings, target)[0]


def alternatives(
    root: Path, recipe: InputOptions, settings: Settings, target: Target | None, matrix: Matrix | None = None
) -> list[Inputs]:
    """Several if the project has lists for this kind of target that differ in their flavour of torch."""
    if recipe.names_lists:
        named = Lists(requirements=recipe.requirements, packages=recipe.packages, preset=recipe.preset)
        return [_gather(root, recipe, settings, named, COMMAND_LINE)]
    shared = Lists(**{key: getattr(settings, key) for key in asdict(Lists())})
    if target and any(lists != Lists() for lists in settings.target_lists):
        entries = in_settings(settings, target, (matrix or load_matrix()).gpus)
        if not entries and not any(lists == Lists() for lists in settings.target_lists):
            raise UsageError(
                f"no entry of `targets` in {settings.origin} names the lists for {target} ({target.backend})",
                "Add one, or name the lists with -r.",
            )
        return _as_alternatives(
            [_gather(root, recipe, settings, shared + own, settings.origin) for own in entries or [Lists()]]
        )
    uses_project = recipe.extras or recipe.groups or shared != Lists()
    layout, layout_paths = find_layout(root) if target and not uses_project else (None, [])
    if layout and target and (entries := in_layout(layout, root, target)):
        choices = [_gather(root, recipe, settings, own, f"the {layout.name} layout") for own in entries]
    else:
        choices = [_gather(root, recipe, settings, shared, settings.origin)]
    return _as_alternatives(choices, layout_paths)


def _as_alternatives(choices: list[Inputs], layout_paths: Iterable[Path] = ()) -> list[Inputs]:
    """Make each choice depend on the lists of all, since a change to any list can change which one wins."""
    paths = frozenset(layout_paths).union(*(inputs.wanted.paths_read for inputs in choices))
    return [replace(inputs, chosen_by=paths) for inputs in choices]


def offers_no_list(root: Path, settings: Settings) -> bool:
    """Whether every target would get the default preset."""
    if any(lists != Lists() for lists in settings.target_lists) or layout_of(root):
        return False
    return gather(root, InputOptions(), settings).preset_only


def best_of(choices: list[Inputs], fitness: Callable[[Flavour], int]) -> Inputs:
    """The first whose flavour serves the target as well as any."""
    if len(choices) == 1:
        return choices[0]
    return max(choices, key=lambda one: fitness(one.wanted.flavour) if one.wanted.flavour else 1)


def other_lists(root: Path) -> list[str]:
    names = (
        relative_to(path, root) for pattern in ("*.*", "requirements/*.*") for path in root.glob(pattern)
    )
    return sorted(name for name in names if "requirements" in name.lower() and name.endswith((".txt", ".in")))


def lists_of_the_folder(root: Path, lists: Lists, project: Pyproject | None) -> Lists:
    if (root / "requirements.txt").exists() and not (lists.extras or lists.groups):
        return replace(lists, requirements=("requirements.txt",))
    is_built = (root / "setup.py").is_file() or (project and project.is_built)
    if project and (project.is_static or ((lists.extras or lists.groups) and not is_built)):
        return replace(lists, requirements=(PYPROJECT,))
    if is_built:
        return replace(lists, packages=(f"-e .[{','.join(lists.extras)}]",), extras=())
    # A folder with lists of other names has needs of its own, which the preset would not meet.
    if others := other_lists(root):
        raise NoListError(
            f"there is no requirements.txt, but there is {', '.join(others)}",
            f"Name the ones to lock, as in `-r {others[0]}`, or pass `--preset {DEFAULT_PRESET}`.",
        )
    return replace(lists, preset=DEFAULT_PRESET)


def _gather(root: Path, recipe: InputOptions, settings: Settings, lists: Lists, origin: str) -> Inputs:
    wanted = RequirementList(root, pre=recipe.pre)
    lists += Lists(extras=recipe.extras, groups=recipe.groups)
    is_own = origin != COMMAND_LINE or lists.extras or lists.groups
    project = Pyproject(root / PYPROJECT, wanted) if is_own and (root / PYPROJECT).is_file() else None
    if is_own:
        wanted.paths_read.add(root / PYPROJECT)
    if not (lists.requirements or lists.packages or lists.preset):
        wanted.paths_read.update((root / "requirements.txt", root / "setup.py"))
        lists, origin = lists_of_the_folder(root, lists, project), "the project in this folder"
        if lists.preset:  # The preset is taken only if `other_lists` finds nothing in these folders.
            wanted.paths_read.update((root, root / "requirements"))
    wanted.python = project.python if project else ""

    note = _add_preset(wanted, lists.preset) if lists.preset else ""
    projects = [file for file in lists.requirements if Path(file).name == PYPROJECT]
    for file in lists.requirements:
        if file in projects:
            named = Pyproject(root / file, wanted)
            named.add_all(lists.extras, lists.groups)
            wanted.python = named.python
        else:
            wanted.add_file(root / file)
    if (lists.extras or lists.groups) and not projects:
        if not project:
            raise UsageError(f"extras and groups come from a {PYPROJECT}, and there is none", "Drop them.")
        project.add_all(lists.extras, lists.groups, dependencies=bool(lists.extras))
    for package in lists.packages:
        wanted.add(package, origin)
    for file in (*recipe.constraints, *settings.constraints):
        wanted.add_file(root / file, constraint=True)
    _add_sources_of_folders(wanted)
    wanted.index_url = settings.index_url or wanted.index_url

    parts = [*([f"the {lists.preset} preset"] if lists.preset else []), *lists.requirements]
    if lists.packages:
        parts.append("the command line" if origin == COMMAND_LINE else origin)
    if all(line.constraint for line in wanted.lines):
        raise UsageError(
            f"there are no requirements in {' and '.join(parts)}", "Name a package or another list."
        )
    from_file = bool(lists.requirements or (lists.packages and origin != COMMAND_LINE))
    return Inputs(
        recipe=recipe,
        wanted=wanted,
        description=" and ".join(parts),
        adds_torchvision=from_file and settings.torchvision and not recipe.no_torchvision,
        allow_source_build=frozenset(
            (*recipe.allow_source_build, *settings.allow_source_build, *wanted.builds_with_torch)
        ),
        preset_only=lists.preset == DEFAULT_PRESET and len(parts) == 1,
        python_is_binding=bool(projects),
        no_build=recipe.no_build or settings.no_build,
        exclude_newer=recipe.exclude_newer or settings.exclude_newer or wanted.exclude_newer,
        loosen=recipe.loosen or settings.loosen,
        note=note,
    )


def _add_sources_of_folders(wanted: RequirementList) -> None:
    seen = set()
    for line in wanted.lines:  # It grows, since a source may be another folder.
        if line.folder and line.folder not in seen and (line.folder / PYPROJECT).is_file():
            seen.add(line.folder)
            Pyproject(line.folder / PYPROJECT, wanted).add_sources_only(line.extras)


def _add_preset(wanted: RequirementList, name: str) -> str:
    path = shipped("matrices") / "presets.toml"
    wanted.paths_read.add(path)
    file = Table.read(path)
    presets = file.table("presets")
    if name not in presets:
        raise UsageError(f"there is no preset {name!r}", f"Choose one of: {', '.join(presets.data)}.")
    for text in presets.texts(name):
        wanted.add(text, f"preset {name}")
    return file.table("notes").text(name, "")
