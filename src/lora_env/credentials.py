"""Keeping credentials out of locks, the cache and messages, wherever in an address they appear."""

from __future__ import annotations

import os
import re
from urllib.parse import quote

# These patterns are left uncompiled, because most runs need none of them.
_SECRET_NAME = r"(?i)token|key|secret|pass|auth|cred|sig|(^|_)pat($|_)"
_VARIABLE = r"\$\{(\w+)\}"
# A login is all before the last `@` in front of the host. A password may also hold a slash, which is
# recognised by `user:` being followed by something other than a port.
_LOGIN = r"(ssh)?://([^/\s]*|[^/\s:@\[]+:(?!\d+/|\$\{\w+\}/)[^\s@]*@?[^\s/]*)@"
_TOKEN = r"(?=.*\d)(?=.*[G-Zg-z])[\w-]{20,}"
"""What a token looks like, whatever its variable is named. A commit's id does not."""
_WITHOUT_SCHEME = r"(?<![^\s'\"=])[\w.-]+:(?!//)[^\s@\\]+@(?=[\w.-]+[:/])"
_SHORTEST_SECRET = 6
_secrets: dict[str, str] = {}
"""The values that variables have given so far, each with the `${NAME}` that stands for it."""


def expanded(text: str) -> str:
    """Return `text` with each `${NAME}` filled in from the environment.

    Values that look like secrets are remembered, so that `redacted` can take them out again. Raise KeyError
    for a variable that is not set, unless it is a credential: a lock can be checked without that, and netrc
    may supply it.
    """

    def fill_variable(match: re.Match[str]) -> str:
        is_secret = re.search(_SECRET_NAME, match[1])
        if match[1] not in os.environ and is_secret:
            return match[0]
        filled = os.environ[match[1]]
        if (is_secret and len(filled) >= _SHORTEST_SECRET) or (
            "://" in text and re.fullmatch(_TOKEN, filled)
        ):
            _secrets[filled] = match[0]
        return filled

    def fill_login(match: re.Match[str]) -> str:
        """Fill in and quote a login, since a password may hold characters that would end the address."""
        if not all(name in os.environ for name in re.findall(_VARIABLE, match[2])):
            return f"{match[1] or ''}://"
        filled = re.sub(_VARIABLE, lambda variable: os.environ[variable[1]], match[2])
        return f"{match[1] or ''}://{quote(filled, safe=':%')}@"

    if "${" not in text and "://" not in text:
        return text
    return re.sub(_VARIABLE, fill_variable, re.sub(_LOGIN, fill_login, text))


def _strip_login(match: re.Match[str]) -> str:
    """Drop a matched login, except for a bare SSH user such as `git@`, which is part of the address."""
    return match[0] if match[1] and ":" not in match[2] else f"{match[1] or ''}://"


def _hide_secret_value(match: re.Match[str]) -> str:
    return f"{match[1]}=hidden" if re.search(_SECRET_NAME, match[1]) else match[0]


def redacted(text: str) -> str:
    """Return `text` fit to be shown or saved, without logins, secret query values or expanded secrets."""
    if "://" in text:
        text = re.sub(_LOGIN, _strip_login, text)
        text = re.sub(r"(?<=[?&])([\w.-]+)=[^&#\s\"'\\]+", _hide_secret_value, text)
    for secret, placeholder in list(_secrets.items()):
        text = text.replace(secret, placeholder)
    return text


def without_login(url: str) -> str:
    """Return a URL without its `user:password@`, and otherwise fit for a request.

    This is for an address that has to keep working. Text that is shown or saved goes through `redacted`.
    """
    return re.sub(r"(?<=://)[^/\s]*@", "", url)


def with_scheme_forgotten(address: str) -> str:
    """Redact text that was meant as a URL but may lack its scheme, such as `user:password@host/path`."""
    return re.sub(_WITHOUT_SCHEME, "", redacted(address))
