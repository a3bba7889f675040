"""Who may reach a server. Tokens and rejects come from real records."""

import secrets
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from typing import NamedTuple

from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SAFETY_HEADERS = {
    # Plotly styles its charts inline.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class Rules(NamedTuple):
    token: str | None
    # Whether the server's own pages post to it. No other page ever may.
    has_forms: bool
    # These tell nothing of the records, and need no token.
    open_paths: Sequence[str] = ()


class Guard:
    """With a token, each request must give it. Without one, it must be addressed to this machine by a
    loopback name, which a page that rebinds its own name to 127.0.0.1 cannot do.
    """

    def __init__(self, app: ASGIApp, rules: Rules) -> None:
        self.app, self.rules = app, rules
        self._added = [(name.lower().encode(), value.encode()) for name, value in SAFETY_HEADERS.items()]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *self._added]
            await send(message)

        refusal = None if scope["path"] in self.rules.open_paths else self._refusal(scope)
        await (refusal or self.app)(scope, receive, send_safely)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, token = dict[bytes, bytes](scope["headers"]), self.rules.token
        if token and not secrets.compare_digest(_offered(headers.get(b"authorization", b"")), token.encode()):
            challenge = {"WWW-Authenticate": 'Basic realm="bayestream"'}
            return JSONResponse({"error": "give the token, as a bearer token or as the password."}, 401, challenge)
        if not token and not _names_this_machine(headers.get(b"host", b"")):
            return JSONResponse({"error": "without a token, this server answers only to localhost."}, 400)
        site = headers.get(b"sec-fetch-site")
        is_own_page = self.rules.has_forms and site in (None, b"same-origin")
        if scope["method"] not in ("GET", "HEAD") and (site or b"origin" in headers) and not is_own_page:
            return JSONResponse({"error": "a web page may not post here. Call from your own server."}, 403)
        return None


@lru_cache(maxsize=16)
def _names_this_machine(header: bytes) -> bool:
    host = header.decode("latin-1")
    return is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0])


def _offered(authorization: bytes) -> bytes:
    """As a bearer token, or as the password that a browser asks for."""
    scheme, _, credentials = authorization.partition(b" ")
    with suppress(ValueError):
        return b64decode(credentials).partition(b":")[2] if scheme.lower() == b"basic" else credentials
    return b""
