"""This module reads the project in the working folder as its README means it to be installed.

The project itself is installed, and so is its extra for the target's backend.
"""

from __future__ import annotations

from lora_env.project.backend_extras import backend_extras
from lora_env.project.lines import Line
from lora_env.project.pyproject import Pyproject
from lora_env.project.requirements import FlavourLine, RequirementList
from lora_env.values import Struct, replace


class Reading(Struct, frozen=True, kw_only=True):
    """How much is read into a project beyond the lines of its lists."""

    backend_extra: str = ""
    """The extra that is taken for the target. Choosing one may take a build, so a lock records it."""
    literal: bool = False
    """Nothing is read into the project. Earlier releases locked in this way, and their locks stay fresh."""
    additions: bool = False
    """The user's own additions are read after the project's lists."""
    follows: str = ""
    """With `additions`, the digest of the project's lock from which the user's lock starts."""


USUAL = Reading()


def lines_of_project(wanted: RequirementList) -> list[Line]:
    """Return the lines that ask for the working folder itself, such as `-e .`."""
    root = wanted.root.resolve()
    return [
        line for line in wanted.lines if line.folder and not line.constraint and line.folder.resolve() == root
    ]


def implied_line(wanted: RequirementList, project: Pyproject) -> Line:
    """Return the line that installs a project as editable. Its dependencies are the lists' business."""
    origin = "pyproject.toml, [build-system]"
    return Line(
        text="-e .", origin=origin, name=project.name, folder=wanted.root, editable=True, no_deps=True
    )


class ExtraChoice(Struct):
    """Takes the backend's extra while the lists are read, if they bring the project that offers it."""

    name: str
    is_open: bool
    """This is false if the user has named such an extra, or wants none."""
    offered: tuple[str, ...] | None = ()
    """The extras that there were to choose from. None means that only the project's build can tell."""
    taken: str = ""

    def take_from(self, offered: tuple[str, ...] | None) -> tuple[str, ...]:
        """Return the extras to add, given those that the project has. Only the first offer counts."""
        if not self.is_open:
            return ()
        self.is_open, self.offered = False, offered
        self.taken = self.name if offered is None or self.name in offered else ""
        return (self.taken,) if self.taken else ()

    def add_to_line(self, wanted: RequirementList, line: Line) -> None:
        """Make a line for the project, such as `-e .`, ask for the extra, unless it names such a one."""
        if self.is_open and not backend_extras(line.extras):
            path = wanted.root / "pyproject.toml"
            chosen = self.take_from(Pyproject(path, wanted).extras if path.is_file() else None)
            wanted.lines[wanted.lines.index(line)] = replace(line, extras=line.extras.union(chosen))

    def add_flavour(self, wanted: RequirementList) -> None:
        """Select the flavour of torch that the extra is named after, unless the lists name one themselves."""
        known = backend_extras([self.taken] if self.taken else [])
        if (
            flavour := next((extra.flavour for extra in known if extra.flavour), None)
        ) and not wanted.flavours:
            line = Line(text=self.taken, origin=f"the extra {self.taken}")
            wanted.flavours.append(FlavourLine(flavour, line))
