"""Lock every list in a folder of trainers for its own platform, and print a table of what came of each.

    python scripts/lock_trainers.py FOLDER [--uv] [--only TEXT] [-- LOCK_OPTIONS...]

Each subfolder is one trainer, and is copied first. A list's platform is read from its name. With `--uv`,
`uv pip compile` gets the same lists. The exit code is 1 if lora-env crashed on any. Run it with a Python
that has lora-env installed.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from lora_env import uv

LINUX = ("linux", "x86_64", "x86_64-manylinux_2_28")
WINDOWS = ("windows", "x86_64", "x86_64-pc-windows-msvc")
# A part of a list's name, and the GPU and platform that such a list is for. The first match counts.
TARGETS_BY_NAME = [
    ("macos_arm64", "m2", ("macos", "arm64", "aarch64-apple-darwin")),
    ("macos", "cpu", ("macos", "x86_64", "x86_64-apple-darwin")),
    ("rocm", "RX 7900 XTX", LINUX),
    ("ipex", "Arc A770", LINUX),
    ("windows", "RTX 3060", WINDOWS),
    ("spark", "GB10", ("linux", "aarch64", "aarch64-manylinux_2_28")),
    ("dgx", "GB10", ("linux", "aarch64", "aarch64-manylinux_2_28")),
    ("default", "cpu", LINUX),
    ("", "a100", LINUX),
]


def lists_in(trainer: Path) -> list[str]:
    """Return the names of the trainer's requirement lists, with pyproject.toml if it has dependencies."""
    names = sorted(path.name for path in trainer.glob("*requirements*.txt"))
    project = trainer / "pyproject.toml"
    has_dependencies = project.is_file() and "\ndependencies" in project.read_text("utf-8", "replace")
    return [*names, *(["pyproject.toml"] if has_dependencies else [])]


def lock(folder: Path, name: str, options: list[str]) -> tuple[str, str, str]:
    """Lock one list. Return the outcome in a word or two, its details, and the Python of the lock if any."""
    _, gpu, (os, arch, _) = next(row for row in TARGETS_BY_NAME if row[0] in name)
    target = ["--gpu", gpu, "--os", os, "--arch", arch]
    command = [sys.executable, "-m", "lora_env", "lock", "--json", "-r", name, "-o", f"locks of {name}"]
    done = subprocess.run(
        [*command, *target, *options], cwd=folder, capture_output=True, encoding="utf-8", check=False
    )
    try:
        answer = json.loads(done.stdout)
    except ValueError:
        return "CRASHED", done.stderr[-300:], ""
    if done.returncode == 0:
        made = answer["locks"][0]
        return "locked", f"{made['stack'] or 'no stack'}, {len(made['packages'])} packages", made["python"]
    error = next(finding for finding in answer["findings"] if finding["severity"] == "error")
    outcome = {"internal-error": "CRASHED", "network": "needs a host"}.get(error["id"], "refused")
    return outcome, f"{error['id']}: {error['message']}", ""


def uv_outcome(folder: Path, name: str, python: str) -> str:
    """Return, in a few words, what `uv pip compile` does with the same list."""
    platform = next(row for row in TARGETS_BY_NAME if row[0] in name)[2][2]
    target = ("--python-platform", platform, "--python-version", python or "3.11", "--python", sys.executable)
    done = uv.capture("pip", "compile", name, *target, cwd=folder, env={"UV_HTTP_RETRIES": "0"})
    if done.returncode == 0:
        torch = [line for line in done.stdout.splitlines() if line.startswith("torch==")]
        return f"accepts {''.join(torch)}".strip()
    kinds = {"parse": "cannot parse it", "Git operation": "needs a host", "Failed to fetch": "needs a host"}
    return next((kind for words, kind in kinds.items() if words in done.stderr), "refuses")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--uv", action="store_true")
    parser.add_argument("--only", default="", help="only lists whose trainer/name holds this")
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_intermixed_args()
    outcomes: Counter[str] = Counter()
    print("| List | lora-env | Details |" + (" uv |" if arguments.uv else ""))
    print("|---" * (3 + arguments.uv) + "|")
    for trainer in sorted(path for path in arguments.folder.iterdir() if path.is_dir()):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(shutil.copytree(trainer, Path(scratch, "it"), copy_function=shutil.copyfile))
            for path in (folder, *filter(Path.is_dir, folder.rglob("*"))):
                path.chmod(0o700)
            for name in (name for name in lists_in(folder) if arguments.only in f"{trainer.name}/{name}"):
                outcome, details, python = lock(folder, name, arguments.options)
                outcomes[outcome] += 1
                cells = [f"{trainer.name}/{name}", outcome, " ".join(details.split()).replace("|", "\\|")]
                cells += [uv_outcome(folder, name, python)] if arguments.uv else []
                print(f"| {' | '.join(cells)} |", flush=True)
    print("\n" + ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    return 1 if outcomes["CRASHED"] else 0


if __name__ == "__main__":
    sys.exit(main())
