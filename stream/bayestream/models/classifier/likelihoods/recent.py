"""How much likelier each class has lately been with this value than it is overall. It is for streams that drift.

A record's count halves with every `memory` labelled records after it. P(class | value) is pulled toward the class's
recent share, and that toward its overall one.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestream.config import Config
from bayestream.features.categories import Categories
from bayestream.kernels.jit import Array, Step, kernel, kernel_step
from bayestream.kernels.tokens import Tokens, first_slot, whole_values
from bayestream.models.classifier.likelihoods.base import Features, Likelihood, Run, as_one_piece
from bayestream.records.batch import Records
from bayestream.tables.labels import Labels
from bayestream.tables.recent import EVER, LATELY, RecentCounts
from bayestream.tables.sparse import FAINTEST

# Values that are not known beforehand, or are more than this, share so many rows by their hash.
ROWS = 64
PULL = 0.5


class RecentRules(NamedTuple):
    # Of the value that each row is for, or none if rows are shared.
    hashes: Array
    fading: float


class Recent(Likelihood):
    def __init__(self, name: str, config: Config, labels: Labels) -> None:
        super().__init__(name, config, labels)
        self.categories = Categories(self.field)
        choices = own if len(own := self.categories.choices or []) <= ROWS else []
        self.table = RecentCounts(f"recent-counts:{name}", labels, choices or [f"#{row}" for row in range(ROWS)])
        self.tables = [self.table]
        self.rules = RecentRules(whole_values(choices).items["hash"].copy(), 0.5 ** (1 / self.field.memory))

    def read(self, records: Records) -> Features:
        return Features(self.categories(records))

    def steps(self, tokens: Tokens, extra: Any, tenants: Tokens, run: Run) -> list[Step]:
        walk = partial(_walk, self.table.open(), tokens, run, self.rules)
        return [walk, partial(np.log, run.evidence, run.evidence), *as_one_piece(tokens, run)]

    def settle(self, tokens: Tokens, run: Run, part: slice) -> None:
        _replay(self.table.settled, tokens, run, self.rules, part.start, part.stop)
        self.table.is_changed |= bool((run.labels[part] >= 0).any())


@kernel
def _walk(counts: Array, values: Tokens, run: Run, rules: RecentRules) -> None:
    for record in range(len(run.labels)):
        ratios, row = run.evidence[record], _row_of(values, record, rules)
        ever, lately, own = counts[EVER].sum(), counts[LATELY].sum(), counts[row].sum()
        for column in range(len(ratios)):
            ratios[column] = 1.0
            if row >= 0 and counts[EVER, column] > 0:
                overall = counts[EVER, column] / ever
                share = (counts[LATELY, column] + PULL * overall) / (lately + PULL)
                ratios[column] = (counts[row, column] + PULL * share) / (own + PULL) / overall
        _learn(counts, row, run.labels[record], run.amounts[record], rules.fading)


@kernel
def _replay(counts: Array, values: Tokens, run: Run, rules: RecentRules, start: int, stop: int) -> None:
    for record in range(start, stop):
        _learn(counts, _row_of(values, record, rules), run.labels[record], run.amounts[record], rules.fading)


@kernel_step
def _row_of(values: Tokens, record: int, rules: RecentRules) -> int:
    """-1 if the value is missing."""
    if values.bounds[record] == values.bounds[record + 1]:
        return -1
    hash_ = values.items[values.bounds[record]].hash
    for row in range(len(rules.hashes)):
        if rules.hashes[row] == hash_:
            return row
    return first_slot(hash_, ROWS)


@kernel_step
def _learn(counts: Array, row: int, label: int, amount: float, fading: float) -> None:
    """A record that is taken back is left to fade, unless it was the last of its class."""
    if label < 0 or row < 0:
        return
    counts[EVER, label] += 1 if amount > 0 else -1
    if counts[EVER, label] <= 0:
        counts[:, label] = 0.0
    if amount > 0:
        faded = counts[:EVER]
        for own in range(len(faded)):
            for column in range(counts.shape[1]):
                faded[own, column] *= fading * (faded[own, column] > FAINTEST)
        counts[row, label] += 1
        counts[LATELY, label] += 1


LIKELIHOOD = Recent
