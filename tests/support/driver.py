"""A project folder in which the real command is run, as a user would run it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from lora_env.environment.venvs import Venv
from lora_env.lockfile.format import read_lock

CHECKOUT = Path(__file__).resolve().parents[2]
SHARED = CHECKOUT.parent / "shared"
LINUX = ("--os", "linux", "--arch", "x86_64", "--python", "3.11")
A100 = ("--gpu", "a100", *LINUX)
PYPI_GPU = "a100" if sys.platform == "linux" else "cpu"
"""The device that PyPI's torch serves on this system."""
_TIMEOUT = 900


@dataclass
class Result:
    """The exit code and the output of one command."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def ids(self, severity="error"):
        """Return the ids of the findings of this severity."""
        return {finding["id"] for finding in self.json["findings"] if finding["severity"] == severity}

    @property
    def packages(self):
        """The versions in the first lock, by name. The command must have succeeded."""
        assert self.code == 0, self.out + self.err
        return self.json["locks"][0]["packages"]


class Project:
    """A folder and the variables with which `lora-env` is run in it."""

    fork_server = None
    """The `ForkServer` that spares `run` the start of Python, if conftest.py has set one."""

    def __init__(self, root, environment):
        self.root = root
        self.environment = environment
        root.mkdir(parents=True, exist_ok=True)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def start(self, *arguments, **options):
        """Start the command as a new process, for a test that signals it or writes to it."""
        command = [sys.executable, "-m", "lora_env", *map(str, arguments)]
        return subprocess.Popen(
            command,
            cwd=self.root,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            **options,
        )

    def run(self, *arguments):
        """Run the command to its end. A traceback fails the test, unless it is from `run`'s own program."""
        if self.fork_server and self.fork_server.can_run(self.environment):
            words = [*map(str, arguments)]
            code, out, err = self.fork_server.run(words, self.root, self.environment, _TIMEOUT)
        else:
            process = self.start(*arguments)
            out, err = process.communicate(timeout=_TIMEOUT)
            code = process.returncode
        assert "Traceback" not in err or arguments[0] == "run", err
        return Result(code, out, err)

    def lock(self, *arguments):
        return self.run("lock", "--json", *arguments)

    def sync(self, *arguments):
        return self.run("sync", "--json", *arguments)

    def python(self, code):
        """Run `code` with the venv's own Python, without `lora-env run`, and return what it prints."""
        done = subprocess.run(
            [self.venv.python, "-c", code],
            cwd=self.root.parent,
            env=self.environment,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @property
    def venv(self):
        return Venv(self.root / ".venv")

    @property
    def installed(self):
        return {name: str(found.version) for name, found in self.venv.installed().items() if name != "pip"}

    @property
    def lockfiles(self):
        return sorted(self.root.glob("lockfiles/*.toml"))

    @property
    def only_lock(self):
        (path,) = self.lockfiles
        return read_lock(path)

    def plug_in(self, *cards):
        """Put an nvidia-smi on PATH that reports these (name, compute capability, driver) cards."""
        folder = self.root.parent / "tools"
        folder.mkdir(exist_ok=True)
        script = folder / "smi.py"
        script.write_text(
            "import sys\n"
            f"for index, (name, capability, driver) in enumerate({cards!r}):\n"
            "    facts = {'index': index, 'name': name, 'compute_cap': capability,\n"
            "             'driver_version': driver, 'memory.total': 24564, 'uuid': f'GPU-{index}'}\n"
            "    keys = sys.argv[1].split('=')[1].split(',')\n"
            "    print(*(facts.get(key, '[N/A]') for key in keys), sep=', ')\n"
        )
        if os.name == "nt":
            (folder / "nvidia-smi.bat").write_text('@"%TESTS_PYTHON%" "%~dp0smi.py" %*\n')
        else:
            (folder / "nvidia-smi").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"\n')
            (folder / "nvidia-smi").chmod(0o755)
        self.environment["PATH"] = os.pathsep.join([str(folder), os.environ["PATH"]])
        self.environment.pop("CUDA_VISIBLE_DEVICES", None)
