"""What every page and API shares: listening, the guard, and errors as JSON."""

import os
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import uvicorn
import uvloop
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from bayestream.errors import BayestreamError, ConfigError, RecordError, TooLargeError, UnavailableError
from bayestream_workers.web.connections import LimitedConnection
from bayestream_workers.web.guard import Guard, Rules, is_loopback

SHORTEST_TOKEN = 16
STATUSES = ((UnavailableError, 503), (TooLargeError, 413), (RecordError, 422), (BayestreamError, 404), (Exception, 500))


def json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, {"Cache-Control": "no-store"}, "application/json")


def json_route(read: Callable[[Request], Any]) -> Callable[[Request], Response]:
    return lambda request: json_response(read(request))


def _failure(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_response({"error": error.detail}, error.status_code)
    status = next(status for kind, status in STATUSES if isinstance(error, kind))
    reason = str(error) if isinstance(error, BayestreamError) else f"internal error: {type(error).__name__}"
    return json_response({"error": reason}, status)


def token_for(host: str, variable: str) -> str | None:
    token = os.environ.get(variable)
    if not is_loopback(host) and len(token or "") < SHORTEST_TOKEN:
        raise ConfigError(f"to listen on {host}, set {variable} to a secret of {SHORTEST_TOKEN} characters or more.")
    return token


def listen(host: str, port: int, option: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise BayestreamError(
            f"cannot listen on {host}:{port} ({error.strerror}). Choose another with {option}."
        ) from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"{f'[{host}]' if ':' in host else host}:{port}"


def serve(
    routes: Sequence[BaseRoute],
    listener: socket.socket,
    rules: Rules,
    beside: Callable[[], Awaitable[object]] | None = None,
) -> None:
    """`beside` starts whatever else is to share the event loop."""
    # A thread that is loading a model then holds up a request for less long.
    sys.setswitchinterval(0.0005)
    handlers: dict[Any, Any] = dict.fromkeys([BayestreamError, HTTPException, ClientDisconnect, Exception], _failure)
    settings = uvicorn.Config(
        Guard(Starlette(routes=routes, exception_handlers=handlers), rules),
        http=LimitedConnection,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )

    async def run() -> None:
        if beside:
            await beside()
        await uvicorn.Server(settings).serve([listener])

    # uvicorn ends in good order on this signal, and then raises it again.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        uvloop.run(run())
