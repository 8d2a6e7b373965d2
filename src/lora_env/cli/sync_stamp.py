"""Leaving the stamp by which the next `sync` is answered at once."""

from __future__ import annotations

import argparse
import copy
import io
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stdout

from lora_env import finding_ids
from lora_env.cli.report import Report
from lora_env.environment.venvs import Venv
from lora_env.findings import Finding, errors_in
from lora_env.install.selection import LockMatch
from lora_env.install.watching import Watch


class Stamper:
    def __init__(self, arguments: argparse.Namespace, report: Report) -> None:
        wanted = sys.argv[1:2] == ["sync"] and not (
            arguments.dry_run or arguments.reinstall or arguments.system
        )
        self._watch = Watch(sys.argv[1:]) if wanted else None
        self._blank = copy.deepcopy(report)

    def reading(self) -> AbstractContextManager[None]:
        return self._watch.reading() if self._watch else nullcontext()

    def leave(
        self, venv: Venv, fit: LockMatch, findings: list[Finding], tell: Callable[[Report], None]
    ) -> None:
        """Not where the answer rests on what no fingerprint holds: a HIP SDK, or a tool that failed."""
        is_unsure = fit.lock.zluda or any(finding.id == finding_ids.DETECTION_FAILED for finding in findings)
        if not self._watch or is_unsure or errors_in(findings):
            return

        def printed(*, as_json: bool) -> str:
            report = copy.deepcopy(self._blank)
            report.as_json = as_json
            with redirect_stdout(io.StringIO()) as output:
                tell(report)
                report.add(findings)
                report.finish()
            return output.getvalue()

        for matrix in fit.judge.matrix.folders:
            for folder in (matrix, *(path for path in matrix.glob("[!.]*") if path.is_dir())):
                self._watch.note_folder(os.path.abspath(folder))  # noqa: PTH100
        self._watch.leave_stamp(venv, fit.path, printed(as_json=False), printed(as_json=True))
