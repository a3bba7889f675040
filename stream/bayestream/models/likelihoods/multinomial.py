"""P(token | class) = (n + alpha) / (the class's total + alpha * vocabulary)."""

from functools import cached_property
from typing import Any

import numpy as np

from bayestream.jit import Array, kernel
from bayestream.models.likelihoods.bag import Bag, BagLikelihood, add_to_known_tokens, add_to_token, conclude, learn_bag
from bayestream.models.likelihoods.base import Run
from bayestream.models.scoped import Scoped
from bayestream.models.sparse import VOCABULARY, Sparse, cells_of


class Multinomial(BagLikelihood):
    @cached_property
    def gains(self) -> Array:
        """log(1 + n / alpha) for the small whole counts that most cells hold."""
        return np.log1p(np.arange(1024) / self.alpha)

    def walk(self, table: Sparse, tenants: Scoped | None, bag: Bag, run: Run, extra: Any) -> None:
        _walk(table, tenants, bag, run, self.gains)


@kernel
def _walk(table: Sparse, tenants: Scoped | None, bag: Bag, run: Run, gains: Array) -> None:
    """A known token gives every class log(alpha / denominator), and those that saw it their gain as well.

    A token that no class has seen is no evidence.
    """
    tokens = bag.tokens
    for record in range(len(run.labels)):
        run.evidence[record] = known = 0.0
        for at in range(tokens.bounds[record], tokens.bounds[record + 1]):
            cells, weight = cells_of(table, tokens.items[at].hash), bag.scoring[at]
            known += weight if len(cells) else 0.0
            run.unseen[record] += len(cells) == 0
            for cell in cells:
                whole = int(min(cell.count, len(gains) - 1))
                gain = gains[whole] if whole == cell.count else np.log1p(cell.count / bag.alpha)
                add_to_token(run, record, at, cell.column, weight * gain)
        for column in range(run.evidence.shape[1] if known else 0):
            base = -np.log(max(table.totals[column], 0.0) / bag.alpha + table.sizes[VOCABULARY])
            add_to_known_tokens(table, bag, run, record, column, known, base)
        if conclude(table, tenants, bag, run, record, known):
            learn_bag(table, bag, run, record)


LIKELIHOOD = Multinomial
