"""This module finds the wheels of the releases that `matrix add` is asked for, and adds what they say."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.specifiers import SpecifierSet

from lora_env import finding_ids
from lora_env.curate.derive.builds import WheelReader, WheelSet
from lora_env.curate.derive.draft import RowDraft
from lora_env.curate.derive.flavour_index import FlavourIndex
from lora_env.curate.write.adding import MatrixUpdate
from lora_env.errors import OutsideError, Refusal
from lora_env.findings import Finding
from lora_env.matrix.flavours import Flavour, public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.stacks import PYPI
from lora_env.values import Struct, field


class TorchSelection(Struct, frozen=True, kw_only=True):
    """Some releases of torch, in some flavours."""

    text: str = ""
    """The requirement as the user typed it. It is empty if every release is meant."""
    versions: SpecifierSet = field(default_factory=SpecifierSet)
    flavours: tuple[Flavour, ...] = ()
    """With no flavour, PyPI's builds are meant."""

    def includes(self, draft: RowDraft) -> bool:
        return draft.torch in self.versions and (
            draft.flavour in self.flavours if self.flavours else draft.index == PYPI
        )


def add_pypi_builds(
    update: MatrixUpdate, reader: WheelReader, selections: Sequence[TorchSelection], *, all_new: bool
) -> list[WheelSet]:
    """Add PyPI's builds of the selected releases, and of every companion release that the matrix lacks.

    The selected releases are read even if `builds/` has them, and their wheels are returned. With `all_new`,
    every release of torch that the matrix lacks is added too.
    """
    torches = reader.list_planned_wheels(TORCH)
    for selection in selections:
        _require_release(selection, torches, reader)
    selected = [
        torch for torch in torches if any(torch.version in selection.versions for selection in selections)
    ]
    missing = [
        wheel_set
        for package in reader.plan.readers
        if all_new or package != TORCH
        for wheel_set in reader.list_missing_wheels(package, update.matrix)
    ]
    update.add_builds(reader.read_all([*selected, *missing]))
    return selected


def add_flavour_builds(
    update: MatrixUpdate,
    reader: WheelReader,
    selection: TorchSelection,
    pypi_torches: Sequence[WheelSet],
    *,
    hash_missing: bool,
) -> None:
    """Record the selected releases from the own index of each selected flavour.

    An index that does not answer is only a warning if PyPI has a build of its flavour among `pypi_torches`.
    Refusal is raised if a release that the user named exists in none of the flavours.
    """
    pypi_builds = reader.read_all(torch for torch in pypi_torches if torch.version in selection.versions)
    pypi_flavours = [build.flavour for build in pypi_builds]
    is_found = any(flavour in pypi_flavours for flavour in selection.flavours)
    for flavour in dict.fromkeys(selection.flavours):
        index = FlavourIndex(update.matrix, reader, flavour, reader.plan.index_of(flavour), hash_missing)
        try:
            torches = index.list_torches(lambda torch: public(torch.version) in selection.versions)
        except OutsideError as error:
            if flavour not in pypi_flavours:
                raise
            message = f"only PyPI's {flavour} build was read, and not those for other platforms: {error}"
            update.findings.append(
                Finding(finding_ids.NETWORK, "warning", (), message, error.findings[0].fix)
            )
            continue
        update.add_records(index.read_records(torches))
        update.findings += index.findings
        is_found |= bool(torches)
    if selection.text and selection.flavours and not is_found:
        indexes = " or ".join(map(reader.plan.index_of, selection.flavours))
        raise _no_release(f"{indexes} has no wheel of {selection.text}", "Check the version and the flavour.")


def _require_release(selection: TorchSelection, torches: Sequence[WheelSet], reader: WheelReader) -> None:
    """Raise Refusal if the releases are too old for a row, or are not on PyPI and have no flavour."""
    oldest = reader.plan.oldest_stack
    versions = [torch.version for torch in torches if torch.version in selection.versions]
    if versions and max(versions) < oldest:
        message = f"stacks begin at torch {oldest}"
    elif not versions and not selection.flavours:
        message = f"PyPI has no wheel of {selection.text}"
    else:
        return
    fix = "Pre-releases and yanked releases get no row."
    if eligible := sorted({torch.version for torch in torches if torch.version >= oldest}):
        fix = f"Give a release from {eligible[0]} to {eligible[-1]}. {fix}"
    raise _no_release(message, fix)


def _no_release(message: str, fix: str) -> Refusal:
    return Refusal([Finding(finding_ids.NO_RELEASE, "error", (TORCH,), message, fix)])
