"""uvicorn's HTTP connection, with the limits that it lacks."""

import asyncio
from http import HTTPStatus
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from bayestream_workers.door.limits import CONNECTIONS, HEAD_SECONDS

HEAD_BYTES = 64 << 10


class LimitedConnection(HttpToolsProtocol):
    _head_timer: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_head()
        if len(self.connections) > CONNECTIONS:
            self._refuse(503, f"there may be {CONNECTIONS} connections at once. Try again.")

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # Even a blank line stops uvicorn's own timer for an idle connection.
        if self.timeout_keep_alive_task:
            self._await_head()
        super().data_received(data)
        if self._head_timer:
            self._head_bytes += len(data)
            if self._head_bytes > HEAD_BYTES:
                self._refuse(431, f"the headers may have {HEAD_BYTES} bytes.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._await_head()

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        super().on_headers_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "this is not a valid HTTP request.")

    def _await_head(self) -> None:
        late = f"the headers did not arrive within {HEAD_SECONDS} s."
        self._head_timer = self._head_timer or self.loop.call_later(HEAD_SECONDS, self._refuse, 408, late)

    def _stop_waiting(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_timer, self._head_bytes = None, 0

    def _refuse(self, status: int, reason: str) -> None:
        if not self.transport.is_closing():
            body = msgspec.json.encode({"error": reason})
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
            self.transport.write(f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body)
            self.transport.close()
