"""A browser's sign-in. Its cookie is random, holds no token, and opens only the dashboard.

A session is an empty file in the cache's folder, dated with its end. Servers that share the store therefore
share their sessions, even while Redis is full or down. The file is named by the cookie and the token
together, so a session ends when its token is withdrawn, and the folder gives neither away.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from blake3 import blake3
from fastapi import HTTPException, Request, Response

from cachemgr.errors import UnavailableError
from cachemgr.service.access import identify
from cachemgr.service.tokens import Tokens, digest_token
from cachemgr.store import make_private_folder

_COOKIE = "cachemgr-"
_MOST_SESSIONS = 10_000
_MOST_COOKIES = 20


class Sessions:
    def __init__(self, cache_folder: str, tokens: Tokens, lifetime: float) -> None:
        self._folder = Path(cache_folder, "sessions-v1")
        self._tokens = tokens
        self._lifetime = lifetime

    def has(self, request: Request) -> bool:
        return any(_end_of(file) > time.time() for _, file in self._files(request))

    def may_read(self, request: Request) -> bool:
        try:
            identify(request)
        except HTTPException:
            return self.has(request)
        return True

    def begin(self, request: Request, response: Response, token: bytes) -> None:
        cookie, end = secrets.token_urlsafe(32), time.time() + self._lifetime
        file = self._file(cookie, digest_token(token))
        try:
            make_private_folder(str(self._folder))
            self._sweep()
            file.touch()
            os.utime(file, (end, end))
        except OSError as error:
            raise UnavailableError(f"cannot keep a session: {error.strerror}") from None
        # Browsers send a host's cookies to all its ports. With no path, it is that of a proxy's prefix.
        name, age = f"{_COOKIE}{request.url.port or 0}", round(self._lifetime)
        response.set_cookie(name, cookie, age, path=None, httponly=True, secure=_came_over_tls(request))

    def end(self, request: Request, response: Response) -> None:
        for name, file in self._files(request):
            if _end_of(file):
                try:
                    file.unlink(missing_ok=True)
                except OSError as error:
                    raise UnavailableError(f"cannot end the session: {error.strerror}") from None
                response.set_cookie(name, "", 0, path=None, httponly=True, secure=_came_over_tls(request))

    def _files(self, request: Request) -> Iterator[tuple[str, Path]]:
        """Whatever its port: a proxy that passes on no Host shows each server another."""
        names = [name for name in request.cookies if name.startswith(_COOKIE)]
        for name in names[:_MOST_COOKIES]:
            yield from ((name, self._file(request.cookies[name], key)) for key in self._tokens.digests())

    def _file(self, cookie: str, token_digest: bytes) -> Path:
        return self._folder / blake3(cookie.encode(errors="replace"), key=token_digest).hexdigest()

    def _sweep(self) -> None:
        now = time.time()
        latest_first = sorted(((_end_of(file), file) for file in self._folder.iterdir()), reverse=True)
        for rank, (end, file) in enumerate(latest_first, start=1):
            # A file that another server has only just made is not dated yet.
            if end < now - 60 or rank >= _MOST_SESSIONS:
                file.unlink(missing_ok=True)


def _end_of(file: Path) -> float:
    # Opened, since NFS may answer a `stat` from memory after another host has removed the file.
    with suppress(OSError), file.open("rb") as opened:
        return os.fstat(opened.fileno()).st_mtime
    return 0.0


def _came_over_tls(request: Request) -> bool:
    """Anyone's word will do, whatever their address: a false one only keeps their own cookie from them."""
    said = (request.headers.get(name, "").lower() for name in ("x-forwarded-proto", "forwarded", "origin"))
    proto, forwarded, origin = said
    return "https" in proto or "proto=https" in forwarded.replace('"', "") or origin.startswith("https://")
