"""The speller's kernels: rank the words near a typo by P(word) * P(typo | word)."""

from typing import NamedTuple

import numpy as np

from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.tokens import Tokens
from bayestream.models.languages.base import WalkPlan
from bayestream.models.languages.speller.edits import (
    MOST_EDITS,
    PLACES,
    WORD_CHARACTERS,
    Editor,
    align,
    learn_edits,
    least_edits,
    log_chance,
    mark_places,
    read_word,
)
from bayestream.models.languages.speller.near_words import NearWords, catch_up, find_near
from bayestream.models.posteriors import LEAST_PROBABILITY, softmax
from bayestream.tables.sparse import VOCABULARY, Sparse, cells_of, count, text_of_row

CANDIDATES = 20
LONG_WORD = 8
# A further word is scored in full only if, by its bare edits, it is within this many nats of the best nearer one.
CONTEXT_WORTH = 5.0
# Rare words are misspelled more often than common ones, so frequency counts for less than in full.
FREQUENCY_POWER = 0.7


class Typos(NamedTuple):
    """For each record: the word as typed and as meant, if it has them, and the words that it teaches."""

    typed: Tokens
    meant: Tokens
    taught: Tokens
    # Not a word at all, such as a number.
    is_left_alone: Array
    # To fill in: whether any word was known, and the candidates' rows (-1 past the last) and probabilities.
    is_ready: Array
    rows: Array
    chances: Array


class SpellerArrays(NamedTuple):
    words: Sparse
    near: NearWords
    editor: Editor
    typed_codes: Array
    meant_codes: Array
    places: Array
    distances: Array

    @classmethod
    def of(cls, words: Sparse, near: NearWords, editor: Editor) -> "SpellerArrays":
        typed, meant = np.empty((2, WORD_CHARACTERS + 2), np.int64)
        return cls(words, near, editor, typed, meant, np.empty(PLACES, np.int64), np.empty(len(near.found), np.int8))


@kernel
def correct_and_learn(tables: SpellerArrays, batch: Typos, plan: WalkPlan, start: int, stop: int) -> None:
    taught = batch.taught
    for record in range(start, stop):
        has_label = batch.meant.bounds[record] < batch.meant.bounds[record + 1]
        if plan.is_predicted[record]:
            batch.is_ready[record] = tables.words.sizes[VOCABULARY] > 0
            _correct(tables, batch, record)
            if has_label:
                _mark(tables.words, batch, plan, record)
        if plan.is_learned[record]:
            for token in taught.items[taught.bounds[record] : taught.bounds[record + 1]]:
                count(tables.words, token, taught.text, 0, token.times, record)
            if has_label:
                typed = tables.typed_codes[: _read(batch.typed, record, tables.typed_codes)]
                meant = tables.meant_codes[: _read(batch.meant, record, tables.meant_codes)]
                learn_edits(tables.editor, meant, typed, taught.items[taught.bounds[record]].times, record)


@kernel_step
def _read(words: Tokens, record: int, codes: Array) -> int:
    token = words.items[words.bounds[record]]
    return read_word(words.text[token.start : token.end], codes)


@kernel
def _correct(tables: SpellerArrays, batch: Typos, record: int) -> None:
    words, rows, scores = tables.words, batch.rows[record], batch.chances[record]
    if batch.is_left_alone[record] or len(cells_of(words, batch.typed.items[batch.typed.bounds[record]].hash)):
        batch.is_left_alone[record] = True
        return
    catch_up(tables.near, words, tables.meant_codes)
    typed, size = tables.typed_codes[: _read(batch.typed, record, tables.typed_codes)], 0
    # Three edits would turn a short word into almost any other.
    most = min(MOST_EDITS, max(len(typed) // 2 - 1, 1))
    found, nearest = tables.near.found[: find_near(tables.near, typed, most)], most
    mark_places(typed, tables.places)
    for at, row in enumerate(found):
        meant = tables.meant_codes[: read_word(text_of_row(words, row), tables.meant_codes)]
        tables.distances[at] = least_edits(meant, typed, tables.places) if words.rows[row].size else most + 1
        nearest = min(nearest, tables.distances[at])
    # A third edit seldom wins, except in a long word or where nothing is nearer.
    furthest = min(most, nearest + 1 if nearest == 1 or len(typed) - 2 >= LONG_WORD else nearest)
    for distance in range(nearest, furthest + 1):
        bar = scores[0] - CONTEXT_WORTH if size else -np.inf
        for at, row in enumerate(found):
            if tables.distances[at] == distance:
                score = _score(tables, row, typed, most, bar)
                size = _rank(words, rows, scores, size, row, score) if score > -np.inf else size
    softmax(scores[:size])


@kernel_step
def _score(tables: SpellerArrays, row: int, typed: Array, most: int, bar: float) -> float:
    """Minus infinity for a word whose rough score is under the bar."""
    words, editor = tables.words, tables.editor
    meant = tables.meant_codes[: read_word(text_of_row(words, row), tables.meant_codes)]
    edits, prior = align(editor, meant, typed, most), FREQUENCY_POWER * np.log(words.cells[words.rows[row].first].count)
    if edits < 0 or (bar > -np.inf and prior + log_chance(editor, meant, typed, edits, False) < bar):
        return -np.inf
    return float(prior + log_chance(editor, meant, typed, edits, True))


@kernel_step
def _rank(words: Sparse, rows: Array, scores: Array, size: int, row: int, score: float) -> int:
    """Ties go by the hash of the word, since the order of the rows depends on how the model was loaded."""
    place = size
    while place and (score, words.rows[row].hash) > (scores[place - 1], words.rows[rows[place - 1]].hash):
        if place < CANDIDATES:
            rows[place], scores[place] = rows[place - 1], scores[place - 1]
        place -= 1
    if place < CANDIDATES:
        rows[place], scores[place] = row, score
    return min(size + 1, CANDIDATES)


@kernel
def _mark(words: Sparse, batch: Typos, plan: WalkPlan, record: int) -> None:
    truth, rows = batch.meant.items[batch.meant.bounds[record]].hash, batch.rows[record]
    answer = words.rows[rows[0]].hash if rows[0] >= 0 else batch.typed.items[batch.typed.bounds[record]].hash
    chance = 1.0 if answer == truth else 0.0
    for place, row in enumerate(rows):
        if row >= 0 and words.rows[row].hash == truth:
            chance = batch.chances[record, place]
    marks = plan.marks[record]
    marks.scored, marks.errors = 1, answer != truth or not batch.is_ready[record]
    marks.blank = not batch.is_ready[record]
    marks.loss = -np.log(max(chance, LEAST_PROBABILITY) if batch.is_ready[record] else 0.5)
