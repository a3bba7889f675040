"""Finds the known words that could be near a typo, by symmetric deletion.

Two words meet if dropping up to two of the first seven characters of each leaves the same.
"""

from typing import NamedTuple

import numpy as np

from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.tokens import extend_hash, mix
from bayestream.models.languages.speller.edits import read_word
from bayestream.tables.sparse import ROWS, Sparse, text_of_row

PREFIX = 7
KEYS = 1 + PREFIX * (PREFIX + 1) // 2
# Entry number n belongs to row n // KEYS.
LINK = np.dtype([("check", "u4"), ("next", "i4")])
# Enough to rule out most words without reading them: their length, and a bit for each letter that they have.
OUTLINE = np.dtype([("letters", "u4"), ("length", "u2"), ("is_found", "?")], align=True)


class NearWords(NamedTuple):
    """Holds row numbers, so it lasts only as long as the table's array of rows."""

    heads: Array
    links: Array
    outlines: Array
    # How many rows are in it.
    size: Array
    keys: Array
    cursors: Array
    found: Array

    @classmethod
    def for_rows(cls, rows: int) -> "NearWords":
        heads, links = np.full(8 << rows.bit_length(), -1, np.int32), np.empty(rows * KEYS, LINK)
        scratch = np.empty(KEYS, np.uint64), np.empty(KEYS, np.int32), np.empty(rows + 1, np.int32)
        return cls(heads, links, np.zeros(rows, OUTLINE), np.zeros(1, np.int64), *scratch)


@kernel
def catch_up(index: NearWords, words: Sparse, codes: Array) -> None:
    """Adds the rows that the table has gained."""
    for row in range(index.size[0], words.sizes[ROWS]):
        word = codes[: read_word(text_of_row(words, row), codes)]
        index.outlines[row].letters, index.outlines[row].length = _letters_of(word), len(word)
        for number in range(_make_keys(word, index.keys)):
            key, link = index.keys[number], index.links[row * KEYS + number]
            slot = key & np.uint64(len(index.heads) - 1)
            link.check, link.next = key >> np.uint64(32), index.heads[slot]
            index.heads[slot] = row * KEYS + number
    index.size[0] = words.sizes[ROWS]


@kernel
def find_near(index: NearWords, word: Array, most: int) -> int:
    """Lists in `found` the rows that may be within `most` edits, and returns how many. Some may be empty."""
    keys, cursors, size = index.keys[: _make_keys(word, index.keys)], index.cursors, 0
    for chain, key in enumerate(keys):
        cursors[chain] = index.heads[key & np.uint64(len(index.heads) - 1)]
    # A step along each chain in turn lets the processor overlap their cache misses.
    letters, chains = _letters_of(word), len(keys)
    while chains:
        unfinished = 0
        for chain in range(chains):
            entry, key = cursors[chain], keys[chain]
            if entry >= 0:
                link, row = index.links[np.uint32(entry)], np.uint32(entry) // np.uint32(KEYS)
                outline, longer = index.outlines[row], index.outlines[row].length - len(word)
                gained = _bits_in(outline.letters & ~letters) + max(-longer, 0)
                lost = _bits_in(letters & ~outline.letters) + max(longer, 0)
                is_new = (link.check == key >> np.uint64(32)) & (max(gained, lost) <= most) & (not outline.is_found)
                index.found[size], outline.is_found = row, outline.is_found | is_new
                cursors[unfinished], keys[unfinished] = link.next, key
                size, unfinished = size + is_new, unfinished + 1
        chains = unfinished
    for row in index.found[:size]:
        index.outlines[row].is_found = False
    return size


@kernel_step
def _letters_of(word: Array) -> int:
    letters = 0
    for code in word[1:-1]:
        letters |= 1 << (code & 31)
    return letters


@kernel_step
def _bits_in(bits: int) -> int:
    """Of 32, counted without a branch."""
    bits -= bits >> 1 & 0x55555555
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333)
    return ((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24 & 0xFF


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
