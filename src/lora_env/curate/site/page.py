"""Assembling the web page as one HTML file, whose policy allows its own script and no request."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping
from importlib.resources import files
from string import Template
from typing import Any

from lora_env import __version__

GENERATOR = '<meta name="generator" content="lora-env'
"""The text by which a page of ours is recognised, so that no other file is overwritten."""
_SCRIPTS = ("common.js", "names.js", "answers.js", "grid.js", "page.js")


def _read_resource(name: str) -> str:
    return files("lora_env.curate.site").joinpath(name).read_text("utf-8")


def _policy_hash(text: str) -> str:
    """Return the hash by which a Content-Security-Policy allows this inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def page(data: Mapping[str, Any], extensions: str = "") -> str:
    """Return the page's HTML with the data, the style and the script inside it. `extensions` is HTML."""
    style, script = _read_resource("page.css"), "\n".join(map(_read_resource, _SCRIPTS))
    return Template(_read_resource("page.html")).substitute(
        version=__version__,
        policy=f"default-src 'none'; img-src data:; style-src {_policy_hash(style)}; "
        f"script-src {_policy_hash(script)}; base-uri 'none'; form-action 'none'",
        style=style,
        extensions=extensions,
        script=script,
        # With `<` escaped, no text from the matrix can close the script element that holds the data.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
