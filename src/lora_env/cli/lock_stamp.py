"""The answer of a `lock` that needed no network and wrote nothing, kept for a run with the same inputs.

It is read before the rest of the program is imported. `install/stamp.py` says what the fingerprint covers.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys

from lora_env import finding_ids
from lora_env.install import stamp

_LOOK_FURTHER = ("--reuse", "--allow-unlisted", "--upgrade", "-U", "-P", "--help", "-h", "--verbose", "-v")


def _cache() -> str:
    if os.path.isabs(chosen := os.environ.get("LORA_ENV_CACHE_DIR", "")):
        return chosen
    from lora_env.files import cache_dir

    return str(cache_dir())


def _path(arguments: list[str]) -> str:
    key = json.dumps([os.getcwd(), arguments, sys.stdout.isatty(), os.environ.get("NO_COLOR")])
    return os.path.join(_cache(), "answers-1", hashlib.sha256(key.encode()).hexdigest()[:40])


def cached_output(arguments: list[str]) -> tuple[str, int] | None:
    try:
        with open(_path(arguments), "rb") as file:
            kept = json.load(file)
        fingerprint = stamp.fingerprint(arguments, kept["watched"], stamp.machine())
        if kept["check"] == _check(fingerprint, kept["text"], kept["code"]):
            return kept["text"], kept["code"]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        pass
    return None


def _check(fingerprint: str, text: str, code: int) -> str:
    return hashlib.sha256(json.dumps([fingerprint, text, code]).encode()).hexdigest()


def remembering(arguments: list[str]) -> int:
    import contextlib
    from pathlib import Path

    from lora_env.cli.main import main
    from lora_env.cli.report import Recording
    from lora_env.errors import UsageError
    from lora_env.files import write_atomically
    from lora_env.install.watching import Watch

    if any(word.startswith(_LOOK_FURTHER) for word in arguments):
        return main(arguments)
    watch = Watch(arguments)
    recording = Recording(watch.note_folder, watch.stop)
    with watch.reading():
        code = main(arguments, recording)
    text = "".join(recording.printed)
    if recording.is_whole and code in (0, 1) and finding_ids.DETECTION_FAILED not in text:
        with contextlib.suppress(OSError, UsageError):
            watched = watch.inputs(Path(_cache()))
            if fingerprint := watch.fingerprint(watched):
                kept = {
                    "watched": watched,
                    "text": text,
                    "code": code,
                    "check": _check(fingerprint, text, code),
                }
                write_atomically(Path(_path(arguments)), json.dumps(kept).encode())
    return code
