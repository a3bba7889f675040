"""The tokens of a batch: spans of one byte buffer, with no Python object for each."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestream.kernels.jit import Array, call_and_bind, kernel, kernel_step
from bayestream.kernels.packing import pack_strings, string_at

# A token's text is its prefix, such as a header's name, and then its own span.
TOKEN = np.dtype(
    [("hash", "u8"), ("times", "f8"), ("start", "i4"), ("end", "i4"), ("prefix", "i4"), ("prefix_end", "i4")]
)
# A polynomial hash, so that the hash of a word pair follows from those of its words. Tokens are told
# apart by these 64 bits: among a million, the chance of any collision is 3e-8.
BASE = np.uint64(0x9E3779B97F4A7C15)
MIXER = np.uint64(0xBF58476D1CE4E5B9)
POWERS = np.cumprod(np.append(np.uint64(1), np.full(4095, BASE)))
HELD_BYTES = 1100


class Tokens(NamedTuple):
    """Record i holds items[bounds[i]:bounds[i + 1]], each distinct token once."""

    text: Array
    items: Array
    bounds: Array

    def of_records(self, start: int, size: int) -> "Tokens":
        if size == len(self.bounds) - 1:
            return self
        bounds = self.bounds[start : start + size + 1]
        return Tokens(self.text, self.items[bounds[0] : bounds[-1]], bounds - bounds[0])

    def text_at(self, position: int) -> str:
        token = self.items[position]
        prefix, own = (self.text[token["prefix"] : token["prefix_end"]], self.text[token["start"] : token["end"]])
        return (prefix.tobytes() + own.tobytes()).decode()


def bounds_of(sizes: Array | Sequence[int]) -> Array:
    """Where each record's items start, and last where they all end, given how many each has."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.asarray(sizes).cumsum(out=bounds[1:])
    return bounds


def whole_values(names: Sequence[str]) -> Tokens:
    """One token a record, or none for an empty name."""
    text, items, bounds = pack_strings(names), np.empty(len(names), TOKEN), np.zeros(len(names) + 1, np.int64)
    _hash_whole_values(text, items, bounds)
    return Tokens(text, items[: bounds[-1]], bounds)


def counted_values(bags: Sequence[dict[str, float]]) -> Tokens:
    """Tokens that the sender made, with their counts."""
    text, items, _ = whole_values([name for bag in bags for name in bag])
    items["times"] = [times for bag in bags for times in bag.values()]
    return Tokens(text, items, bounds_of(list(map(len, bags))))


class Holder:
    """One record's tokens, in arrays that stay the same from record to record."""

    def __init__(self, most: int) -> None:
        self.tokens = Tokens(np.empty(HELD_BYTES + 16 * most, np.uint8), np.zeros(most, TOKEN), np.zeros(2, np.int64))
        self._text, self._bounds, self._times = (
            self.tokens.text.data,
            self.tokens.bounds.data,
            self.tokens.items["times"],
        )
        self._hash = call_and_bind(partial(_hash_held, self.tokens))
        self._hash_name = call_and_bind(partial(_hash_held_name, self.tokens))

    def hold_number(self, number: float) -> None:
        self._times[0], self._bounds[1] = number, number == number

    def hold_name(self, name: str) -> bool:
        """Returns whether it fits."""
        data = name.encode()
        if len(data) > len(self._text):
            return False
        self._text[: len(data)], self._bounds[1] = data, len(data)
        self._hash_name()
        return True

    def hold_bag(self, bag: dict[str, float]) -> bool:
        """Returns whether it fits."""
        packed = pack_strings([*bag]).data
        if len(bag) > len(self._times) or len(packed) > len(self._text):
            return False
        self._text[: len(packed)], self._times[: len(bag)], self._bounds[1] = packed, [*bag.values()], len(bag)
        self._hash()
        return True


def no_values(records: int) -> Tokens:
    return Tokens(np.empty(0, np.uint8), np.empty(0, TOKEN), np.zeros(records + 1, np.int64))


@kernel
def add_fingerprints(tokens: Tokens, fingerprints: Array) -> None:
    """Folds each record's tokens, in any order, into its fingerprint."""
    for record in range(len(fingerprints)):
        total = mix(fingerprints[record] + BASE)
        for token in tokens.items[tokens.bounds[record] : tokens.bounds[record + 1]]:
            total += mix(mix(token.hash) + np.float64(token.times).view(np.uint64))
        fingerprints[record] = total


@kernel_step
def extend_hash(hash_: np.uint64, byte: int) -> np.uint64:
    return hash_ * BASE + np.uint64(byte + 1)


@kernel_step
def mix(hash_: np.uint64) -> np.uint64:
    mixed = (hash_ ^ (hash_ >> np.uint64(29))) * MIXER
    return mixed ^ (mixed >> np.uint64(32))


@kernel_step
def first_slot(hash_: np.uint64, slots: int) -> int:
    """Where to start probing in a table whose size is a power of two."""
    return np.int64(mix(hash_)) & (slots - 1)  # type: ignore[return-value]


@kernel
def _hash_whole_values(text: Array, items: Array, bounds: Array) -> None:
    end = count = 0
    for record in range(len(bounds) - 1):
        start, end = string_at(text, end)
        if end > start:
            _make_whole(items[count], text, start, end)
            items[count].times = 1.0
            count += 1
        bounds[record + 1] = count


@kernel
def _hash_held(tokens: Tokens) -> None:
    end = 0
    for token in tokens.items[: tokens.bounds[1]]:
        start, end = string_at(tokens.text, end)
        _make_whole(token, tokens.text, start, end)


@kernel
def _hash_held_name(tokens: Tokens) -> None:
    """The name's length comes in place of the number of tokens."""
    _make_whole(tokens.items[0], tokens.text, 0, tokens.bounds[1])
    tokens.items[0].times, tokens.bounds[1] = 1.0, tokens.bounds[1] > 0


@kernel_step
def _make_whole(token: Any, text: Array, start: int, end: int) -> None:
    hash_ = np.uint64(0)
    for byte in text[start:end]:
        hash_ = extend_hash(hash_, byte)
    token.hash, token.start, token.end, token.prefix, token.prefix_end = hash_, start, end, 0, 0
