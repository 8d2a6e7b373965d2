"""Keep a project's name from being run as code by the venv's activation scripts.

uv writes the prompt into the script of each shell without quoting it, and bash expands it once more each
time it is shown. No quoting suits them all, so the characters that mean something to a shell are replaced.
"""

from __future__ import annotations

import os
import re

from lora_env.environment.venvs import Venv
from lora_env.files import write_atomically


def safe_prompt(name: str) -> str:
    """Return the name with `_` for each character other than letters, digits, spaces and `.+-`."""
    return re.sub(r"[^\w .+-]", "_", name)


def mend_prompt(stage: Venv) -> None:
    """Make the prompt safe in a venv that uv made with a name as it stood."""
    prompt = stage.setting("prompt")
    if not stage.setting("uv") or prompt == safe_prompt(prompt):
        return
    unsafe = re.compile(rb"""((["'])(?:x|VIRTUAL_ENV_PROMPT=)?)%s(?=\2)""" % re.escape(prompt.encode()))
    for script in stage.python.parent.glob("activate*"):
        if (
            text := unsafe.sub(rb"\g<1>" + safe_prompt(prompt).encode(), script.read_bytes())
        ) != script.read_bytes():
            status = script.stat()
            write_atomically(script, text)
            os.utime(script, ns=(status.st_atime_ns, status.st_mtime_ns))  # A later time means a user's edit.
