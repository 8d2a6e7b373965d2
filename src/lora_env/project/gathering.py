"""This module reads one set of lists, with the options and settings, into the inputs of a lock."""

from __future__ import annotations

from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.files import relative_to, shipped
from lora_env.findings import Finding
from lora_env.input_options import InputOptions
from lora_env.project.backend_extras import backend_extras
from lora_env.project.inputs import Inputs
from lora_env.project.maintainers_lock import LOCK_FILES, read_maintainers_lock
from lora_env.project.own_project import (
    ExtraChoice,
    Reading,
    implied_line,
    lines_of_project,
)
from lora_env.project.pyproject import Pyproject
from lora_env.project.python_version import PYTHON_VERSION_FILE
from lora_env.project.requirements import RequirementList
from lora_env.project.settings import Lists, Settings
from lora_env.tables import Table
from lora_env.target import Target
from lora_env.values import replace

DEFAULT_PRESET = "default"
PYPROJECT = "pyproject.toml"


class NoListError(UsageError):
    """The folder has requirement lists with unusual names, and nothing says which of them to lock."""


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


def read_inputs(
    root: Path,
    options: InputOptions,
    settings: Settings,
    lists: Lists,
    origin: str,
    target: Target | None,
    reading: Reading,
) -> Inputs:
    """Read `lists`, and the constraints of the options and settings. `origin` says who named the lists."""
    wanted = RequirementList(root, pre=options.pre, trust=frozenset((*options.trust, *settings.trust)))
    lists += Lists(extras=options.extras, groups=options.groups, override=options.override)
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
    takes_extra = settings.backend_extra and not (options.no_backend_extra or reading.literal)
    choice = ExtraChoice(reading.backend_extra, is_open=takes_extra and not backend_extras(lists.extras))
    _add_requirement_files(wanted, lists, project, choice)
    listed = len(lines_of_project(wanted))
    for package in lists.packages:
        wanted.add(package, origin)
    named_itself = [] if reading.literal else lines_of_project(wanted)[listed:]
    if named_itself:
        choice.add_to_line(wanted, named_itself[0])
    for layer, file in enumerate(dict.fromkeys(lists.override), 1):
        wanted.add_override(root / file, layer)
    for file in (*options.constraints, *settings.constraints):
        wanted.add_file(root / file, constraint=True)
    _add_sources_of_folders(wanted)
    choice.add_flavour(wanted)
    wanted.index_url = settings.index_url or wanted.index_url

    parts = [*([f"the {lists.preset} preset"] if lists.preset else []), *lists.requirements]
    if lists.packages:
        parts.append("the command line" if options.names_lists else origin)
    if all(line.constraint for line in wanted.lines):
        raise UsageError(
            f"there are no requirements in {' and '.join(parts)}", "Name a package or another list."
        )
    from_file = bool(lists.files or named_itself or (lists.packages and not options.names_lists))
    inputs = Inputs(
        recipe=options,
        wanted=wanted,
        description=", then ".join((" and ".join(parts), *lists.override)),
        adds_torchvision=from_file and settings.torchvision and not options.no_torchvision,
        allow_source_build=frozenset(
            (*options.allow_source_build, *settings.allow_source_build, *wanted.builds_with_torch)
        ),
        preset_only=lists.preset == DEFAULT_PRESET and len(parts) == 1 and not lists.override,
        python_is_binding=any(map(_is_pyproject, lists.requirements)),
        no_build=options.no_build or settings.no_build,
        exclude_newer=options.exclude_newer or settings.exclude_newer or wanted.exclude_newer,
        loosen=options.loosen or settings.loosen,
        findings=(Finding(finding_ids.PRESET, "note", (), note),) if note else (),
        reading=replace(reading, backend_extra=choice.taken),
        offered_extras=choice.offered,
    )
    implies_project = bool(lists.requirements) and not (options.names_lists or reading.literal)
    inputs = _with_project(inputs, settings, project if implies_project else None)
    return _with_maintainers_lock(inputs, target) if target and from_file and not reading.literal else inputs


def _is_pyproject(file: str) -> bool:
    return Path(file).name == PYPROJECT


def _add_requirement_files(
    wanted: RequirementList, lists: Lists, project: Pyproject | None, choice: ExtraChoice
) -> None:
    """Add the files of `lists`, and the extras and groups. Those are `project`'s unless a file has them."""
    for file in lists.requirements:
        if _is_pyproject(file):
            named = Pyproject(wanted.root / file, wanted)
            chosen = choice.take_from(named.extras or ()) if file == PYPROJECT else ()
            named.add_all((*lists.extras, *chosen), lists.groups)
            wanted.python = named.python
            wanted.lists.append(wanted.root / file)
        else:
            wanted.add_file(wanted.root / file)
    if (lists.extras or lists.groups) and not any(map(_is_pyproject, lists.requirements)):
        if not project:
            raise UsageError(f"extras and groups come from a {PYPROJECT}, and there is none", "Drop them.")
        project.add_all(lists.extras, lists.groups, dependencies=bool(lists.extras))


def _with_project(inputs: Inputs, settings: Settings, project: Pyproject | None) -> Inputs:
    """Add `project` itself if it is a package that no line names, or note that it is to be left out."""
    wanted, is_left_out = inputs.wanted, inputs.recipe.no_project or not settings.project
    if lines_of_project(wanted):
        return replace(inputs, leaves_project_out=is_left_out)
    if not (project and project.is_package):
        return inputs
    if is_left_out:
        return replace(inputs, leaves_project_out=True)
    if inputs.no_build:
        message = f"{project.name} itself is left out, since --no-build forbids the build that installs it"
        note = Finding(finding_ids.PROJECT_LEFT_OUT, "note", (), message)
        return replace(inputs, findings=(*inputs.findings, note))
    wanted.lines.append(implied_line(wanted, project))
    return replace(inputs, implied_project=f"{project.name} {project.version}")


def _with_maintainers_lock(inputs: Inputs, target: Target) -> Inputs:
    """Add the versions that the project's maintainer has locked with another tool."""
    root = inputs.wanted.root
    inputs.wanted.paths_read.update(root / name for name in (*LOCK_FILES, PYTHON_VERSION_FILE))
    theirs = read_maintainers_lock(root, target)
    if not (theirs and theirs.problem):
        return replace(inputs, maintainers_lock=theirs)
    message = f"the versions in {theirs.file} are not used: {theirs.problem}"
    warning = Finding(
        finding_ids.MAINTAINERS_LOCK, "warning", (), message, "Restore it from version control."
    )
    return replace(inputs, findings=(*inputs.findings, warning))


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
