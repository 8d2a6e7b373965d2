"""`lora-env download`"""

from __future__ import annotations

import argparse

from lora_env import finding_ids
from lora_env.cli import summary
from lora_env.cli.context import Context
from lora_env.cli.lock_origin import Origin, find_origin
from lora_env.cli.report import Report
from lora_env.errors import Refusal, UsageError
from lora_env.files import display_path
from lora_env.findings import Finding, errors_in
from lora_env.install.destination.staging import one_at_a_time
from lora_env.install.export.download import Download
from lora_env.install.packages.wheel_folder import WheelFolder
from lora_env.install.selection import Selector
from lora_env.lockfile.folder import DEFAULT_FOLDER, LockFolder
from lora_env.lockfile.format import read_lock
from lora_env.machine.targets import named_gpus
from lora_env.matrix.judge import Judge
from lora_env.text import as_command, counted, size_in_words


def run(arguments: argparse.Namespace, report: Report) -> None:
    if arguments.lockfile and arguments.gpu:
        raise UsageError("--gpu chooses a lock, and one is named", "Drop one of them.")
    if arguments.output.exists() and not arguments.output.is_dir():
        raise UsageError(f"{arguments.output} is a file, not a folder for wheels", "Name a folder.")
    path = arguments.lockfile
    origin = find_origin(path, read_lock(path)) if path else _choose(Context(arguments, report))
    context, lock = Context(arguments, report, origin.root), origin.lock
    report.data.update(lock=summary.as_json(origin.path, lock), folder=display_path(arguments.output))
    if errors := errors_in(Judge(context.matrix, lock.target).findings(lock.builds, whole=True)):
        raise Refusal(errors, [f"{display_path(origin.path)} is not downloaded. Run `lora-env lock`."])

    with (
        one_at_a_time(arguments.output.resolve(), "download into", report.progress),
        context.open_sources(origin.index_url, origin.logins) as sources,
    ):
        download = Download(
            lock, WheelFolder(arguments.output), context.root, context.matrix, sources, report.progress
        )
        download.run()
    size = sum(file.stat().st_size for file in download.files)
    report.data.update(
        files=sorted(map(display_path, download.files)), fetched=sorted(map(display_path, download.fetched))
    )
    where, name = display_path(arguments.output), display_path(origin.path)
    command = ["lora-env", "sync", name, "--wheels", where]
    report.say(
        f"{where} holds what {name} needs: {counted(len(download.files), 'file')}, {size_in_words(size)} "
        f"({len(download.fetched)} fetched now).",
        f"On a {lock.target.platform} machine that has Python {lock.target.python}: {as_command(command)}",
    )
    report.add([*download.findings, *origin.findings(context.matrix)])


def _choose(context: Context) -> Origin:
    """The project's only lock, whatever it is for; else the one that `sync` would take here."""
    folder, names = LockFolder(context.root / DEFAULT_FOLDER), tuple(context.arguments.gpu)
    for error in folder.unreadable.values():
        raise error
    if len(folder.locks) == 1 and not names:
        return find_origin(*next(iter(folder.locks.items())))
    named = named_gpus(names, context.matrix) if names else None
    selector = Selector(context.matrix, context.machine, named, context.settings.target)
    fits = selector.candidates(folder.locks, "", lambda path, lock: find_origin(path, lock).is_fresh)
    if fits and not fits[0].errors:
        return find_origin(fits[0].path, fits[0].lock)
    fix = "Name the lock to download, or run `lora-env lock` first."
    raise Refusal(
        [Finding(finding_ids.NO_LOCK, "error", (), "no lock of this project fits this machine", fix)]
    )
