"""What the commands `add` and `remove` share: their request, and the report of their outcome."""

from __future__ import annotations

import argparse

from lora_env.cli.arguments import target_spec, workspace_options
from lora_env.cli.report import Report, ReportingListener
from lora_env.cli.summary import lock_as_json
from lora_env.files import display_path
from lora_env.lockfile.changes import changes
from lora_env.operations.list_change import ListOutcome, ListRequest
from lora_env.operations.sync import SyncListener
from lora_env.text import counted


class ProgressOnly(ReportingListener, SyncListener):
    """Prints a sync's progress, and leaves its lock to the final report, since that may yet be taken back."""


def list_request(arguments: argparse.Namespace, packages: list[str]) -> ListRequest:
    return ListRequest(
        workspace=workspace_options(arguments),
        packages=tuple(packages),
        target=target_spec(arguments),
        project=arguments.project,
        sync=not arguments.no_sync,
        venv=arguments.venv,
        import_check=not arguments.no_import_check,
        import_test=not arguments.no_import_test,
    )


def report_list_change(report: Report, outcome: ListOutcome) -> None:
    """Print the files that changed, the packages that moved, and what was installed and tried."""
    lock, synced = outcome.lock, outcome.synced
    moves = changes(outcome.previous.packages, lock.packages) if outcome.previous else []
    written = [saved for saved in outcome.saved if saved.previous != saved.lock]
    entry = {**lock_as_json(outcome.path, lock), "changes": moves}
    report.data.update(
        edited=[display_path(path) for path in outcome.edited],
        lock=entry,
        locks=[
            entry,
            *(
                {**lock_as_json(saved.path, saved.lock), "changes": saved.changes}
                for saved in outcome.saved
                if saved.path != outcome.path
            ),
        ],
        changes=moves,
    )
    report.say(*(f"Edited {display_path(path)}" for path in outcome.edited))
    report.say(
        *(f"Wrote {display_path(s.path)} ({counted(len(s.lock.packages), 'package')})" for s in written)
    )
    if outcome.previous:
        report.say("Changes:" if moves else "No package changed.", *(f"  {line}" for line in moves))
    known = outcome.previous.holds if outcome.previous else ()
    report.say(*(f"  {lock.in_words(hold)}" for hold in lock.holds if hold not in known))
    if synced and synced.venv:
        plan, venv = synced.result.plan, display_path(synced.venv.path)
        report.data.update(
            venv=venv,
            changed=synced.result.changed,
            installed={package.name: str(package.version) for package in plan.install},
            removed={package.name: str(package.version) for package in plan.remove},
            evidence=synced.evidence,
        )
        counts = f"installed {counted(len(plan.install), 'package')}, removed {len(plan.remove)}"
        report.say(f"Synced {venv}: {counts}." if synced.result.changed else f"{venv} already holds that.")
        report.say(f"Evidence: {synced.evidence}")
    else:
        report.say("No venv was changed. `lora-env sync` installs the lock.")
    findings = [*(f for saved in outcome.saved for f in saved.findings), *(synced.findings if synced else ())]
    report.add(dict.fromkeys([*findings, *outcome.findings]))
    if outcome.edited or written:
        report.say("`lora-env undo` takes this back.")
