"""A page as it arrives, held within a bound on memory until it is parsed."""

from __future__ import annotations

import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from lora_env import finding_ids, one_core
from lora_env.errors import OutsideError
from lora_env.index.http import blocks_of
from lora_env.index.listing import Page, grouped

if TYPE_CHECKING:
    import httpx

_LARGEST_PAGE = 128 << 20
_SMALL_PAGE = 300_000
_PARSER = ThreadPoolExecutor(1, initializer=one_core.join)
"""Parsing holds the interpreter anyway, and each thread that did it would keep a large page's memory."""


def received_page(response: httpx.Response, url: str, project: str) -> tuple[Page, list[bytes]]:
    def parse() -> tuple[Page, list[bytes]]:
        body.seek(0)
        return grouped(body.read(), response.headers.get("Content-Type", ""), str(response.url), project)

    with tempfile.SpooledTemporaryFile(_SMALL_PAGE) as body:
        for block in blocks_of(response, _LARGEST_PAGE):
            body.write(block)
        try:
            page, parts = parse() if body.tell() < _SMALL_PAGE else _PARSER.submit(parse).result()
        except ValueError as error:
            raise OutsideError(
                f"{url} is not a package index page: {error}",
                "Check the index URL. On a hotel's or campus network, sign in with a browser first.",
                id=finding_ids.NETWORK,
            ) from None
    page.etag = response.headers.get("ETag", "")
    return page, parts
