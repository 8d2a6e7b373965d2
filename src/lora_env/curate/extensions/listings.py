"""List the wheels that a builder publishes, on a page of links or in GitHub's list of releases."""

from __future__ import annotations

import itertools
from urllib.parse import unquote, urlsplit

import msgspec

from lora_env.errors import OutsideError
from lora_env.index.http import blocks_of
from lora_env.index.pages import File, as_sha256
from lora_env.index.releases import version_in
from lora_env.index.sources import Sources
from lora_env.matrix.extensions import Builder, wheel_at
from lora_env.matrix.labels import Label, read_label
from lora_env.values import Struct

_RELEASES_PER_PAGE = 20
_MOST_PAGES = 50
_LARGEST_PAGE = 64 << 20


class _Asset(Struct):
    browser_download_url: str
    digest: str | None = None
    """This is `sha256:` and the hash. Older assets have none."""


class _Release(Struct):
    assets: list[_Asset]
    prerelease: bool = False


def same_address(url: str) -> str:
    """Return the form in which two addresses are compared, since `+` may be written as `%2B`."""
    return unquote(url).lower()


def listed_wheels(sources: Sources, package: str, builder: Builder) -> list[File]:
    """Return the builder's wheels of a package whose labels say what they were built for."""
    if urlsplit(builder.listing).path.endswith("/releases"):
        files = _release_assets(sources, builder.listing)
    else:
        files = sources.index(f"links:{builder.listing}").files(package, refresh=True)
    return [file for file in files if version_in(file.name, package) and _has_label(file)]


def _has_label(file: File) -> bool:
    try:
        return read_label(wheel_at(file.url)[1].local) != Label()
    except ValueError:
        return False


def _release_assets(sources: Sources, url: str) -> list[File]:
    releases: list[_Release] = []
    for number in range(1, _MOST_PAGES + 1):
        body = sources.http.get(
            f"{url}?per_page={_RELEASES_PER_PAGE}&page={number}",
            lambda response: b"".join(blocks_of(response, _LARGEST_PAGE)),
        )
        try:
            page = msgspec.json.decode(body, type=list[_Release])
        except msgspec.DecodeError as error:
            raise OutsideError(f"{url} is no list of releases: {error}", "Correct `listing`.") from None
        releases += page
        if len(page) < _RELEASES_PER_PAGE:
            break
    return [
        File(
            unquote(asset.browser_download_url.rpartition("/")[2]),
            asset.browser_download_url,
            sha256=as_sha256((asset.digest or "").removeprefix("sha256:")),
        )
        for asset in itertools.chain.from_iterable(one.assets for one in releases if not one.prerelease)
    ]
