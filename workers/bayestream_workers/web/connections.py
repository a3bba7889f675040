"""uvicorn's HTTP connection, with the limits that it lacks."""

import asyncio
from http import HTTPStatus
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from bayestream_workers.door.limits import CONNECTIONS, HEAD_SECONDS, REQUEST_SECONDS

HEAD_BYTES = 64 << 10
HEAD, BODY = "headers", "body"


class LimitedConnection(HttpToolsProtocol):
    """A timer runs only while part of a request is awaited. Most come whole, and need none."""

    _timer: asyncio.TimerHandle | None = None
    # What is awaited, if anything.
    _part: str | None = None
    _head_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect(HEAD)
        self._start_timer()
        if len(self.connections) > CONNECTIONS:
            self._refuse(503, f"there may be {CONNECTIONS} connections at once. Try again.")

    def connection_lost(self, exc: Exception | None) -> None:
        self._expect(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # Even a blank line stops uvicorn's own timer for an idle connection.
        self._part = self._part or HEAD
        super().data_received(data)
        self._start_timer()
        if self._part == HEAD:
            self._head_bytes += len(data)
            if self._head_bytes > HEAD_BYTES:
                self._refuse(431, f"the headers may have {HEAD_BYTES} bytes.")

    def on_headers_complete(self) -> None:
        self._expect(BODY)
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._expect(None)
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "this is not a valid HTTP request.")

    def _expect(self, part: str | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._part, self._timer, self._head_bytes = part, None, 0

    def _start_timer(self) -> None:
        if self._part and not self._timer:
            seconds = HEAD_SECONDS if self._part == HEAD else REQUEST_SECONDS
            late = f"the {self._part} did not arrive within {seconds} s."
            self._timer = self.loop.call_later(seconds, self._refuse, 408, late)

    def _refuse(self, status: int, reason: str) -> None:
        if not self.transport.is_closing():
            body = msgspec.json.encode({"error": reason})
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
            self.transport.write(f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body)
            self.transport.close()
