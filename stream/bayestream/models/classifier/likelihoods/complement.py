"""A class scores by how badly all the other classes together explain the tokens (Rennie et al., 2003)."""

from functools import partial
from typing import Any

import numpy as np

from bayestream.kernels.jit import Array, Step, kernel
from bayestream.models.classifier.likelihoods.bag import (
    Bag,
    BagLikelihood,
    add_to_known_tokens,
    add_to_token,
    conclude,
    find_tokens,
    learn_bag,
    scale_evidence,
    token_found,
)
from bayestream.models.classifier.likelihoods.base import Run
from bayestream.tables.moments import merged
from bayestream.tables.scoped import Scoped
from bayestream.tables.sparse import ROUNDING, VOCABULARY, Sparse, sum_of

LEAST_SPREAD = 1e-3


class Complement(BagLikelihood):
    def walk(self, table: Sparse, tenants: Scoped | None, bag: Bag, run: Run, extra: Any) -> Step:
        return partial(_walk, table, tenants, bag, run, self.config.learning.weights != "fixed")


@kernel
def _walk(table: Sparse, tenants: Scoped | None, bag: Bag, run: Run, is_evened: bool) -> None:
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
        is_counted = conclude(table, tenants, bag, run, record, known)
        if is_evened:
            scale_evidence(bag, run, record, 1 / np.sqrt(_spread(run.evidence[record], table.totals) + LEAST_SPREAD))
        if is_counted:
            learn_bag(table, bag, run, record)


@kernel
def _spread(evidence: Array, totals: Array) -> float:
    """Its deviation over the classes that have counts.

    These scores are no likelihoods: their spread grows far faster than the odds do. Dividing by its root lets one
    weight calibrate faint and strong texts alike.
    """
    moments = 0.0, 0.0, 0.0
    for column in range(len(evidence)):
        moments = merged(moments, (1.0 * (totals[column] > ROUNDING), evidence[column], 0.0))
    return float(np.sqrt(moments[2] / max(moments[0], 1.0)))


LIKELIHOOD = Complement
