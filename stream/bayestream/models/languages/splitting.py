"""The segmenter's kernels: the most probable split under a Kneser-Ney word bigram model.

P(word | word before) = (n - d + d * different followers * P(word)) / all that followed
P(word) = (different words before it + NOVELTY * vocabulary * P(its spelling)) / the sum of those
"""

from typing import NamedTuple

import numpy as np

from bayestream.features.tokens import POWERS, TOKEN, extend_hash, string_at
from bayestream.jit import Array, kernel, kernel_step
from bayestream.models.counts import CountTable, one_column
from bayestream.models.languages import vocabulary
from bayestream.models.languages.base import Plan
from bayestream.models.languages.counting import Search, count_pair, derive, derived_table, found_cells
from bayestream.models.languages.vocabulary import ALONE, FIRST, FIRST_MIDDLE, GAP, LONGEST_WORD, MIDDLE_MIDDLE, Letters
from bayestream.models.sparse import SEPARATOR, VOCABULARY, Sparse, cells_of, count, count_in, find_all, text_of_row

DISCOUNT = 0.85
NOVELTY = 0.7
LONGEST_NEW_WORD = 8
# Paths keep plain probabilities, which spares a logarithm for each word, and are scaled up by this when they get small.
RESCALING = 1e30
# The columns of what is derived from the pairs, for each word.
FOLLOWED, FOLLOWERS, LEADERS = range(3)
# A known word, with the best path through it. `spare` is the probability that it leaves to new followers.
EDGE = np.dtype([("hash", "u8"), ("score", "f8"), ("followed", "f8"), ("spare", "f8"), ("came_from", "i8")])
# The best path to a position, for a next word that never followed its last one, and the lengths of known last words.
NODE = np.dtype([("score", "f8"), ("length", "i8"), ("known", "i8")])


class Pairs(CountTable):
    def __init__(self, name: str, max_cells: int) -> None:
        super().__init__(name, one_column(), max_cells)
        self.company = derived_table(3)

    def moved(self, moves: Array) -> None:
        _follow_moves(self.arrays, self.company.reserve(3 * len(moves), 0), moves)


class Tables(NamedTuple):
    words: Sparse
    pairs: Sparse
    spelling: Sparse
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


class Scratch(NamedTuple):
    letters: Letters
    chances: Array
    is_joined: Array
    search: Search
    # For each unit: the first key of the words that start with it.
    first_keys: Array
    # [where the word ends, its length]
    edges: Array
    nodes: Array
    # For each byte of the text: where the predicted word that starts there ends, or else 0.
    ends: Array
    tokens: Array

    @classmethod
    def of_length(cls, characters: int) -> "Scratch":
        size = characters + 1
        return cls(
            vocabulary.letters_for(characters),
            np.empty((size, vocabulary.SPELLING_COLUMNS)),
            np.empty(size, bool),
            Search.of_length(size * LONGEST_WORD),
            np.empty(size, np.int64),
            np.zeros((size, LONGEST_WORD + 1), EDGE),
            np.zeros(size, NODE),
            np.zeros(4 * size, np.int64),
            np.zeros(2, TOKEN),
        )


@kernel
def walk(tables: Tables, texts: Texts, plan: Plan, scratch: Scratch, start: int, stop: int) -> None:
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
def _split(tables: Tables, text: Array, scratch: Scratch) -> float:
    """Fills in `ends`, and returns the log probability of that split."""
    units, nodes = scratch.letters.units, scratch.nodes
    size = vocabulary.read_units(text, scratch.letters, np.int64(0))  # type: ignore[arg-type]
    vocabulary.weigh_characters(tables.spelling, units[:size], scratch.search, scratch.chances, scratch.is_joined)
    _look_up_words(tables.company, scratch, size)
    for end in range(size + 1):
        nodes[end].score, nodes[end].known = end == 0, 0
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
        end, length = start, scratch.edges[end, length].came_from if is_known else nodes[start].length
    return float(np.log(nodes[size].score) - rescalings * np.log(RESCALING))


@kernel
def _look_up_words(company: Sparse, scratch: Scratch, size: int) -> None:
    """Every run of units that could be a known word."""
    units, keys = scratch.letters.units, 0
    for start in range(size):
        hash_, scratch.first_keys[start] = np.uint64(0), keys
        for at in range(start, min(start + LONGEST_WORD, size)):
            if at > start and not scratch.is_joined[at]:
                break
            hash_ = hash_ * POWERS[units[at].end - units[at].start] + units[at].hash
            scratch.search.keys[keys].hash = hash_
            keys += 1
    find_all(company, scratch.search.keys[:keys], scratch.search.spans)


@kernel_step
def _rescale(scratch: Scratch, first: int, last: int) -> None:
    for end in range(first, last + 1):
        scratch.nodes[end].score *= RESCALING
        for length in range(LONGEST_WORD + 1):
            if scratch.nodes[end].known >> length & 1:
                scratch.edges[end, length].score *= RESCALING


@kernel_step
def _add_words_from(tables: Tables, scratch: Scratch, start: int, size: int) -> None:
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
        if may_be_known:
            key = scratch.first_keys[start] + length - 1
            hash_, company = scratch.search.keys[key].hash, found_cells(tables.company, scratch.search, key)
            if len(company):
                chance += (max(count_in(company, LEADERS), 1.0) - DISCOUNT) * share
                edge, followed = scratch.edges[at + 1, length], count_in(company, FOLLOWED)
                edge.hash, edge.score, edge.came_from = hash_, origin.score * chance, origin.length
                edge.followed = followed
                edge.spare = DISCOUNT * count_in(company, FOLLOWERS) / followed if followed else 1.0
                _try_pairs(tables.pairs, scratch, start, length, chance)
                score, node.known = edge.score * edge.spare, node.known | 1 << length
        if score > node.score:
            node.score, node.length = score, length


@kernel_step
def _try_pairs(pairs: Sparse, scratch: Scratch, start: int, length: int, chance: float) -> None:
    edge, known, earlier_length = scratch.edges[start + length, length], scratch.nodes[start].known, 0
    units = scratch.letters.units
    shift = POWERS[units[start + length - 1].end - units[start].start]
    while known:
        known, earlier_length = known >> 1, earlier_length + 1
        if known & 1 and scratch.edges[start, earlier_length].score > edge.score:
            earlier = scratch.edges[start, earlier_length]
            for cell in cells_of(pairs, extend_hash(earlier.hash, SEPARATOR) * shift + edge.hash):
                score = earlier.score * ((cell.count - DISCOUNT) / earlier.followed + earlier.spare * chance)
                if score > edge.score:
                    edge.score, edge.came_from = score, earlier_length


@kernel
def _write_words(text: Array, ends: Array, texts: Texts, record: int) -> None:
    start, written, packed = 0, texts.predicted_starts[record], texts.predicted
    while start < len(text):
        length = ends[start] - start
        packed[written], packed[written + 1], packed[written + 2] = 0xDA, length >> 8, length & 0xFF
        for offset in range(length):
            packed[written + 3 + offset] = text[start + offset]
        start, written = start + length, written + 3 + length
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
def _learn(tables: Tables, label: Array, scratch: Scratch, record: int) -> None:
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
        vocabulary.follow_word(tables.spelling, spelled, letters.alphabet, before, after)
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
