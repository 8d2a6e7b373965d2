"""Whether a lock still answers its inputs, and the command that refreshes it."""

from __future__ import annotations

from pathlib import Path

from lora_env import finding_ids
from lora_env.files import relative_to
from lora_env.findings import Finding, Severity
from lora_env.lockfile.folder import DEFAULT_FOLDER
from lora_env.lockfile.model import Lock
from lora_env.matrix.load import Matrix
from lora_env.project.inputs import InputOptions, Inputs, alternatives
from lora_env.project.settings import Settings
from lora_env.text import as_command


def input_options_of(lock: Lock) -> InputOptions:
    return InputOptions(**{key: getattr(lock.inputs, key) for key in InputOptions.__struct_fields__})


def inputs_of(lock: Lock, root: Path, settings: Settings, recipe: InputOptions | None = None) -> Inputs:
    """What the lock's arguments, or these, come to now."""
    choices = alternatives(root, recipe or input_options_of(lock), settings, lock.target)
    same_flavour = (inputs for inputs in choices if str(inputs.wanted.flavour) == lock.flavour)
    same = (inputs for inputs in choices if inputs.digest == lock.inputs.digest)
    return next(same, None) or next(same_flavour, choices[0])


def refresh_command(lock: Lock, path: Path, root: Path, matrix: Matrix) -> str:
    target, recipe = lock.target, input_options_of(lock)
    words = ["lora-env", "lock", *recipe.packages]
    options = [
        *(("-r", file) for file in recipe.requirements),
        *(("-c", file) for file in recipe.constraints),
        ("--preset", recipe.preset),
        *(("--extra", name) for name in recipe.extras),
        *(("--group", name) for name in recipe.groups),
        ("--exclude-newer", recipe.exclude_newer),
        *(("--allow-source-build", name) for name in recipe.allow_source_build),
        *(("--gpu", gpu.name if matrix.gpus.match(gpu.name) == gpu else gpu.arch) for gpu in target.gpus),
        ("--backend", target.backend),
        ("--os", target.os),
        ("--arch", target.arch),
        ("--python", target.python),
        ("--driver", target.driver or ""),
        ("-o", folder if (folder := relative_to(path.parent, root)) != DEFAULT_FOLDER else ""),
    ]
    words += [word for option in options if option[1] for word in option]
    flags = ("pre", "no_torchvision", "no_build", "loosen")
    words += [f"--{flag.replace('_', '-')}" for flag in flags if getattr(recipe, flag)]
    return as_command([*words, "--allow-unlisted"] if lock.unlisted else words)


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
    options = {
        "extras": "--extra",
        "groups": "--group",
        "exclude_newer": "--exclude-newer",
        "no_build": "--no-build",
    }
    gone = [
        flag
        for key, flag in options.items()
        if getattr(before.inputs, key) and not getattr(after.inputs, key)
    ]
    message = f"the previous lock was made with {' and '.join(gone)}, and this one is not"
    fix = "If that is not meant, give it again, or put it in lora-env.toml."
    return [Finding(finding_ids.OPTION_DROPPED, "warning", (), message, fix)] if gone else []
