"""Splits an mbox into its mails. The standard library's reader cannot stream from a pipe or a gzip."""

import re
from collections.abc import Iterator
from typing import IO

from bayestream import limits

# Stricter than "From ", which also starts lines of text that the writer failed to quote.
SEPARATOR = re.compile(rb"From \S* +\w{3},? +(\w{3} +\d\d?|\d\d? \w{3} \d{4}) +\d\d?:\d\d")
QUOTED = re.compile(rb"^>(>*From )", re.MULTILINE)
LAST_BLANK_LINE = re.compile(rb"(?<=\n)\r?\n\Z")


def split_mbox(file: IO[bytes]) -> Iterator[bytes]:
    """A mail over the limit comes out just over it, to be refused without being held whole."""
    mail = bytearray()
    while line := file.readline(limits.RECORD_BYTES):
        if line.startswith(b"From ") and SEPARATOR.match(line):
            yield from _finished(mail)
            mail.clear()
        elif len(mail) <= limits.RECORD_BYTES + 2:
            mail += line
    yield from _finished(mail)


def _finished(mail: bytearray) -> Iterator[bytes]:
    if mail and not mail.isspace():
        end = LAST_BLANK_LINE.search(mail, max(len(mail) - 2, 0))
        whole = bytes(mail[: end.start()] if end else mail)
        yield QUOTED.sub(rb"\1", whole) if b">From " in whole else whole
