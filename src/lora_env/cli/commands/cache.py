"""`lora-env cache`"""

from __future__ import annotations

import argparse
import re
import shutil

from lora_env.cli.report import Report
from lora_env.files import cache_dir
from lora_env.text import size_in_words

# LORA_ENV_CACHE_DIR may name a folder that holds other things, so only these go. ZLUDA's archives stay:
# the first download's hash is what later ones are held to.
_OWN = re.compile(r"([a-z-]+-\d+|downloads|matrices)/([0-9a-f]{16,64}|\.[0-9a-f]{32}\.tmp)")


def run(arguments: argparse.Namespace, report: Report) -> None:
    root = cache_dir()
    report.data["dir"] = str(root)
    if arguments.action == "dir":
        report.result(str(root))
        return
    size = 0
    for entry in [path for path in root.glob("*/*") if _OWN.fullmatch(path.relative_to(root).as_posix())]:
        size += sum(path.lstat().st_size for path in (entry, *entry.rglob("*")) if path.is_file())
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink(missing_ok=True)
    report.data["removed"] = size
    report.say(
        f"Removed {size_in_words(size)} from {root}. Wheels are in uv's cache: `uv cache clean` empties it."
    )
