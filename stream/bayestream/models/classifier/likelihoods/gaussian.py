"""A normal distribution for each class, fitted to all but the values that lie far from the rest."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestream.config import Config
from bayestream.kernels.jit import Array, Step, kernel
from bayestream.kernels.tokens import TOKEN, Holder, Tokens, bounds_of
from bayestream.models.classifier.likelihoods.base import Features, Likelihood, Run, as_one_piece
from bayestream.records.batch import Records
from bayestream.records.numbers import number_of
from bayestream.tables.labels import Labels
from bayestream.tables.moments import M2, MEAN, TOTAL, Banded, Moments, N, merged, observe
from bayestream.tables.outliers import FAR, leave_out_outliers, usual_range

# A class whose variance is below this share of the field's has, in effect, none.
NO_VARIANCE = 1e-18
STRONGEST = 1e300
# With learned weights, each class's variance starts from the field's with the weight of this many records.
BORROWED = 1.0
# Real tails are heavier than the normal's, so with learned weights evidence beyond this grows as its logarithm.
TEMPERED = 3.0


class GaussianRules(NamedTuple):
    ignores_outliers: bool
    is_tempered: bool


class Gaussian(Likelihood):
    held_tokens = 1

    def __init__(self, name: str, config: Config, labels: Labels) -> None:
        super().__init__(name, config, labels)
        self.table = Moments(name, labels)
        self.tables = [self.table, self.table.bands]
        self.rules = GaussianRules(config.learning.ignores_outliers, config.learning.weights != "fixed")

    def read(self, records: Records) -> Features:
        """A number is a token with no text, whose count is its value."""
        numbers = records.numbers(self.field.columns[0])
        is_present = ~np.isnan(numbers)
        bounds = bounds_of(is_present)
        items = np.zeros(bounds[-1], TOKEN)
        items["times"] = numbers[is_present]
        return Features(Tokens(np.empty(0, np.uint8), items, bounds))

    def hold(self, value: Any, holder: Holder) -> bool:
        holder.hold_number(number_of(value))
        return True

    def steps(self, tokens: Tokens, extra: Any, tenants: Tokens, run: Run) -> list[Step]:
        walk = partial(_walk, self.table.open(tokens), tokens, run, self.rules, np.empty((5, len(self.labels))))
        return [walk, *as_one_piece(tokens, run)]

    def settle(self, tokens: Tokens, run: Run, part: slice) -> None:
        own = tokens._replace(bounds=tokens.bounds[part.start : part.stop + 1])
        self.table.note(own, run.labels[part], run.amounts[part], run.counted[part])

    def token_text(self, tokens: Tokens, position: int) -> str:
        return f"{tokens.items['times'][position]:.12g}"


@kernel
def _walk(table: Banded, numbers: Tokens, run: Run, rules: GaussianRules, scratch: Array) -> None:
    for record, label in enumerate(run.labels):
        evidence = run.evidence[record]
        evidence[:] = 0.0
        for number in numbers.items[numbers.bounds[record] : numbers.bounds[record + 1]]:
            low, high = usual_range(table.pooled, 0) if rules.ignores_outliers else (-np.inf, np.inf)
            moments = scratch[2:] if leave_out_outliers(table, low, high, scratch[2:]) else table.moments[TOTAL]
            nearest = _score(moments, number.times, rules.is_tempered, scratch[0], scratch[1], evidence)
            if nearest > FAR and not low <= number.times <= high:
                evidence[:] = 0.0
            if label >= 0:
                run.counted[record] = observe(table, number.times, label, run.amounts[record])


@kernel
def _score(moments: Array, number: float, is_tempered: bool, means: Array, precisions: Array, evidence: Array) -> float:
    """Returns how many deviations the number lies from the nearest class."""
    field = 0.0, 0.0, 0.0
    for column in range(len(evidence)):
        field = merged(field, (moments[N, column], moments[MEAN, column], moments[M2, column]))
    if field[M2] <= 0:
        return 0.0
    overall, widest, borrowed = field[M2] / field[N], 0, BORROWED * is_tempered
    for column in range(len(evidence)):
        samples = moments[N, column]
        variance = (moments[M2, column] + borrowed * overall) / (samples + borrowed) if samples else overall
        # A class with no spread yet borrows some of the field's, less as more samples agree.
        if variance <= NO_VARIANCE * overall:
            variance = overall / (2 * max(samples, 1.0)) ** 2
        means[column] = moments[MEAN, column] - field[MEAN] if samples else 0.0
        precisions[column] = 1 / np.sqrt(variance)
        widest = column if precisions[column] < precisions[widest] else widest
    # As (z - z0)(z + z0) against one class, since far from all of them the squares agree in every digit.
    offset, nearest, best = number - field[MEAN], np.inf, -np.inf
    z0 = (offset - means[widest]) * precisions[widest]
    for column in range(len(evidence)):
        gap = offset * (precisions[column] - precisions[widest])
        gap += means[widest] * precisions[widest] - means[column] * precisions[column]
        squares = gap * (gap + 2 * z0) if gap else 0.0
        evidence[column] = np.log(precisions[column]) - 0.5 * max(min(squares, STRONGEST), -STRONGEST)
        if moments[N, column]:
            nearest, best = min(nearest, abs(z0 + gap)), max(best, evidence[column])
    for column in range(len(evidence) if is_tempered else 0):
        evidence[column] = -TEMPERED * np.log1p(max(best - evidence[column], 0.0) / TEMPERED)
    return nearest


LIKELIHOOD = Gaussian
