"""Finding the default index. Its address comes from the user's own settings, and is never written here."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from lora_env import finding_ids, uv, uv_settings
from lora_env.credentials import redacted, with_scheme_forgotten
from lora_env.errors import OutsideError, UsageError
from lora_env.files import decode
from lora_env.findings import Finding
from lora_env.matrix.flavours import flavour_of_index


def checked_url(url: str) -> str:
    """Return `url`, or raise UsageError if it is not an http or https URL with a host."""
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


def _pip_config_files() -> list[Path]:
    """Return pip's configuration files, each overriding those before it."""
    import platformdirs  # Not needed when the index is named.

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


def _pip_setting(name: str) -> Iterator[tuple[Path, str]]:
    """Yield each value that pip's files give a setting, with its file. The last is the one that counts."""
    import configparser  # Not needed when the index is named.

    for path in _pip_config_files():
        settings = configparser.RawConfigParser()
        try:
            settings.read_string(decode(path.read_bytes()))
        except (OSError, configparser.Error):
            continue
        for section in ("global", "install"):
            for key in (name.replace("-", "_"), name):
                if settings.has_option(section, key):
                    yield path, settings.get(section, key)


def _pip_index_url() -> str | None:
    """Return the index that pip is set up to use, or None if pip has no such setting."""
    if url := os.environ.get("PIP_INDEX_URL"):
        return url
    for path, url in reversed(list(_pip_setting("index-url"))):
        if "\N{REPLACEMENT CHARACTER}" in url:
            raise UsageError(
                f"the index-url in {path} has a letter that is not saved as UTF-8",
                "Save that file as UTF-8, or pass --index-url.",
            )
        return url
    return None


def _uv_index_url() -> str:
    """Ask uv which index it would use, which covers both its settings and its built-in default."""
    import tempfile  # Not needed when the index is named.

    # uv runs in an empty folder, so that the [tool.uv] table of the project being locked has no say.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        arguments = ("pip", "compile", "-", "--emit-index-url", "--offline", "--no-header")
        result = uv.capture(*arguments, "--python", sys.executable, cwd=Path(folder))
    for line in result.stdout.splitlines():
        if line.startswith("--index-url "):
            return line.split(maxsplit=1)[1]
    raise OutsideError(
        "uv did not say which index it uses",
        "Correct uv's settings, or pass --index-url.",
        details=redacted(result.stderr).splitlines(),
    )


def default_index_url(chosen: str | None = None) -> str:
    """Return the default index's URL.

    The first of these wins: `chosen` (by a flag or the project), uv's environment variables, pip's settings,
    and uv's settings.
    """
    from_uv = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    if from_uv and "=" in from_uv.partition("://")[0]:
        from_uv = from_uv.partition("=")[2]
    return checked_url(chosen or from_uv or _pip_index_url() or _uv_index_url())


def unused_indexes() -> Iterator[Finding]:
    """Yield a warning for each environment variable and each file of pip or uv that names an extra index.

    A lock must be the same on every machine, so an extra index counts only if the project names it.
    """
    variables = ("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX")
    in_files = (*_pip_setting("extra-index-url"), *uv_settings.extra_indexes())
    named = [
        *((variable, os.environ.get(variable, "")) for variable in variables),
        *((f"the extra index in {path}", urls) for path, urls in in_files),
    ]
    for place in dict.fromkeys(
        place for place, urls in named if not all(map(flavour_of_index, urls.split()))
    ):
        message = (
            f"{place} is not used by lora-env, so a private package would be looked for "
            "on the default index, where a stranger may have taken its name"
        )
        fix = (
            "To use it, add an --extra-index-url line to the requirements file, or --find-links for a folder."
        )
        yield Finding(finding_ids.INDEX_UNUSED, "warning", (), message, fix)
