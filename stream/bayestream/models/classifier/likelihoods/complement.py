"""A class scores by how badly all the other classes together explain the tokens (Rennie et al., 2003)."""

from functools import partial
from typing import Any

import numpy as np

from bayestream.kernels.jit import Step, kernel
from bayestream.models.classifier.likelihoods.bag import (
    Bag,
    BagLikelihood,
    add_to_known_tokens,
    add_to_token,
    conclude,
    find_tokens,
    learn_bag,
    token_found,
)
from bayestream.models.classifier.likelihoods.base import Run
from bayestream.tables.scoped import Scoped
from bayestream.tables.sparse import VOCABULARY, Sparse, sum_of


class Complement(BagLikelihood):
    def walk(self, table: Sparse, tenants: Scoped | None, bag: Bag, run: Run, extra: Any) -> Step:
        return partial(_walk, table, tenants, bag, run)


@kernel
def _walk(table: Sparse, tenants: Scoped | None, bag: Bag, run: Run) -> None:
    """-log((the token's count in the other classes + alpha) / (their total + alpha * vocabulary))."""
    alpha = bag.alpha
    for record in range(len(run.labels)):
        run.evidence[record] = 0.0
        known = 0.0
        for number in range(find_tokens(table, bag, run, record)):
            at, start, end = token_found(bag, record, number)
            cells, weight = table.cells[start:end], bag.scoring[at]
            everywhere, known = sum_of(cells), known + weight
            for cell in cells:
                gain = np.log((everywhere + alpha) / (everywhere - cell.count + alpha))
                add_to_token(run, record, at, cell.column, weight * gain)
        total = table.totals.sum()
        for column in range(run.evidence.shape[1] if known else 0):
            base = np.log(max(total - table.totals[column], 0.0) + alpha * table.sizes[VOCABULARY])
            add_to_known_tokens(table, bag, run, record, column, known, base)
        if conclude(table, tenants, bag, run, record, known):
            learn_bag(table, bag, run, record)


LIKELIHOOD = Complement
