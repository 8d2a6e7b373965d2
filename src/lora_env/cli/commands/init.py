"""`lora-env init`"""

from __future__ import annotations

import argparse

from lora_env import finding_ids
from lora_env.cli.context import Context, target_flags
from lora_env.cli.report import Report
from lora_env.errors import UsageError
from lora_env.files import shipped, write_atomically
from lora_env.findings import Finding
from lora_env.machine.targets import resolve_target
from lora_env.matrix.judge import Judge
from lora_env.project.first_settings import first_settings
from lora_env.project.inputs import InputOptions, alternatives, best_of
from lora_env.project.layouts import in_layout, layout_of
from lora_env.project.settings import Lists, Settings, read_targets
from lora_env.resolve.stacks.ranking import fitness
from lora_env.tables import Table
from lora_env.target import Target, TargetSpec

NAME = "lora-env.toml"


def run(arguments: argparse.Namespace, report: Report) -> None:
    context = Context(arguments, report)
    path = context.root / NAME
    if arguments.force:
        context.settings = Settings()
    elif path.exists():
        raise UsageError(f"{NAME} exists", "Edit it, or pass --force to replace it.")
    elif context.settings != Settings() and context.settings != Settings(origin="pyproject.toml"):
        raise UsageError(
            f"pyproject.toml has settings, which {NAME} would hide", "Edit those, or pass --force."
        )
    spec = target_flags(arguments)
    if spec != TargetSpec():
        resolve_target(
            spec, context.matrix, lambda: context.machine, gpu_optional=True
        )  # A bad name is refused now.

    targets, findings = [], []
    if layout := layout_of(context.root):
        for one in read_targets(Table.read(shipped("matrices") / "presets.toml")):
            target = resolve_target(one, context.matrix, lambda: context.machine).target
            if entries := in_layout(layout, context.root, target):
                targets.append((one, _best(context, entries, target)))
    text, found, others = first_settings(context.root, spec, layout.name if layout else "", targets)
    if others:
        message = f"these lists are not used, since nothing says what they are for: {', '.join(others)}"
        findings.append(
            Finding(finding_ids.LISTS_UNUSED, "note", (), message, f"Name those that you need in {NAME}.")
        )
    write_atomically(path, text.encode())
    report.data.update(path=NAME, found=found)
    report.say(
        f"Wrote {NAME} from {found}. Next: `lora-env lock`, or `lora-env lock --all` for every target."
    )
    report.add(findings)


def _best(context: Context, entries: list[Lists], target: Target) -> Lists:
    if len(entries) == 1:
        return entries[0]
    choices = alternatives(context.root, InputOptions(), Settings(), target)
    best = best_of(choices, lambda flavour: fitness(Judge(context.matrix, target), flavour))
    return entries[choices.index(best)]
