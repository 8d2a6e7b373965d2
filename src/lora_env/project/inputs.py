"""This module decides what to lock: the packages and lists that were named, or else the folder's own."""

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
    """The folder has requirement lists with unusual names, and nothing says which of them to lock."""


class InputOptions(Struct, frozen=True, kw_only=True):
    """The options of `lock` that say what to lock. A lock records them, so that they can be read again."""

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
        """Return whether the options name packages, lists or a preset, which replace the project's own."""
        return bool(self.packages or self.requirements or self.preset)


class Inputs(Struct, frozen=True, kw_only=True, dict=True):
    """Everything that a lock is asked to satisfy, read from the options, the settings and the lists."""

    recipe: InputOptions
    """The options from which these inputs were read."""
    wanted: RequirementList
    """The requirements, constraints and sources."""
    description: str
    """Where the requirements came from, in words for the user."""
    adds_torchvision: bool
    """This is true if torchvision may be added beside torch, which trainers' lists often take for granted."""
    allow_source_build: frozenset[str]
    preset_only: bool
    """This is true if the default preset is all that was asked for, as in a folder with no list."""
    python_is_binding: bool = False
    """This is true if the requirements come from the pyproject.toml that gives `requires-python`."""
    no_build: bool = False
    exclude_newer: str = ""
    loosen: bool = False
    note: str = ""
    """A caveat about the preset, such as what it cannot install."""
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
        """Return a digest of what is asked for, by which a stale lock is noticed.

        Comments, the order of requirements, line ends and the choice of a mirror do not change it. Locks
        record it, so the way in which it is computed must not change.
        """
        wanted = self.wanted
        facts: list[object] = [
            sorted({self._describe(line) for line in wanted.lines}),
            [str(wanted.flavour), wanted.pre, self.adds_torchvision],
            [sorted(names) for names in (wanted.no_binary, wanted.only_binary, self.allow_source_build)],
        ]
        by_marker = sorted(
            {f"{named.flavour};{named.line.marker}" for named in wanted.flavours if named.line.marker}
        )
        python = wanted.python if self.python_is_binding else ""
        # These count only if one of them is set, so that the digests in existing locks stay valid.
        optional = [wanted.sources, wanted.no_index, by_marker, python]
        optional += [wanted.own_index, self.no_build, self.exclude_newer, self.loosen]
        optional += map(links_digest, self._local_links())
        return hashlib.sha256(json.dumps(facts + (optional if any(optional) else [])).encode()).hexdigest()

    def _describe(self, line: Line) -> str:
        """Return the part of the digest's text that stands for one requirement."""
        parts = [line.name, str(line.specifier), sorted(line.extras), str(line.marker), line.constraint]
        if line.folder:
            parts += [relative_to(line.folder, self.wanted.root), line.editable, folder_digest(line.folder)]
        if line.file and "://" not in line.file:
            parts.append(file_digest(self.wanted.root / line.file))
        git = [line.git.url, line.git.ref] if line.git else []
        optional = [line.file, git, line.subdirectory, line.source, line.override, line.no_deps]
        return json.dumps([*parts, sorted(line.hashes), *(optional if any(optional) else [])])


def gather(root: Path, options: InputOptions, settings: Settings, target: Target | None = None) -> Inputs:
    """Return the inputs for a target, or the first of them if there are `alternatives`."""
    return alternatives(root, options, settings, target)[0]


def alternatives(
    root: Path, options: InputOptions, settings: Settings, target: Target | None, matrix: Matrix | None = None
) -> list[Inputs]:
    """Return each set of inputs that the project offers for a target.

    Lists named in the options come first, then those of the settings, then those of a known layout, and last
    the folder's usual files. There are several sets only if the project has several lists for this kind of
    target, such as one for each flavour of torch.
    """
    if options.names_lists:
        named = Lists(requirements=options.requirements, packages=options.packages, preset=options.preset)
        return [_read_inputs(root, options, settings, named, COMMAND_LINE)]
    shared = Lists(**{key: getattr(settings, key) for key in asdict(Lists())})
    if target and any(lists != Lists() for lists in settings.target_lists):
        entries = in_settings(settings, target, (matrix or load_matrix()).gpus)
        if not entries and not any(lists == Lists() for lists in settings.target_lists):
            raise UsageError(
                f"no entry of `targets` in {settings.origin} names the lists for {target} ({target.backend})",
                "Add one, or name the lists with -r.",
            )
        return _as_alternatives(
            [
                _read_inputs(root, options, settings, shared + own, settings.origin)
                for own in entries or [Lists()]
            ]
        )
    uses_project = options.extras or options.groups or shared != Lists()
    layout, layout_paths = find_layout(root) if target and not uses_project else (None, [])
    if layout and target and (entries := in_layout(layout, root, target)):
        choices = [_read_inputs(root, options, settings, own, f"the {layout.name} layout") for own in entries]
    else:
        choices = [_read_inputs(root, options, settings, shared, settings.origin)]
    return _as_alternatives(choices, layout_paths)


def _as_alternatives(choices: list[Inputs], layout_paths: Iterable[Path] = ()) -> list[Inputs]:
    """Make each choice depend on the lists of all, since a change to any list can change which one wins."""
    paths = frozenset(layout_paths).union(*(inputs.wanted.paths_read for inputs in choices))
    return [replace(inputs, chosen_by=paths) for inputs in choices]


def offers_no_list(root: Path, settings: Settings) -> bool:
    """Return whether the project has no list of its own, so that every target gets the default preset."""
    if any(lists != Lists() for lists in settings.target_lists) or layout_of(root):
        return False
    return gather(root, InputOptions(), settings).preset_only


def best_of(choices: list[Inputs], fitness: Callable[[Flavour], int]) -> Inputs:
    """Return the first of the choices whose flavour of torch has the highest `fitness` for the target."""
    if len(choices) == 1:
        return choices[0]
    return max(choices, key=lambda inputs: fitness(inputs.wanted.flavour) if inputs.wanted.flavour else 1)


def other_lists(root: Path) -> list[str]:
    """Return the files in the folder and in `requirements/` that are named like requirement lists."""
    names = (
        relative_to(path, root) for pattern in ("*.*", "requirements/*.*") for path in root.glob(pattern)
    )
    return sorted(name for name in names if "requirements" in name.lower() and name.endswith((".txt", ".in")))


def lists_of_the_folder(root: Path, lists: Lists, project: Pyproject | None) -> Lists:
    """Return `lists` with the folder's own requirements added, for when nothing names any.

    It takes requirements.txt, else the dependencies in pyproject.toml, else the project itself as an editable
    install, else the default preset. It raises NoListError if there are only lists with other names.
    """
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


def _read_inputs(root: Path, options: InputOptions, settings: Settings, lists: Lists, origin: str) -> Inputs:
    """Read `lists`, and the constraints of the options and settings. `origin` says who named the lists."""
    wanted = RequirementList(root, pre=options.pre)
    lists += Lists(extras=options.extras, groups=options.groups)
    uses_project = not options.names_lists or lists.extras or lists.groups
    project = Pyproject(root / PYPROJECT, wanted) if uses_project and (root / PYPROJECT).is_file() else None
    if uses_project:
        wanted.paths_read.add(root / PYPROJECT)
    if not (lists.requirements or lists.packages or lists.preset):
        wanted.paths_read.update((root / "requirements.txt", root / "setup.py"))
        lists, origin = lists_of_the_folder(root, lists, project), "the project in this folder"
        if lists.preset:  # The preset is taken only if `other_lists` finds nothing in these folders.
            wanted.paths_read.update((root, root / "requirements"))
    wanted.python = project.python if project else ""

    note = _add_preset(wanted, lists.preset) if lists.preset else ""
    pyprojects = [file for file in lists.requirements if Path(file).name == PYPROJECT]
    for file in lists.requirements:
        if file in pyprojects:
            named = Pyproject(root / file, wanted)
            named.add_all(lists.extras, lists.groups)
            wanted.python = named.python
        else:
            wanted.add_file(root / file)
    if (lists.extras or lists.groups) and not pyprojects:
        if not project:
            raise UsageError(f"extras and groups come from a {PYPROJECT}, and there is none", "Drop them.")
        project.add_all(lists.extras, lists.groups, dependencies=bool(lists.extras))
    for package in lists.packages:
        wanted.add(package, origin)
    for file in (*options.constraints, *settings.constraints):
        wanted.add_file(root / file, constraint=True)
    _add_sources_of_folders(wanted)
    wanted.index_url = settings.index_url or wanted.index_url

    parts = [*([f"the {lists.preset} preset"] if lists.preset else []), *lists.requirements]
    if lists.packages:
        parts.append("the command line" if options.names_lists else origin)
    if all(line.constraint for line in wanted.lines):
        raise UsageError(
            f"there are no requirements in {' and '.join(parts)}", "Name a package or another list."
        )
    from_file = bool(lists.requirements or (lists.packages and not options.names_lists))
    return Inputs(
        recipe=options,
        wanted=wanted,
        description=" and ".join(parts),
        adds_torchvision=from_file and settings.torchvision and not options.no_torchvision,
        allow_source_build=frozenset(
            (*options.allow_source_build, *settings.allow_source_build, *wanted.builds_with_torch)
        ),
        preset_only=lists.preset == DEFAULT_PRESET and len(parts) == 1,
        python_is_binding=bool(pyprojects),
        no_build=options.no_build or settings.no_build,
        exclude_newer=options.exclude_newer or settings.exclude_newer or wanted.exclude_newer,
        loosen=options.loosen or settings.loosen,
        note=note,
    )


def _add_sources_of_folders(wanted: RequirementList) -> None:
    """Add the `[tool.uv.sources]` of each local project that a requirement names."""
    seen = set()
    for line in wanted.lines:  # The list grows during the loop, since a source may be another folder.
        if line.folder and line.folder not in seen and (line.folder / PYPROJECT).is_file():
            seen.add(line.folder)
            Pyproject(line.folder / PYPROJECT, wanted).add_sources_only(line.extras)


def _add_preset(wanted: RequirementList, name: str) -> str:
    """Add a preset's requirements, and return its note for the user."""
    path = shipped("matrices") / "presets.toml"
    wanted.paths_read.add(path)
    file = Table.read(path)
    presets = file.table("presets")
    if name not in presets:
        raise UsageError(f"there is no preset {name!r}", f"Choose one of: {', '.join(presets.data)}.")
    for text in presets.texts(name):
        wanted.add(text, f"preset {name}")
    return file.table("notes").text(name, "")
