"""The door's routes."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Route

from bayestream import limits
from bayestream.errors import BayestreamError, RecordError, TooLargeError, describe
from bayestream.formats.encoder import ProducerRecord
from bayestream_workers.door.desk import METRICS, Desk
from bayestream_workers.door.limits import SMALL_BYTES, Room
from bayestream_workers.web.api.bodies import header_names, records_in
from bayestream_workers.web.api.openapi import page, specification
from bayestream_workers.web.server import json_response

KEEP = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
PROBES = ("/healthz", "/readyz")


class Api:
    def __init__(self, desks: Mapping[str, Desk], room: Room) -> None:
        self.desks, self.room = desks, room

    async def predict(self, request: Request) -> Response:
        desk, details = self._desk_and_details(request, "keep")
        if (keep := KEEP.get(details.get("keep", "true").lower())) is None:
            raise HTTPException(400, "?keep= is true or false.")
        with ExitStack() as taken:
            body = await self._body(request, taken)
            records, is_many = await self._records(desk, request, body, details)
            answers = await desk.predict(records, keep)
        if not is_many and "error" in answers[0]:
            raise RecordError(answers[0]["error"])
        return json_response(answers if is_many else answers[0])

    async def label(self, request: Request) -> Response:
        desk, details = self._desk_and_details(request, "label")
        with ExitStack() as taken:
            body = await self._body(request, taken)
            if "label" in details:
                records, _ = await self._records(desk, request, body, details)
                await desk.learn(records)
                return json_response({"accepted": len(records)}, 202)
            await desk.label(body, details.get(desk.config.input.tenant or "", ""))
        return json_response({"accepted": 1}, 202)

    async def ready(self, _: Request) -> Response:
        """A door with a copy is of use while a server is down, and so stays ready."""
        states = {
            name: {"has_copy": desk.follower.has_copy}
            | {server: server not in desk.follower.problems for server in ("kafka", "redis")}
            for name, desk in self.desks.items()
        }
        return json_response(states, 200 if all(own["has_copy"] for own in states.values()) else 503)

    def _desk_and_details(self, request: Request, option: str) -> tuple[Desk, dict[str, str]]:
        desk = self.desks.get(request.path_params["name"])
        if desk is None:
            raise BayestreamError(f"no such model is served here. These are: {', '.join(self.desks)}.")
        names = header_names(desk.config)
        details = {name: _header(request, name) for name in names if name.isascii() and name in request.headers}
        if request.scope["query_string"]:
            details |= request.query_params
        if unknown := details.keys() - {"id", option, *names}:
            known = ", ".join(["id", option, *names])
            raise HTTPException(400, f"unknown parameter {describe(unknown.pop())}. These are known: {known}.")
        return desk, details

    async def _body(self, request: Request, taken: ExitStack) -> bytes:
        """Room is taken only once a body proves large, so that a mere claim of size keeps no one out."""
        headers = dict[bytes, bytes](request.scope["headers"])
        size, chunks, received = int(headers.get(b"content-length", limits.RECORD_BYTES)), [], 0
        if headers.get(b"content-encoding", b"identity") != b"identity":
            raise HTTPException(415, "send the body without Content-Encoding.")
        while max(size, received) <= limits.RECORD_BYTES:
            message = await request.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(chunk := message.get("body", b""))
            if received <= SMALL_BYTES < (received := received + len(chunk)):
                taken.enter_context(self.room.taken(size))
            if not message.get("more_body") and received <= limits.RECORD_BYTES:
                return b"".join(chunks)
        raise TooLargeError(f"too large: a request may have {limits.RECORD_BYTES} bytes")

    async def _records(
        self, desk: Desk, request: Request, body: bytes, details: dict[str, str]
    ) -> tuple[list[ProducerRecord], bool]:
        arguments = desk.config, body, request.headers.get("content-type", "").lower(), details
        return await run_in_threadpool(records_in, *arguments) if len(body) > SMALL_BYTES else records_in(*arguments)


def _header(request: Request, name: str) -> str:
    """HTTP's headers come as Latin-1, and people write UTF-8."""
    return request.headers[name].encode("latin-1").decode(errors="replace")


def api_routes(desks: Mapping[str, Desk], room: Room) -> list[BaseRoute]:
    api = Api(desks, room)

    def always(answer: Callable[[], Response]) -> Callable[[Request], Any]:
        async def respond(_: Request) -> Response:
            return answer()

        return respond

    def described() -> dict[str, Any]:
        return specification({name: desk.config for name, desk in desks.items()})

    return [
        Route("/v1/{name}/predict", api.predict, methods=["POST"]),
        Route("/v1/{name}/label", api.label, methods=["POST"]),
        Route("/healthz", always(lambda: json_response({"alive": True}))),
        Route("/readyz", api.ready),
        Route("/metrics", always(lambda: Response(generate_latest(METRICS), media_type=CONTENT_TYPE_LATEST))),
        Route("/openapi.json", always(lambda: json_response(described()))),
        Route("/", always(lambda: HTMLResponse(page(described())))),
    ]
