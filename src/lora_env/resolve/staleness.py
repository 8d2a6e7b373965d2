"""Whether a lock still answers its inputs, and the command that refreshes it."""

from __future__ import annotations

import contextlib
from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.files import relative_to
from lora_env.findings import Finding, Severity
from lora_env.input_options import InputOptions, flag_of
from lora_env.lockfile.folder import DEFAULT_FOLDER
from lora_env.lockfile.model import Lock
from lora_env.matrix.load import Matrix
from lora_env.project.choices import alternatives
from lora_env.project.inputs import Inputs
from lora_env.project.own_project import Reading
from lora_env.project.settings import Settings
from lora_env.text import as_command
from lora_env.values import replace


def inputs_of(lock: Lock, root: Path, settings: Settings, options: InputOptions | None = None) -> Inputs:
    """Return what the lock's options, or else `options`, stand for now.

    Earlier releases took only what the lists say, and left out the project itself and the like. A lock that
    answers that literal reading is still fresh.
    """

    def read(reading: Reading) -> list[Inputs]:
        reading = replace(reading, additions=lock.inputs.additions, follows=lock.inputs.follows)
        return alternatives(root, options or lock.inputs.options, settings, lock.target, reading=reading)

    def fresh_among(choices: list[Inputs]) -> Inputs | None:
        return next((inputs for inputs in choices if inputs.digest == lock.inputs.digest), None)

    choices = read(Reading(backend_extra=lock.inputs.backend_extra))
    if fresh := fresh_among(choices):
        return fresh
    with contextlib.suppress(UsageError):
        if fresh := fresh_among(read(Reading(literal=True))):
            return replace(fresh, chosen_by=fresh.chosen_by.union(choices[0].paths_read))
    return next((inputs for inputs in choices if str(inputs.wanted.flavour) == lock.flavour), choices[0])


def refresh_command(lock: Lock, path: Path, root: Path, matrix: Matrix) -> str:
    """Return the command that makes this lock again, from the same options and for the same target."""
    if lock.inputs.additions:
        return "lora-env sync"
    target = lock.target
    options = [
        *(("--gpu", gpu.name if matrix.gpus.match(gpu.name) == gpu else gpu.arch) for gpu in target.gpus),
        ("--backend", target.backend),
        ("--os", target.os),
        ("--arch", target.arch),
        ("--python", target.python),
        ("--driver", target.driver or ""),
        ("-o", folder if (folder := relative_to(path.parent, root)) != DEFAULT_FOLDER else ""),
    ]
    words = ["lora-env", "lock", *lock.inputs.options.as_arguments()]
    words += [word for option in options if option[1] for word in option]
    words += ["--allow-unlisted"] if lock.unlisted else []
    return as_command([*words, "--no-import-check"] if lock.no_import_check else words)


def staleness(lock: Lock, path: Path, inputs: Inputs, matrix: Matrix, severity: Severity) -> list[Finding]:
    root = inputs.wanted.root
    if lock.inputs.digest != inputs.digest:
        problem = f"{inputs.description} has changed since {relative_to(path, root)} was written"
    elif lock.edited:
        problem = f"{relative_to(path, root)} was edited after it was written"
    else:
        return []
    return [
        Finding(
            finding_ids.STALE_LOCK,
            severity,
            (),
            problem,
            f"Refresh it: {refresh_command(lock, path, root, matrix)}",
        )
    ]


def dropped_options(before: Lock, after: Lock) -> list[Finding]:
    """Warn if the previous lock was made with an option that is easily forgotten, and the new one is not."""
    keys = (
        "extras",
        "groups",
        "exclude_newer",
        "no_build",
        "override",
        "no_project",
        "no_backend_extra",
        "trust",
    )
    old, new = before.inputs.options, after.inputs.options
    gone = [flag_of(key) for key in keys if getattr(old, key) and not getattr(new, key)]
    message = f"the previous lock was made with {' and '.join(gone)}, and this one is not"
    fix = "If that is not meant, give it again, or put it in lora-env.toml."
    return [Finding(finding_ids.OPTION_DROPPED, "warning", (), message, fix)] if gone else []
