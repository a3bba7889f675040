"""A normal distribution for each class, kept as n, mean and m2 (the sum of squared deviations)."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bayestream.config import Config
from bayestream.kernels.jit import Array, Step, kernel, kernel_step
from bayestream.kernels.tokens import TOKEN, Holder, Tokens, bounds_of
from bayestream.models.classifier.likelihoods.base import Features, Likelihood, Run, as_one_piece
from bayestream.records.batch import Records
from bayestream.records.numbers import number_of
from bayestream.tables.changes import Change, Merge
from bayestream.tables.labels import Labels
from bayestream.tables.sparse import ROUNDING
from bayestream.tables.table import Table, widen

CELLS = ["n", "mean", "m2"]
# A class whose variance is below this share of the field's has, in effect, none.
NO_VARIANCE = 1e-18
STRONGEST = 1e300


class Moments(Table):
    fades = True

    def __init__(self, name: str, labels: Labels) -> None:
        self.name = name
        self.labels = labels
        self._moments = np.zeros((3, 0))
        self._unsaved = np.zeros((2, 3, 0))

    @property
    def moments(self) -> Array:
        self._moments = widen(self._moments, len(self.labels))
        return self._moments

    def note(self, numbers: Tokens, run: Run, part: slice) -> None:
        # Kept apart: a set of samples less another has no mean or variance of its own.
        side = int(run.amounts[part.start] < 0)
        self._unsaved = widen(self._unsaved, len(self.labels))
        _observe_all(self._unsaved[side], numbers, run, part.start, part.stop)

    def fade(self, factor: float) -> None:
        self._moments[::2] *= factor
        self._unsaved[:, ::2] *= factor

    @property
    def unsaved(self) -> int:
        return len(CELLS) * int(np.count_nonzero(self._unsaved[:, 0]))

    def drain(self) -> Iterable[Change]:
        unsaved, self._unsaved = self._unsaved, np.zeros((2, 3, 0))
        return self._changes("moments", np.concatenate([unsaved[0], unsaved[1] * [[-1], [1], [-1]]]))

    def merge(self, part: str, change: Change) -> None:
        column = self.labels.column(part)
        if change.overwrites:
            self.moments[[CELLS.index(cell) for cell in change.cells], column] = change.values
        else:
            for n, mean, m2 in np.array(change.values, float).reshape(-1, 3):
                _merge_into(self.moments, column, n, mean, m2)

    def dump(self) -> Iterable[Change]:
        return self._changes("set", self.moments)

    def _changes(self, merge: Merge, moments: Array) -> Iterator[Change]:
        for column in np.flatnonzero(moments[::3].any(axis=0)):
            yield Change(f"{self.name}:{self.labels.names[column]}", merge, CELLS, moments[:, column].tolist())


class Gaussian(Likelihood):
    held_tokens = 1

    def __init__(self, name: str, config: Config, labels: Labels) -> None:
        super().__init__(name, config, labels)
        self.table = Moments(f"counts:{name}", labels)
        self.tables = [self.table]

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
        walk = partial(_walk, self.table.moments, tokens, run, np.empty((2, len(self.labels))))
        return [walk, *as_one_piece(tokens, run)]

    def settle(self, tokens: Tokens, run: Run, part: slice) -> None:
        self.table.note(tokens, run, part)

    def token_text(self, tokens: Tokens, position: int) -> str:
        return f"{tokens.items['times'][position]:.12g}"


@kernel_step
def _merged(
    n: float, mean: float, m2: float, more: float, its_mean: float, its_m2: float
) -> tuple[float, float, float]:
    """Chan's formula. With more = 1 it is Welford's update, and with more = -1 it undoes one."""
    total, gap = n + more, its_mean - mean
    if total <= ROUNDING * n:
        return 0.0, 0.0, 0.0
    spread = m2 + its_m2 + gap * gap * (n * more / total)
    return total, mean + gap * (more / total), spread if spread > 1e-13 * m2 else 0.0


@kernel
def _merge_into(moments: Array, column: int, n: float, mean: float, m2: float) -> None:
    own = moments[:, column]
    own[0], own[1], own[2] = _merged(own[0], own[1], own[2], n, mean, m2)


@kernel
def _observe_all(moments: Array, numbers: Tokens, run: Run, start: int, stop: int) -> None:
    for record in range(start, stop):
        for number in numbers.items[numbers.bounds[record] : numbers.bounds[record + 1]]:
            if run.labels[record] >= 0:
                _merge_into(moments, run.labels[record], abs(run.amounts[record]), number.times, 0.0)


@kernel
def _walk(moments: Array, numbers: Tokens, run: Run, shapes: Array) -> None:
    for record, label in enumerate(run.labels):
        run.evidence[record] = 0.0
        for number in numbers.items[numbers.bounds[record] : numbers.bounds[record + 1]]:
            _score(moments, number.times, shapes[0], shapes[1], run.evidence[record])
            if label >= 0:
                _merge_into(moments, label, run.amounts[record], number.times, 0.0)


@kernel
def _score(moments: Array, number: float, means: Array, precisions: Array, evidence: Array) -> None:
    n = mean = m2 = 0.0
    for column in range(len(evidence)):
        n, mean, m2 = _merged(n, mean, m2, moments[0, column], moments[1, column], moments[2, column])
    if m2 <= 0:
        return
    overall, widest = m2 / n, 0
    for column in range(len(evidence)):
        samples = moments[0, column]
        variance = moments[2, column] / samples if samples else overall
        # A class with no spread yet borrows some of the field's, less as more samples agree.
        if variance <= NO_VARIANCE * overall:
            variance = overall / (2 * max(samples, 1.0)) ** 2
        means[column] = moments[1, column] - mean if samples else 0.0
        precisions[column] = 1 / np.sqrt(variance)
        widest = column if precisions[column] < precisions[widest] else widest
    # As (z - z0)(z + z0) against one class, since far from all of them the squares agree in every digit.
    offset = number - mean
    z0 = (offset - means[widest]) * precisions[widest]
    for column in range(len(evidence)):
        gap = offset * (precisions[column] - precisions[widest])
        gap += means[widest] * precisions[widest] - means[column] * precisions[column]
        squares = gap * (gap + 2 * z0) if gap else 0.0
        evidence[column] = np.log(precisions[column]) - 0.5 * max(min(squares, STRONGEST), -STRONGEST)


LIKELIHOOD = Gaussian
