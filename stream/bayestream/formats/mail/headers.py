"""A mail's headers as tidy lines, and the two that say how to read its body."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from fast_mail_parser import ParseError, parse_email_tree

from bayestream import limits
from bayestream.kernels.intrinsics import find_byte
from bayestream.kernels.jit import Array, kernel, kernel_step

# Signatures and routing lines are long and say little, so each header gets only this much.
VALUE_BYTES = 200
# An encoded word cannot be read in part.
ENCODED_VALUE_BYTES = 1000
# Headers past this are passed over, though the body is still found.
BLOCK_BYTES = 32 << 10


def _words(spaced: str) -> Array:
    """A row for each, padded with zeros. A word that ends in a colon is a whole name."""
    return np.array(spaced.split(), "S32").view(np.uint8).reshape(-1, 32)


MIME_HEADERS = _words("content-type: content-transfer-encoding:")
# Text with none of these, such as "URGENT: call now", is all body.
KNOWN = _words("received: return-path: delivered-to: from: to: subject: date: message-id: mime-version: content-type:")
# Another filter's verdict or a mailbox's flags would give the label away, and be missing from new mail.
IGNORED = _words("spam status: lines: content-length:")
IGNORED_AFTER_X = _words(
    "status: keywords: label: labels: folder: uid imap mozilla- gm- gmail- evolution kmail- forefront text-classif "
    "ms-exchange-organization-"
)
IGNORED_WITHIN_X = _words("spam junk bogosity virus scanner phish verdict razor pyzor crm114 barracuda proofpoint")
SUBJECT_VERDICT = re.compile(r"\nsubject:(?:\*+|\[|\{) ?(?i:spam|junk)\??\(?[ \d.]*\)?(?:\*+|\]|\}):? ?")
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
    return SUBJECT_VERDICT.sub("\nsubject:", _decode_words(lines))


def _decode_words(lines: str) -> str:
    """RFC 2047, as in "=?utf-8?B?...?="."""
    pieces, done = list[str](), 0
    while (found := lines.find("=?", done)) >= 0:
        start, end = lines.find(":", lines.rfind("\n", 0, found)) + 1, lines.find("\n", found) % (len(lines) + 1)
        pieces += lines[done:start], _decode_value(lines[start:end])
        done = end
    return "".join([*pieces, lines[done:]])


def _decode_value(value: str) -> str:
    try:
        headers = parse_email_tree(f"X: {value}\n\n", mode="metadata").headers if value.isascii() else {"X": [value]}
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
            # An mbox's "From " line comes first.
            if start == first and name_end - start == 4 and mail[start] == ord("F"):
                continue
            position = start
            break
        while position < len(mail) and (mail[position] == ord(" ") or mail[position] == ord("\t")):
            position = _line_end(mail, position)
        name = mail[start:name_end]
        which = _word_at(name, 0, MIME_HEADERS)
        if which >= 0 and not places[4 + 2 * which]:
            places[3 + 2 * which], places[4 + 2 * which] = start, position
        if end < limit and len(name) <= limits.WORD_BYTES and not _is_ignored(name):
            end = _write_header(name, mail[colon + 1 : position], written, end)
            is_mail = is_mail or _word_at(name, 0, KNOWN) >= 0
    if not is_mail:
        places[2:] = 0
        return int(places[0])
    places[2] = position
    return end


@kernel_step
def _line_end(mail: Array, position: int) -> int:
    return int(min(find_byte(mail, position, NEWLINE) + 1, len(mail)))


@kernel_step
def _lower(byte: int) -> int:
    return byte | 32 if ord("A") <= byte <= ord("Z") else byte


@kernel_step
def _word_at(name: Array, start: int, words: Array) -> int:
    """Which of the words the name has at `start`, in any letter case, or -1."""
    for which in range(len(words)):
        offset = 0
        while words[which, offset] == (_lower(name[start + offset]) if start + offset < len(name) else COLON):
            offset += 1
        if not words[which, offset]:
            return which
    return -1


@kernel_step
def _is_ignored(name: Array) -> bool:
    if len(name) < 3 or _lower(name[0]) != ord("x") or name[1] != ord("-"):
        return _word_at(name, 0, IGNORED) >= 0
    is_ignored = _word_at(name, 2, IGNORED_AFTER_X) >= 0
    for start in range(2, len(name) - 3):
        is_ignored |= _word_at(name, start, IGNORED_WITHIN_X) >= 0
    return is_ignored


@kernel_step
def _write_header(name: Array, value: Array, written: Array, end: int) -> int:
    line = written[end:]
    line[0] = NEWLINE
    for offset in range(len(name)):
        line[1 + offset] = _lower(name[offset])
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
