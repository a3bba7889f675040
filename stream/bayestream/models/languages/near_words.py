"""Finds the known words that could be near a typo, by symmetric deletion.

Two words meet if dropping up to two of the first seven characters of each leaves the same.
"""

from typing import NamedTuple

import numpy as np

from bayestream.features.tokens import extend_hash, mix
from bayestream.jit import Array, kernel
from bayestream.models.languages.edits import read_word
from bayestream.models.sparse import ROWS, Sparse, text_of_row

PREFIX = 7
KEYS = 1 + PREFIX * (PREFIX + 1) // 2
# Entry number n belongs to row n // KEYS.
LINK = np.dtype([("check", "u4"), ("next", "i4")])


class Index(NamedTuple):
    """Holds row numbers, so it lasts only as long as the table's array of rows."""

    heads: Array
    links: Array
    # How many rows are in it.
    size: Array
    keys: Array
    found: Array
    is_found: Array

    @classmethod
    def for_rows(cls, rows: int) -> "Index":
        heads, links = np.full(8 << rows.bit_length(), -1, np.int32), np.empty(rows * KEYS, LINK)
        scratch = np.empty(KEYS, np.uint64), np.empty(rows, np.int32), np.zeros(rows, bool)
        return cls(heads, links, np.zeros(1, np.int64), *scratch)


@kernel
def catch_up(index: Index, words: Sparse, codes: Array) -> None:
    """Adds the rows that the table has gained."""
    for row in range(index.size[0], words.sizes[ROWS]):
        for number in range(_make_keys(codes[: read_word(text_of_row(words, row), codes)], index.keys)):
            key, link = index.keys[number], index.links[row * KEYS + number]
            slot = key & np.uint64(len(index.heads) - 1)
            link.check, link.next = key >> np.uint64(32), index.heads[slot]
            index.heads[slot] = row * KEYS + number
    index.size[0] = words.sizes[ROWS]


@kernel
def find_near(index: Index, word: Array) -> int:
    """Lists their rows in `found`, and returns how many. Some may have been pruned since."""
    size = 0
    for key in index.keys[: _make_keys(word, index.keys)]:
        entry = index.heads[key & np.uint64(len(index.heads) - 1)]
        while entry >= 0:
            row = entry // KEYS
            if index.links[entry].check == key >> np.uint64(32) and not index.is_found[row]:
                index.found[size], index.is_found[row] = row, True
                size += 1
            entry = index.links[entry].next
    for row in index.found[:size]:
        index.is_found[row] = False
    return size


@kernel
def _make_keys(word: Array, keys: Array) -> int:
    """Position 0 is the mark before the word, so dropping it stands for dropping nothing."""
    length, size = min(len(word) - 2, PREFIX), 0
    for second in range(length + 1):
        for first in range(max(second, 1)):
            hash_ = np.uint64(1)
            for position in range(1, length + 1):
                if position != first and position != second:
                    hash_ = extend_hash(hash_, word[position])
            keys[size] = mix(hash_)
            size += 1
    return size
