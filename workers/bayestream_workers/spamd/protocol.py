"""One request and its response, as in SpamAssassin's spamd/PROTOCOL."""

import asyncio
import re
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import NamedTuple

from bayestream import limits
from bayestream.config.names import folded
from bayestream.errors import BayestreamError, RecordError, TooLargeError, UnavailableError
from bayestream.formats.decoder import Decoder
from bayestream.formats.encoder import ProducerRecord, id_of_document
from bayestream.formats.json import encode_object
from bayestream.records.messages import Messages
from bayestream.service.waiting_labels import id_of_mail
from bayestream_workers.door.desk import Desk
from bayestream_workers.door.limits import CONNECTIONS, HEAD_SECONDS, REQUEST_SECONDS, SMALL_BYTES, Room
from bayestream_workers.spamd.verdict import verdict_of

FIRST_LINE = re.compile(rb"([A-Z_]+) SPAMC/(\d\.\d)\d*\r?\n")
MOST_HEADERS, REASONS = 50, 8
WITH_REASONS = ("REPORT", "REPORT_IFSPAM", "HEADERS", "PROCESS")
COMMANDS = ("PING", "SKIP", "CHECK", "SYMBOLS", "TELL", *WITH_REASONS)
OK, DATA_ERROR, TRY_LATER, PROTOCOL_ERROR, NOT_ALLOWED = "0 EX_OK", 65, 75, 76, 77


class ProtocolError(BayestreamError):
    """The client does not speak the protocol."""


class Request(NamedTuple):
    command: str
    version: float
    # By their names in lower case.
    headers: dict[str, str]


class Spamd:
    def __init__(self, desk: Desk, room: Room, networks: Sequence[IPv4Network | IPv6Network]) -> None:
        self.desk, self.room, self.networks = desk, room, networks
        self._connections = 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections += 1
        try:
            with suppress(OSError, TimeoutError), ExitStack() as taken:
                writer.write(await self._response(reader, writer, taken))
                async with asyncio.timeout(REQUEST_SECONDS):
                    await writer.drain()
                writer.close()
        finally:
            self._connections -= 1
            if not writer.is_closing():
                writer.transport.abort()

    async def _response(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, taken: ExitStack) -> bytes:
        if not self._is_allowed(writer.get_extra_info("peername")):
            return _failure(NOT_ALLOWED, "this address is in none of the networks of --spamd-allow")
        if self._connections > CONNECTIONS:
            return _failure(TRY_LATER, "too many connections")
        try:
            async with asyncio.timeout(HEAD_SECONDS):
                request = await _read_head(reader)
            if request.command in ("PING", "SKIP"):
                return b"SPAMD/1.5 0 PONG\r\n" * (request.command == "PING")
            async with asyncio.timeout(REQUEST_SECONDS):
                mail = await self._read_mail(reader, request, taken)
            return await (self._tell if request.command == "TELL" else self._check)(request, mail)
        except TimeoutError:
            return _failure(PROTOCOL_ERROR, "the request came too slowly")
        except BayestreamError as error:
            codes = {UnavailableError: TRY_LATER, ProtocolError: PROTOCOL_ERROR}
            return _failure(codes.get(type(error), DATA_ERROR), str(error))

    def _is_allowed(self, peer: tuple[str, int] | None) -> bool:
        address = ip_address(peer[0].partition("%")[0] if peer else "0.0.0.0")
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for network in self.networks) if self.networks else address.is_loopback

    async def _read_mail(self, reader: asyncio.StreamReader, request: Request, taken: ExitStack) -> bytes:
        """With no Content-length it runs until the client stops writing."""
        length, compression = request.headers.get("content-length"), request.headers.get("compress", "").lower()
        if compression not in ("", "zlib") or not (length is None or re.fullmatch("[0-9]{1,15}", length)):
            raise ProtocolError("Compress must be zlib, and Content-length a number")
        too_large = TooLargeError(f"too large: a mail may have {limits.RECORD_BYTES} bytes")
        if length and int(length) > limits.RECORD_BYTES:
            raise too_large
        mail, size = bytearray(), int(length or limits.RECORD_BYTES + 1)
        while len(mail) < size and (chunk := await reader.read(size - len(mail))):
            if len(mail) <= SMALL_BYTES < len(mail) + len(chunk):
                taken.enter_context(self.room.taken(size))
            mail += chunk
        if length and len(mail) < size:
            raise ProtocolError(f"Content-length is {size}, and {len(mail)} bytes came")
        whole = await self._inflated(bytes(mail), taken) if compression else bytes(mail)
        if len(whole) > limits.RECORD_BYTES:
            raise too_large
        return whole

    async def _inflated(self, packed: bytes, taken: ExitStack) -> bytes:
        inflater = zlib.decompressobj()
        try:
            mail = inflater.decompress(packed, SMALL_BYTES)
            if not inflater.eof and len(mail) == SMALL_BYTES:
                taken.enter_context(self.room.taken(limits.RECORD_BYTES))
                mail += await asyncio.to_thread(inflater.decompress, inflater.unconsumed_tail, limits.RECORD_BYTES)
        except zlib.error as error:
            raise ProtocolError(f"the mail cannot be decompressed: {error}") from None
        if not inflater.eof and len(mail) <= limits.RECORD_BYTES:
            raise ProtocolError("the compressed mail is cut short")
        return mail

    async def _check(self, request: Request, mail: bytes) -> bytes:
        command, keep = request.command, request.headers.get("keep", "").lower() not in ("no", "false", "0")
        (answer,) = await self.desk.predict([self._record(request, mail)], keep, REASONS * (command in WITH_REASONS))
        verdict = verdict_of(self.desk.config, answer)
        status = [f"Spam: {verdict.status}"]
        if command == "CHECK":
            return _success(status)
        if command in ("PROCESS", "HEADERS"):
            tag = partial(verdict.tagged, mail, command == "PROCESS")
            body = await asyncio.to_thread(tag) if len(mail) > SMALL_BYTES else tag()
            length = [f"Content-length: {len(body)}"] * (request.version >= 1.2)
            return _success(length + status * (request.version >= 1.3), body)
        if command == "SYMBOLS":
            body = ",".join(verdict.symbols).encode() + b"\r\n" * (request.version < 1.3)
        else:
            lines = [*verdict.report, *verdict.symbols, ""] if verdict.is_spam or command == "REPORT" else []
            body = "\n".join(lines).encode()
        # Exim speaks 1.2, and expects no length.
        return _success([f"Content-length: {len(body)}"] * (request.version >= 1.3) + status, body)

    async def _tell(self, request: Request, mail: bytes) -> bytes:
        """Only the local database is known. Reports to others, such as Razor, are not made."""
        sets, removes = ("local" in request.headers.get(name, "").lower() for name in ("set", "remove"))
        if sets and removes:
            raise ProtocolError("a mail cannot be both learned and forgotten")
        if sets:
            label = folded(request.headers.get("message-class", ""))
            if label not in ("spam", "ham"):
                raise ProtocolError("Message-class must be spam or ham")
            await self.desk.learn([self._record(request, mail, ("label", label.encode()))])
        elif removes:
            decode, record = Decoder(self.desk.config), self._record(request, mail)
            decoded = await asyncio.to_thread(decode, Messages([mail], [record.headers], [0]))
            if decoded.problems:
                raise RecordError(decoded.problems[0])
            id_ = id_of_mail(int(decoded.identities[0])) if decoded.identities[0] else id_of_document(mail)
            tenant = request.headers.get("user", "") if self.desk.config.input.tenant else ""
            await self.desk.label(encode_object({"id": id_, "label": None}), tenant)
        return _success(["DidSet: local"] * sets + ["DidRemove: local"] * removes)

    def _record(self, request: Request, mail: bytes, *more: tuple[str, bytes]) -> ProducerRecord:
        tenant, user = self.desk.config.input.tenant, request.headers.get("user")
        headers = [("id", id_of_document(mail).encode()), *more]
        return ProducerRecord(mail, [*headers, (tenant, user.encode())] if tenant and user else headers)


async def _read_head(reader: asyncio.StreamReader) -> Request:
    try:
        first = FIRST_LINE.fullmatch(await reader.readline())
        if not first or first[1].decode() not in COMMANDS:
            raise ProtocolError(f"the first line must be one of {', '.join(COMMANDS)}, and then SPAMC/1.5")
        request = Request(first[1].decode(), float(first[2]), {})
        # Some clients send no blank line after a ping.
        for _ in range(MOST_HEADERS if request.command not in ("PING", "SKIP") else 0):
            name, colon, value = (await reader.readline()).decode(errors="replace").partition(":")
            if not colon:
                if name.strip():
                    raise ProtocolError("a header has no colon")
                return request
            request.headers[name.strip().lower()] = value.strip()
    except ValueError:
        raise ProtocolError("a line is too long") from None
    if request.headers:
        raise ProtocolError(f"a request may have {MOST_HEADERS} headers")
    return request


def _success(headers: list[str], body: bytes = b"") -> bytes:
    return "\r\n".join([f"SPAMD/1.1 {OK}", *headers, "", ""]).encode() + body


def _failure(code: int, reason: str) -> bytes:
    return b"SPAMD/1.1 %d %b\r\n" % (code, reason.encode("unicode_escape")[:300])
