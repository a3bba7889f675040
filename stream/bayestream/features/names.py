"""Kernels over a column of names: tokens of which each record has one at most."""

import numpy as np

from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.tokens import TOKEN, Tokens, extend_hash

SEPARATOR, PERCENT = ord("|"), ord("%")
HEX = np.frombuffer(b"0123456789ABCDEF", np.uint8)


def joined(*columns: Tokens) -> Tokens:
    """Each record's names with bars between, or none if it lacks any. A name's own bars and % signs are escaped."""
    size = len(columns[0].bounds) - 1
    room = sum(3 * int((column.items["end"] - column.items["start"]).sum()) + size for column in columns)
    result = Tokens(np.empty(room, np.uint8), np.zeros(size, TOKEN), np.zeros(size + 1, np.int64))
    _join(columns, result)
    return result._replace(items=result.items[: result.bounds[-1]])


def containing(names: Tokens, wanted: str) -> Array:
    """For each of the names, 1 if it holds this text and else 0."""
    found = np.zeros(len(names.items), np.intp)
    _search(names, np.frombuffer(wanted.encode(), np.uint8), found)
    return found


@kernel
def _join(columns: tuple[Tokens, ...], result: Tokens) -> None:
    end = count = 0
    for record in range(len(result.bounds) - 1):
        start, hash_, is_whole = end, np.uint64(0), True
        for column in columns:
            is_whole &= column.bounds[record] < column.bounds[record + 1]
        if is_whole:
            for column in columns:
                if end > start:
                    end, hash_ = _append(result.text, end, hash_, SEPARATOR)
                name = column.items[column.bounds[record]]
                for byte in column.text[name.start : name.end]:
                    if byte == SEPARATOR or byte == PERCENT:  # noqa: SIM109
                        end, hash_ = _append(result.text, end, hash_, PERCENT)
                        end, hash_ = _append(result.text, end, hash_, HEX[byte >> 4])
                        byte = HEX[byte & 15]
                    end, hash_ = _append(result.text, end, hash_, byte)
        token = result.items[count]
        token.hash, token.times, token.start, token.end = hash_, 1.0, start, end
        result.bounds[record + 1] = count = count + is_whole


@kernel_step
def _append(text: Array, end: int, hash_: np.uint64, byte: int) -> tuple[int, np.uint64]:
    text[np.uint64(end)] = byte
    return end + 1, extend_hash(hash_, byte)


@kernel
def _search(names: Tokens, wanted: Array, found: Array) -> None:
    for number, name in enumerate(names.items):
        for start in range(name.start, name.end - len(wanted) + 1):
            matched = 0
            while matched < len(wanted) and names.text[np.uint64(start + matched)] == wanted[np.uint64(matched)]:
                matched += 1
            if matched == len(wanted):
                found[number] = 1
                break
