"""P(tag | word). A rare or unseen word borrows from its other cases, and from words of its shape and affixes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.tokens import Tokens, extend_hash, mix, whole_values
from bayestream.models.languages.counting import derive, derived_table, opened
from bayestream.tables.counts import CountTable
from bayestream.tables.labels import Labels
from bayestream.tables.sparse import Sparse, cells_of, count, sum_of

SUFFIX_CHARACTERS = 5
# Three Latin letters, or one Chinese character.
PREFIX_BYTES = 3
# A word's forms: its prefix, its shape, and its shape with each suffix.
FORMS = 2 + SUFFIX_CHARACTERS
# A word seen this often speaks for itself.
COMMON = 10.0
# How many observations the broader estimate is worth at each step toward the word itself.
FORM_DOUBT, PREFIX_DOUBT, FOLDED_DOUBT, WORD_DOUBT = 6.0, 15.0, 1.0, 0.7
CAPITAL, INNER_CAPITAL, DIGIT, HYPHEN, SYMBOL, LETTER, PER_WIDE_CHARACTER = (1 << bit for bit in range(7))


class Words(NamedTuple):
    exact: Tokens
    folded: Tokens

    @classmethod
    def of(cls, words: Sequence[str]) -> "Words":
        return cls(whole_values(words), whole_values(list(map(str.lower, words))))


class Lexicon(NamedTuple):
    words: Sparse
    # Derived: the counts with case folded, and for each form the number of different words.
    folded: Sparse
    forms: Sparse
    form_hashes: Array


class WordTable(CountTable):
    def __init__(self, name: str, labels: Labels, max_cells: int) -> None:
        super().__init__(name, labels, max_cells)
        self.folded, self.forms = derived_table(labels), derived_table(labels)

    def lexicon(self, cells: int, text_bytes: int) -> Lexicon:
        return self._with_derived(opened(self, cells, text_bytes), cells)

    def moved(self, moves: Array) -> None:
        _follow_moves(self._with_derived(self.arrays, len(moves)), Words.of(self.texts_of(moves["row"].copy())), moves)

    def _with_derived(self, words: Sparse, cells: int) -> Lexicon:
        folded, forms = self.folded.reserve(cells, 0), self.forms.reserve(FORMS * cells, 0)
        return Lexicon(words, folded, forms, np.empty(FORMS, np.uint64))


@kernel_step
def guess_tags(lexicon: Lexicon, words: Words, at: int, chances: Array) -> None:
    """Fills in P(tag | word), up to a constant."""
    cells = cells_of(lexicon.words, words.exact.items[at].hash)
    chances[:] = 0.0
    if sum_of(cells) < COMMON:
        _guess_by_form(lexicon, words, at, chances)
        _refine(chances, cells_of(lexicon.folded, words.folded.items[at].hash), FOLDED_DOUBT)
    _refine(chances, cells, WORD_DOUBT)


@kernel
def learn_word(lexicon: Lexicon, words: Words, at: int, tag: int, record: int) -> None:
    before, after = count(lexicon.words, words.exact.items[at], words.exact.text, tag, 1.0, record)
    _follow(lexicon, words, at, tag, before, after)


@kernel_step
def _guess_by_form(lexicon: Lexicon, words: Words, at: int, chances: Array) -> None:
    forms, hashes = lexicon.forms, lexicon.form_hashes[: _hash_forms(words, at, lexicon.form_hashes)]
    everything = forms.totals.sum()
    for tag in range(len(chances)):
        chances[tag] = forms.totals[tag] / everything
    for hash_ in hashes[1:]:
        cells = cells_of(forms, hash_)
        if not len(cells):
            break
        _refine(chances, cells, FORM_DOUBT)
    # The prefix is separate evidence: multiply by P(tag | prefix) / P(tag).
    for cell in cells_of(forms, hashes[0]):
        chances[cell.column] *= 1 + cell.count * everything / (PREFIX_DOUBT * forms.totals[cell.column])


@kernel_step
def _refine(chances: Array, cells: Array, doubt: float) -> None:
    """(n + doubt * the broader estimate) / (the total + doubt)."""
    # The largest stands in for the sum, whose rounding would depend on the order of the columns.
    largest = 1e-300
    for chance in chances:
        largest = max(largest, chance)
    scale = doubt / largest
    for tag in range(len(chances)):
        chances[tag] *= scale
    for cell in cells:
        chances[cell.column] += cell.count


@kernel
def _follow(lexicon: Lexicon, words: Words, at: int, tag: int, before: float, after: float) -> None:
    derive(lexicon.folded, words.folded.items[at].hash, tag, after - before)
    if (before > 0) != (after > 0):
        for hash_ in lexicon.form_hashes[: _hash_forms(words, at, lexicon.form_hashes)]:
            derive(lexicon.forms, hash_, tag, np.sign(after - before))


@kernel
def _follow_moves(lexicon: Lexicon, words: Words, moves: Array) -> None:
    for at, move in enumerate(moves):
        _follow(lexicon, words, at, np.int64(move.column), move.before, move.after)  # type: ignore[arg-type]


@kernel_step
def _hash_forms(words: Words, at: int, hashes: Array) -> int:
    """Returns how many forms the word has."""
    exact, folded = words.exact.items[at], words.folded.items[at]
    text = words.folded.text[folded.start : folded.end]
    hash_ = np.uint64(0)
    for byte in text[:PREFIX_BYTES]:
        hash_ = extend_hash(hash_, byte)
    hashes[0] = hash_
    hashes[1] = hash_ = mix(np.uint64(_shape(words.exact.text[exact.start : exact.end], text) + 1))
    size = 2
    for position in range(len(text) - 1, -1, -1):
        hash_ = extend_hash(hash_, text[position])
        if text[position] & 0xC0 != 0x80 and size < FORMS:
            hashes[size] = hash_
            size += 1
    return size


@kernel_step
def _shape(exact: Array, folded: Array) -> int:
    shape = characters = wide = 0
    for position in range(min(len(exact), len(folded))):
        byte = folded[position]
        characters, wide = characters + (byte & 0xC0 != 0x80), wide + (byte >= 0xE0)
        if exact[position] != byte:
            shape |= CAPITAL if characters == 1 else INNER_CAPITAL
        if ord("0") <= byte <= ord("9"):
            shape |= DIGIT
        elif ord("a") <= byte <= ord("z") or byte >= 0x80:
            shape |= LETTER
        else:
            shape |= HYPHEN if byte == ord("-") else SYMBOL
    return shape + PER_WIDE_CHARACTER * min(wide, 4)
