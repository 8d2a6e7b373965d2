"""Receiving a project's page within a bound on memory, however many pages arrive at once."""

from __future__ import annotations

import threading
from contextlib import nullcontext
from typing import TYPE_CHECKING

from lora_env import finding_ids
from lora_env.errors import OutsideError
from lora_env.index.http import blocks_of
from lora_env.index.listing import Page, grouped

if TYPE_CHECKING:
    import httpx

_LARGEST_PAGE = 128 << 20
_SMALL_PAGE = 300_000
"""A page up to this size waits in memory, and a larger one in a temporary file."""
_PARSING_LARGE_PAGE = threading.Lock()
"""Only one large page is in memory at a time. That loses no speed, since parsing holds the GIL anyway."""


def receive_page(response: httpx.Response, url: str, project: str) -> tuple[Page, list[bytes]]:
    """Read a project's page from `response`, and return its files grouped by version as `grouped` does."""
    import tempfile  # Slow to import, and a warm cache receives no page.

    content_type = response.headers.get("Content-Type", "")
    with tempfile.SpooledTemporaryFile(_SMALL_PAGE) as body:
        for block in blocks_of(response, _LARGEST_PAGE):
            body.write(block)
        try:
            with _PARSING_LARGE_PAGE if body.tell() >= _SMALL_PAGE else nullcontext():
                body.seek(0)
                page, groups = grouped(body.read(), content_type, str(response.url), project)
        except ValueError as error:
            raise OutsideError(
                f"{url} is not a package index page: {error}",
                "Check the index URL. On a hotel's or campus network, sign in with a browser first.",
                id=finding_ids.NETWORK,
            ) from None
    page.etag = response.headers.get("ETag", "")
    return page, groups
