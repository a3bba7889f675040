"""Knows a mail again when a user hands it over, after all that delivery and mail programs have done to it."""

import re
import zlib
from hashlib import sha256

from bayestream.records.batch import COPY_BITS

# Gateways put these before a subject, as in "[EXTERNAL]".
TAGS = r"(?:(?:\[[^\]\n]{1,40}\]|\{[^}\n]{1,40}\}|\*++[^*\n]{1,40}\*+|(?i:external:)):?)*"
# Only the start of each is compared, since a tag pushes the end of a long one out of what is read.
OWN_HEADERS = re.compile(rf"\n(?:(message-id|from|to|date):|subject:{TAGS})(.{{0,90}})")
QUOTED_FROM = re.compile(rb"^>+(?=From )", re.MULTILINE)


def is_stamped(lines: str) -> bool:
    """With neither a date nor a Message-ID, the same words may well be sent twice."""
    return "\nmessage-id:" in lines or "\ndate:" in lines


def identity_of(lines: str, body: bytes) -> int:
    """Its top bits are the same for all copies of a mail, and only its sender could make another with the same.

    They follow from the headers that the sender wrote and the whole body. The other bits tell the copies apart.
    """
    own = sorted(map(":".join, OWN_HEADERS.findall(lines.replace(" ", ""))))
    body = body.replace(b"\r", b"")
    digest = sha256("\n".join(own).encode())
    digest.update(b"\0" + (QUOTED_FROM.sub(b"", body) if b">From " in body else body).strip())
    return int.from_bytes(digest.digest()[:8]) >> COPY_BITS << COPY_BITS | zlib.crc32(lines.encode()) % (1 << COPY_BITS)
