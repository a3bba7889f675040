"""One value a record. Its probability may also depend on other fields' values, and on the tenant."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestream import limits
from bayestream.config import Config
from bayestream.features.categories import Categories
from bayestream.features.names import joined
from bayestream.kernels.jit import Array, Step, kernel, vector_kernel
from bayestream.kernels.tokens import Tokens
from bayestream.models.classifier.likelihoods.base import SHARED, Features, Likelihood, Run, as_one_piece, should_count
from bayestream.records.batch import Records
from bayestream.tables.counts import CountTable
from bayestream.tables.labels import Labels
from bayestream.tables.scoped import Scoped, ScopedTable, count_scoped, scoped_hash
from bayestream.tables.sparse import (
    FAINTEST,
    LIVE_CELLS,
    VOCABULARY,
    Sparse,
    cells_of,
    clear,
    count,
    count_in,
    look_ahead,
    sum_of,
)


class CategoricalRules(NamedTuple):
    alpha: float
    shrink: float
    margin: float
    # How many cells the table may hold before it is emptied, or 0 if it never is.
    clear_at: int


class Categorical(Likelihood):
    def __init__(self, name: str, config: Config, labels: Labels) -> None:
        super().__init__(name, config, labels)
        self.categories = Categories(self.field)
        self.parents = [Categories(config.fields[parent]) for parent in self.field.given]
        self.counts = CountTable(f"counts:{name}", labels, self.max_cells, self.field.when_full == "clear")
        self.tables = [self.counts]
        self.rules = CategoricalRules(
            self.alpha, self.field.shrink or 0.0, self.margin, self.max_cells * self.counts.is_cleared
        )
        self.given_counts = self._scoped_table("given-counts") if self.parents else None
        has_tenants = config.input.tenant and self.field.columns != [config.input.tenant]
        self.tenant_counts = self._scoped_table("tenant-counts") if has_tenants else None

    def _scoped_table(self, prefix: str) -> ScopedTable:
        table = ScopedTable(f"{prefix}:{self.name}", self.labels, self.max_cells)
        self.tables.append(table)
        return table

    def read(self, records: Records) -> Features:
        parents = [parent(records) for parent in self.parents]
        given = joined(parents[0] if len(parents) == 1 else joined(*parents)) if parents else None
        return Features(self.categories(records), given)

    def steps(self, tokens: Tokens, extra: Any, tenants: Tokens, run: Run) -> list[Step]:
        table, back_off = self.counts.open(tokens), self.field.back_off
        steps = [partial(_walk, table, tokens, run, self.rules, np.empty(len(table.totals)))]
        if self.given_counts:
            given = extra.of_records(run.start, len(run.labels))
            steps.append(partial(_condition, self.given_counts.open_scoped(given, tokens), tokens, run, back_off))
        if self.tenant_counts:
            steps.append(partial(_condition, self.tenant_counts.open_scoped(tenants, tokens), tokens, run, back_off))
        # The kernels work in probabilities, which leaves the logarithms to one vectorised call.
        return [*steps, partial(np.log, run.evidence, run.evidence), *as_one_piece(tokens, run)]


@vector_kernel
def _walk(table: Sparse, values: Tokens, run: Run, rules: CategoricalRules, inverses: Array) -> None:
    """P(value | class), or 1 for a value that is missing or that no class has seen.

    By the book it is (n + alpha) / (the class's total + alpha * categories). With `shrink`, P(class | value)
    is pulled toward P(class) by that many pseudo-records, and Bayes' rule turns it round.
    """
    totals, everything, (alpha, shrink, margin, clear_at) = table.totals, table.totals.sum(), rules
    for column in range(len(totals)):
        inverses[column] = 1 / totals[column]
    for record, label in enumerate(run.labels):
        chances = run.evidence[record]
        if values.bounds[record] == values.bounds[record + 1]:
            chances[:] = 1.0
            continue
        value = values.items[values.bounds[record]]
        look_ahead(table, values.items, values.bounds[record])
        cells = cells_of(table, value.hash)
        run.unseen[record] = len(cells) == 0
        if not len(cells):
            chances[:] = 1.0
        elif shrink:
            seen = sum_of(cells)
            trust = seen / (seen + shrink)
            pulled = max(trust * shrink / max(everything, seen), FAINTEST)
            chances[:] = pulled
            for cell in cells:
                chances[np.uint64(cell.column)] = pulled + trust * cell.count * inverses[np.uint64(cell.column)]
        else:
            chances[:] = alpha
            for cell in cells:
                chances[cell.column] += cell.count
            for column in range(len(chances)):
                chances[column] /= max(totals[column], 0.0) + alpha * table.sizes[VOCABULARY]
        # Beating another class by the margin in logarithms is beating it by this much in probability.
        gap = margin if margin == np.inf or label < 0 else max(chances[label] * -np.expm1(-margin), 1e-300)
        if should_count(run, record, SHARED, chances, totals, gap):
            if run.leads and 0 < clear_at <= table.sizes[LIVE_CELLS] <= limits.CLEARED_CELLS:
                clear(table, run.start + record)
                everything = 0.0
            count(table, value, values.text, label, run.amounts[record], run.start + record)
            inverses[label], everything = 1 / totals[label], everything + run.amounts[record]


@kernel
def _condition(table: Scoped, values: Tokens, run: Run, back_off: float) -> None:
    """P(value | class, scope) = (n + back_off * P(value | class)) / (the scope's total + back_off)."""
    scopes = table.scopes
    for record, label in enumerate(run.labels):
        if values.bounds[record] == values.bounds[record + 1] or scopes.bounds[record] == scopes.bounds[record + 1]:
            continue
        scope, value = scopes.items[scopes.bounds[record]], values.items[values.bounds[record]]
        if not run.unseen[record]:
            chances, cells = run.evidence[record], cells_of(table.counts, scoped_hash(scope, value))
            for total in cells_of(table.totals, scope.hash):
                together = count_in(cells, total.column) + back_off * chances[total.column]
                chances[total.column] = together / (total.count + back_off)
        if label >= 0:
            count_scoped(table, scope, value, values.text, label, run.amounts[record], run.start + record)


LIKELIHOOD = Categorical
