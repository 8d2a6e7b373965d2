"""This module decides which lists are meant: those that were named, or else the project's own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

from lora_env.errors import UsageError
from lora_env.input_options import InputOptions
from lora_env.matrix.flavours import Flavour
from lora_env.matrix.load import Matrix, load_matrix
from lora_env.project.additions import with_additions
from lora_env.project.gathering import read_inputs
from lora_env.project.inputs import Inputs
from lora_env.project.layouts import find_layout, in_layout, in_settings, layout_of
from lora_env.project.lines import COMMAND_LINE
from lora_env.project.own_project import (
    USUAL,
    Reading,
)
from lora_env.project.settings import Lists, Settings
from lora_env.target import Target
from lora_env.values import asdict, replace


def gather(root: Path, options: InputOptions, settings: Settings, target: Target | None = None) -> Inputs:
    """Return the inputs for a target, or the first of them if there are `alternatives`."""
    return alternatives(root, options, settings, target)[0]


def alternatives(
    root: Path,
    options: InputOptions,
    settings: Settings,
    target: Target | None,
    matrix: Matrix | None = None,
    reading: Reading = USUAL,
) -> list[Inputs]:
    """Return each set of inputs that the project offers for a target.

    Lists named in the options come first, then those of the settings, then those of a known layout, and last
    the folder's usual files. There are several sets only if the project has several lists for this kind of
    target, such as one for each flavour of torch.
    """

    def read(lists: Lists, origin: str) -> Inputs:
        inputs = read_inputs(root, options, settings, lists, origin, target, reading)
        return with_additions(inputs, reading.follows) if reading.additions else inputs

    if options.names_lists:
        named = Lists(requirements=options.requirements, packages=options.packages, preset=options.preset)
        return [read(named, COMMAND_LINE)]
    shared = Lists(**{key: getattr(settings, key) for key in asdict(Lists())})
    if target and any(lists != Lists() for lists in settings.target_lists):
        entries = in_settings(settings, target, (matrix or load_matrix()).gpus)
        if not entries and not any(lists == Lists() for lists in settings.target_lists):
            raise UsageError(
                f"no entry of `targets` in {settings.origin} names the lists for {target} ({target.backend})",
                "Add one, or name the lists with -r.",
            )
        return _as_alternatives([read(shared + own, settings.origin) for own in entries or [Lists()]])
    uses_project = options.extras or options.groups or replace(shared, override=()) != Lists()
    layout, layout_paths = find_layout(root) if target and not uses_project else (None, [])
    entries = in_layout(layout, root, target) if layout and target else []
    if layout and entries and not (reading.literal and entries[0].override):
        choices = [read(own + shared, f"the {layout.name} layout") for own in entries]
    else:
        choices = [read(shared, settings.origin)]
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
