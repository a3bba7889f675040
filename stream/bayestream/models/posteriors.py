"""From rows of probabilities to what is published and measured."""

from collections.abc import Sequence

import numpy as np

from bayestream.config import Output
from bayestream.jit import Array, kernel, kernel_step
from bayestream.json_columns import Posteriors
from bayestream.models.scorecard import Judged
from bayestream.models.tables import Labels

LEAST_PROBABILITY = 1e-15


@kernel_step
def softmax(scores: Array) -> bool:
    """Turns log scores into probabilities, in place. If all are impossible, returns False and zeros."""
    best = -np.inf
    for score in scores:
        best = max(best, score)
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
        _rank(probabilities, labels.alphabetical, self.columns, self.chances)
        # -1 where there is no prediction yet, or it is unsure.
        self.predicted = np.where(self.chances[:, 0] >= output.min_probability, self.columns[:, 0], -1)

    def predictions(self) -> Sequence[str | None]:
        return np.array([*self.labels.names, None], object)[self.predicted].tolist()  # type: ignore[no-any-return]

    def posteriors(self) -> Posteriors:
        return Posteriors(self.labels.names, self.columns[:, : self.top].copy(), self.chances[:, : self.top])

    def judged(self, truths: Array) -> Judged:
        """With no posterior yet, the true class's probability counts as one half."""
        losses = np.empty(len(truths))
        _log_losses(self.probabilities, self.columns, truths, losses)
        return Judged(truths, self.predicted, self.chances[:, 0], losses)


@kernel
def _rank(probabilities: Array, alphabetical: Array, columns: Array, chances: Array) -> None:
    """Ties go by name, since the order of the columns depends on how the model was loaded."""
    for record in range(len(probabilities)):
        own, best_columns, best = probabilities[record], columns[record], chances[record]
        for column in alphabetical:
            chance, place = own[np.uint64(column)], len(best) - 1
            if chance > best[np.uint64(place)]:
                while place and chance > best[np.uint64(place - 1)]:
                    best_columns[place], best[place] = best_columns[place - 1], best[place - 1]
                    place -= 1
                best_columns[place], best[place] = column, chance


@kernel
def _log_losses(probabilities: Array, columns: Array, truths: Array, losses: Array) -> None:
    for record, truth in enumerate(truths):
        chance = 0.5 if columns[record, 0] < 0 else probabilities[record, truth] if truth >= 0 else 0.0
        losses[record] = -np.log(max(chance, LEAST_PROBABILITY))
