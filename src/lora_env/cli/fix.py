"""`lora-env check --fix`: show the repair, ask, apply it, and check again."""

from __future__ import annotations

import sys
from pathlib import Path

from lora_env import finding_ids
from lora_env.cli import summary
from lora_env.cli.commands.check import Checked, check_environment
from lora_env.cli.context import Context
from lora_env.environment.environments import Environment
from lora_env.environment.probes.import_test import try_imports
from lora_env.environment.system_libraries import ShadowedLibrary
from lora_env.errors import LoraEnvError, Refusal
from lora_env.files import display_path
from lora_env.findings import Finding, errors_in
from lora_env.operations.verdict import judge_for
from lora_env.repair.apply import apply_repair, runnable_python
from lora_env.repair.planner import Planner, Repair
from lora_env.resolve.locker import Locker
from lora_env.target import TargetSpec


def fix(context: Context, environment: Environment, spec: TargetSpec, before: Checked) -> Checked:
    """The environment as it is afterwards, which is `before` if nothing was changed."""
    report, matrix = context.report, context.matrix
    report.data["fix"] = {"applied": False, "install": {}, "remove": {}}
    errors = errors_in(before.findings)
    runnable_python(environment)
    try:
        with Locker(
            matrix, lambda: context.open_sources(context.settings.index_url), report.progress
        ) as locker:
            judge = judge_for(before.inventory, before.target, matrix)
            repair = Planner(environment, before.inventory, judge, errors, locker, report.progress).plan()
            if not (repair.install or repair.remove):
                message = "no change of packages that the matrix knows of would mend this"
                return _with(
                    before,
                    Finding(finding_ids.NO_FIX, "note", (), message, "Follow the advice under each fault."),
                )
            _show(context, repair, before)
            if not (context.arguments.yes or _agreed()):
                return _with(
                    before,
                    Finding(
                        finding_ids.NOT_APPLIED, "note", (), "nothing was changed", "Pass --yes to apply it."
                    ),
                )

            def verify(changed: Environment, scratch: Path) -> None:
                after = check_environment(context, changed, spec)
                ours = set(repair.versions)
                left = [
                    error
                    for error in errors_in(after.findings)
                    if ours & set(error.packages[:1]) and not isinstance(error, ShadowedLibrary)
                ]
                versions = {
                    name: version
                    for name, version in after.inventory.versions.items()
                    if name in ours or name == "torch"
                }
                report.progress("Checking again")
                imports = try_imports(
                    runnable_python(changed), versions, after.target.backend, matrix.catalog, scratch
                )
                if left := [*left, *errors_in(imports.findings)]:
                    raise Refusal(
                        left,
                        [f"The repair did not work, so {display_path(environment.root)} is left as it was."],
                    )

            apply_repair(environment, repair, locker.fetcher.sources, verify, report.progress)
    except LoraEnvError:
        report.add(errors)
        raise
    report.data["fix"]["applied"] = True
    report.say(f"Applied the change to {display_path(environment.root)}.")
    return check_environment(context, Environment.at(environment.root), spec)


def _with(checked: Checked, note: Finding) -> Checked:
    return Checked(checked.inventory, checked.target, [*checked.findings, note])


def _show(context: Context, repair: Repair, before: Checked) -> None:
    report, had = context.report, before.inventory.versions
    lines = [f"  {error.id}: {error.message}" for error in errors_in(before.findings)]
    lines = ["Faults:", *lines, "The smallest change that reaches a known-good stack:"]
    for name, version in sorted(repair.versions.items()):
        if name not in had:
            lines.append(f"  + {name} {version}")
        else:
            lines.append(f"  ~ {name} {had[name]} {'(again)' if had[name] == version else f'-> {version}'}")
    lines += [f"  - {found.name} {found.version}" for found in repair.remove]
    size = summary.download_size(list(repair.install))
    lines.append(f"Download: {size}")
    # Whoever is asked must see what they are asked about, also when standard output is JSON.
    for line in lines:
        (report.progress if report.as_json else report.say)(line)
    report.add(repair.warnings)
    report.data["fix"].update(
        install={name: str(version) for name, version in repair.versions.items()},
        remove={found.name: str(found.version) for found in repair.remove},
        download=size,
    )


def _agreed() -> bool:
    print("Apply it? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (sys.stdin and sys.stdin.isatty()):
        print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")
