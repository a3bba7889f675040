"""A mail's MIME parts, found within bounds on the work.

The MIME library has no such bounds, so it is given only a part's few short headers.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from fast_mail_parser import parse_email_tree

from bayestream import limits
from bayestream.errors import RecordError
from bayestream.formats.mail.encodings import decode_body

MIME_HEADER = re.compile(rb"\n(content-(?:type|transfer-encoding|disposition)) *:(.*+(?:\n[ \t].*+)*+)", re.IGNORECASE)
PARAMETER = re.compile(r""";\s*+([\w*-]++)\s*+=\s*+(?:"([^"]*+)"?|([^;]*+))""")
HEADERS_END = re.compile(rb"\n\r?\n")
HEADERS_BYTES, VALUE_BYTES = 32 << 10, 700
# Each level of nesting searches its part again.
SEARCHED_BYTES = 4 * limits.RECORD_BYTES
# Of a message that is attached in base64 or quoted-printable, and of all such in one mail.
ENCODED_MESSAGE_BYTES = 8 << 20
ENCODING = re.compile(rb"base64|quoted-printable")
# What a part of a digest is, unless it says otherwise.
EMBEDDED = b"\ncontent-type: message/rfc822"


class PartHead(NamedTuple):
    kind: str
    filename: str
    is_attachment: bool
    content_type: str
    # Empty for one that leaves the body as it is.
    encoding: str

    @property
    def is_message(self) -> bool:
        return self.kind in ("message/rfc822", "message/global") or self.filename.lower().endswith(".eml")


class Part(NamedTuple):
    head: PartHead
    # Its body is source[start:end].
    source: bytes
    start: int
    end: int
    children: list["Part"]

    def content(self) -> bytes:
        return decode_body(self.head.encoding, self.source[self.start : self.end])

    def visible(self) -> Iterator["Part"]:
        children = self.children
        if not children:
            yield self
        if self.head.kind == "multipart/alternative":
            # Readers show the last alternative that they can; spam puts innocent text in the others.
            shown = [child for child in children if child.children or child.head.kind in ("text/plain", "text/html")]
            children = (shown or children)[-1:]
        # SpamAssassin may wrap a mail in its verdict.
        for child in [own for own in children if "x-spam-type=original" in own.head.content_type] or children:
            yield from child.visible()

    def attached_mails(self) -> Iterator[bytes]:
        """Not those within them, nor one that is being returned as undeliverable."""
        if self.head.is_message:
            yield self.content()
        elif "delivery-status" not in self.head.content_type.lower():
            for child in self.children:
                yield from child.attached_mails()


class PartFinder:
    """For one mail. It raises RecordError at the first limit that the mail passes."""

    def __init__(self) -> None:
        self._parts = self._searched = self._decoded = 0

    def part(self, headers: bytes, source: bytes, start: int, end: int, depth: int = 0) -> Part:
        """A line break comes before each of `headers`."""
        part = Part(_read_head(headers), source, start, end, [])
        self._parts += 1
        if depth > limits.MIME_DEPTH:
            raise RecordError(f"too deep: MIME parts may nest {limits.MIME_DEPTH} levels")
        if self._parts > limits.MIME_PARTS:
            raise RecordError(f"too large: a mail may have {limits.MIME_PARTS} MIME parts")
        if part.head.kind.startswith("multipart/"):
            unsaid = EMBEDDED if part.head.kind == "multipart/digest" else b""
            part.children.extend(self._entity(source, *span, depth + 1, unsaid) for span in self._spans(part))
        elif part.head.is_message:
            if part.head.encoding:
                source = b"\n" + part._replace(end=min(end, start + ENCODED_MESSAGE_BYTES - self._decoded)).content()
                start, end = 1, len(source)
                self._decoded = min(self._decoded + end, ENCODED_MESSAGE_BYTES)
            part = part._replace(source=source, start=start, end=end, head=part.head._replace(encoding=""))
            part.children.append(self._entity(source, start, end, depth + 1, b""))
        return part

    def _entity(self, source: bytes, start: int, end: int, depth: int, unsaid: bytes) -> Part:
        """Headers and a body, just after a line break."""
        blank = HEADERS_END.search(source, start - 1, end)
        headers_end, body = blank.span() if blank else (end, end)
        return self.part(source[start - 1 : min(headers_end, start + HEADERS_BYTES)] + unsaid, source, body, end, depth)

    def _spans(self, multipart: Part) -> Iterator[tuple[int, int]]:
        _, source, start, end, _ = multipart
        self._searched += end - start
        if self._searched > SEARCHED_BYTES:
            raise RecordError(f"too deep: with each level counted, a mail's parts may have {SEARCHED_BYTES} bytes")
        delimiter = _delimiter(multipart.head.content_type)
        found = source.find(delimiter, start - 1, end) if delimiter else -1
        while found >= 0 and not source.startswith(b"--", found + len(delimiter)):
            if not (start := source.find(b"\n", found + len(delimiter), end) + 1):
                return
            found = source.find(delimiter, start - 1, end)
            yield start, end if found < 0 else max(found - (source[found - 1] == ord("\r")), start)


@lru_cache(maxsize=256)
def _read_head(headers: bytes) -> PartHead:
    """By the first of each header that says how to read a part."""
    values = {name.lower(): value[:VALUE_BYTES].rstrip() for name, value in reversed(MIME_HEADER.findall(headers))}
    said = parse_email_tree(b"".join([b"%b:%b\n" % pair for pair in values.items()]) + b"\n", mode="metadata")
    content_type = values.get(b"content-type", b"").decode("latin-1")
    encoding = ENCODING.search(values.get(b"content-transfer-encoding", b"").lower())
    is_attachment = said.disposition == "attachment"
    return PartHead(
        said.content_type, said.filename, is_attachment, content_type, encoding[0].decode() if encoding else ""
    )


def _delimiter(content_type: str) -> bytes:
    """The standard library's reading of this parameter raises on some that a sender can write."""
    boundary = ""
    for name, quoted, bare in PARAMETER.findall(content_type):
        if name.lower() == "boundary":
            boundary = quoted or bare
        # RFC 2231 lets it come in pieces, each perhaps in percent encoding, and the first after a charset.
        elif name.lower().startswith("boundary*"):
            boundary += (
                unquote((quoted or bare).rpartition("'")[2], "latin-1") if name.endswith("*") else quoted or bare
            )
    return b"\n--" + boundary.strip().encode("latin-1") if boundary.strip() else b""
