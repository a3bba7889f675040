"""The segmenter's kernels: the most probable split under a Kneser-Ney word bigram model.

P(word | word before) = (n - d + d * different followers * P(word)) / all that followed
P(word) = (different words before it + NOVELTY * vocabulary * P(its spelling)) / the sum of those
"""

from typing import NamedTuple

import numpy as np

from bayestream.features.names import SEPARATOR
from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.packing import put_string, string_at
from bayestream.kernels.tokens import POWERS, TOKEN, extend_hash
from bayestream.models.languages.base import WalkPlan
from bayestream.models.languages.counting import Search, count_pair, derive, derived_table, find_all, found_cells
from bayestream.models.languages.segmenter import vocabulary
from bayestream.models.languages.segmenter.vocabulary import (
    ALONE,
    FIRST,
    FIRST_MIDDLE,
    GAP,
    LONGEST_WORD,
    MIDDLE_MIDDLE,
    Letters,
)
from bayestream.tables.counts import CountTable
from bayestream.tables.labels import one_column
from bayestream.tables.sparse import VOCABULARY, Sparse, count, count_in, text_of_row

DISCOUNT = 0.85
NOVELTY = 0.7
LONGEST_NEW_WORD = 8
# Paths keep plain probabilities, which spares a logarithm for each word, and are scaled up by this when they get small.
RESCALING = 1e30
# The columns of what is derived from the pairs, for each word.
FOLLOWED, FOLLOWERS, LEADERS = range(3)
# A known word, with the best path through it. `spare` is the probability that it leaves to new followers.
EDGE = np.dtype(
    {
        "names": ["hash", "score", "leaders", "followed", "spare", "came_from", "first_pair"],
        "formats": ["u8", *["f8"] * 4, "i4", "i4"],
    }
)
# The best path to a position, for a next word that never followed its last one, and the lengths of known last words.
NODE = np.dtype([("score", "f8"), ("length", "i8"), ("known", "i8")])


class Pairs(CountTable):
    def __init__(self, name: str, max_cells: int) -> None:
        super().__init__(name, one_column(), max_cells)
        self.company = derived_table(3)

    def moved(self, moves: Array) -> None:
        _follow_moves(self.arrays, self.company.reserve(3 * len(moves), 0), moves)


class SegmenterArrays(NamedTuple):
    words: Sparse
    pairs: Sparse
    character_model: Sparse
    company: Sparse


class Texts(NamedTuple):
    """Packed strings, with where each record's begin. The predicted words are written in the same way."""

    texts: Array
    text_starts: Array
    labels: Array
    label_starts: Array
    predicted: Array
    predicted_starts: Array
    predicted_sizes: Array


class SplitScratch(NamedTuple):
    letters: Letters
    chances: Array
    is_joined: Array
    search: Search
    # The end and length of each word that is looked up.
    places: Array
    # [the word's length, where it ends]
    edges: Array
    nodes: Array
    # For each byte of the text: where the predicted word that starts there ends, or else 0.
    ends: Array
    tokens: Array

    @classmethod
    def of_length(cls, characters: int) -> "SplitScratch":
        size = characters + 1
        return cls(
            vocabulary.letters_for(characters),
            np.empty((size, vocabulary.CHARACTER_COLUMNS)),
            np.empty(size, bool),
            Search.of_length(size * LONGEST_WORD**2),
            np.empty((size * LONGEST_WORD, 2), np.int64),
            np.zeros((LONGEST_WORD + 1, size), EDGE),
            np.zeros(size, NODE),
            np.zeros(4 * size, np.int64),
            np.zeros(2, TOKEN),
        )


@kernel
def split_and_learn(
    tables: SegmenterArrays, texts: Texts, plan: WalkPlan, scratch: SplitScratch, start: int, stop: int
) -> None:
    for record in range(start, stop):
        first, last = string_at(texts.texts, texts.text_starts[record])
        text, label = texts.texts[first:last], texts.labels[texts.label_starts[record] : texts.label_starts[record + 1]]
        texts.predicted_starts[record + 1] = texts.predicted_starts[record]
        if plan.is_predicted[record]:
            for position in range(len(text)):
                scratch.ends[position] = 0
            loss = 0.0
            if tables.words.sizes[VOCABULARY]:
                loss = -_split(tables, text, scratch)
                _write_words(text, scratch.ends, texts, record)
            if len(label):
                marks = plan.marks[record]
                marks.scored, marks.errors = _compare(label, scratch.ends)
                marks.loss, marks.proposed = loss, texts.predicted_sizes[record]
        if plan.is_learned[record]:
            _learn(tables, label, scratch, record)


@kernel
def _split(tables: SegmenterArrays, text: Array, scratch: SplitScratch) -> float:
    """Fills in `ends`, and returns the log probability of that split."""
    units, nodes = scratch.letters.units, scratch.nodes
    size = vocabulary.read_units(text, scratch.letters, np.int64(0))  # type: ignore[arg-type]
    vocabulary.weigh_characters(
        tables.character_model, units[:size], scratch.search, scratch.chances, scratch.is_joined
    )
    for end in range(size + 1):
        nodes[end].score, nodes[end].known = end == 0, 0
    _look_up_words(tables.company, scratch, size)
    _look_up_pairs(tables.pairs, scratch, size)
    rescalings = 0
    for start in range(size):
        while 0 < nodes[start].score < 1 / RESCALING:
            _rescale(scratch, start, min(start + LONGEST_WORD, size))
            rescalings += 1
        _add_words_from(tables, scratch, start, size)
    end, length = size, nodes[size].length
    while end:
        start, is_known = end - length, nodes[end].known >> length & 1
        scratch.ends[units[start].source] = units[end].source
        end, length = start, scratch.edges[length, end].came_from if is_known else nodes[start].length
    return float(np.log(nodes[size].score) - rescalings * np.log(RESCALING))


@kernel
def _look_up_words(company: Sparse, scratch: SplitScratch, size: int) -> None:
    """Makes an edge of each known word in the text."""
    units, search, keys = scratch.letters.units, scratch.search, 0
    for start in range(size):
        hash_ = np.uint64(0)
        for at in range(start, min(start + LONGEST_WORD, size)):
            if at > start and not scratch.is_joined[at]:
                break
            hash_ = hash_ * POWERS[units[at].end - units[at].start] + units[at].hash
            search.keys[keys].hash, scratch.places[keys, 0], scratch.places[keys, 1] = hash_, at + 1, at + 1 - start
            keys += 1
    find_all(company, search, keys)
    for key in range(keys):
        cells, end, length = found_cells(company, search, key), scratch.places[key, 0], scratch.places[key, 1]
        if len(cells):
            edge, followed = scratch.edges[length, end], count_in(cells, FOLLOWED)
            edge.hash, edge.score, edge.followed = search.keys[key].hash, 0.0, followed
            edge.leaders = max(count_in(cells, LEADERS), 1.0) - DISCOUNT
            edge.spare = DISCOUNT * count_in(cells, FOLLOWERS) / followed if followed else 1.0
            scratch.nodes[end].known |= 1 << length


@kernel
def _look_up_pairs(pairs: Sparse, scratch: SplitScratch, size: int) -> None:
    """Each known word after each known word that ends where it starts, the shorter of those first."""
    units, search, keys = scratch.letters.units, scratch.search, 0
    for end in range(1, size + 1):
        own = scratch.nodes[end].known
        while own:
            length, own = _shortest(own)
            edge, before = scratch.edges[length, end], scratch.nodes[end - length].known
            edge.first_pair, shift = keys, POWERS[units[end - 1].end - units[end - length].start]
            while before:
                earlier_length, before = _shortest(before)
                earlier = scratch.edges[earlier_length, end - length]
                search.keys[keys].hash = extend_hash(earlier.hash, SEPARATOR) * shift + edge.hash
                keys += 1
    find_all(pairs, search, keys)


@kernel_step
def _shortest(lengths: int) -> tuple[int, int]:
    """Takes the lowest out of a set of bits."""
    length = 1
    while not lengths >> length & 1:
        length += 1
    return length, lengths & (lengths - 1)


@kernel_step
def _rescale(scratch: SplitScratch, first: int, last: int) -> None:
    for end in range(first, last + 1):
        scratch.nodes[end].score *= RESCALING
        for length in range(LONGEST_WORD + 1):
            if scratch.nodes[end].known >> length & 1:
                scratch.edges[length, end].score *= RESCALING


@kernel_step
def _add_words_from(tables: SegmenterArrays, scratch: SplitScratch, start: int, size: int) -> None:
    units, chances, origin = scratch.letters.units, scratch.chances, scratch.nodes[start]
    novelty = NOVELTY * tables.words.sizes[VOCABULARY]
    share = 1 / (tables.company.totals[LEADERS] + novelty)
    may_be_known, opening = True, chances[start, FIRST]
    for length in range(1, min(LONGEST_WORD, size - start) + 1):
        at, spelled = start + length - 1, chances[start, ALONE]
        if length > 1:
            may_be_known &= scratch.is_joined[at]
            if units[at].code == GAP or units[start].code == GAP or (length > LONGEST_NEW_WORD and not may_be_known):
                break
            step = FIRST_MIDDLE if length == 2 else MIDDLE_MIDDLE
            spelled, opening = opening * chances[at, step + 1], opening * chances[at, step]
        chance, node = novelty * spelled * share, scratch.nodes[at + 1]
        score = origin.score * chance
        if node.known >> length & 1:
            edge = scratch.edges[length, at + 1]
            chance += edge.leaders * share
            edge.score, edge.came_from = origin.score * chance, origin.length
            _try_pairs(tables.pairs, scratch, start, length, chance)
            score = edge.score * edge.spare
        if score > node.score:
            node.score, node.length = score, length


@kernel_step
def _try_pairs(pairs: Sparse, scratch: SplitScratch, start: int, length: int, chance: float) -> None:
    edge, before = scratch.edges[length, start + length], scratch.nodes[start].known
    key = edge.first_pair
    while before:
        earlier_length, before = _shortest(before)
        for cell in found_cells(pairs, scratch.search, key):
            earlier = scratch.edges[earlier_length, start]
            score = earlier.score * ((cell.count - DISCOUNT) / earlier.followed + earlier.spare * chance)
            if score > edge.score:
                edge.score, edge.came_from = score, earlier_length
        key += 1


@kernel
def _write_words(text: Array, ends: Array, texts: Texts, record: int) -> None:
    start, written, packed = 0, texts.predicted_starts[record], texts.predicted
    while start < len(text):
        start, written = ends[start], put_string(packed, written, text[start : ends[start]])
        texts.predicted_sizes[record] += 1
    texts.predicted_starts[record + 1] = written


@kernel
def _compare(label: Array, ends: Array) -> tuple[int, int]:
    """How many true words there are, and how many of them were not predicted."""
    words = missed = position = end = 0
    while end < len(label):
        start, end = string_at(label, end)
        words, missed = words + 1, missed + (ends[position] != position + end - start)
        position += end - start
    return words, missed


@kernel
def _learn(tables: SegmenterArrays, label: Array, scratch: SplitScratch, record: int) -> None:
    letters, word, earlier = scratch.letters, scratch.tokens[0], scratch.tokens[1]
    size = end = earlier.start = earlier.end = 0
    while end < len(label):
        start, end = string_at(label, end)
        first, size = size, vocabulary.read_units(label[start:end], letters, size)
        if size - first > LONGEST_WORD:
            earlier.end = 0
            continue
        word.start, word.end = letters.units[first].start, letters.units[size - 1].end
        spelled = letters.text[word.start : word.end]
        word.hash = _hash_of(spelled)
        before, after = count(tables.words, word, letters.text, 0, 1.0, record)
        vocabulary.follow_word(tables.character_model, spelled, letters.alphabet, before, after)
        if earlier.end:
            before, after = count_pair(tables.pairs, earlier, letters.text, word, letters.text, 0, record)
            _follow_pair(tables.company, earlier.hash, word.hash, before, after)
        earlier.hash, earlier.start, earlier.end = word.hash, word.start, word.end


@kernel_step
def _hash_of(text: Array) -> np.uint64:
    hash_ = np.uint64(0)
    for byte in text:
        hash_ = extend_hash(hash_, byte)
    return hash_


@kernel
def _follow_pair(company: Sparse, first: np.uint64, second: np.uint64, before: float, after: float) -> None:
    derive(company, first, FOLLOWED, after - before)
    derive(company, first, FOLLOWERS, np.sign(after) - np.sign(before))
    derive(company, second, LEADERS, np.sign(after) - np.sign(before))


@kernel
def _follow_moves(pairs: Sparse, company: Sparse, moves: Array) -> None:
    for move in moves:
        name, bar = text_of_row(pairs, move.row), 0
        while bar < len(name) and name[bar] != SEPARATOR:
            bar += 1
        _follow_pair(company, _hash_of(name[:bar]), _hash_of(name[bar + 1 :]), move.before, move.after)
