"""Mail as mail programs keep it. The standard library's readers cannot stream from a pipe or a gzip."""

import io
import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import IO

from bayestream import limits

# "From " also starts lines of text that the writer failed to quote, so a separator has a time, or else next to nothing.
SEPARATOR = re.compile(rb"(?:\xef\xbb\xbf)?From (?:(?P<dated>.{0,300}\b[A-Z][a-z]{2} .{0,12}\d\d?:\d\d)|\S*\s*$)")
HEADER = re.compile(rb">?From |[!-9;-~]+ *:")
START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(From [^\r\n]*)\r*\n?(.*)")
QUOTED = re.compile(rb"^>(>*From )", re.MULTILINE)
LAST_BLANK_LINE = re.compile(rb"(?<=\n)\r?\n\Z")
HEADERS_END = re.compile(rb"\n\r*\n|\r\r")
# Thunderbird's expunged and IMAP-deleted bits, the D of mutt and Dovecot, and the first "mail" of UW-IMAP's boxes.
DELETED = re.compile(
    rb"\nx-(?:mozilla-status: *[0-9a-f]{3}[89a-f]|mozilla-status2: *[0-9a-f]{2}[2367abef]"
    rb"|status: *(?-i:[A-Z]{0,3}D[A-Z]{0,3})\s*(?:\n|\Z)|imap: *\d)",
    re.IGNORECASE,
)
EMLX_START = re.compile(rb"(\d{1,10}) *\r?\n(?=[!-9;-~]+:|From )")
EMLX_FLAGS = re.compile(rb"<key>flags</key>\s*<integer>(\d{1,20})<")
EMLX_DELETED, EMLX_DRAFT = 1 << 1, 1 << 6


def is_mbox(start: bytes) -> bool:
    found = START.match(start)
    return bool(found and _separates(found[1], found[2], True))


def split_mbox(file: IO[bytes], start: bytes) -> Iterator[bytes]:
    """Without those that were deleted. One over the limit comes out just over it, to be refused without being held."""
    mail, follows_blank = bytearray(), True
    for line, following in pairwise(chain(_lines(file, start), [b""])):
        if line.startswith((b"From ", b"\xef\xbb\xbfFrom ")) and _separates(line, following, follows_blank):
            yield from _finished(mail)
            mail.clear()
        elif len(mail) <= limits.RECORD_BYTES + 2:
            mail += line
        follows_blank = len(line) <= 2 and line.isspace()
    yield from _finished(mail)


def without_emlx_frame(document: bytes) -> bytes | None:
    """Apple Mail puts the mail's length before it, and its flags after. None if they say that it does not count."""
    start = EMLX_START.match(document)
    if start is None:
        return document
    end = start.end() + int(start[1])
    flags = EMLX_FLAGS.search(document, end)
    return None if flags and int(flags[1]) & (EMLX_DELETED | EMLX_DRAFT) else document[start.end() : end]


def headers_end(mail: bytes) -> int:
    blank = HEADERS_END.search(mail)
    return blank.start() if blank else len(mail)


def _lines(file: IO[bytes], start: bytes) -> Iterator[bytes]:
    if b"\n" in start or b"\r" not in start:
        return iter(lambda: file.readline(limits.RECORD_BYTES), b"")
    # Old Macs end a line with a carriage return alone.
    text = io.TextIOWrapper(file, "latin-1")
    return iter(lambda: text.readline(limits.RECORD_BYTES).encode("latin-1"), b"")


def _separates(line: bytes, following: bytes, follows_blank: bool) -> bool:
    found = SEPARATOR.match(line)
    return bool(found and HEADER.match(following) and (found["dated"] or follows_blank))


def _finished(mail: bytearray) -> Iterator[bytes]:
    if mail and not mail.isspace():
        end = LAST_BLANK_LINE.search(mail, max(len(mail) - 2, 0))
        whole = bytes(mail[: end.start()] if end else mail)
        if not DELETED.search(b"\n" + whole[: headers_end(whole)]):
            yield QUOTED.sub(rb"\1", whole) if b">From " in whole else whole
