"""A mail's headers as tidy lines, and the two that say how to read its body."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayestream import limits
from bayestream.jit import Array, kernel, kernel_step

# Signatures and routing lines are long and say little, so each header gets only this much.
VALUE_BYTES = 200
# An encoded word cannot be read in part.
ENCODED_VALUE_BYTES = 1000
# Headers past this are passed over, though the body is still found.
BLOCK_BYTES = 32 << 10
MIME_HEADERS = (np.frombuffer(b"content-type", np.uint8), np.frombuffer(b"content-transfer-encoding", np.uint8))
# Another filter's verdict or a mailbox's flags would give the label away, and be missing from new mail.
IGNORED = re.compile(
    r"\n(?:x-(?:[^:]*(?:spam|junk|bogosity|virus|scanner|phish|verdict|razor|pyzor|crm114|barracuda|proofpoint)"
    r"|status:|keywords:|labels?:|folder:|uid|imap|mozilla-|gm-|gmail-|evolution|kmail-|forefront|text-classif"
    r"|ms-exchange-organization-)|spam|status:|lines:|content-length:).*"
)
SUBJECT_VERDICT = re.compile(r"\nsubject:(?:\*+|\[|\{) ?(?i:spam|junk)\??\(?[ \d.]*\)?(?:\*+|\]|\}):? ?")
# Text with none of these, such as "URGENT: call now", is all body.
KNOWN = re.compile(
    rb"\n(?:received|return-path|delivered-to|from|to|subject|date|message-id|mime-version|content-type):"
)
NEWLINE, COLON = ord("\n"), ord(":")


class Split(NamedTuple):
    # "\nname:value" for each header, unfolded, with its name in lower case.
    lines: bytes
    # Content-Type and Content-Transfer-Encoding as they were written.
    mime: bytes
    body_start: int


def split_mails(mails: Sequence[bytes]) -> list[Split]:
    sizes = np.fromiter(map(len, mails), np.int64, len(mails))
    written = np.empty(np.minimum(sizes, BLOCK_BYTES + 2 * ENCODED_VALUE_BYTES).sum() + 2 * len(mails), np.uint8)
    places = np.zeros((len(mails), 7), np.int64)
    _split_all(np.frombuffer(b"".join(mails), np.uint8), sizes, written, places)
    tidy, splits = written[: places[-1, 1]].tobytes(), []
    for mail, (start, end, body, type_start, type_end, coding_start, coding_end) in zip(
        mails, places.tolist(), strict=True
    ):
        if KNOWN.search(tidy, start, end):
            splits.append(Split(tidy[start:end], mail[type_start:type_end] + mail[coding_start:coding_end], body))
        else:
            splits.append(Split(b"", b"", 0))
    return splits


def without_verdicts(lines: str) -> str:
    return SUBJECT_VERDICT.sub("\nsubject:", IGNORED.sub("", lines))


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
    first = position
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
        for which, wanted in enumerate(MIME_HEADERS):
            if not places[4 + 2 * which] and _is_named(name, wanted):
                places[3 + 2 * which], places[4 + 2 * which] = start, position
        if end < limit and len(name) <= limits.WORD_BYTES:
            end = _write_header(name, mail[colon + 1 : position], written, end)
    places[2] = position
    return end


@kernel_step
def _line_end(mail: Array, position: int) -> int:
    rest = mail[position:]
    for offset in range(len(rest)):
        if rest[offset] == NEWLINE:
            return position + offset + 1
    return len(mail)


@kernel_step
def _lower(byte: int) -> int:
    return byte | 32 if ord("A") <= byte <= ord("Z") else byte


@kernel_step
def _is_named(name: Array, wanted: Array) -> bool:
    is_same = len(name) == len(wanted)
    for offset in range(len(name) if is_same else 0):
        is_same &= _lower(name[offset]) == wanted[offset]
    return is_same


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
