"""Make the `.pth` file of an editable install readable on Windows when the project's path has accents.

Most build backends write it in UTF-8. Older Pythons read it in the ANSI code page, and then miss the folder
or do not start at all. A line of Python with escapes means the same in every code page.
"""

from __future__ import annotations

import base64
import hashlib
import os
import re

from lora_env.environment.venvs import Installed
from lora_env.files import write_atomically


def _in_ascii(line: bytes) -> bytes:
    folder = line.decode("utf-8", "replace").rstrip()
    if line.isascii() or not os.path.isdir(folder):  # noqa: PTH112
        return line
    return f"import sys; sys.path.append({folder!a})\n".encode()


def respell_path_files(package: Installed) -> None:
    """Rewrite the package's `.pth` files in ASCII, and RECORD with them, so that they do not look edited."""
    for name in package.record if os.name == "nt" and not package.is_from_an_index else ():
        path, record = package.info.parent / name, package.info / "RECORD"
        if not (re.fullmatch(r"[\w.-]+\.pth", name) and path.is_file()):
            continue
        if (text := b"".join(map(_in_ascii, path.read_bytes().splitlines(True)))) != path.read_bytes():
            write_atomically(path, text)
            digest = base64.urlsafe_b64encode(hashlib.sha256(text).digest()).rstrip(b"=")
            row = b"%s,sha256=%s,%d" % (name.encode(), digest, len(text))
            write_atomically(
                record, re.sub(rb"(?m)^%s,[^\r\n]*" % re.escape(name.encode()), row, record.read_bytes())
            )
