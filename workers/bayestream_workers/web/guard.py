"""Who may see the dashboard. Tokens and rejects come from real records."""

import secrets
from base64 import b64decode
from contextlib import suppress
from ipaddress import ip_address

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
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


class Guard:
    """With a token, each request must give it. Without one, it must be addressed to this machine by a
    loopback name, which a page that rebinds its own name to 127.0.0.1 cannot do.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app = app
        self.token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SAFETY_HEADERS)
            await send(message)

        app, headers = self.app, Headers(scope=scope)
        host = headers.get("host", "")
        if self.token and not secrets.compare_digest(_offered(headers), self.token.encode()):
            app = PlainTextResponse(
                "Give the token as the password.", 401, {"WWW-Authenticate": 'Basic realm="bayestream"'}
            )
        elif not self.token and not is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0]):
            app = PlainTextResponse("This dashboard answers only to localhost.", 400)
        await app(scope, receive, send_safely)


def _offered(headers: Headers) -> bytes:
    """As a bearer token, or as the password that a browser asks for."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        return b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else credentials.encode("latin-1")
    return b""
