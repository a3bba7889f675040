"""What the likelihoods over a bag of tokens share: weighing tokens, tenants, and when to count."""

from abc import abstractmethod
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestream.config import Config
from bayestream.features.bags import Bags, text_or_bag
from bayestream.formats import format_of
from bayestream.kernels.jit import Array, Step, kernel, kernel_step
from bayestream.kernels.tokens import Holder, Tokens
from bayestream.models.classifier.likelihoods.base import SHARED, TENANT, Features, Likelihood, Run, should_count
from bayestream.records.batch import Records
from bayestream.records.columns import WHOLE_RECORD
from bayestream.tables.counts import CountTable
from bayestream.tables.labels import Labels, one_column
from bayestream.tables.scoped import Scoped, ScopedTable, count_scoped, scoped_hash
from bayestream.tables.sparse import VOCABULARY, Sparse, cells_of, count, count_in, find_known
from bayestream.tables.tallies import ClassTally

# Words of one text are far from independent. With scale = "mean", however many there are, they are
# worth at most this many average ones, and half of that when there are HALF_WORTH_TOKENS.
MOST_TOKENS_WORTH, HALF_WORTH_TOKENS = 16.0, 30.0
# The shared table learns from each near miss already, so a tenant's takes only the nearest.
TENANT_MARGIN = 0.25
ALWAYS, ONCE, LOG = range(3)
# How a repeated token counts when learning, and when scoring.
REPEATS = {"always": (ALWAYS, ALWAYS), "once": (ONCE, ONCE), "once-when-scoring": (ALWAYS, ONCE), "log": (LOG, LOG)}
HELD_TOKENS = 4000


class Bag(NamedTuple):
    """The tokens of a run, with what each adds to the counts and how much it weighs in the score."""

    tokens: Tokens
    learning: Array
    scoring: Array
    # Scratch for `find_tokens`.
    found: Array
    alpha: float
    margin: float
    back_off: float
    by_mean: bool


class BagLikelihood(Likelihood):
    table_type: type[CountTable] = CountTable

    def __init__(self, name: str, config: Config, labels: Labels) -> None:
        super().__init__(name, config, labels)
        self.bags = Bags(self.field, self.field.column in format_of(config).named_line_columns)
        self.counts = self.table_type(f"counts:{name}", labels, self.max_cells)
        self.tables = [self.counts]
        self.repeats: str = self.field.repeats or "always"
        self.held_tokens = HELD_TOKENS if self.field.columns == [WHOLE_RECORD] and self.bags.tokeniser else 0
        self.tenant_counts = ScopedTable(f"tenant-counts:{name}", labels, self.max_cells)
        if config.input.tenant:
            self.tables.append(self.tenant_counts)
        if self.field.tfidf:
            self.frequencies = CountTable(f"frequencies:{name}", one_column(), self.max_cells)
            self.documents = ClassTally(f"documents:{name}", labels)
            self.tables += [self.frequencies, self.documents]

    def read(self, records: Records) -> Features:
        return Features(self.bags(records))

    def hold(self, value: Any, holder: Holder) -> bool:
        bag = text_or_bag(value)
        return isinstance(bag, dict) and holder.hold_bag(bag)

    def steps(self, tokens: Tokens, extra: Any, tenants: Tokens, run: Run) -> list[Step]:
        field, size = self.field, len(tokens.items)
        learning, scoring, found = np.empty(size), np.empty(size), np.empty((size, 3), np.int32)
        steps = [partial(_weigh, tokens, *REPEATS[self.repeats], learning, scoring)]
        if field.tfidf:
            frequencies = self.frequencies.open(tokens)
            steps.append(partial(_weigh_by_rarity, frequencies, self.documents.counts, tokens, run, scoring))
        if field.normalize:
            steps += [partial(_normalize, tokens.bounds, weights) for weights in (learning, scoring)]
        bag = Bag(tokens, learning, scoring, found, self.alpha, self.margin, field.back_off, field.scale == "mean")
        own = self.tenant_counts.open_scoped(tenants, tokens) if self.config.input.tenant else None
        return [*steps, self.walk(self.counts.open(tokens), own, bag, run, extra)]

    def settle(self, tokens: Tokens, run: Run, part: slice) -> None:
        if self.field.tfidf:
            self.documents.note(run.labels[part], (run.amounts * (np.diff(tokens.bounds) > 0))[part])

    @abstractmethod
    def walk(self, table: Sparse, tenants: Scoped | None, bag: Bag, run: Run, extra: Any) -> Step:
        """The likelihood's kernel."""


@kernel
def _weigh(tokens: Tokens, to_learn: int, to_score: int, learning: Array, scoring: Array) -> None:
    for at in range(tokens.bounds[-1]):
        times = tokens.items[at].times
        # 1 + log n, joined smoothly to n below one.
        learning[at] = 1.0 if to_learn == ONCE else 1 + np.log(times) if to_learn == LOG and times > 1 else times
        scoring[at] = 1.0 if to_score == ONCE else learning[at]


@kernel_step
def find_tokens(table: Sparse, bag: Bag, run: Run, record: int) -> int:
    """How many of the record's tokens the table holds. `token_found` then gives each."""
    items = bag.tokens.items[bag.tokens.bounds[record] : bag.tokens.bounds[record + 1]]
    known = find_known(table, items, bag.found)
    run.unseen[record] = len(items) - known
    return known


@kernel_step
def token_found(bag: Bag, record: int, number: int) -> tuple[Any, Any, Any]:
    """Its place among the run's tokens, and where its cells start and end."""
    place, start, end = bag.found[number, 0], bag.found[number, 1], bag.found[number, 2]
    return np.uint64(bag.tokens.bounds[record] + place), np.uint32(start), np.uint32(end)


@kernel_step
def add_to_known_tokens(
    table: Sparse, bag: Bag, run: Run, record: int, column: int, known: float, amount: float
) -> None:
    """Gives one class `amount` for each token that the table holds. `known` is their total weight."""
    run.evidence[record, column] += known * amount
    if len(run.pieces):
        for at in range(bag.tokens.bounds[record], bag.tokens.bounds[record + 1]):
            if len(cells_of(table, bag.tokens.items[at].hash)):
                run.pieces[at, column] += bag.scoring[at] * amount


@kernel_step
def add_to_token(run: Run, record: int, at: int, column: int, amount: float) -> None:
    run.evidence[record, column] += amount
    if len(run.pieces):
        run.pieces[at, column] += amount


@kernel
def conclude(table: Sparse, tenants: Scoped | None, bag: Bag, run: Run, record: int, known: float) -> bool:
    """Finishes a record's evidence, and does the tenant's part. Returns whether the shared table counts it."""
    evidence = run.evidence[record]
    scale = _scale(bag, record, known) if bag.by_mean else 1.0
    is_counted = should_count(run, record, SHARED, evidence, table.totals, bag.margin / scale)
    if tenants is not None:  # noqa: SIM102 (numba prunes only a bare test for None)
        if tenants.scopes.bounds[record] < tenants.scopes.bounds[record + 1]:
            _personalise(table, tenants, bag, run, record, known, TENANT_MARGIN * bag.margin / scale)
    scale_evidence(bag, run, record, scale)
    return is_counted


@kernel_step
def scale_evidence(bag: Bag, run: Run, record: int, scale: float) -> None:
    for column in range(run.evidence.shape[1]):
        run.evidence[record, column] *= scale
        for at in range(bag.tokens.bounds[record], bag.tokens.bounds[record + 1] if len(run.pieces) else 0):
            run.pieces[at, column] *= scale


@kernel_step
def _scale(bag: Bag, record: int, known: float) -> float:
    """A text that is largely new says less. New tokens can only halve its evidence, so padding cannot silence it."""
    everything, length = 0.0, known + HALF_WORTH_TOKENS
    for weight in bag.scoring[bag.tokens.bounds[record] : bag.tokens.bounds[record + 1]]:
        everything += weight
    return MOST_TOKENS_WORTH / min(everything + HALF_WORTH_TOKENS, 2 * length)


@kernel
def learn_bag(table: Sparse, bag: Bag, run: Run, record: int) -> None:
    tokens, label, amount = bag.tokens, run.labels[record], run.amounts[record]
    for at in range(tokens.bounds[record], tokens.bounds[record + 1]):
        count(table, tokens.items[at], tokens.text, label, amount * bag.learning[at], run.start + record)


@kernel
def _personalise(table: Sparse, tenants: Scoped, bag: Bag, run: Run, record: int, known: float, margin: float) -> None:
    """Multiplies by the tenant's P(token | class) over the shared one, P.

    The tenant's is (n + k P) / (its total + k), with k the weight of `back_off` records like this one.
    """
    tokens, scope = bag.tokens, tenants.scopes.items[tenants.scopes.bounds[record]]
    first, last = tokens.bounds[record], tokens.bounds[record + 1]
    totals, k = cells_of(tenants.totals, scope.hash), bag.back_off * known
    if len(totals) and known:
        for total in totals:
            add_to_known_tokens(table, bag, run, record, total.column, known, np.log(k / (total.count + k)))
        for at in range(first, last):
            for cell in cells_of(tenants.counts, scoped_hash(scope, tokens.items[at])):
                shared = count_in(cells_of(table, tokens.items[at].hash), cell.column) + bag.alpha
                shared /= table.totals[cell.column] + bag.alpha * table.sizes[VOCABULARY]
                add_to_token(run, record, at, cell.column, bag.scoring[at] * np.log1p(cell.count / (k * shared)))
    if should_count(run, record, TENANT, run.evidence[record], table.totals, margin):
        for at in range(first, last):
            amount = run.amounts[record] * bag.learning[at]
            count_scoped(tenants, scope, tokens.items[at], tokens.text, run.labels[record], amount, run.start + record)


@kernel
def _weigh_by_rarity(frequencies: Sparse, documents: Array, tokens: Tokens, run: Run, scoring: Array) -> None:
    """idf = 1 + log((1 + documents) / (1 + documents with the token)), over those learned so far.

    It weighs the score only. Counts then mean the same whenever they were made, and can be taken back.
    """
    for record, label in enumerate(run.labels):
        so_far = documents.sum()
        for at in range(tokens.bounds[record], tokens.bounds[record + 1]):
            having = count_in(cells_of(frequencies, tokens.items[at].hash), 0)
            scoring[at] *= 1 + np.log((1 + so_far) / (1 + having))
            if label >= 0:
                count(frequencies, tokens.items[at], tokens.text, 0, run.amounts[record], run.start + record)
        if label >= 0 and tokens.bounds[record + 1] > tokens.bounds[record]:
            documents[label] += run.amounts[record]


@kernel
def _normalize(bounds: Array, weights: Array) -> None:
    for record in range(len(bounds) - 1):
        own = weights[bounds[record] : bounds[record + 1]]
        squares = 0.0
        for weight in own:
            squares += weight * weight
        length = max(np.sqrt(squares), 1e-150)
        for at in range(len(own)):
            own[at] /= length
