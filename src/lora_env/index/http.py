"""HTTP with retries, and failures put into words."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote, urlsplit, urlunsplit

from lora_env import __version__, finding_ids
from lora_env.errors import OutsideError, UsageError
from lora_env.text import without_credentials

if TYPE_CHECKING:
    import ssl

    import httpx

T = TypeVar("T")
_PAUSES = (0.25, 1.0, 2.0)
_LONGEST_PAUSE = 30.0
DAMAGED = "Run the command again; if it persists, the index or a proxy is serving damaged files."
_CHECK_CONNECTION = "Check your connection and any proxy or mirror setting, then run the command again."


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(without_credentials(url))
    return parts.scheme, parts.netloc.lower()


def _host(url: str) -> str:
    return urlsplit(url).hostname or ""


def _certificates() -> ssl.SSLContext:
    import ssl

    context = None
    bundles = {os.environ.get(name): name for name in ("PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")}
    for bundle, variable in bundles.items():
        try:
            if bundle and context:
                context.load_verify_locations(bundle)
            elif bundle:
                context = ssl.create_default_context(cafile=bundle)
        except OSError as error:
            raise UsageError(
                f"{variable} names {bundle}, which cannot be read as certificates: {error}",
                f"Correct or unset {variable}.",
            ) from None
    if context:
        return context
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _seconds() -> float:
    text = os.environ.get("LORA_ENV_HTTP_TIMEOUT", "30")
    if not re.fullmatch(r"\d+(\.\d+)?", text) or not float(text):
        raise UsageError(f"LORA_ENV_HTTP_TIMEOUT is {text!r}", "Give a number of seconds, or unset it.")
    return float(text)


@cache
def _netrc() -> dict[str, tuple[str, str]]:
    """Without its `default` entry, which would go to any host that a stranger's list or lock names."""
    import netrc

    for path in filter(None, (os.environ.get("NETRC"), *map(os.path.expanduser, ("~/.netrc", "~/_netrc")))):
        try:
            hosts = netrc.netrc(path).hosts
        except OSError:
            continue
        except (netrc.NetrcParseError, ValueError):
            raise UsageError(f"{path} is not a valid netrc file", "Correct it.") from None
        return {
            host.lower(): (login or account or "", password or "")
            for host, (login, account, password) in hosts.items()
            if host != "default"
        }
    return {}


def blocks_of(response: httpx.Response, largest: int) -> Iterator[bytes]:
    size = 0
    for block in response.iter_bytes():
        if (size := size + len(block)) > largest:
            message = f"{response.url} is larger than {largest >> 20} MB"
            raise OutsideError(message, "Check the index URL.", id=finding_ids.TOO_LARGE)
        yield block


class Http:
    """Safe to share between threads. httpx is imported at the first request: a warm cache needs none."""

    def __init__(self, *, offline: bool = False) -> None:
        self.offline = offline
        self.before_request: list[Callable[[], None]] = []
        self._logins: dict[tuple[str, str], tuple[str, str]] = {}
        self._idle: dict[tuple[str, str], list[httpx.Client]] = {}
        self._certificates: ssl.SSLContext | None = None
        self._lock = threading.Lock()

    def remember_login(self, url: str) -> str:
        """Keep the URL's credentials for its own host alone, and return it without them."""
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            return url
        if parts.username is not None:
            self._logins[_origin(url)] = (parts.username, parts.password or "")
        return without_credentials(url)

    def with_login(self, url: str) -> str:
        """The URL as another program needs it."""
        if not (login := self._logins.get(_origin(url))):
            return url
        parts = urlsplit(url)
        return urlunsplit(parts._replace(netloc=f"{login[0]}:{login[1]}@{parts.netloc}"))

    def close(self) -> None:
        with self._lock:
            self.offline = True
            for clients in self._idle.values():
                while clients:
                    clients.pop().close()

    def prepare(self) -> None:
        """Import and read what the first request will need."""
        with self._lock:
            self._new_client().close()

    @contextmanager
    def _client(self, url: str) -> Iterator[httpx.Client]:
        """One request's own. A shared client's pool does work in the square of its connections for each."""
        idle = self._idle.setdefault(_origin(url), [])
        with self._lock:
            client = idle.pop() if idle else self._new_client()
        try:
            yield client
        finally:
            if self.offline:
                client.close()
            else:
                idle.append(client)

    def _new_client(self) -> httpx.Client:
        import httpx

        from lora_env.index.lookups import share_lookups

        share_lookups()
        self._certificates = self._certificates or _certificates()
        try:
            return httpx.Client(
                headers={"User-Agent": f"lora-env/{__version__}"},
                follow_redirects=True,
                timeout=httpx.Timeout(_seconds(), connect=min(_seconds(), 10), pool=None),
                verify=self._certificates,
            )
        except (ImportError, ValueError, httpx.InvalidURL):
            raise UsageError(
                "the proxy that HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names cannot be used",
                "Give it as http://host:port, or unset it.",
            ) from None

    def get(
        self,
        url: str,
        read: Callable[[httpx.Response], T],
        headers: Mapping[str, str] | None = None,
        *,
        also: tuple[int, ...] = (),
    ) -> T:
        """`read` the response, starting again if it breaks off. Only 2xx and `also` reach `read`."""
        if self.offline:
            raise OutsideError(
                f"{url} is needed and is not in the cache",
                "Run the command without --offline.",
                id=finding_ids.NETWORK,
            )
        for call in self.before_request:
            call()
        import httpx

        login = self._logins.get(_origin(url))
        auth = (unquote(login[0]), unquote(login[1])) if login else _netrc().get(_host(url))
        fix = _CHECK_CONNECTION
        for pause in (*_PAUSES, None):
            try:
                with (
                    self._client(url) as client,
                    client.stream("GET", url, headers=headers, auth=auth) as response,
                ):
                    if response.is_success or response.status_code in also:
                        return read(response)
                    problem = f"it answered {response.status_code} {response.reason_phrase}"
                    if response.status_code in (401, 403):
                        fix = "If it needs credentials, give them in its URL (as `${VAR}`), or in netrc."
                    elif response.status_code in (404, 410):
                        fix = "Check the address."
                    if response.status_code != 429 and not response.is_server_error:
                        break
                    asked = response.headers.get("Retry-After", "")
                    if pause is not None and asked.isdecimal():
                        pause = min(float(asked), _LONGEST_PAUSE)
            except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
                problem = str(error)
                break
            except httpx.HTTPError as error:
                problem = str(error) or type(error).__name__
                if "CERTIFICATE_VERIFY_FAILED" in problem:
                    fix = (
                        "If your network has its own certificate authority, name its bundle in SSL_CERT_FILE."
                    )
                    break
            if pause is None or self.offline:
                break
            time.sleep(pause)
        raise OutsideError(f"cannot fetch {url}: {without_credentials(problem)}", fix, id=finding_ids.NETWORK)
