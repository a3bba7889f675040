"""A mail's MIME parts, found within bounds on the work.

The MIME library has no such bounds, so it is given only a part's few short headers, or one body to decode.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from fast_mail_parser import ParseError, parse_email_tree

from bayestream import limits
from bayestream.errors import RecordError

MIME_HEADER = re.compile(rb"\n(content-(?:type|transfer-encoding|disposition)) *:(.*+(?:\n[ \t].*+)*+)", re.IGNORECASE)
PARAMETER = re.compile(r""";\s*+([\w*-]++)\s*+=\s*+(?:"([^"]*+)"?|([^;]*+))""")
HEADERS_END = re.compile(rb"\n\r?\n")
HEADERS_BYTES, VALUE_BYTES = 32 << 10, 700
# Each level of nesting searches its part again.
SEARCHED_BYTES = 4 * limits.RECORD_BYTES
# Of a message that is attached in base64 or quoted-printable, and of all such in one mail.
ENCODED_MESSAGE_BYTES = 8 << 20
# Any transfer encoding would change this, or fail on it.
PROBE = b"a=41 \xff\n"
# What a part of a digest is, unless it says otherwise.
EMBEDDED = b"\ncontent-type: message/rfc822"


class PartHead(NamedTuple):
    kind: str
    filename: str
    is_attachment: bool
    # Those two headers' values, the second only if it changes the body.
    content_type: str
    encoding: bytes


class Part(NamedTuple):
    head: PartHead
    # Its body is source[start:end].
    source: bytes
    start: int
    end: int
    children: list["Part"]

    def content(self, most: int) -> bytes:
        """What the first `most` bytes of its body decode to. Raises the library's ParseError if they do not."""
        body = self.source[self.start : min(self.start + most, self.end)]
        if not self.head.encoding:
            return body
        if self.start + most < self.end:
            body = body[: body.rfind(b"\n") + 1] or body[: len(body) // 4 * 4]
        return _decoded(self.head.encoding, body)

    def visible(self) -> Iterator["Part"]:
        children = self.children
        if not children:
            yield self
        if self.head.kind == "multipart/alternative":
            # Readers show the last alternative that they can; spam puts innocent text in the others.
            shown = [child for child in children if child.children or child.head.kind in ("text/plain", "text/html")]
            children = (shown or children)[-1:]
        for child in children:
            yield from child.visible()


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
        elif part.head.kind == "message/rfc822":
            if part.head.encoding:
                source = b"\n" + part.content(ENCODED_MESSAGE_BYTES - self._decoded)
                start, end = 1, len(source)
                self._decoded = min(self._decoded + end, ENCODED_MESSAGE_BYTES)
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
    content_type, encoding = values.get(b"content-type", b""), values.get(b"content-transfer-encoding", b"")
    is_attachment = said.disposition == "attachment"
    return PartHead(
        said.content_type,
        said.filename,
        is_attachment,
        content_type.decode("latin-1"),
        encoding * _changes_the_body(encoding),
    )


@lru_cache(maxsize=64)
def _changes_the_body(encoding: bytes) -> bool:
    """Most bodies then need no call to the library, with which `spam` takes 1.1 times as long."""
    try:
        return _decoded(encoding, PROBE) != PROBE
    except ParseError:
        return True


def _decoded(encoding: bytes, body: bytes) -> bytes:
    return parse_email_tree(b"content-transfer-encoding:%b\n\n%b" % (encoding, body), mode="lazy").content or b""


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
