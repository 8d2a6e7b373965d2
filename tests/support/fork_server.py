"""Run the command in a fork of a Python that has already imported it.

Starting Python, importing lora-env and parsing the matrix cost more than most commands do, and the tests run
thousands of commands. Each run is still a process of its own, with its own folder, variables, output and
exit code. `fork_preload.py` has all that a fork inherits. `pytest --slow` does without this server, so CI
also sees what only a real start can show, such as a missing import.

`ForkServer` is the tests' side. The rest of this file runs in the server, which is this file as a script.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

# Python and the C library read these variables as a process starts, so a fork cannot change them.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")


def _start_variables(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


class ForkServer:
    """One server process, started at the first run, that runs one command at a time."""

    def __init__(self, environment, folder):
        self._environment = environment
        self._folder = folder
        self._process = None

    def can_run(self, environment):
        """Say whether a fork would behave as a Python that was started with these variables."""
        return _start_variables(environment) == _start_variables(self._environment)

    def run(self, arguments, cwd, environment, timeout):
        """Run `lora-env` and return its exit code, its standard output and its standard error."""
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, __file__, self._folder],
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                encoding="utf-8",
            )
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            outputs = [Path(folder, "out"), Path(folder, "err")]
            request = [arguments, cwd, environment, outputs, timeout]
            try:
                print(json.dumps(request, default=os.fspath), file=self._process.stdin, flush=True)
                answer = self._process.stdout.readline()
                assert answer, "The fork server has stopped. Run pytest with --slow to do without it."
            except BaseException:
                self.close()  # Otherwise the next run would read this run's answer.
                raise
            if int(answer) == -signal.SIGALRM:
                raise subprocess.TimeoutExpired(arguments, timeout)
            return int(answer), *(path.read_text("utf-8") for path in outputs)

    def close(self):
        if self._process is not None:
            process, self._process = self._process, None
            process.kill()
            process.communicate()


def _wait_for_fork():
    """Answer requests with exit codes until the tests end. Return only in a fork, with its request."""
    with os.fdopen(os.dup(0), "rb") as requests:
        for line in requests:
            if (child := os.fork()) == 0:
                return json.loads(line)
            os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def _become_command(arguments, cwd, environment, outputs, timeout):
    """Give this fork the state in which `python -m lora_env` starts."""
    for number, path in enumerate([os.devnull, *outputs]):
        with Path(path).open("ab" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    sys.path.insert(0, cwd)
    tempfile.tempdir = None
    signal.alarm(timeout)


def _serve():
    exit_code = 1

    def leave():
        """Exit without freeing each object, which would copy every page that the fork shares."""
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_code)

    atexit.register(leave)  # The first handler to be registered runs last.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from support.fork_preload import preload  # Only the server may load all of lora-env.

    preload(Path(sys.argv[1]))
    del sys.path[0]
    gc.freeze()  # A collection in the fork would also copy those pages.
    _become_command(*_wait_for_fork())
    try:
        runpy.run_module("lora_env", run_name="__main__", alter_sys=True)
        exit_code = 0
    except SystemExit as stop:
        exit_code = 1 if isinstance(stop.code, str) else stop.code or 0
        raise


if __name__ == "__main__":
    _serve()
