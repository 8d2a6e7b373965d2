"""The user's settings of uv, of which only those about the network and the cache apply to lora-env.

Any other could send a lock's packages elsewhere, as `target` does, or install other files than the locked
ones. So uv is told to read no file, and gets the settings that apply as environment variables.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lora_env.tables import Table

_VARIABLES_THAT_APPLY = re.compile(
    r"""UV_( CACHE_DIR | NO_CACHE | LINK_MODE | LOCK_TIMEOUT | CONCURRENT_\w+ | NO_PROGRESS
    | OFFLINE | HTTP_\w+ | REQUEST_TIMEOUT | NATIVE_TLS | SYSTEM_CERTS | INSECURE_HOST | PROXY_INDEX
    | DEFAULT_INDEX(_IS_PROXY)? | INDEX_URL | INDEX_\w+_(USERNAME|PASSWORD) | KEYRING_PROVIDER
    | GITHUB_\w+ | NO_GITHUB_FAST_PATH | GIT_LFS | NO_HF_TOKEN | \w+_ENDPOINT_URL | \w+_MIRROR(_URL)?
    | PYTHON_(DOWNLOADS|DOWNLOADS_JSON_URL|INSTALL_DIR|CACHE_DIR) | CREDENTIALS_DIR )""",
    re.VERBOSE,
)
_KEYS_THAT_APPLY = {
    **{
        key: f"UV_{key.upper().replace('-', '_')}"
        for key in (
            *(
                "cache-dir",
                "no-cache",
                "link-mode",
                "offline",
                "native-tls",
                "system-certs",
                "keyring-provider",
            ),
            *("concurrent-downloads", "concurrent-builds", "concurrent-installs"),
            *("python-downloads", "python-downloads-json-url", "python-install-mirror"),
        )
    },
    "allow-insecure-host": "UV_INSECURE_HOST",
    "http-proxy": "HTTP_PROXY",
    "https-proxy": "HTTPS_PROXY",
    "no-proxy": "NO_PROXY",
}


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def _paths() -> list[Path]:
    """Return where uv looks for the system's and the user's settings, the later overriding the earlier."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [Path(chosen).absolute()]
    if _is_on("UV_NO_CONFIG"):
        return []
    if os.name == "nt":
        system = [os.environ.get("PROGRAMDATA", "")]
        user = os.environ.get("APPDATA", "")
    else:
        system = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
        user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    system = [] if _is_on("UV_NO_SYSTEM_CONFIG") else system
    places = ([Path(folder, "uv", "uv.toml") for folder in folders if folder] for folders in (system, [user]))
    return [path for paths in places if (path := next(filter(os.path.isfile, paths), None))]


def _files() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield each settings file with its keys. Those under `[pip]` override the others, as in `uv pip`."""
    for path in _paths():
        table = Table.read(path)
        yield path, {**table.data, **table.table("pip").data}


def _indexes(settings: dict[str, Any], *, default: bool) -> list[dict[str, Any]]:
    """Return the `[[index]]` tables that are, or are not, the default index."""
    indexes = settings.get("index")
    tables = [index for index in indexes if isinstance(index, dict)] if isinstance(indexes, list) else []
    return [index for index in tables if index.get("url") and bool(index.get("default")) == default]


def extra_indexes() -> Iterator[tuple[Path, str]]:
    """Yield each index other than the default that a settings file has uv search, with that file."""
    for path, settings in _files():
        listed = settings.get("extra-index-url")
        urls = [index["url"] for index in _indexes(settings, default=False) if not index.get("explicit")]
        yield from ((path, str(url)) for url in (*urls, *(listed if isinstance(listed, list) else ())))


def environment() -> dict[str, str]:
    """Return our environment variables, with just those of uv's settings that apply."""
    variables = {}
    for _, settings in _files():
        for key, variable in _KEYS_THAT_APPLY.items():
            if (value := settings.get(key)) is not None and variable.lower() not in os.environ:
                words = map(str, value if isinstance(value, list) else [value])
                text = ("," if key == "no-proxy" else " ").join(words)
                variables[variable] = text.lower() if isinstance(value, bool) else text
        named = (
            f"{i['name']}={i['url']}" if i.get("name") else i["url"] for i in _indexes(settings, default=True)
        )
        if (index := next(named, settings.get("index-url"))) and not os.environ.get("UV_INDEX_URL"):
            variables["UV_DEFAULT_INDEX"] = str(index)
    for name, value in os.environ.items():
        if not name.startswith("UV_") or _VARIABLES_THAT_APPLY.fullmatch(name):
            variables[name] = value
    if cache := variables.get("UV_CACHE_DIR"):
        variables["UV_CACHE_DIR"] = str(Path(cache).absolute())  # uv runs in a scratch folder.
    return {**variables, "UV_NO_CONFIG": "1"}
