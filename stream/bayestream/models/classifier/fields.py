"""Runs all of a classifier's fields over a batch."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from bayestream.config import Config, Field
from bayestream.features.names import joined
from bayestream.formats import format_of
from bayestream.kernels.jit import Array
from bayestream.kernels.tokens import Tokens, add_fingerprints, no_values
from bayestream.models.bounds import run_end
from bayestream.models.classifier.likelihoods import build_likelihood
from bayestream.models.classifier.likelihoods.base import SHARED, TENANT, Features, Run
from bayestream.models.scorecard import Scorecard
from bayestream.records.batch import Records
from bayestream.tables.counts import CountTable
from bayestream.tables.labels import Labels

NO_TENANTS = no_values(0)
# How many records of its own it takes for a tenant's prior to count as much as the shared one.
TENANT_PRIOR_SHRINK = 30.0


class BatchFeatures(NamedTuple):
    features: list[Features]
    tenants: Tokens


class Scored(NamedTuple):
    """One run, field by field."""

    tokens: list[Tokens]
    runs: list[Run]
    evidence: Array
    counted: Array


class Fields:
    def __init__(self, config: Config, labels: Labels) -> None:
        self.labels = labels
        self.tenant, self._is_structured = config.input.tenant, format_of(config).is_structured
        if self.tenant:
            prior = Field(likelihood="categorical", column=self.tenant, shrink=TENANT_PRIOR_SHRINK)
            config = replace(config, fields={**config.fields, "tenant": prior})
        # By name, so that what the ledger says was counted outlives a reordering of the config.
        self.likelihoods = [build_likelihood(name, config, labels) for name in sorted(config.fields)]
        self.names = [likelihood.name for likelihood in self.likelihoods]
        self.tables = [table for likelihood in self.likelihoods for table in likelihood.tables]
        self._near_error = [number for number, each in enumerate(self.likelihoods) if each.margin < np.inf]
        self._pruned_tables = [
            [table for table in likelihood.tables if isinstance(table, CountTable) and not table.is_cleared]
            for likelihood in self.likelihoods
        ]

    def read(self, records: Records) -> BatchFeatures:
        self.prepare(records)
        tenants = self.tenants(records)
        return BatchFeatures([likelihood.read(records) for likelihood in self.likelihoods], tenants)

    def prepare(self, records: Records) -> None:
        if self._is_structured:
            records.respell()

    def tenants(self, records: Records) -> Tokens:
        return joined(records.tokens(self.tenant)) if self.tenant else NO_TENANTS

    def fingerprints(self, batch: BatchFeatures, size: int) -> Array:
        """Equal for records with the same features."""
        fingerprints = np.zeros(size, np.uint64)
        for features in batch.features:
            add_fingerprints(features.tokens, fingerprints)
        return fingerprints

    def reach(self, batch: BatchFeatures, start: int, stop: int) -> int:
        """How far a run can go before a table must be pruned."""
        for features, tables in zip(batch.features, self._pruned_tables, strict=True):
            for table in tables:
                stop = run_end(features.tokens.bounds, start, stop, table.room)
        return stop

    def run(
        self,
        batch: BatchFeatures,
        start: int,
        labels: Array,
        amounts: Array,
        in_pieces: bool,
        leads: bool,
        counted: int | None = None,
    ) -> Scored:
        """Scores and learns. To take a record back, give a negative amount and what `counted` it."""
        size, width, fields = len(labels), len(self.labels), len(self.likelihoods)
        scored = Scored([], [], np.empty((fields, size, width)), np.zeros((fields, size), np.uint8))
        if counted is not None:
            scored.counted[:] = SHARED | TENANT
            for place, number in enumerate(self._near_error):
                scored.counted[number] = counted >> 2 * place & (SHARED | TENANT)
        tenants = batch.tenants.of_records(start, size) if self.tenant else NO_TENANTS
        unseen, no_pieces = np.zeros((fields, size), np.int64), np.empty((0, width))
        for number, (likelihood, features) in enumerate(zip(self.likelihoods, batch.features, strict=True)):
            tokens = features.tokens.of_records(start, size)
            pieces = np.zeros((len(tokens.items), width)) if in_pieces else no_pieces
            own = scored.counted[number], scored.evidence[number], pieces, unseen[number]
            run = Run(start, labels, amounts, *own, leads)
            likelihood.score_and_learn(tokens, features.extra, tenants, run)
            scored.tokens.append(tokens)
            scored.runs.append(run)
        return scored

    def settle(self, scored: Scored, part: slice) -> None:
        for likelihood, tokens, run in zip(self.likelihoods, scored.tokens, scored.runs, strict=True):
            likelihood.settle(tokens, run, part)

    def counted(self, scored: Scored, part: slice) -> Array:
        """Two bits for each near-error field. The others count every record."""
        bits = np.zeros(part.stop - part.start, np.uint64)
        for place, number in enumerate(self._near_error):
            bits |= scored.counted[number, part].astype(np.uint64) << np.uint64(2 * place)
        return bits

    def report_rates(self, scored: Scored, accepted: Array, scorecard: Scorecard) -> None:
        sizes, unseen = (
            np.diff([tokens.bounds for tokens in scored.tokens]),
            np.array([run.unseen for run in scored.runs]),
        )
        if not accepted.all():
            sizes, unseen = sizes[:, accepted], unseen[:, accepted]
        rates = (sizes == 0).sum(axis=1).tolist(), sizes.sum(axis=1).tolist(), unseen.sum(axis=1).tolist()
        for name, missing, tokens, new in zip(self.names, *rates, strict=True):
            scorecard.field_rates(name, sizes.shape[1], missing, tokens, new)
