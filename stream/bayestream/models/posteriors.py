"""From rows of probabilities to what is published and measured."""

from functools import partial

import numpy as np
from msgspec import Struct

from bayestream.config import Output
from bayestream.config.names import folded, name_of
from bayestream.kernels.jit import Array, kernel, vector_step
from bayestream.models.scorecard import Judged
from bayestream.records.answers import Choices, Posteriors
from bayestream.tables.labels import Labels

# How many of the likeliest classes the ledger keeps, and so how far down a threshold can move a prediction.
TOP = 5
LEAST_PROBABILITY = 1e-15


@vector_step
def softmax(scores: Array) -> bool:
    """Turns log scores into probabilities, in place. If all are impossible, returns False and zeros."""
    best = -np.inf
    for column in range(len(scores)):
        best = max(best, scores[column])
    if best == -np.inf:
        scores[:] = 0.0
        return False
    total = 0.0
    for column in range(len(scores)):
        scores[column] = np.exp(scores[column] - best)
        total += scores[column]
    for column in range(len(scores)):
        scores[column] /= total
    return True


class Ranking:
    """The likeliest classes of each record. A class with a negative probability is one not yet learned."""

    def __init__(self, probabilities: Array, labels: Labels, output: Output, at_least: int = 1) -> None:
        self.probabilities = probabilities
        self.labels = labels
        self.top = min(output.top or len(labels), len(labels))
        size, depth = len(probabilities), TOP if output.thresholds else 1
        shape = size, max(self.top, at_least, depth)
        self.columns, self.chances = np.full(shape, -1), np.full(shape, -1.0)
        # The predicted class's column and its place among the likeliest, or -1 and 0 if there is none.
        self.predicted, self.places = np.empty((2, size), np.int64)
        results, scratch = (self.columns, self.chances, self.predicted, self.places), np.empty((2, len(labels) + 1))
        self.step = partial(
            _rank, probabilities, labels.alphabetical, _least_chances(labels, output), depth, *results, scratch
        )
        self.step()

    def predictions(self) -> Choices:
        return Choices([*self.labels.names, None], self.predicted)

    def posteriors(self) -> Posteriors:
        return Posteriors(self.labels.names, self.columns[:, : self.top], self.chances[:, : self.top])

    def judged(self, truths: Array) -> Judged:
        """A blank posterior has the loss log 2 here. `metrics.quality` corrects that for the number of classes."""
        losses = np.empty(len(truths))
        _log_losses(self.probabilities, self.columns, truths, losses)
        return Judged(truths, self.predicted, self.chances[np.arange(len(truths)), self.places], losses)


def _least_chances(labels: Labels, output: Output) -> Array:
    """For each class, the probability from which it may be predicted."""
    least = np.full(len(labels), output.min_probability)
    if output.thresholds:
        given = {folded(name_of(label)): chance for label, chance in output.thresholds.items()}
        np.maximum(least, [given.get(folded(name), 0.0) for name in labels.names], out=least)
    return least


@kernel
def _rank(
    probabilities: Array,
    alphabetical: Array,
    least: Array,
    depth: int,
    columns: Array,
    chances: Array,
    predicted: Array,
    places: Array,
    scratch: Array,
) -> None:
    """Ties go by name, since the order of the columns depends on how the model was loaded.

    It has next to no branches, as the processor could not foresee them.
    """
    top, candidates, their_chances = columns.shape[1], scratch[0], scratch[1]
    for record in range(len(probabilities)):
        own, floor, count = probabilities[record], 1.0, 0
        # Any `top` classes give a floor for the best, and the last record's give a high one.
        for place in range(top):
            column = columns[record - 1, place] if record else -1
            floor = min(floor, max(own[column], 0.0) if column >= 0 else 0.0)
        for column in alphabetical:
            chance = own[np.uint64(column)]
            candidates[np.uint64(count)], their_chances[np.uint64(count)] = column, chance
            count += chance >= floor
        for place in range(min(top, count)):
            best, highest = 0, -1.0
            for number in range(count):
                chance = their_chances[number]
                best, highest = (number if chance > highest else best), max(chance, highest)
            columns[record, place], chances[record, place], their_chances[best] = candidates[best], highest, -1.0
        predicted[record], places[record] = -1, 0
        for place in range(min(depth, count) - 1, -1, -1):
            if chances[record, place] >= least[columns[record, place]]:
                predicted[record], places[record] = columns[record, place], place


@kernel
def _log_losses(probabilities: Array, columns: Array, truths: Array, losses: Array) -> None:
    for record, truth in enumerate(truths):
        chance = 0.5 if columns[record, 0] < 0 else probabilities[record, truth] if truth >= 0 else 0.0
        losses[record] = -np.log(max(chance, LEAST_PROBABILITY))


class BeliefStep(Struct):
    """A piece of evidence, and the posterior once it and all before it are counted."""

    field: str
    token: str
    posterior: dict[str, float]
    # Log odds for the likeliest class against the runner-up.
    strength: float = 0.0
