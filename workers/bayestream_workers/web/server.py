"""What every page and API shares: listening, the guard, and errors as JSON."""

import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from bayestream.errors import BayestreamError, ConfigError, RecordError, UnavailableError
from bayestream_workers.terminal import say
from bayestream_workers.web.guard import Guard, is_loopback

SHORTEST_TOKEN = 16


def json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, {"Cache-Control": "no-store"}, "application/json")


def json_route(read: Callable[[Request], Any]) -> Callable[[Request], Response]:
    return lambda request: json_response(read(request))


def _failure(_: Request, error: Exception) -> Response:
    status = 503 if isinstance(error, UnavailableError) else 422 if isinstance(error, RecordError) else 404
    return json_response({"error": str(error)}, status)


def serve(name: str, routes: Sequence[BaseRoute], host: str, port: int, token: str | None) -> None:
    if not is_loopback(host) and len(token or "") < SHORTEST_TOKEN:
        raise ConfigError(
            f"to listen on {host}, set BAYESTREAM_DASHBOARD_TOKEN to a secret of {SHORTEST_TOKEN} characters or more."
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise BayestreamError(
            f"cannot listen on {host}:{port} ({error.strerror}). Choose another with --port."
        ) from None
    say(f"{name} at http://{f'[{host}]' if ':' in host else host}:{port}")
    # A thread that is loading a model then holds up a request for less long.
    sys.setswitchinterval(0.0005)
    settings = uvicorn.Config(
        Guard(Starlette(routes=routes, exception_handlers={BayestreamError: _failure}), token),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=2,
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(settings).run([listener])
