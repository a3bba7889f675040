"""A mail's headers as tidy lines, and the two that say how to read its body."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from fast_mail_parser import ParseError, parse_email_tree

from bayestream import limits
from bayestream.formats.mail.verdicts import LOWER, is_verdict, without_subject_verdict, word_at, word_table
from bayestream.kernels.intrinsics import find_byte
from bayestream.kernels.jit import Array, kernel, kernel_step

# Signatures and routing lines are long and say little, so each header gets only this much.
VALUE_BYTES = 200
# An encoded word cannot be read in part.
ENCODED_VALUE_BYTES = 1000
# Headers past this are passed over, though the body is still found.
BLOCK_BYTES = 32 << 10


MIME_HEADERS = word_table("content-type: content-transfer-encoding:")
# Text with none of these, such as "URGENT: call now", is all body.
KNOWN = word_table(
    "received: return-path: delivered-to: from: to: subject: date: message-id: mime-version: content-type:"
)
ASCII_RUN = re.compile(r"=\?[ -~]*\?=")
NEWLINE, COLON = ord("\n"), ord(":")


class Split(NamedTuple):
    # "\nname:value" for each header, unfolded, with its name in lower case. Those that are ignored are left out.
    lines: bytes
    # Content-Type and Content-Transfer-Encoding as they were written.
    mime: bytes
    body_start: int


def split_mails(mails: Sequence[bytes]) -> list[Split]:
    sizes = np.fromiter(map(len, mails), np.int64, len(mails))
    written = np.empty(np.minimum(sizes, BLOCK_BYTES + 2 * ENCODED_VALUE_BYTES).sum() + 2 * len(mails), np.uint8)
    places = np.zeros((len(mails), 7), np.int64)
    _split_all(np.frombuffer(b"".join(mails), np.uint8), sizes, written, places)
    tidy = written[: places[-1, 1]].tobytes()
    return [
        Split(tidy[start:end], mail[type_start:type_end] + mail[coding_start:coding_end], body)
        for mail, (start, end, body, type_start, type_end, coding_start, coding_end) in zip(
            mails, places.tolist(), strict=True
        )
    ]


def readable(lines: str) -> str:
    """With encoded words decoded, and no verdict in the subject."""
    return without_subject_verdict(_decode_words(lines))


def _decode_words(lines: str) -> str:
    """RFC 2047, as in "=?utf-8?B?...?="."""
    pieces, done = list[str](), 0
    while (found := lines.find("=?", done)) >= 0:
        start, end = lines.find(":", lines.rfind("\n", 0, found)) + 1, lines.find("\n", found) % (len(lines) + 1)
        value = lines[start:end]
        pieces += lines[done:start], _decode_value(value) if value.isascii() else ASCII_RUN.sub(_decode_run, value)
        done = end
    return "".join([*pieces, lines[done:]])


def _decode_run(run: re.Match[str]) -> str:
    return _decode_value(run[0])


def _decode_value(value: str) -> str:
    try:
        headers = parse_email_tree(f"X: {value}\n\n", mode="metadata").headers
        return headers["X"][0].replace("\n", " ")
    except (ParseError, LookupError):
        return value


@kernel
def _split_all(data: Array, sizes: Array, written: Array, places: Array) -> None:
    start = end = 0
    for number, size in enumerate(sizes):
        places[number, 0] = end
        places[number, 1] = end = _split(data[start : start + size], written, end, places[number])
        start += size


@kernel
def _split(mail: Array, written: Array, end: int, places: Array) -> int:
    """The headers end at a blank line, or at a line that is no header if the blank line is missing."""
    position, limit = 3 if len(mail) > 2 and mail[0] == 0xEF and mail[1] == 0xBB else 0, end + BLOCK_BYTES
    first, is_mail = position, False
    while position < len(mail):
        start, position = position, _line_end(mail, position)
        if mail[start] == NEWLINE or (mail[start] == ord("\r") and position - start == 2):
            break
        colon = start
        while colon < position and ord(" ") < mail[colon] < 127 and mail[colon] != COLON:
            colon += 1
        name_end = colon
        while colon < position and mail[colon] == ord(" "):
            colon += 1
        if colon == position or mail[colon] != COLON or name_end == start:
            # An mbox's "From " line comes first, and may have been quoted.
            if start == first and name_end - start == 4 + (mail[start] == ord(">")) and mail[name_end - 4] == ord("F"):
                continue
            position = start
            break
        while position < len(mail) and (mail[position] == ord(" ") or mail[position] == ord("\t")):
            position = _line_end(mail, position)
        name = mail[start:name_end]
        which = word_at(name, 0, MIME_HEADERS)
        if which >= 0 and not places[4 + 2 * which]:
            places[3 + 2 * which], places[4 + 2 * which] = start, position
        if end < limit and len(name) <= limits.WORD_BYTES and not is_verdict(name, mail[colon + 1 : position]):
            end = _write_header(name, mail[colon + 1 : position], written, end)
            is_mail = is_mail or word_at(name, 0, KNOWN) >= 0
    if not is_mail:
        places[2:] = 0
        return int(places[0])
    places[2] = position
    return end


@kernel_step
def _line_end(mail: Array, position: int) -> int:
    return int(min(find_byte(mail, position, NEWLINE) + 1, len(mail)))


@kernel_step
def _write_header(name: Array, value: Array, written: Array, end: int) -> int:
    line = written[end:]
    line[0] = NEWLINE
    for offset in range(len(name)):
        line[1 + offset] = LOWER[name[offset]]
    line[1 + len(name)] = COLON
    size = start = 2 + len(name)
    room, previous = VALUE_BYTES, ord(" ")
    for offset in range(len(value)):
        byte = value[offset]
        if byte <= ord(" ") and byte != 0x1B:
            if previous == ord(" "):
                continue
            byte = ord(" ")
        elif byte == ord("?") and previous == ord("="):
            room = ENCODED_VALUE_BYTES
        # Not in the middle of a UTF-8 character.
        if size - start >= room + 3 * (byte & 0xC0 == 0x80):
            break
        line[np.uint64(size)] = previous = byte
        size += 1
    return end + size - (size > start and previous == ord(" "))
