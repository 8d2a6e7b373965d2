"""`lora-env matrix diff`"""

from __future__ import annotations

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lora_env.cli.commands.matrix.filters import scope_of
from lora_env.cli.overlays import overlay_folder
from lora_env.cli.report import Report
from lora_env.curate.query.diff import Edit, Shift, edits, shifts
from lora_env.curate.query.folders import layers_of
from lora_env.curate.query.revisions import unpack_revision
from lora_env.curate.query.wording import python_range
from lora_env.errors import UsageError
from lora_env.matrix.load import Matrix
from lora_env.text import counted
from lora_env.values import asdict

_MOST_EDITS = 40


def _matrix(text: str, scratch: Path) -> Matrix:
    folder = overlay_folder(text, Path())
    if not (folder.is_dir() or unpack_revision(text, folder := scratch)):
        raise UsageError(
            f"{text} is neither a folder nor a git revision that has matrices/",
            "Give a matrix folder, an archive's URL with its hash, a revision, or REVISION:FOLDER.",
        )
    return Matrix(layers_of(folder))


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data.update(entries=[], changes=[])
    with tempfile.TemporaryDirectory() as scratch:
        old, new = (_matrix(vars(arguments)[side], Path(scratch, side)) for side in ("old", "new"))
        scope = scope_of(arguments, new, together=False)
        edited, shifted = list(edits(old, new, scope)), list(shifts(old, new, scope, report.progress))
    report.data["entries"] = [asdict(edit) for edit in edited]
    report.data["changes"] = [_as_json(shift) for shift in shifted]
    report.say(*_edit_lines(edited))
    for (platform, backend), group in itertools.groupby(shifted, lambda s: (s.platform, s.backend)):
        report.say(f"{platform}, {backend}", *(line for shift in group for line in _lines(shift)), "")
    targets = {
        (shift.platform, shift.backend, arch, python)
        for shift in shifted
        for arch, pythons in shift.targets.items()
        for python in pythons
    }
    report.say(f"{counted(len(targets), 'target')} would lock differently.")


def _as_json(shift: Shift) -> dict[str, object]:
    return {
        **{key: value for key, value in asdict(shift).items() if key != "question"},
        **asdict(shift.question),
    }


def _edit_lines(edited: list[Edit]) -> Iterator[str]:
    for kind, group in itertools.groupby(edited, lambda edit: edit.kind):
        own = list(group)
        for edit in own[:_MOST_EDITS]:
            yield f"{edit.change} {kind} {edit.name}{': ' if edit.keys else ''}{', '.join(edit.keys)}"
        if len(own) > _MOST_EDITS:
            yield f"and {len(own) - _MOST_EDITS} more; --json has them all"
        yield ""


def _lines(shift: Shift) -> Iterator[str]:
    question = shift.question
    if question.about == "pin":
        parts = (("now accepted", shift.new), ("now refused", shift.old))
        yield "  a pinned torch is " + "; ".join(
            f"{verdict}: {torches}" for verdict, torches in parts if torches
        )
    else:
        when = f" (with {question.asking})" if question.asking else ""
        when += f" (on driver {question.driver})" if question.driver else ""
        yield f"  {question.about}{when}: {shift.old or 'none'} -> {shift.new or 'none'}"
    by_pythons: dict[str, list[str]] = {}
    for arch, pythons in shift.targets.items():
        by_pythons.setdefault(python_range(pythons), []).append(arch)
    for span, architectures in by_pythons.items():
        yield f"      Python {span}: {' '.join(architectures)}"
