"""From rows of probabilities to what is published and measured."""

from functools import partial

import numpy as np
from msgspec import Struct

from bayestream.config import Output
from bayestream.kernels.jit import Array, kernel, vector_step
from bayestream.models.scorecard import Judged
from bayestream.records.answers import Choices, Posteriors
from bayestream.tables.labels import Labels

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
        shape = len(probabilities), max(self.top, at_least)
        self.columns, self.chances = np.full(shape, -1), np.full(shape, -1.0)
        # -1 where there is no prediction yet, or it is unsure.
        self.predicted = np.empty(len(probabilities), np.int64)
        scratch = np.empty((2, len(labels) + 1))
        results = self.columns, self.chances, self.predicted
        self.step = partial(_rank, probabilities, labels.alphabetical, output.min_probability, *results, scratch)
        self.step()

    def predictions(self) -> Choices:
        return Choices([*self.labels.names, None], self.predicted)

    def posteriors(self) -> Posteriors:
        return Posteriors(self.labels.names, self.columns[:, : self.top], self.chances[:, : self.top])

    def judged(self, truths: Array) -> Judged:
        """With no posterior yet, the true class's probability counts as one half."""
        losses = np.empty(len(truths))
        _log_losses(self.probabilities, self.columns, truths, losses)
        return Judged(truths, self.predicted, self.chances[:, 0], losses)


@kernel
def _rank(
    probabilities: Array,
    alphabetical: Array,
    least: float,
    columns: Array,
    chances: Array,
    predicted: Array,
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
        predicted[record] = columns[record, 0] if chances[record, 0] >= least else -1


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
