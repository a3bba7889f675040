"""The tagger's kernels. A word's weight in the hidden Markov model is

    P(tag | two tags before) * P(word | tag)
    * P(tag | word before, its tag) / P(tag | tag before) * P(tag before | word, tag) / P(tag before | tag)

The two ratios are 1 for words never seen, and let "to" or "that" choose their own neighbours.
"""

from typing import NamedTuple

import numpy as np

from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.tokens import Tokens
from bayestream.models.languages.base import WalkPlan
from bayestream.models.languages.counting import count_pair
from bayestream.models.languages.tagger.lexicon import Lexicon, Words, guess_tags, learn_word
from bayestream.models.languages.tagger.trellis import CANDIDATES, LEAD, Trellis, advance, finish
from bayestream.models.posteriors import LEAST_PROBABILITY
from bayestream.tables.scoped import scoped_hash
from bayestream.tables.sparse import Sparse, cells_of, count, count_in, sum_of

# A tag this much less likely than the word's likeliest is not a candidate.
BEAM = 5e-3
# A pair of tags with less than this share of the probability so far is followed no further.
PATH_BEAM = 1e-3
# Witten-Bell smoothing: the broader estimate is worth this many observations for each different tag seen.
TRANSITION_DOUBT, NEIGHBOUR_DOUBT = 4.0, 6.0


class TaggerArrays(NamedTuple):
    lexicon: Lexicon
    transitions: Sparse
    before: Sparse
    after: Sparse
    # Each column's name, and last the name of what comes before a sentence.
    tags: Tokens
    alphabetical: Array


class Sentences(NamedTuple):
    words: Words
    bounds: Array
    is_labelled: Array
    # For each word. A column of -1 is no tag, or one that was never learned.
    truths: Array
    predicted: Array
    confidence: Array


class TagScratch(NamedTuple):
    trellis: Trellis
    chances: Array
    # For the word at hand: P(tag | tag before) and the rest of the weight, by [candidate before, candidate].
    bigrams: Array
    factors: Array
    # P(tag | tag before) by column, and which of its rows nothing was learned since.
    all_bigrams: Array
    is_current: Array

    @classmethod
    def for_tags(cls, trellis: Trellis, tags: int) -> "TagScratch":
        bigrams, factors = np.empty((2, CANDIDATES, CANDIDATES))
        return cls(trellis, np.empty(tags), bigrams, factors, np.empty((tags + 1, tags)), np.zeros(tags + 1, bool))


@kernel
def tag_and_learn(
    tables: TaggerArrays, sentences: Sentences, plan: WalkPlan, scratch: TagScratch, start: int, stop: int
) -> None:
    for record in range(start, stop):
        first, last = sentences.bounds[record], sentences.bounds[record + 1]
        is_ready = tables.lexicon.words.totals.sum() > 0
        if plan.is_predicted[record] and is_ready:
            _tag(tables, sentences, scratch, first, last)
        if plan.is_predicted[record] and sentences.is_labelled[record]:
            marks = plan.marks[record]
            for at in range(first, last):
                truth = sentences.truths[at]
                chance = _marginal(scratch.trellis, at - first + LEAD, truth) if is_ready else 0.5
                marks.scored += 1
                marks.blank += not is_ready
                marks.errors += truth < 0 or truth != sentences.predicted[at]
                marks.loss -= np.log(max(chance, LEAST_PROBABILITY))
        if plan.is_learned[record]:
            _learn(tables, sentences, first, last, record)
            scratch.is_current[:] = False


@kernel
def _tag(tables: TaggerArrays, sentences: Sentences, scratch: TagScratch, first: int, last: int) -> None:
    trellis, everything = scratch.trellis, tables.lexicon.words.totals.sum()
    trellis.candidates[0, 0] = trellis.candidates[1, 0] = len(tables.tags.items) - 1
    for at in range(first, last):
        position = at - first + LEAD
        guess_tags(tables.lexicon, sentences.words, at, scratch.chances)
        trellis.sizes[position] = _choose(scratch.chances, tables.alphabetical, trellis.candidates[position])
        _weigh_pairs(tables, sentences.words.folded, at, scratch, position, everything)
        _weigh_triples(tables, scratch, position)
        advance(trellis, position)
    finish(trellis, last - first + LEAD)
    for at in range(first, last):
        position = at - first + LEAD
        sentences.predicted[at] = trellis.candidates[position, trellis.path[position]]
        sentences.confidence[at] = trellis.marginals[position, trellis.path[position]]


@kernel_step
def _choose(chances: Array, alphabetical: Array, chosen: Array) -> int:
    """The likeliest tags first, with ties by name. Returns how many."""
    least, size = 0.0, 0
    for chance in chances:
        least = max(least, chance * BEAM)
    for tag in alphabetical:
        if chances[tag] > least and (size < CANDIDATES or chances[tag] > chances[chosen[size - 1]]):
            size = min(size + 1, CANDIDATES)
            place = size - 1
            while place and chances[tag] > chances[chosen[place - 1]]:
                chosen[place] = chosen[place - 1]
                place -= 1
            chosen[place] = tag
    return size


@kernel_step
def _weigh_pairs(
    tables: TaggerArrays, words: Tokens, at: int, scratch: TagScratch, position: int, everything: float
) -> None:
    trellis, tags, totals = scratch.trellis, tables.tags.items, tables.lexicon.words.totals
    earlier = trellis.candidates[position - 1, : trellis.sizes[position - 1]]
    own = trellis.candidates[position, : trellis.sizes[position]]
    for b, previous in enumerate(earlier):
        if not scratch.is_current[previous]:
            _cache_bigrams(tables, scratch, previous, everything)
        for c, tag in enumerate(own):
            scratch.bigrams[b, c] = scratch.all_bigrams[previous, tag]
            scratch.factors[b, c] = scratch.chances[tag] / scratch.chances[own[0]] * everything / totals[tag]
    # With one choice on each side, every path has the same factor.
    if position == LEAD or len(earlier) * len(own) == 1:
        return
    for b, previous in enumerate(earlier):
        cells = cells_of(tables.after, scoped_hash(words.items[at - 1], tags[previous]))
        seen = sum_of(cells)
        for c, tag in enumerate(own):
            usual = scratch.bigrams[b, c]
            scratch.factors[b, c] *= _smoothed(cells, seen, tag, usual, NEIGHBOUR_DOUBT) / usual
    for c, tag in enumerate(own):
        cells = cells_of(tables.before, scoped_hash(words.items[at], tags[tag]))
        seen = sum_of(cells)
        for b, previous in enumerate(earlier):
            usual = scratch.bigrams[b, c] * totals[previous] / totals[tag]
            scratch.factors[b, c] *= _smoothed(cells, seen, previous, usual, NEIGHBOUR_DOUBT) / usual


@kernel_step
def _cache_bigrams(tables: TaggerArrays, scratch: TagScratch, previous: int, everything: float) -> None:
    cells, totals = cells_of(tables.transitions, tables.tags.items[previous].hash), tables.lexicon.words.totals
    seen, scratch.is_current[previous] = sum_of(cells), True
    for tag in range(len(totals)):
        scratch.all_bigrams[previous, tag] = _smoothed(cells, seen, tag, totals[tag] / everything, TRANSITION_DOUBT)


@kernel_step
def _weigh_triples(tables: TaggerArrays, scratch: TagScratch, position: int) -> None:
    trellis, tags = scratch.trellis, tables.tags.items
    if trellis.sizes[position - 2] * trellis.sizes[position - 1] * trellis.sizes[position] == 1:
        trellis.weights[position, 0, 0, 0] = 1.0
        return
    for a in range(trellis.sizes[position - 2]):
        for b in range(trellis.sizes[position - 1]):
            if trellis.forward[position - 1, a, b] < PATH_BEAM:
                trellis.weights[position, a, b] = 0.0
                continue
            history = scoped_hash(tags[trellis.candidates[position - 2, a]], tags[trellis.candidates[position - 1, b]])
            cells = cells_of(tables.transitions, history)
            seen = sum_of(cells)
            for c in range(trellis.sizes[position]):
                chance = _smoothed(
                    cells, seen, trellis.candidates[position, c], scratch.bigrams[b, c], TRANSITION_DOUBT
                )
                trellis.weights[position, a, b, c] = chance * scratch.factors[b, c]


@kernel_step
def _smoothed(cells: Array, seen: float, tag: int, broader: float, doubt: float) -> float:
    worth = doubt * max(len(cells), 1)
    return (count_in(cells, tag) + worth * broader) / (seen + worth)


@kernel_step
def _marginal(trellis: Trellis, position: int, tag: int) -> float:
    for place in range(trellis.sizes[position]):
        if trellis.candidates[position, place] == tag:
            return float(trellis.marginals[position, place])
    return 0.0


@kernel
def _learn(tables: TaggerArrays, sentences: Sentences, first: int, last: int, record: int) -> None:
    words, tags, names = sentences.words.folded, tables.tags.items, tables.tags.text
    earlier = previous = len(tags) - 1
    for at in range(first, last):
        tag = sentences.truths[at]
        learn_word(tables.lexicon, sentences.words, at, tag, record)
        count(tables.transitions, tags[previous], names, tag, 1.0, record)
        count_pair(tables.transitions, tags[earlier], names, tags[previous], names, tag, record)
        if at > first:
            count_pair(tables.before, words.items[at], words.text, tags[tag], names, previous, record)
            count_pair(tables.after, words.items[at - 1], words.text, tags[previous], names, tag, record)
        earlier, previous = previous, tag
