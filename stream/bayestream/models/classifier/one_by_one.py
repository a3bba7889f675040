"""Takes a classifier through one record at a time, with none of the cost of setting up a batch.

The kernels are the batch's own, bound to arrays that last from one record to the next. A few numbers take 17
times as long as a batch of one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayestream.errors import RecordError
from bayestream.features.single import OneRecord
from bayestream.formats import Record, format_of
from bayestream.kernels.jit import call_and_bind
from bayestream.models.classifier.fields import NO_TENANTS
from bayestream.models.classifier.held import HeldField, held_field
from bayestream.models.classifier.kind import Classifier
from bayestream.models.classifier.likelihoods.base import Features, Likelihood, Run
from bayestream.models.ledger.snapshots import NOTHING_RECALLED
from bayestream.models.posteriors import Ranking
from bayestream.records.batch import Records
from bayestream.records.blanks import respellings
from bayestream.records.columns import Absent, pick

UNCHANGING = frozenset([str, int, float, bool, type(None)])


class OneByOne:
    """For a classifier that keeps no score and saves nothing. It is good until a class is added."""

    def __init__(self, kind: Classifier, as_batch: Callable[[Any], Records]) -> None:
        self.kind, self.as_batch = kind, as_batch
        self.width = width = len(kind.labels)
        likelihoods, settings = kind.fields.likelihoods, kind.config.input
        self._named, self._respelled = frozenset(kind.config.columns), respellings(settings)
        self._label, self._amount = np.full(1, -1), (amount := np.ones(1))
        evidence, self._counted = np.zeros((len(likelihoods), 1, width)), np.zeros((len(likelihoods), 1), np.uint8)
        self._held: list[HeldField] = []
        self._others: list[tuple[Likelihood, Run]] = []
        for likelihood, counted, own in zip(likelihoods, self._counted, evidence, strict=True):
            run = Run(0, self._label, amount, counted, own, np.empty((0, width)), np.zeros(1, np.int64), True)
            if format_of(kind.config).is_structured and not settings.tenant and (held := held_field(likelihood, run)):
                held.walk_and_bind()
                self._held.append(held)
            else:
                self._others.append((likelihood, run))
        self._columns = [*{column: None for held in self._held for column in _columns_of(held.likelihood)}]
        self._features: list[Features] = []
        self._tenants = NO_TENANTS
        self._last_read: object = None
        combine, combined = kind.combiner.step(evidence, 0, self._label, amount, False, NOTHING_RECALLED)
        self._combine = call_and_bind(combine)
        self.ranking = Ranking(combined.probabilities, kind.labels, kind.config.output)
        self.posteriors = self.ranking.posteriors()
        self._rank = call_and_bind(self.ranking.step)

    @staticmethod
    def suits(kind: Classifier) -> bool:
        return len(kind.labels) >= 2

    def read(self, record: Record) -> bool:
        """Returns False for a record that is better left to a batch: a huge one, or one that may be refused."""
        # A record is often scored and then learned.
        snapshot = _snapshot(record)
        if snapshot is None or snapshot != self._last_read:
            self._last_read = None
            if not self._read(record):
                return False
            self._last_read = snapshot
        return True

    def _read(self, record: Record) -> bool:
        values, has_column = OneRecord(self.kind.config.input), False
        for column in self._columns:
            value = pick(record, column, self._named)
            has_column = has_column or value is not Absent
            if type(value) is str and value in self._respelled:
                return False
            values[column] = None if value is Absent else value
        try:
            for field in self._held:
                if not field.hold(values):
                    return False
        except RecordError:
            return False
        if not self._others:
            return has_column
        self.kind.fields.prepare(records := self.as_batch(record))
        self._features = [likelihood.read(records) for likelihood, _ in self._others]
        self._tenants = self.kind.fields.tenants(records)
        return not records.problems

    def score(self) -> None:
        """Of the record last read, into `ranking`."""
        self._label[0] = -1
        self._walk()
        self._rank()

    def learn(self, column: int, record: Record) -> bool:
        """Of the record last read. Returns False, having done nothing, if its time is better left to a batch."""
        if forgetting := self.kind.forgetting:
            if (weight := forgetting.weight_of_one(record)) is None:
                return False
            self._amount[0] = weight
        self._label[0] = column
        self._counted.fill(0)
        self._walk()
        if self.kind.count_tables:
            for _ in self.kind.tidy():
                pass
        return True

    def _walk(self) -> None:
        for field in self._held:
            field.walk()
        for (likelihood, run), features in zip(self._others, self._features, strict=True) if self._others else ():
            likelihood.score_and_learn(*features, self._tenants, run)
        self._combine()


def _columns_of(likelihood: Likelihood) -> list[str]:
    fields = [likelihood.field, *map(likelihood.config.fields.__getitem__, likelihood.field.given)]
    return [column for field in fields for column in field.columns]


def _snapshot(record: Record) -> object:
    """Equal only for records that read the same, which 1 and True do not. None if that cannot be told."""
    if isinstance(record, bytes | str):
        return record
    types = list(map(type, record.values()))
    return (list(record.items()), types) if UNCHANGING.issuperset(types) else None
