"""HTTP requests with retries and logins, whose failures become messages for the user."""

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
from lora_env.credentials import redacted, without_login
from lora_env.errors import OutsideError, UsageError

if TYPE_CHECKING:
    import ssl

    import httpx

T = TypeVar("T")
_PAUSES = (0.25, 1.0, 2.0)
"""The seconds to wait before each retry, unless the server asks for another time."""
_LONGEST_PAUSE = 30.0
DAMAGED = "Run the command again; if it persists, the index or a proxy is serving damaged files."
"""The advice for a download that is not what its index promised."""
_CHECK_CONNECTION = "Check your connection and any proxy or mirror setting, then run the command again."


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(without_login(url))
    return parts.scheme, parts.netloc.lower()


def _host(url: str) -> str:
    return urlsplit(url).hostname or ""


def _ssl_context() -> ssl.SSLContext:
    """Return a context that trusts the bundles that the usual variables name, or else the system's store."""
    import ssl  # Slow to import, as is truststore below, and a warm cache needs neither.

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
    import truststore  # It loads ssl, which a command that makes no request does without.

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _timeout_seconds() -> float:
    text = os.environ.get("LORA_ENV_HTTP_TIMEOUT", "30")
    if not re.fullmatch(r"\d+(\.\d+)?", text) or not float(text):
        raise UsageError(
            f"LORA_ENV_HTTP_TIMEOUT is {text!r}, which is not a number above zero",
            "Give a number of seconds, or unset it.",
        )
    return float(text)


@cache
def _netrc_logins() -> dict[str, tuple[str, str]]:
    """Return the user name and password for each host in the user's netrc file.

    The `default` entry is left out, because it would be sent to any host that a stranger's list or lock
    names.
    """
    import netrc  # Only a request needs it.

    for path in filter(None, (os.environ.get("NETRC"), *map(os.path.expanduser, ("~/.netrc", "~/_netrc")))):
        try:
            hosts = netrc.netrc(path).hosts
        except OSError:
            continue
        except (netrc.NetrcParseError, ValueError):
            raise UsageError(
                f"{path} is not a valid netrc file", "Correct the file, or move it away."
            ) from None
        return {
            host.lower(): (login or account or "", password or "")
            for host, (login, account, password) in hosts.items()
            if host != "default"
        }
    return {}


def _new_client() -> httpx.Client:
    import httpx  # Slow to import, and a warm cache needs no request.

    certificates, timeout = _ssl_context(), _timeout_seconds()
    try:
        return httpx.Client(
            headers={"User-Agent": f"lora-env/{__version__}"},
            follow_redirects=True,
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10), pool=None),
            # The callers' threads bound the connections. A lower limit here would close and reopen them.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
            verify=certificates,
        )
    except (ImportError, ValueError, httpx.InvalidURL):
        raise UsageError(
            "the proxy that HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names cannot be used",
            "Give it as http://host:port, or unset it.",
        ) from None


def blocks_of(response: httpx.Response, largest: int) -> Iterator[bytes]:
    """Yield a response's body piece by piece, and raise OutsideError once it passes `largest` bytes."""
    size = 0
    for block in response.iter_bytes():
        if (size := size + len(block)) > largest:
            message = f"{response.url} is larger than {largest >> 20} MB"
            raise OutsideError(message, "Check the index URL.", id=finding_ids.TOO_LARGE)
        yield block


class Http:
    """An HTTP client that threads can share. It connects, and imports httpx, only at the first request."""

    def __init__(self, *, offline: bool = False) -> None:
        self.offline = offline
        self.before_request: list[Callable[[], None]] = []
        """Functions that are called before each request, such as to start threads only when they pay."""
        self.tiny_files: dict[str, bytes] = {}
        """The files that came whole with the request for their end, by URL, so that none is fetched twice."""
        self._logins: dict[tuple[str, str], tuple[str, str]] = {}
        self._client: httpx.Client | None = None
        self._requests_in_flight = 0
        self._lock = threading.Lock()

    def remember_login(self, url: str) -> str:
        """Return the URL without its login, and send that login from here on to the URL's own host alone."""
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            return url
        if parts.username is not None:
            self._logins[_origin(url)] = (parts.username, parts.password or "")
        return without_login(url)

    def with_login(self, url: str) -> str:
        """Return the URL with its host's remembered login, for another program such as git or uv."""
        if not (login := self._logins.get(_origin(url))):
            return url
        parts = urlsplit(url)
        return urlunsplit(parts._replace(netloc=f"{login[0]}:{login[1]}@{parts.netloc}"))

    def close(self) -> None:
        """Refuse further requests, and close the connections as soon as no request is using them."""
        with self._lock:
            self.offline = True
            self._close_if_idle()

    def _close_if_idle(self) -> None:
        # A socket that is closed under a thread that reads it may have its number reused for another file.
        if self._client and self.offline and not self._requests_in_flight:
            self._client.close()
            self._client = None

    @contextmanager
    def _shared_client(self) -> Iterator[httpx.Client]:
        """Lend the client to one request, creating the client on first use."""
        with self._lock:
            client = self._client = self._client or _new_client()
            self._requests_in_flight += 1
        try:
            yield client
        finally:
            with self._lock:
                self._requests_in_flight -= 1
                self._close_if_idle()

    def get(
        self,
        url: str,
        read: Callable[[httpx.Response], T],
        headers: Mapping[str, str] | None = None,
        *,
        also: tuple[int, ...] = (),
    ) -> T:
        """Request `url` and return what `read` makes of the response. Raise OutsideError on failure.

        `read` sees only successful responses and those whose status is in `also`. A broken connection, a 429
        or a server error is retried, so `read` may be called again and must start afresh each time.
        """
        if self.offline:
            raise OutsideError(
                f"{url} is needed and is not in the cache",
                "Run the command without --offline.",
                id=finding_ids.NETWORK,
            )
        for call in self.before_request:
            call()
        import httpx  # Slow to import, and a warm cache needs no request.

        login = self._logins.get(_origin(url))
        auth = (unquote(login[0]), unquote(login[1])) if login else _netrc_logins().get(_host(url))
        fix = _CHECK_CONNECTION
        for pause in (*_PAUSES, None):
            try:
                with (
                    self._shared_client() as client,
                    client.stream("GET", url, headers=headers, auth=auth) as response,
                ):
                    if response.is_success or response.status_code in also:
                        return read(response)
                    problem = f"it answered {response.status_code} {response.reason_phrase}"
                    if response.status_code in (401, 403):
                        fix = "If it needs a login, give that in its URL (as `${VAR}`) or in a netrc file."
                    elif response.status_code in (404, 410):
                        fix = "Check the address."
                    if response.status_code != 429 and not response.is_server_error:
                        break
                    retry_after = response.headers.get("Retry-After", "")
                    if pause is not None and retry_after.isdecimal():
                        pause = min(float(retry_after), _LONGEST_PAUSE)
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
        raise OutsideError(f"cannot fetch {url}: {redacted(problem)}", fix, id=finding_ids.NETWORK)
