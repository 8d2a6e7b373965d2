"""This module holds a list's text so that lines can be changed and every other byte stays."""

from __future__ import annotations

import codecs
import difflib
import re

from lora_env.files import codec_of

_MARK = "\ufeff"


class ListFile:
    """The lines of a file, each with its own line end, and the encoding in which they were saved."""

    def __init__(self, data: bytes) -> None:
        codec = codec_of(data).removesuffix("-sig")
        if codec != "utf-8":
            codec += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
        self._codec = codec
        self._errors = "surrogateescape" if codec == "utf-8" else "replace"
        text = data.decode(codec, self._errors)
        self._mark = _MARK if text.startswith(_MARK) else ""
        self.lines: list[str] = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text.removeprefix(_MARK))
        self.line_end = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"

    @property
    def text(self) -> str:
        return "".join(self.lines)

    def append(self, line: str) -> None:
        """Add a line at the end."""
        if self.lines and not self.lines[-1].endswith(("\r", "\n")):
            self.lines[-1] += self.line_end
        if self.lines and self.lines[-1].rstrip().endswith("\\"):
            self.lines.append(self.line_end)  # The new line must not continue that one.
        self.lines.append(line + self.line_end)

    def encoded(self) -> bytes:
        return (self._mark + self.text).encode(self._codec, self._errors)


def without_edit(current: bytes, before: bytes, after: bytes) -> bytes | None:
    """Take the edit from `before` to `after` out of a file that has been edited again since.

    Return None if the lines that the edit wrote are no longer there.
    """
    file = ListFile(current)
    old, new = ([line.rstrip("\r\n") for line in ListFile(data).lines] for data in (before, after))
    for kind, old_start, old_end, start, end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            continue
        lines = [line.rstrip("\r\n") for line in file.lines]
        written = [line for line in new[start:end] if line.strip() and not line.startswith("#")]
        if not set(written) <= set(lines):
            return None
        places = sorted(set(map(lines.index, written)))
        neighbour = new[start - 1] if start else None
        place = places[0] if places else lines.index(neighbour) + 1 if neighbour in lines else 0
        restored = [line for line in old[old_start:old_end] if line not in lines]
        for index in reversed(places):
            del file.lines[index]
        if restored and place == len(file.lines):
            file.append(restored.pop(0))
            place = len(file.lines)
        file.lines[place:place] = [line + file.line_end for line in restored]
    return file.encoded()
