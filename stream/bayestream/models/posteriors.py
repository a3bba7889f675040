"""From rows of probabilities to what is published and measured."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayestream.config import Output
from bayestream.jit import Array, kernel, kernel_step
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
        return self._names(self.predicted)

    def posteriors(self) -> list[dict[Any, float]]:
        columns, chances = self.columns[:, : self.top], self.chances[:, : self.top]
        posteriors = list(map(dict, map(zip, self._names(columns), chances.tolist())))
        for record in np.flatnonzero(columns[:, -1:] < 0).tolist():
            del posteriors[record][None]
        return posteriors

    def losses(self, truths: Array) -> Array:
        """The log loss for each true column. With no posterior yet, the probability counts as one half."""
        losses = np.empty(len(truths))
        _log_losses(self.probabilities, self.columns, truths, losses)
        return losses

    def _names(self, columns: Array) -> list[Any]:
        return np.array([*self.labels.names, None], object)[columns].tolist()  # type: ignore[no-any-return]


@kernel
def _rank(probabilities: Array, alphabetical: Array, columns: Array, chances: Array) -> None:
    """Ties go by name, since the order of the columns depends on how the model was loaded."""
    for record in range(len(probabilities)):
        for column in alphabetical:
            chance, place = probabilities[record, column], columns.shape[1]
            while place and chance > chances[record, place - 1]:
                place -= 1
                if place + 1 < columns.shape[1]:
                    columns[record, place + 1] = columns[record, place]
                    chances[record, place + 1] = chances[record, place]
                columns[record, place], chances[record, place] = column, chance


@kernel
def _log_losses(probabilities: Array, columns: Array, truths: Array, losses: Array) -> None:
    for record, truth in enumerate(truths):
        chance = 0.5 if columns[record, 0] < 0 else probabilities[record, truth] if truth >= 0 else 0.0
        losses[record] = -np.log(max(chance, LEAST_PROBABILITY))
