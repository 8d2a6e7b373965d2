"""The rows of the benchmark: what each times, what that is compared with, and its target.

A row's set-up function returns two functions, one for lora-env and one for the baseline. Each call of either
is one round: it first puts the folder into the state that the row is about, and then times the command. So a
row about a repeated command times the very first repeat, in every round.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from trainer_copy import Command, Measurement, TrainerCopy
from uv import find_uv_bin

from lora_env.environment.environments import Environment
from lora_env.environment.installed_modules import installed_packages
from lora_env.imports.roots import main_modules
from lora_env.lockfile.folder import LockFolder
from lora_env.matrix.load import load_matrix

Round = Callable[[], Measurement]
Sides = tuple[Round, Round | None]

LORA_ENV = str(Path(sys.executable).with_name("lora-env"))
UV = find_uv_bin()
PYTHON_PASS = [sys.executable, "-c", "pass"]
LOCK = [LORA_ENV, "lock", "--gpu", "a100", "--python", "{}.{}".format(*sys.version_info)]
RESOLVE = [*LOCK, "--no-import-check"]
"""uv reads no imports, so the rows about resolving leave that out. It has rows of its own."""
LOCK_ALL = [LORA_ENV, "lock", "--all", "--no-import-check"]
LOCK_A_BAD_PAIR = [LORA_ENV, "lock", "--gpu", "a100", "torch==2.5.1", "torchvision==0.19.1"]
SYNC = [LORA_ENV, "sync"]
UV_PLATFORMS = {
    "linux-x86_64": "x86_64-manylinux_2_28",
    "linux-aarch64": "aarch64-manylinux_2_28",
    "windows-x86_64": "x86_64-pc-windows-msvc",
    "macos-arm64": "aarch64-apple-darwin",
}


@dataclass(frozen=True)
class Row:
    """One line of the table. `target` bounds the ratio to the baseline, or with no baseline the megabytes."""

    name: str
    work: str
    index: Literal["local", "mirror"]
    set_up: Callable[[TrainerCopy], Sides]
    baseline: str
    target: float | None


def uv_compile_commands(trainer: TrainerCopy) -> list[Command]:
    """Return one `uv pip compile` for each lock in the folder, with that lock's platform, Python and torch.

    uv takes PyPI's build of that torch release, whichever flavour the lock has.
    """
    commands = []
    for path, lock in LockFolder(trainer.folder / "lockfiles").locks.items():
        pins = [f"{name}=={lock.builds[name].public}" for name in ("torch", "torchvision")]
        (trainer.folder / f"{path.stem}.in").write_text("\n".join(pins))
        target = ("--python-platform", UV_PLATFORMS[lock.target.platform])
        target += ("--python-version", lock.target.python, "--python", sys.executable)
        files = ("requirements.txt", f"{path.stem}.in", "-o", f"{path.stem}.out")
        commands.append([UV, "pip", "compile", "-q", "--generate-hashes", *target, *files])
    return commands


def locking(trainer: TrainerCopy, command: Command = RESOLVE, *, from_empty_cache: bool) -> Sides:
    """Compare making a new lock with `uv pip compile`."""
    # These first runs tell which torch to give uv, fill both caches, and let the local index copy its files.
    trainer.run(command)
    uv_commands = uv_compile_commands(trainer)
    trainer.run(*uv_commands)

    def time_tool(tool: str, output: str, *commands: Command) -> Measurement:
        trainer.remove(output)
        if from_empty_cache:
            trainer.empty_caches(tool)
        return trainer.run(*commands)

    return (
        partial(time_tool, "lora-env", "lockfiles", command),
        partial(time_tool, "uv", "*.out", *uv_commands),
    )


def warm_lock_beside_python(trainer: TrainerCopy) -> Sides:
    """Compare making a new lock from a warm cache with starting Python."""
    trainer.run(RESOLVE)

    def time_lock() -> Measurement:
        trainer.remove("lockfiles")
        return trainer.run(RESOLVE)

    return time_lock, partial(trainer.run, PYTHON_PASS)


def lock_again(trainer: TrainerCopy) -> Sides:
    """Compare the first `lock` after the one that wrote the lock with starting Python."""

    def time_repeat() -> Measurement:
        trainer.remove("lockfiles")
        trainer.run(LOCK)
        return trainer.run(LOCK)

    return time_repeat, partial(trainer.run, PYTHON_PASS)


def refusal(trainer: TrainerCopy) -> Sides:
    """Compare refusing a torch and a torchvision that do not belong together with starting Python."""

    def time_refusal() -> Measurement:
        trainer.empty_caches("lora-env")
        return trainer.run(LOCK_A_BAD_PAIR, exit_code=1)

    return time_refusal, partial(trainer.run, PYTHON_PASS)


def long_lock(trainer: TrainerCopy) -> Sides:
    """Lock a list with ten times as many lines from an empty cache, to measure the memory."""
    with (trainer.folder / "requirements.txt").open("a") as file:
        file.write("\n" + Path(__file__).with_name("more.txt").read_text())
    trainer.run(RESOLVE)  # The local index copies its files.
    return partial(time_new_lock, trainer, RESOLVE), None


def time_new_lock(
    trainer: TrainerCopy, command: Command, *, from_empty_cache: bool = True, exit_code: int = 0
) -> Measurement:
    """Time a `lock` in a folder that has no lock."""
    trainer.remove("lockfiles")
    if from_empty_cache:
        trainer.empty_caches("lora-env")
    return trainer.run(command, exit_code=exit_code)


def reading_imports(trainer: TrainerCopy, *, from_empty_cache: bool) -> Sides:
    """Compare the time that reading the imports adds to a lock with `uv pip compile` from an empty cache."""
    trainer.run(LOCK)
    time_uv = locking(trainer, from_empty_cache=True)[1]

    def time_difference() -> Measurement:
        without, reading = (
            time_new_lock(trainer, c, from_empty_cache=from_empty_cache) for c in (RESOLVE, LOCK)
        )
        return Measurement(reading.seconds - without.seconds, reading.peak_megabytes)

    return time_difference, time_uv


def hard_list(lines: str, trainer: TrainerCopy, exit_code: int = 0) -> Sides:
    """Compare resolving a list that needs many steps back with `uv pip compile`, from empty caches."""
    (trainer.folder / "hard.txt").write_text(lines.replace(" ", "\n"))

    def time_uv() -> Measurement:
        trainer.empty_caches("uv")
        return trainer.run(
            [UV, "pip", "compile", "-q", "--generate-hashes", "-p", sys.executable, "hard.txt"]
        )

    return partial(time_new_lock, trainer, [*RESOLVE, *lines.split()], exit_code=exit_code), time_uv


def with_extension(trainer: TrainerCopy) -> Sides:
    """Compare locking torch with flash-attn and without, from an empty cache."""
    return partial(time_new_lock, trainer, [*LOCK, "torch", "flash-attn"]), partial(
        time_new_lock, trainer, [*LOCK, "torch"]
    )


def proven_venv(trainer: TrainerCopy) -> Sides:
    """Compare a first `sync` with what uv takes to compile, sync and import the same packages."""
    trainer.run(LOCK)
    # With hashes uv would refuse the list's `-e .`.
    compile_list = [word for word in uv_compile_commands(trainer)[0] if word != "--generate-hashes"]
    sync = [*SYNC, "--gpu", "a100"]
    report = subprocess.check_output([*sync, "--json"], cwd=trainer.folder, env=trainer.environment)
    environment = Environment.at(trainer.folder / ".venv")
    imported = [
        d
        for d in installed_packages(environment, ()).distributions
        if d.name in json.loads(report)["imported"]
    ]
    catalog = load_matrix().catalog
    modules = [
        module for d in imported for module in (*main_modules(d), catalog.package(d.name).module) if module
    ]
    theirs = [
        compile_list,
        [UV, "venv", "-p", sys.executable, "uv-venv"],
        [UV, "pip", "sync", "-p", "uv-venv", compile_list[-1]],
        [str(trainer.folder / "uv-venv" / "bin" / "python"), "-c", f"import {', '.join(modules)}"],
    ]

    def time_from_nothing(commands: list[Command]) -> Measurement:
        trainer.remove(".venv", "uv-venv", "lockfiles", "*.out")
        trainer.empty_caches("lora-env", "uv")
        return trainer.run(*commands)

    return partial(time_from_nothing, [sync]), partial(time_from_nothing, theirs)


def new_venv(trainer: TrainerCopy, *, from_empty_cache: bool) -> Sides:
    """Compare installing the lock into a new venv with `uv venv` and `uv pip sync` of the exported lock."""
    trainer.run(LOCK)
    (lock,) = map(str, (trainer.folder / "lockfiles").glob("*.toml"))
    trainer.run([LORA_ENV, "export", lock, "--format", "requirements", "-o", "exported.txt"])
    exported = sorted(path.name for path in trainer.folder.glob("exported*.txt"))
    ours = [[*SYNC, "--no-import-test"]]  # uv imports nothing either.
    theirs = [[UV, "venv", "-p", sys.executable, "uv-venv"], [UV, "pip", "sync", "-p", "uv-venv", *exported]]
    if not from_empty_cache:
        trainer.run(*ours, *theirs)

    def time_install(commands: list[Command]) -> Measurement:
        trainer.remove(".venv", "uv-venv")
        if from_empty_cache:
            trainer.empty_caches("lora-env", "uv")
        return trainer.run(*commands)

    return partial(time_install, ours), partial(time_install, theirs)


def sync_again(trainer: TrainerCopy) -> Sides:
    """Compare the first `sync` after the one that built the venv with starting Python."""
    trainer.run(LOCK)

    def time_repeat() -> Measurement:
        trainer.remove(".venv")
        trainer.run(SYNC)
        return trainer.run(SYNC)

    return time_repeat, partial(trainer.run, PYTHON_PASS)


def checking(trainer: TrainerCopy) -> Sides:
    """Compare `check` of the venv with importing torch in it."""
    trainer.run(LOCK, SYNC)  # The sync's import test leaves torch's bytecode, as it does for a user.
    import_torch = [str(trainer.folder / ".venv" / "bin" / "python"), "-c", "import torch"]
    return partial(trainer.run, [LORA_ENV, "check", "--gpu", "a100"]), partial(trainer.run, import_torch)


cold_lock = partial(locking, from_empty_cache=True)
cold_lock_all = partial(locking, command=LOCK_ALL, from_empty_cache=True)
warm_lock = partial(locking, from_empty_cache=False)
cold_sync = partial(new_venv, from_empty_cache=True)
warm_sync = partial(new_venv, from_empty_cache=False)
cold_imports = partial(reading_imports, from_empty_cache=True)
warm_imports = partial(reading_imports, from_empty_cache=False)
old_fastapi = partial(hard_list, "streamlit gradio>=3.50 fastapi==0.94.0")
boto = partial(hard_list, "boto3 s3fs datasets")
old_hub = partial(
    hard_list,
    "huggingface-hub==0.20.1 transformers diffusers accelerate datasets gradio peft>=0.13",
    exit_code=1,
)
UV_COLD = "uv, empty cache"
PASS, UV_EACH = "`python -c pass`", "uv once per target"

ROWS = [
    Row("lock-cold-local", "`lock`, empty cache", "local", cold_lock, "uv", 0.75),
    Row("lock-cold-mirror", "`lock`, empty cache", "mirror", cold_lock, "uv", 0.75),
    Row("lock-all-local", "`lock --all`, empty cache", "local", cold_lock_all, UV_EACH, 0.6),
    Row("lock-all-mirror", "`lock --all`, empty cache", "mirror", cold_lock_all, UV_EACH, 0.6),
    Row("lock-again", "`lock` again", "local", lock_again, PASS, 20),
    Row("lock-refusal", "`lock`, refusing a mismatched pair", "local", refusal, PASS, 20),
    Row("lock-warm-local", "`lock`, warm cache, no lock", "local", warm_lock_beside_python, PASS, 30),
    Row("lock-warm-mirror", "`lock`, warm cache, no lock", "mirror", warm_lock, "uv", 1.1),
    Row("memory-local", "`lock` of the 10x list, empty cache", "local", long_lock, "", 200),
    Row("memory-mirror", "`lock` of the 10x list, empty cache", "mirror", long_lock, "", 200),
    Row("hard-fastapi", "`lock`, gradio beside an old fastapi", "mirror", old_fastapi, "uv", 2),
    Row("hard-boto", "`lock`, boto3 beside s3fs", "mirror", boto, "uv", 2),
    Row("hard-hub", "`lock`, refusing peft beside an old hub", "mirror", old_hub, "uv", 2),
    Row("extension", "`lock torch flash-attn`, empty cache", "mirror", with_extension, "`lock torch`", 1.2),
    Row("imports-cold-local", "Reading imports, empty cache", "local", cold_imports, UV_COLD, 2),
    Row("imports-cold-mirror", "Reading imports, empty cache", "mirror", cold_imports, UV_COLD, 2),
    Row("imports-warm-local", "Reading imports, warm cache", "local", warm_imports, UV_COLD, 1),
    Row(
        "imports-memory",
        "`lock` with imports, empty cache",
        "mirror",
        lambda t: (partial(time_new_lock, t, LOCK), None),
        "",
        300,
    ),
    Row("proven", "From empty caches to a proven venv", "mirror", proven_venv, "uv, then imports", 1.3),
    Row("sync-cold", "`sync` into a new venv, empty caches", "mirror", cold_sync, "uv", 1.1),
    Row("sync-warm", "`sync` into a new venv, cached wheels", "mirror", warm_sync, "uv", 1.1),
    Row("sync-again", "`sync` with nothing to do", "mirror", sync_again, PASS, 5),
    Row("check", "`check` of the venv", "mirror", checking, "`import torch`", None),
]
