"""What a classifier needs from each of its fields."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestream.config import Config
from bayestream.kernels.jit import Array, Step, kernel_step
from bayestream.kernels.tokens import Holder, Tokens
from bayestream.records.batch import Records
from bayestream.tables.labels import Labels
from bayestream.tables.table import Table

# alpha = 0 means no smoothing. This is as good as 0, and keeps every logarithm finite.
LEAST_ALPHA = 1e-100
# The bits of Run.counted.
SHARED, TENANT = 1, 2


class Features(NamedTuple):
    """A field's reading of a batch. A record with no tokens is missing the field."""

    tokens: Tokens
    extra: Any = None


class Run(NamedTuple):
    """One field's view of consecutive records, during which no class is added and nothing fades."""

    start: int
    # The column of each record's class, or -1 for a record that is not to be learned.
    labels: Array
    # What each record counts for: 1, less if it is old, and negative to take it back.
    amounts: Array
    # Which tables counted each record: to fill in when learning, and given when taking back.
    counted: Array
    # To fill in: [record, class] log likelihood, up to a constant for each record.
    evidence: Array
    # To fill in unless it is empty: the same for each [token, class].
    pieces: Array
    # To fill in: how many of each record's tokens were never seen.
    unseen: Array
    # Whether this copy of the model is the one that keeps it within its bounds.
    leads: bool


class Likelihood(ABC):
    """A field learns from the labels and its own scores alone, so each can walk a batch by itself."""

    tables: list[Table]
    # What to call the part of the evidence that belongs to no single token.
    remainder = "other evidence"
    # The most tokens that `hold` takes, or 0 if the field is read only in batches.
    held_tokens = 0

    def __init__(self, name: str, config: Config, labels: Labels) -> None:
        self.name = name
        self.config = config
        self.field = config.fields[name]
        self.labels = labels
        self.alpha = max(self.field.alpha or 0.0, LEAST_ALPHA)
        self.margin = self.field.margin if self.field.train == "near-error" else np.inf
        self.max_cells = self.field.max_cells or config.limits.cells

    @abstractmethod
    def read(self, records: Records) -> Features:
        """Rejects the records that it cannot read."""

    def hold(self, value: Any, holder: Holder) -> bool:
        """Reads one record's value as `read` would, if `held_tokens` is set. Returns whether it could."""
        raise NotImplementedError

    @abstractmethod
    def steps(self, tokens: Tokens, extra: Any, tenants: Tokens, run: Run) -> list[Step]:
        """Makes room in the tables. The steps then fill in each record's evidence and learn its label, in order.

        `tokens` and `tenants` are the run's, and `extra` is the whole batch's.
        """

    def score_and_learn(self, tokens: Tokens, extra: Any, tenants: Tokens, run: Run) -> None:
        for step in self.steps(tokens, extra, tenants, run):
            step()

    def settle(self, tokens: Tokens, run: Run, part: slice) -> None:  # noqa: B027
        """Marks as unsaved what this part of the run added to tables other than count tables."""

    def token_text(self, tokens: Tokens, position: int) -> str:
        return tokens.text_at(position)


def as_one_piece(tokens: Tokens, run: Run) -> list[Step]:
    """For a field with one token a record, whose piece is all of the evidence."""
    return [partial(np.compress, np.diff(tokens.bounds) > 0, run.evidence, 0, run.pieces)] if len(run.pieces) else []


@kernel_step
def should_count(run: Run, record: int, bit: int, evidence: Array, totals: Array, margin: float) -> bool:
    label = run.labels[record]
    if label < 0:
        return False
    if run.amounts[record] > 0 and _is_near_error(evidence, label, totals, margin):
        run.counted[record] |= bit
    return bool(run.counted[record] & bit)


@kernel_step
def _is_near_error(evidence: Array, label: int, totals: Array, margin: float) -> bool:
    """Whether the true class failed to beat each other class that the field knows by the margin."""
    if margin == np.inf or totals[label] <= 0:
        return True
    has_rival = False
    for column in range(len(evidence)):
        if column != label and totals[column] > 0:
            if evidence[label] - evidence[column] < margin:
                return True
            has_rival = True
    return not has_rival
