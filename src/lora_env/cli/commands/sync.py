"""The command `lora-env sync`."""

from __future__ import annotations

import argparse
import io
import sys
from pathlib import Path

from packaging.utils import canonicalize_name

from lora_env.cli.arguments import workspace_options
from lora_env.cli.report import Report, ReportingListener
from lora_env.cli.summary import download_size, lock_as_json, report_saved_lock
from lora_env.environment.venvs import Venv
from lora_env.files import display_path
from lora_env.findings import errors_in
from lora_env.install.selection import LockMatch
from lora_env.install.stamp_writer import StampWriter
from lora_env.operations.steps.locking import SavedLock
from lora_env.operations.steps.origin import is_shipped
from lora_env.operations.sync import SyncListener, SyncOutcome, SyncRequest, sync
from lora_env.text import counted
from lora_env.values import asdict


def run(arguments: argparse.Namespace, report: Report) -> None:
    request = SyncRequest(
        workspace=workspace_options(arguments),
        lockfile=arguments.lockfile,
        gpus=tuple(arguments.gpu),
        venv=arguments.venv,
        system=arguments.system,
        break_system_packages=arguments.break_system_packages,
        wheels=arguments.wheels,
        locked=arguments.locked,
        exact=arguments.exact,
        reinstall=arguments.reinstall,
        import_test=not arguments.no_import_test,
        import_check=not arguments.no_import_check,
        repair=arguments.repair,
        no_build=arguments.no_build,
        trust=tuple(map(canonicalize_name, arguments.trust)),
        protect=arguments.protect,
        dry_run=arguments.dry_run,
    )
    # `__main__` looks for a stamp only if the process's own arguments begin with `sync`.
    leaves_stamp = sys.argv[1:2] == ["sync"] and not (request.dry_run or request.reinstall or request.system)
    listener = _Printer(report, StampWriter(sys.argv[1:]) if leaves_stamp else None)
    _report_outcome(report, sync(request, listener), dry_run=request.dry_run)


class _Printer(ReportingListener, SyncListener):
    """Prints what a sync announces, and puts the output of the next sync into the stamp."""

    def __init__(self, report: Report, stamp: StampWriter | None) -> None:
        super().__init__(report)
        self._stamp = stamp

    def using_default_preset(self) -> None:
        self.report.say("This folder has no list or lock of its own, so the default preset is used.")

    def locked(self, saved: SavedLock) -> None:
        report_saved_lock(self.report, saved)

    def chose(self, match: LockMatch, venv: Venv | None) -> None:
        self.report.data.update(_lock_and_venv(match, venv))

    def read_inputs(self, paths: list[Path]) -> None:
        if self._stamp:
            self._stamp.watch(paths)

    def read_code(self, paths: list[Path]) -> None:
        if self._stamp:
            self._stamp.watch_code(paths)

    def settled(self, venv: Venv, repeat: SyncOutcome) -> None:
        if self._stamp and not errors_in(repeat.findings):
            self._stamp.write(venv, self._output(repeat, as_json=False), self._output(repeat, as_json=True))

    def _output(self, outcome: SyncOutcome, *, as_json: bool) -> str:
        """Return what would be printed for this outcome."""
        text = io.StringIO()
        report = Report(as_json=as_json, quiet=self.report.quiet, output=text)
        _report_outcome(report, outcome, dry_run=False)
        report.finish()
        return text.getvalue()


def _lock_and_venv(match: LockMatch, venv: Venv | None) -> dict[str, object]:
    return {
        "lock": lock_as_json(match.path, match.lock),
        "venv": display_path(venv.path) if venv else sys.prefix,
    }


def _report_outcome(report: Report, outcome: SyncOutcome, *, dry_run: bool) -> None:
    result, plan, path = outcome.result, outcome.result.plan, outcome.match.path
    report.data.update(
        _lock_and_venv(outcome.match, outcome.venv),
        changed=result.changed,
        installed={package.name: str(package.version) for package in plan.install},
        removed={package.name: str(package.version) for package in plan.remove},
        imported=result.imported,
        started=[asdict(start) for start in result.proof.starts] if result.proof else [],
        evidence=outcome.evidence,
    )
    venv, lock = report.data["venv"], path.name if is_shipped(path) else display_path(path)
    if not result.changed:
        report.say(f"{venv} already holds {lock}; nothing changed.")
    elif dry_run:
        report.say(f"Would {'make' if plan.fresh else 'change'} {venv} from {lock}:")
        report.say(*(f"  + {package.name} {package.build}" for package in plan.install))
        report.say(*(f"  - {package.name} {package.version}" for package in plan.remove))
        report.say(f"Download: at most {download_size(plan.install)}")
    else:
        removed = f", removed {', '.join(package.name for package in plan.remove)}" if plan.remove else ""
        report.say(f"Synced {venv} from {lock}: installed {counted(len(plan.install), 'package')}{removed}.")
    if result.imported:
        report.say("Imported " + ", ".join(f"{name} {version}" for name, version in result.imported.items()))
    if result.proof or (result.changed and not dry_run):
        report.say(f"Evidence: {outcome.evidence}")
    report.add(outcome.findings)
