"""Real mounts, in a mount namespace that only one command can see."""

import os
import shlex
import shutil

import pytest

from support.installing import call

_PRIVATE = ("unshare", "--map-root-user", "--mount")


def with_mounts(project, mounts, *command, **variables):
    """Run `mount` with each list of arguments in `mounts`, and then the command. Skip if that cannot be."""
    script = "".join(f"mount {shlex.join(map(os.fspath, words))} || exit 99\n" for words in mounts)
    if not shutil.which("unshare") or call(project, *_PRIVATE, "true").code:
        pytest.skip("needs a mount namespace")
    result = call(
        project, *_PRIVATE, "sh", "-c", f'{script}cd "$PWD" && exec "$@"', "sh", *command, **variables
    )
    if result.code == 99:
        pytest.skip(f"cannot mount here: {result.err}")
    return result
