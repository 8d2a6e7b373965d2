"""Time lora-env beside uv, and print the table of docs/performance.md, which also gives the method.

    python scripts/benchmark/run.py TRAINER [--runs N] [--only TEXT] [--keep FOLDER]

TRAINER is a folder with a requirements.txt. Run it with a Python that has lora-env installed, on Linux.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from lora_env.lockfile.folder import LockFolder
from lora_env.machine.host import host_python

HERE = Path(__file__).parent
LORA_ENV = str(Path(sys.executable).with_name("lora-env"))
UV = find_uv_bin()
PASS = [sys.executable, "-c", "pass"]
UV_PLATFORMS = {
    "linux-x86_64": "x86_64-manylinux_2_28",
    "linux-aarch64": "aarch64-manylinux_2_28",
    "windows-x86_64": "x86_64-pc-windows-msvc",
    "macos-arm64": "aarch64-apple-darwin",
}


@dataclass
class Pair:
    work: str
    target: float
    ours: list[list[str]]
    theirs: list[list[str]]
    remove: tuple[str, ...] = ()
    """Before each run of either side."""
    code: int = 0


class Bench:
    def __init__(self, folder: Path, trainer: Path, more: bool, index: str) -> None:
        self.folder = Path(shutil.copytree(trainer, folder / "trainer", copy_function=shutil.copyfile))
        for path in (self.folder, *filter(Path.is_dir, self.folder.rglob("*"))):
            path.chmod(0o700)
        with (self.folder / "requirements.txt").open("a") as file:
            file.write(f"\n{(HERE / 'more.txt').read_text()}" if more else "")
        self.environment = {
            **{name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
            "LORA_ENV_CACHE_DIR": str(folder / "cache"),
            "UV_CACHE_DIR": str(folder / "uv"),
            "MACOSX_DEPLOYMENT_TARGET": "14.0",
            "UV_PYTHON_DOWNLOADS": "never",
            **({"UV_DEFAULT_INDEX": index} if index else {}),
        }

    def timed(self, commands: list[list[str]], code: int = 0) -> tuple[float, float]:
        """Seconds in all, and the largest peak of memory in MB."""
        start, peak = time.perf_counter(), 0
        for command in commands:
            with tempfile.TemporaryFile() as output:
                process = subprocess.Popen(
                    command, cwd=self.folder, env=self.environment, stdout=output, stderr=output
                )
                _, status, usage = os.wait4(process.pid, 0)
                process.returncode = os.waitstatus_to_exitcode(status)
                if process.returncode != code:
                    output.seek(0)
                    sys.exit(f"{command} exited {process.returncode}:\n{output.read().decode()[-3000:]}")
            peak = max(peak, usage.ru_maxrss)
        return time.perf_counter() - start, peak / 1024

    def remove(self, names: tuple[str, ...]) -> None:
        for path in (path for name in names for path in self.folder.glob(name)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def compiles(self, locks: str) -> list[list[str]]:
        """For each lock, uv's run for its platform with its torch. uv takes PyPI's build of that release."""
        commands = []
        for path, lock in LockFolder(self.folder / locks).locks.items():
            pins = [f"{name}=={lock.builds[name].public}" for name in ("torch", "torchvision")]
            (self.folder / f"{path.stem}.in").write_text("\n".join(pins))
            target = ("--python-platform", UV_PLATFORMS[lock.target.platform])
            target += ("--python-version", lock.target.python, "--python", sys.executable)
            files = ("requirements.txt", f"{path.stem}.in", "-o", f"{path.stem}.out")
            commands.append([UV, "pip", "compile", "-q", "--generate-hashes", *target, *files])
        return commands

    def locking(self, with_all: bool) -> Iterator[Pair]:
        lock = [[LORA_ENV, "lock", "--gpu", "a100", "--python", host_python()]]
        self.timed(lock)
        theirs, outputs, caches = self.compiles("lockfiles"), ("lockfiles", "*.out"), ("../cache", "../uv")
        yield Pair("`lock`, empty cache", 0.7, lock, theirs, (*outputs, *caches))
        yield Pair("`lock` again", 1.5, lock, theirs)
        yield Pair("`lock`, warm cache, no lock", 4, lock, theirs, outputs)
        if with_all:
            every = [[LORA_ENV, "lock", "--all", "-o", "all"]]
            self.timed(every)
            yield Pair(
                "`lock --all`, empty cache", 0.5, every, self.compiles("all"), ("all", "*.out", *caches)
            )

    def refusing(self) -> Iterator[Pair]:
        drift = [[LORA_ENV, "lock", "--gpu", "a100", "torch==2.5.1", "torchvision==0.19.1"]]
        yield Pair("refusing a drifting pair", 10, drift, [PASS], ("../cache",), code=1)
        yield Pair("refusing it again", 10, drift, [PASS], code=1)

    def installing(self) -> Iterator[Pair]:
        self.timed([[LORA_ENV, "lock", "--gpu", "a100", "--python", host_python()]])
        (lock,) = map(str, (self.folder / "lockfiles").iterdir())
        self.timed([[LORA_ENV, "export", lock, "--format", "requirements", "-o", "exported.txt"]])
        exported = sorted(path.name for path in self.folder.glob("exported*.txt"))
        theirs = [
            [UV, "venv", "-p", sys.executable, "theirs"],
            [UV, "pip", "sync", "-p", "theirs", *exported],
        ]
        sync = [LORA_ENV, "sync", "--no-import-test"]
        venvs = (".venv", "theirs")
        yield Pair("`sync` into a new venv, empty caches", 1.1, [sync], theirs, (*venvs, "../uv", "../cache"))
        yield Pair("`sync` into a new venv, cached wheels", 1.1, [sync], theirs, venvs)
        self.timed([sync])
        yield Pair("`sync`, nothing to do", 5, [sync], [PASS])
        torch = [str(self.folder / ".venv" / "bin" / "python"), "-c", "import torch"]
        yield Pair("`check` of the venv", 0.5, [[LORA_ENV, "check", "--gpu", "a100"]], [torch])

    def row(self, pair: Pair, where: str, runs: int) -> str:
        ours, theirs = [], []
        for _ in range(runs + 1):  # The first round warms what should be warm, and does not count.
            self.remove(pair.remove)
            ours.append(self.timed(pair.ours, pair.code))
            self.remove(pair.remove)
            theirs.append(self.timed(pair.theirs))
        mine, other = (statistics.median(seconds for seconds, _ in side[1:]) for side in (ours, theirs))
        peaks = "; ".join(f"{max(peak for _, peak in side[1:]):.0f}" for side in (ours, theirs))
        verdict = f"{pair.target} {'met' if mine / other <= pair.target else '**missed**'}"
        return (
            f"| {pair.work} | {where} | {mine:.3g} | {other:.3g} | {mine / other:.2f} | {verdict} | {peaks} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trainer", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument(
        "--only", default="", help="only the settings whose name starts so, such as `1x, local`"
    )
    parser.add_argument("--keep", type=Path, help="keep the local index's copy here, for the next run")
    arguments = parser.parse_args()
    print("| Work | List, index | lora-env, s | Other, s | Ratio | Target | Peak MB |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        serve = [sys.executable, HERE / "slow_index.py", arguments.keep or Path(scratch, "index")]
        with subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
            local = server.stdout.readline().strip()
            settings = {
                "1x, PyPI": (False, "", lambda bench: bench.locking(True)),
                "1x, local": (False, local, lambda bench: bench.locking(True)),
                "10x, PyPI": (True, "", lambda bench: bench.locking(False)),
                "10x, local": (True, local, lambda bench: bench.locking(False)),
                "no network": (False, "", Bench.refusing),
                "installing 1x, PyPI": (False, "", Bench.installing),
            }
            for number, (where, (more, index, pairs)) in enumerate(settings.items()):
                if where.startswith(arguments.only):
                    bench = Bench(Path(scratch, str(number)), arguments.trainer, more, index)
                    for pair in pairs(bench):
                        print(bench.row(pair, where.removeprefix("installing "), arguments.runs), flush=True)


if __name__ == "__main__":
    main()
