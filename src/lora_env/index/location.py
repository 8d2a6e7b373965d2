"""Where the default index is: asked of the user's own settings, never written down here."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from lora_env import finding_ids, uv
from lora_env.credentials import with_scheme_forgotten
from lora_env.errors import OutsideError, UsageError
from lora_env.findings import Finding
from lora_env.matrix.flavours import flavour_of_index
from lora_env.text import without_credentials


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise UsageError(
        f"{with_scheme_forgotten(url)!r} is not an index URL",
        "Give one that starts with https:// or http://.",
    )


def _pip_files() -> list[Path]:
    """pip's configuration files, each overriding those before it."""
    import platformdirs

    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    folders = [platformdirs.site_config_path("pip", appauthor=False), Path("/etc")]
    if not (chosen and Path(chosen).exists()):
        folders += [
            Path.home() / ("pip" if os.name == "nt" else ".pip"),
            Path.home() / ".config" / "pip",
            platformdirs.user_config_path("pip", appauthor=False, roaming=True),
        ]
    return [folder / name for folder in (*folders, Path(sys.prefix))] + ([Path(chosen)] if chosen else [])


def _pip_index() -> str | None:
    import configparser

    found = None
    for path in _pip_files():
        settings = configparser.RawConfigParser()
        try:
            settings.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):
            continue
        for section in ("global", "install"):
            for key in ("index_url", "index-url"):
                found = settings.get(section, key, fallback=found)
    return os.environ.get("PIP_INDEX_URL") or found


def _uv_index() -> str:
    import tempfile

    # From an empty folder, so that the [tool.uv] table of the project being locked has no say.
    with tempfile.TemporaryDirectory() as folder:
        arguments = ("pip", "compile", "-", "--emit-index-url", "--offline", "--no-header")
        done = uv.capture(*arguments, "--python", sys.executable, cwd=Path(folder))
    for line in done.stdout.splitlines():
        if line.startswith("--index-url "):
            return line.split(maxsplit=1)[1]
    raise OutsideError(
        "uv did not say which index it uses",
        "Correct uv's settings, or pass --index-url.",
        details=without_credentials(done.stderr).splitlines(),
    )


def default_index_url(chosen: str | None = None) -> str:
    """`chosen` (by a flag or the project), else uv's variables, else pip's settings, else uv's."""
    from_uv = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    if from_uv and "=" in from_uv.partition("://")[0]:
        from_uv = from_uv.partition("=")[2]
    return checked_url(chosen or from_uv or _pip_index() or _uv_index())


def unused_indexes() -> Iterator[Finding]:
    """A lock must be the same on every machine, so a further index counts only if the project names it."""
    for variable in ("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX"):
        if (url := os.environ.get(variable)) and not flavour_of_index(url):
            message = (
                f"{variable} is not used, so a private package's name would be sought on the default index"
            )
            yield Finding(
                finding_ids.INDEX_UNUSED, "warning", (), message, "Put --extra-index-url in the list."
            )
