"""Requests to a server. Whatever goes wrong on the way is an `UnavailableError`, within seconds."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit

import urllib3
from urllib3.exceptions import HTTPError, NewConnectionError, ProtocolError, ProxyError

from cachemgr.errors import InputError, UnansweredError, UnavailableError
from cachemgr.records import pack, unpack
from cachemgr.wire import MSGPACK

TIMEOUT_SECONDS = 3.0
_MAX_REFUSAL_BYTES = 65536


class RefusedError(UnavailableError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@lru_cache(maxsize=4)
def _pool(process: int, proxy: str) -> urllib3.PoolManager:
    """A forked process must not share its parent's connections."""
    if not proxy:
        return urllib3.PoolManager(maxsize=8, retries=False)
    try:
        url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        headers = urllib3.make_headers(proxy_basic_auth=url.auth and unquote(url.auth, "latin-1"))
        return urllib3.ProxyManager(
            url._replace(auth=None).url, proxy_headers=headers, maxsize=8, retries=False
        )
    except ValueError:  # Its message may quote a password.
        raise UnavailableError("HTTP_PROXY and HTTPS_PROXY must be URLs such as http://HOST:3128") from None


def _variable(name: str) -> str:
    """As in curl, the lower-case spelling wins."""
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _proxy_for(url: str) -> str:
    """The environment's proxy for this server, or nothing."""
    scheme, _, rest = url.partition("://")
    if not (proxy := _variable(f"{scheme.lower()}_proxy")):
        return ""
    from ipaddress import ip_address, ip_network
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    exempt = _variable("no_proxy")
    # The standard library matches names, but not a range such as 10.0.0.0/8, nor an IPv6 address.
    for entry in exempt.split(","):
        with suppress(ValueError):
            if ip_address(urlsplit(url).hostname or "") in ip_network(entry.strip(), strict=False):
                return ""
    return "" if proxy_bypass_environment(rest.partition("/")[0], {"no": exempt}) else proxy


class Transport:
    def __init__(self, url: str, token: str | None) -> None:
        scheme, _, rest = url.rstrip("/").partition("://")
        self.url = f"{scheme}://{rest.rpartition('@')[2]}"
        """Without any password, since messages show it."""
        if token and not (token.isascii() and token.isprintable()):
            raise InputError("a token may hold only printable ASCII characters")
        self._proxy = _proxy_for(self.url)
        self._headers = {"Accept": MSGPACK} | ({"Authorization": f"Bearer {token}"} if token else {})

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, object] | None = None,
        accept: str = MSGPACK,
        patience: float = 0.0,
    ) -> Any:
        """`patience` is how long the server may rightly take, beyond the time-out."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        path += f"?{urlencode(given, errors='surrogatepass')}" if given else ""
        headers = {"Content-Type": MSGPACK, "Accept": accept}
        with self.request(method, path, None if body is None else pack(body), headers, patience) as response:
            return unpack(response.read())

    @contextmanager
    def request(
        self, method: str, path: str, body: Any, headers: Mapping[str, str], patience: float = 0.0
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """A successful response, still unread."""

        def send() -> urllib3.BaseHTTPResponse:
            return _pool(os.getpid(), self._proxy).urlopen(
                method,
                self.url + path,
                body=body,
                headers={**self._headers, **headers},
                timeout=urllib3.Timeout(connect=TIMEOUT_SECONDS, read=TIMEOUT_SECONDS + patience),
                redirect=False,
                preload_content=False,
                decode_content=False,
            )

        try:
            try:
                response = send()
            except ProtocolError as error:
                # A kept connection may just have been closed. Silence, though, is waited for only once.
                if not isinstance(error.args[-1], ConnectionError):
                    raise
                response = send()
            try:
                with self.understanding():
                    if response.status != 200:
                        raise self._refusal(response)
                    yield response
            finally:
                response.close()
                response.release_conn()
        except ProxyError as error:
            raise UnavailableError(
                f"cannot reach {self.url} through the proxy: {error.original_error}"
            ) from None
        except NewConnectionError as error:
            raise UnavailableError(f"cannot connect to {self.url}: {error.__cause__ or error}") from None
        except urllib3.exceptions.TimeoutError:
            raise UnansweredError(f"{self.url} did not answer in time") from None
        except (HTTPError, OSError) as error:
            raise UnansweredError(f"the request to {self.url} failed: {error}") from None

    @contextmanager
    def understanding(self) -> Iterator[None]:
        """For taking a reply apart: a proxy's page, or another program's answer, must not fail a job."""
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError):
            raise UnavailableError(f"{self.url} does not answer as a cachemgr server does") from None

    def _refusal(self, response: urllib3.BaseHTTPResponse) -> RefusedError:
        detail = response.reason
        if response.headers.get("Content-Type") == MSGPACK:
            detail = unpack(response.read(_MAX_REFUSAL_BYTES))["detail"]
        hint = "; set CACHEMGR_TOKEN" if response.status == 401 else ""
        if self._proxy and response.headers.get("Content-Type") != MSGPACK:
            hint += " (through a proxy, which NO_PROXY can exempt it from)"
        return RefusedError(f"{self.url} answered {response.status}: {detail}{hint}", response.status)
