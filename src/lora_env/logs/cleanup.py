"""This module undoes what terminals, loggers and issue trackers do to a log.

The result is one line with single spaces. Pastes arrive wrapped at any width or not at all, so nothing later
may depend on where a line ended.
"""

from __future__ import annotations

import html
import re

TRACEBACK = "Traceback (most recent call last)"

_BOX = "│┃║╭╮╰╯┌┐└┘─━═❱"
_PLAIN_CHARACTERS = str.maketrans(
    {"\ufeff": "", "\u200b": "", "`": "", "\r": "\n", "\u2018": "'", "\u2019": "'"}
    | {"\u201c": '"', "\u201d": '"', "\uff1a": ": ", "┃": "│", "║": "│", "└": "╰"}
)
_COLOUR = re.compile(
    r"(?:\x1b|←|\ufffd|␛|\\x1b|\\u001b|\\033|\^\[)\[[0-9;?]{0,40}[A-Za-z]"
    r"|\[[0-9][0-9;]{0,20}m|\x1b\][^\x07\x1b]{0,500}(?:\x07|\x1b\\)"
)
_ENTITY = re.compile(r"&(?:quot|lt|gt|amp|nbsp|#39|#x27|#34);")
_ESCAPED_LINE_END = re.compile(r"""(?:\\r)?\\n(?=[\s"']|\\n|Traceback|[A-Z]\w{1,40}Error)|<br ?/?>""")
_TIME_STAMP = re.compile(
    r"[\[\d](?:(?:\d{3,4}[-/]\d\d[-/]\d\d[T ,] ?|\d\d?/\d\d/\d{2,4} )\d|\d?)\d:\d\d:\d\d"
    r"(?:[.,-]\d{1,9})?(?:Z|\+\d\d:\d\d)?(?:\]|:| -(?= ))?"
)
_RANK = re.compile(r"\[(?:rank|default)\d{1,5}\]:")
_LINE_PREFIX = re.compile(
    r"^(?:[ \t]{0,8}>[> ]{0,16}"  # Markdown's quoting
    r"|[\w.-]{1,60} {1,30}\| "  # docker compose
    r"|[A-Z][a-z]{2} [ \d]\d {1,3}\S{1,60} \S{1,60}\[\d{1,9}\]:"  # the journal
    r"| {0,3}\[[A-Za-z]{1,9}\] \[[\w/-]{1,40}\])",  # a launcher's level and stream
    re.MULTILINE,
)
_ASCII_ROW = re.compile(r"^ {0,40}\|( .{0,400} )\| {0,200}$", re.MULTILINE)
_CALLER_COLUMN = re.compile(r" [\w-]{1,60}\.py:\d{1,6}(?=\s|$)(?![\s│]{1,400}in\s)")
_SOURCE_ROW = re.compile(r"^[ │]{0,60}│ ?[❱> ] {0,5}\d{1,6} .{0,400}$", re.MULTILINE)
_NOTEBOOK_ROW = re.compile(r"^(?:-{1,6}> | {2,6})\d{1,6} (?!\|).{0,400}$", re.MULTILINE)
_FOLDED_ROW = re.compile(r"│ ?([^\s│]{30,400}) ?│\s{1,60}│ ?")
_BOXED_FRAME = re.compile(r"(?<!\S)\S{1,400}:\d{1,6} in \S{1,80}")
_INDENTED = re.compile(r" {16,60}(?=\S)")
_REPORT_FIELDS = re.compile(r"Exception Type: (\S{1,80}) (?:- )?Exception Message:")
_DECORATION = re.compile(rf"[{_BOX}]+|\*\*")


def _join_folded_words(text: str) -> str:
    """Join the words that the rich library cut because they were wider than its message column."""
    lines = text.split("\n")
    parts, folded = [], False
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        parts.append(line.strip() if folded else "\n" + line.rstrip())
        here = _INDENTED.match(line)
        below = _INDENTED.match(following) if here else None
        word = line.strip() if below else ""
        folded = bool(
            here and below and here.end() == below.end() and len(word) >= max(25, len(following.strip()))
        ) and (" " not in word)
    return "".join(parts)


def _without_boxed_source(text: str) -> str:
    """Reduce each traceback that rich drew in a box to its frames.

    rich shows the source around each frame, and that source can name errors that were never raised.
    """
    first, *tracebacks = text.split(TRACEBACK)
    for number, part in enumerate(tracebacks):
        inside, corner, after = part.partition("╰")
        if corner and part.lstrip().startswith("─"):
            frames = _BOXED_FRAME.findall(" ".join(inside.replace("│", " ").split()))
            tracebacks[number] = f" {' '.join(frames)} {after}"
    return TRACEBACK.join([first, *tracebacks])


def tidy(text: str) -> str:
    """Return a log as one line with `/` in paths, and no colours, time stamps, prefixes, boxes or escapes."""
    text = _COLOUR.sub("", text.replace("\r\n", "\n").translate(_PLAIN_CHARACTERS))
    text = _ENTITY.sub(lambda match: html.unescape(match[0]), text)
    text = _ESCAPED_LINE_END.sub("\n", text).replace('\\"', '"')
    if ":\\" not in text and "-packages\\" not in text:
        text = text.replace("\\_", "_")
    text = text.replace("\\\\", "/").replace("\\", "/")
    text = _LINE_PREFIX.sub("", _RANK.sub("", _TIME_STAMP.sub("", text)))
    text = _ASCII_ROW.sub(r"│\1│", text)
    if "│" in text:
        text = _without_boxed_source(_FOLDED_ROW.sub(r"\1", _SOURCE_ROW.sub("", text)))
    if "-> " in text:
        text = _NOTEBOOK_ROW.sub("", text)
    text = _join_folded_words(_CALLER_COLUMN.sub("", text))
    text = " ".join(_DECORATION.sub(lambda match: "" if match[0] == "**" else " ", text).split())
    # ComfyUI's report gives an exception as two fields.
    return _REPORT_FIELDS.sub(r"\1:", text)
