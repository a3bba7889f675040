"""Transfer encodings, read as leniently as mail programs read them."""

import binascii
import re
import string
from collections.abc import Iterator

ALPHABET = f"{string.ascii_letters}{string.digits}+/=".encode()
NOT_ALPHABET = bytes(range(256)).translate(None, ALPHABET)
# A line with words in it, or a rule, such as begins a list's footer. A stray character or two do not make one.
PLAIN_LINE = re.compile(rb"^[ \t]*+(?:[-_*~]{2}|(?:\S{1,30}+[ \t]++){2}\S|\S{1,30}+[ \t]\S{1,30}+\s*?$)", re.MULTILINE)
PADDED_SOFT_BREAK = re.compile(rb"=[ \t]++(?=\r?\n)")
# Past this many separately padded pieces, the rest are read as one.
PIECES = 100_000


def decode_body(encoding: str, body: bytes) -> bytes:
    if encoding == "quoted-printable":
        return binascii.a2b_qp(PADDED_SOFT_BREAK.sub(b"=", body) if b"= " in body or b"=\t" in body else body)
    if encoding != "base64":
        return body
    footer = b""
    if body.translate(None, ALPHABET + b"\r\n") and (plain := PLAIN_LINE.search(body)):
        body, footer = body[: plain.start()], b"\n" + body[plain.start() :]
    return b"".join([*_decode_base64(body), footer])


def _decode_base64(body: bytes) -> Iterator[bytes]:
    for piece in body.translate(None, NOT_ALPHABET).split(b"=", PIECES):
        whole = memoryview(piece.replace(b"=", b""))
        end = len(whole) - len(whole) % 4
        if end:
            yield binascii.a2b_base64(whole[:end])
        if len(whole) - end > 1:
            yield binascii.a2b_base64(bytes(whole[end:]) + b"==")
