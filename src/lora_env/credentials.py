"""Keeping credentials out of locks, the cache and messages, wherever in an address they stand."""

from __future__ import annotations

import os
import re
from urllib.parse import quote

# Most runs need none of these patterns, so `re` compiles each when it is used.
_SECRET_NAME = r"(?i)token|key|secret|pass|auth|cred|sig|(^|_)pat($|_)"
_VARIABLE = r"\$\{(\w+)\}"
# Up to the host; or, after `user:` and anything but a port, a password that holds a slash.
_LOGIN = r"(ssh)?://([^/\s]*|[^/\s:@\[]+:(?!\d+/|\$\{\w+\}/)[^\s@]*@?[^\s/]*)@"
_TOKEN = r"(?=.*\d)(?=.*[G-Zg-z])[\w-]{20,}"
"""What a token looks like, whatever its variable is named. A commit's id does not."""
_WITHOUT_SCHEME = r"(?<![^\s'\"=])[\w.-]+:(?!//)[^\s@\\]+@(?=[\w.-]+[:/])"
_SHORTEST_SECRET = 6
_secrets: dict[str, str] = {}
"""The values that variables have given so far, each with the `${NAME}` that stands for it."""


def expanded(text: str) -> str:
    """With each `${NAME}` filled in. Raises KeyError for one that is not set.

    A missing credential is no error yet: a lock can be checked without it, and netrc may have it.
    """

    def value(found: re.Match[str]) -> str:
        is_secret = re.search(_SECRET_NAME, found[1])
        if found[1] not in os.environ and is_secret:
            return found[0]
        filled = os.environ[found[1]]
        if (is_secret and len(filled) >= _SHORTEST_SECRET) or (
            "://" in text and re.fullmatch(_TOKEN, filled)
        ):
            _secrets[filled] = found[0]
        return filled

    def login(found: re.Match[str]) -> str:
        """A password may hold characters that would end the address."""
        if not all(name in os.environ for name in re.findall(_VARIABLE, found[2])):
            return f"{found[1] or ''}://"
        filled = re.sub(_VARIABLE, lambda variable: os.environ[variable[1]], found[2])
        return f"{found[1] or ''}://{quote(filled, safe=':%')}@"

    return re.sub(_VARIABLE, value, re.sub(_LOGIN, login, text)) if "${" in text or "://" in text else text


def _without_login(found: re.Match[str]) -> str:
    """`git@` in an SSH address is part of the address."""
    return found[0] if found[1] and ":" not in found[2] else f"{found[1] or ''}://"


def _without_value(found: re.Match[str]) -> str:
    return f"{found[1]}=hidden" if re.search(_SECRET_NAME, found[1]) else found[0]


def redacted(text: str) -> str:
    """As it may be written down or shown."""
    if "://" in text:
        text = re.sub(_LOGIN, _without_login, text)
        text = re.sub(r"(?<=[?&])([\w.-]+)=[^&#\s\"'\\]+", _without_value, text)
    for value, name in list(_secrets.items()):
        text = text.replace(value, name)
    return text


def with_scheme_forgotten(address: str) -> str:
    """For a message about what is no URL, but may have been meant as one."""
    return re.sub(_WITHOUT_SCHEME, "", redacted(address))
