"""P(token is present | class) = (n + alpha) / (the class's records + 2 alpha). Absent tokens count too.

With learned weights a class's alpha follows its records. One alpha for all makes every token that a small class has
not seen likely in it, and the absence of thousands of them then outweighs all other evidence.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import types
from numba.typed import Dict, List

from bayestream.config import Config
from bayestream.kernels.jit import Array, Step, kernel_with_heap
from bayestream.kernels.tokens import Tokens, bounds_of
from bayestream.models.classifier.likelihoods.bag import (
    Bag,
    BagLikelihood,
    add_to_known_tokens,
    add_to_token,
    conclude,
    find_tokens,
    token_found,
)
from bayestream.models.classifier.likelihoods.base import LEAST_ALPHA, SHARED, Features, Run
from bayestream.records.batch import Records
from bayestream.tables.counts import CountTable
from bayestream.tables.labels import Labels
from bayestream.tables.scoped import Scoped
from bayestream.tables.sparse import ROWS, VOCABULARY, Sparse, count
from bayestream.tables.tallies import ClassTally

HISTOGRAM = types.DictType(types.float64, types.int64)


class HistogramTable(CountTable):
    """Also knows, for each class, how many tokens have each count.

    The sum over all absent tokens then takes one step for each distinct count, not for each token.
    """

    def __init__(self, name: str, labels: Labels, max_cells: int) -> None:
        super().__init__(name, labels, max_cells)
        self._histograms = _new_histograms()

    @property
    def histograms(self) -> Any:
        _extend(self._histograms, len(self.labels))
        return self._histograms

    def moved(self, moves: Array) -> None:
        _move_all(self.histograms, moves)

    def fade(self, factor: float) -> None:
        super().fade(factor)
        cells = self.list_cells(np.arange(self.arrays.sizes[ROWS]))
        cells["after"], cells["before"] = cells["before"], 0
        self._histograms = _new_histograms()
        self.moved(cells)


class Bernoulli(BagLikelihood):
    table_type = HistogramTable
    counts: HistogramTable
    remainder = "absent tokens"

    def __init__(self, name: str, config: Config, labels: Labels) -> None:
        super().__init__(name, config, labels)
        self.records = ClassTally(f"records:{name}", labels)
        self.tables.append(self.records)
        self.repeats, self.held_tokens = "once", 0

    def read(self, records: Records) -> Features:
        tokens = self.bags(records)
        # A record with no token over the threshold is not missing: it says that all are absent.
        is_present = np.diff(tokens.bounds) > 0
        for column in self.field.columns if self.field.split != "none" else ():
            is_present |= [isinstance(value, dict | list) for value in records.columns[column]]
        is_over = tokens.items["times"] > self.field.binarize
        bounds = bounds_of(is_over)[tokens.bounds]
        return Features(Tokens(tokens.text, tokens.items[is_over], bounds), is_present)

    def walk(self, table: Sparse, tenants: Scoped | None, bag: Bag, run: Run, extra: Any) -> Step:
        is_present = extra[run.start : run.start + len(run.labels)]
        counts, is_even = (self.counts.histograms, self.records.counts), self.config.learning.weights == "fixed"
        return partial(_walk, table, tenants, bag, run, is_present, *counts, is_even)

    def settle(self, tokens: Tokens, run: Run, part: slice) -> None:
        self.records.note(run.labels[part], run.amounts[part] * (run.counted[part] & SHARED))


@kernel_with_heap
def _walk(
    table: Sparse,
    tenants: Scoped | None,
    bag: Bag,
    run: Run,
    is_present: Array,
    histograms: Any,
    records: Array,
    is_even: bool,
) -> None:
    """Scores every token as absent, then gives each that is present log(p / (1 - p))."""
    tokens, alphas, absences = bag.tokens, np.zeros(len(records)), np.zeros(len(records))
    for record, label in enumerate(run.labels):
        run.evidence[record] = 0.0
        if not is_present[record]:
            run.counted[record] = 0
            continue
        # A power of two, so that it seldom changes.
        usual = 1.0 if is_even else 2 ** np.ceil(np.log2(max(records.max() if len(records) else 0.0, 1.0)))
        for column, total in enumerate(records):
            alpha = bag.alpha if is_even else bag.alpha * max(total, LEAST_ALPHA) / usual
            if alphas[column] != alpha:
                alphas[column], absences[column] = alpha, _absences(histograms[column], total, alpha)
        known = float(find_tokens(table, bag, run, record))
        for number in range(int(known)):
            at, start, end = token_found(bag, record, number)
            for cell in table.cells[start:end]:
                others, alpha = max(records[cell.column] - cell.count, 0.0), alphas[cell.column]
                gain = (cell.count + alpha) / alpha * ((records[cell.column] + alpha) / (others + alpha))
                add_to_token(run, record, at, cell.column, np.log(gain))
        for column, total in enumerate(records):
            alpha = alphas[column]
            add_to_known_tokens(table, bag, run, record, column, known, np.log(alpha / (total + alpha)))
            never = np.log((total + alpha) / (total + 2 * alpha))
            run.evidence[record, column] += absences[column] + table.sizes[VOCABULARY] * never
        if conclude(table, tenants, bag, run, record, known):
            amount = run.amounts[record]
            for at in range(tokens.bounds[record], tokens.bounds[record + 1]):
                before, after = count(table, tokens.items[at], tokens.text, label, amount, run.start + record)
                _move(histograms[label], before, after)
            records[label], alphas[label] = max(records[label] + amount, 0.0), 0.0


@kernel_with_heap
def _absences(histogram: Any, records: float, alpha: float) -> float:
    """How much less likely it is that the class's tokens are all absent than if it had seen none."""
    total = 0.0
    for times, tokens in histogram.items():
        total += tokens * np.log((max(records - times, 0.0) + alpha) / (records + alpha))
    return total


@kernel_with_heap
def _move(histogram: Any, before: float, after: float) -> None:
    if after:
        histogram[after] = histogram.get(after, 0) + 1
    if before:
        histogram[before] -= 1
        if not histogram[before]:
            del histogram[before]


@kernel_with_heap
def _move_all(histograms: Any, moves: Array) -> None:
    for move in moves:
        _move(histograms[move.column], move.before, move.after)


# Made in kernels, which are cached: from Python, numba would compile its containers at every start.
@kernel_with_heap
def _new_histograms() -> Any:
    return List.empty_list(HISTOGRAM)


@kernel_with_heap
def _extend(histograms: Any, classes: int) -> None:
    while len(histograms) < classes:
        histograms.append(Dict.empty(types.float64, types.int64))


LIKELIHOOD = Bernoulli
