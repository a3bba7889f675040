"""By the book, P(token | class) = (n + alpha) / (the class's total + alpha * vocabulary).

With `shrink`, P(class | token) is instead pulled toward the class's share of the counts by that many
pseudo-counts. Rare tokens then favour no class, however unequal the classes are. The share is of recurring tokens
alone: a flood of made-up words would otherwise swell one class's, and make every real word speak against it.
"""

from functools import partial
from typing import Any

import numpy as np

from bayestream.kernels.jit import Array, Step, kernel
from bayestream.models.classifier.likelihoods.bag import (
    Bag,
    BagLikelihood,
    add_to_known_tokens,
    conclude,
    find_tokens,
    learn_bag,
    token_found,
)
from bayestream.models.classifier.likelihoods.base import Run
from bayestream.tables.counts import RecurringTable
from bayestream.tables.scoped import Scoped
from bayestream.tables.sparse import FAINTEST, VOCABULARY, Sparse

LARGE = 1e100
# While few tokens recur, this much of each class's total stands in for them.
FIRST_COUNTS = 10.0


class Multinomial(BagLikelihood):
    table_type = RecurringTable

    def walk(self, table: Sparse, tenants: Scoped | None, bag: Bag, run: Run, extra: Any) -> Step:
        return partial(_walk, table, tenants, bag, run, self.field.shrink or 0.0, np.empty((2, len(self.labels))))


@kernel
def _walk(table: Sparse, tenants: Scoped | None, bag: Bag, run: Run, shrink: float, scratch: Array) -> None:
    """A known token gives each class a base, and those that saw it log(1 + n / their pseudo-count) more.

    A token that no class has seen is no evidence.
    """
    per_count, products = scratch[0], scratch[1]
    for record in range(len(run.labels)):
        evidence, everything, known = run.evidence[record], 0.0, 0.0
        for column in range(len(evidence)):
            per_count[column] = max(table.recurring[column] + min(table.totals[column], FIRST_COUNTS), FAINTEST)
            everything += per_count[column]
        for column in range(len(evidence)):
            per_count[column] = everything / (shrink * per_count[column]) if shrink else 1 / bag.alpha
        evidence[:] = 0.0
        products[:] = 1.0
        for number in range(find_tokens(table, bag, run, record)):
            at, start, end = token_found(bag, record, number)
            weight = bag.scoring[at]
            known += weight
            for place in range(start, end):
                seer = np.uint64(table.cells[place].column)
                ratio = 1 + table.cells[place].count * per_count[seer]
                # Multiplying saves a logarithm for each cell.
                if weight == 1 and ratio < LARGE and products[seer] < LARGE:
                    products[seer] *= ratio
                else:
                    evidence[seer] += weight * np.log(ratio) + np.log(products[seer])
                    products[seer] = 1.0
                if len(run.pieces):
                    run.pieces[at, seer] = weight * np.log(ratio)
        for column in range(len(evidence) if known else 0):
            evidence[column] += np.log(products[column])
            if not shrink:
                base = -np.log(max(table.totals[column], 0.0) / bag.alpha + table.sizes[VOCABULARY])
                add_to_known_tokens(table, bag, run, record, column, known, base)
        if conclude(table, tenants, bag, run, record, known):
            learn_bag(table, bag, run, record)


LIKELIHOOD = Multinomial
