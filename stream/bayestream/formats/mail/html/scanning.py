"""Small steps over the bytes of markup, and tables of names that are known by their hash."""

from collections.abc import Mapping

import numpy as np

from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.tokens import BASE, extend_hash

IS_SPACE = np.isin(np.arange(256), [*b" \t\r\n\f"])
IS_IN_NAME = np.array([byte > 127 or chr(byte).isalnum() or chr(byte) in "-_" for byte in range(256)])
LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8).copy()
TABLE_SLOTS = 1024


def hash_of(name: str) -> np.uint64:
    hash_ = 0
    for byte in name.encode():
        hash_ = (hash_ * int(BASE) + byte + 1) % (1 << 64)
    return np.uint64(hash_)


def table_of(values: Mapping[str, int]) -> Array:
    """For `look_up`. A key may be several names with spaces between, and no value may be zero."""
    table = np.zeros((TABLE_SLOTS, 2), np.uint64)
    for names, value in values.items():
        for hash_ in map(hash_of, names.split()):
            slot = int(hash_) % TABLE_SLOTS
            while table[slot, 1] and table[slot, 0] != hash_:
                slot = (slot + 1) % TABLE_SLOTS
            table[slot] = hash_, int(table[slot, 1]) | value
    return table


@kernel_step
def look_up(table: Array, hash_: np.uint64) -> int:
    """Zero for a name that it lacks."""
    slot = np.int64(hash_ & np.uint64(TABLE_SLOTS - 1))
    while table[slot, 1] and table[slot, 0] != hash_:
        slot = (slot + 1) & (TABLE_SLOTS - 1)
    return np.int64(table[slot, 1])  # type: ignore[return-value]


@kernel_step
def past_spaces(text: Array, at: int, end: int) -> int:
    while at < end and IS_SPACE[text[np.uint64(at)]]:
        at += 1
    return at


@kernel_step
def read_name(text: Array, at: int, end: int) -> tuple[np.uint64, int]:
    """The hash of the name in lower case, and where it ends."""
    hash_ = np.uint64(0)
    while at < end and IS_IN_NAME[text[np.uint64(at)]]:
        hash_, at = extend_hash(hash_, LOWER[text[np.uint64(at)]]), at + 1
    return hash_, at


@kernel_step
def is_at(text: Array, at: int, end: int, byte: int) -> bool:
    return at < end and bool(text[np.uint64(at)] == byte)


@kernel
def read_number(text: Array, at: int, end: int) -> tuple[float, int]:
    """NaN if there is none."""
    sign, number, place, digits = -1.0 if is_at(text, at, end, ord("-")) else 1.0, 0.0, 0.0, 0
    at += is_at(text, at, end, ord("-")) or is_at(text, at, end, ord("+"))
    while at < end and (ord("0") <= text[at] <= ord("9") or (text[at] == ord(".") and not place)):
        if text[at] == ord("."):
            place = 1.0
        elif place:
            place, digits = place / 10, digits + 1
            number += place * (text[at] - ord("0"))
        else:
            number, digits = min(10 * number + (text[at] - ord("0")), 1e12), digits + 1
        at += 1
    return sign * number if digits else np.nan, at
