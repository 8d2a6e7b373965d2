"""Taking the commands out of a piece of advice, and running them as a user would."""

import re
import shlex
import subprocess
import sys

from uv import find_uv_bin

from support.driver import Result

_COMMAND = re.compile(r"`([^`]*(?:lora-env|pip) [^`]*)`")
_NEXT_STEP = re.compile(r"\b(?:then|and)\b(?: run| start (?:it|the program) with)? $", re.IGNORECASE)


def ways_in(advice):
    """Return each way out that the advice offers, as the list of commands that it takes."""
    ways, end = [], 0
    for match in _COMMAND.finditer(advice):
        if ways and _NEXT_STEP.search(advice[end : match.start()]):
            ways[-1].append(match[1])
        else:
            ways.append([match[1]])
        end = match.end()
    return ways


def run_line(project, line, *, answer="y\n"):
    """Run a command as it is printed, with yes for an answer to any question."""
    program, *words = (word.strip('"') for word in shlex.split(line.lstrip("!"), posix=False))
    asks = "uninstall" in words or ("--fix" in words and "--yes" not in words)
    if program == "lora-env" and not asks:
        return project.run(*words)
    start = {"lora-env": [sys.executable, "-m", "lora_env"], "uv": [find_uv_bin()]}.get(program, [program])
    done = subprocess.run(
        [*start, *words],
        cwd=project.root,
        env=project.environment,
        input=answer,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=900,
        check=False,
    )
    return Result(done.returncode, done.stdout, done.stderr)


def follow(project, commands):
    """Run the commands of one way out, each of which has to succeed, and return the result of the last."""
    for command in commands:
        result = run_line(project, command)
        assert result.code == 0, f"{command}\n{result.out}{result.err}"
    return result
