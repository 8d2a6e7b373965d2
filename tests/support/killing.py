"""Killing the command at a chosen step."""

import signal

from support.installing import ok

# Kills the command just before its Nth step that starts a program, or renames or removes something.
KILLER = """
import os, signal, sys
left = int(os.environ.pop("KILL_AT", 0))
def count(event, details):
    global left
    if event in ("subprocess.Popen", "os.rename", "shutil.rmtree") and "cache" not in str(details[:2]):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), signal.SIGKILL)
if left:
    sys.addaudithook(count)
"""


def killed_at(project, point, *arguments):
    """Run the command, and kill it at that point if it gets so far."""
    folder = project.write("../killer/sitecustomize.py", KILLER).parent
    usual = project.environment
    project.environment = {**usual, "PYTHONPATH": str(folder), "KILL_AT": str(point)}
    try:
        return project.run(*arguments)
    finally:
        project.environment = usual


def kill_points(project, *arguments):
    """Runs the command once for each point, until one run gets past them all."""
    for point in range(1, 100):
        result = killed_at(project, point, *(word() if callable(word) else word for word in arguments))
        if result.code != -signal.SIGKILL:
            ok(result)
            assert point > 5
            return
        yield point
    raise AssertionError("the command never finished")
