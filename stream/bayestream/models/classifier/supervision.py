"""Decides what each record of a batch teaches a classifier, given its label and the ledger."""

import time
from collections.abc import Sequence
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from bayestream.kernels.jit import Array
from bayestream.models.bounds import admit_classes
from bayestream.models.classifier.fields import BatchFeatures, Fields
from bayestream.models.classifier.forgetting import Forgetting
from bayestream.models.classifier.reports import Report, find_reports, with_tenant
from bayestream.models.kind import Mode
from bayestream.models.ledger.index import (
    ENTRY,
    FORGET,
    KEEP,
    LIVE,
    PLACE_SHIFT,
    PREDICTED,
    PUBLISHED,
    LedgerPlan,
    note_predictions,
)
from bayestream.models.ledger.pages import CHANGED_CELLS, NEW_CELLS, Ledger, hash_ids
from bayestream.models.ledger.snapshots import LOST, NOTHING_RECALLED, PRESENT, Recalled, Snapshots
from bayestream.models.posteriors import TOP, Ranking
from bayestream.models.scorecard import Judged, Scorecard
from bayestream.records.answers import Choices, Column
from bayestream.records.batch import Records
from bayestream.tables.labels import Labels, code_of

NO_CLASS = -2


class Classes(NamedTuple):
    labels: Labels
    # The records of each. A class with none takes up no room.
    counts: Array
    # How many may have records.
    most: float


class Supervision:
    """`entries` are given for late labels: the ledger entry of each record, which was read again from Kafka."""

    def __init__(
        self, records: Records, mode: Mode, classes: Classes, forgetting: Forgetting | None, entries: Array | None
    ) -> None:
        self.records, self.labels, self.entries = records, classes.labels, entries
        live = list(compress(self.labels.names, (classes.counts > 0).tolist()))
        self.names = records.labels(live)
        self.truths = self._look_up({"": -1} | {name: self.labels.columns[name] for name in live})
        is_labelled = self.truths != -1
        self.times = forgetting.dates(records, is_labelled) if forgetting and mode.learn else np.zeros(records.size)

        # The class that each of these records is the first to bring, and those of them that have no column yet.
        self.admitted: dict[int, str] = {}
        self.new_classes: dict[int, str] = {}
        if self.truths.min() == NO_CLASS:
            columns = {"": -1, **self.labels.columns}
            for name, index in (
                admit_classes(records, live, zip(self.names), classes.most).items() if mode.learn else ()
            ):
                self.admitted[index] = name
                if name not in columns:
                    columns[name], self.new_classes[index] = len(columns) - 1, name
            self.truths = np.maximum(self._look_up(columns), -1)
        self.accepted = records.accepted()
        self.is_labelled = is_labelled & self.accepted
        self.is_new = self.accepted & ~records.is_resent & ~records.is_erased
        self._teaches_nothing = records.is_resent | records.is_withheld | records.is_erased
        self.is_learned = self.is_labelled & mode.learn & ~self._teaches_nothing
        self.is_correction = np.zeros(records.size, bool)
        self.plan: LedgerPlan | None = None
        # Each with the record that makes it.
        self.reports: list[tuple[int, Report]] = []

    def consult(self, ledger: Ledger, fields: Fields, batch: BatchFeatures) -> None:
        """A record seen before is learned only if its label is new, and then its old one is taken back."""
        records, fresh = self.records, np.zeros(self.records.size, ENTRY)
        codes = [*self.labels.codes[:-1].tolist(), *map(code_of, self.new_classes.values())]
        wanted = np.array([*codes, KEEP if self.entries is None else FORGET])[self.truths]
        wanted[self._teaches_nothing] = KEEP
        fresh["label"], fresh["seen"] = np.maximum(wanted, 0), int(time.time())
        fresh["flags"] = (self.accepted & ~records.is_erased) * np.where(records.learn_only, LIVE, LIVE | PUBLISHED)
        if fields.tenant:
            fresh["counted"] = ledger.tenant_marks(records.names(fields.tenant))
        if self.entries is None:
            fresh["id"] = hash_ids(records.ids())
            if fresh["id"].any() and not records.identities.all():
                fresh["features"] = np.where(fresh["id"] > 0, fields.fingerprints(batch, records.size), 0)
            if records.identities.any():
                self._set_reports_aside(ledger, fields.tenant, fresh)
        self.plan = ledger.plan(fresh, wanted, self.entries, records.partition, _as_array(records.offsets))
        before = self.plan.before
        self.is_new &= before < 0
        self.is_learned &= wanted != before
        self.is_correction = (before > 0) & (wanted != KEEP) & (wanted != before)

    def _set_reports_aside(self, ledger: Ledger, tenant: str | None, fresh: Array) -> None:
        records = self.records
        identities = list(
            map(with_tenant, records.identities.tolist(), records.names(tenant) if tenant else repeat(""))
        )
        fresh["features"] = np.where(records.identities > 0, np.array(identities, np.uint64), fresh["features"])
        for index, identity in find_reports(records, ledger, fresh, self.is_learned) if self.is_learned.any() else ():
            place = records.partition, records.offsets[index]
            self.reports.append((index, Report(*place, records.ids()[index], self.names[index], identity)))
        indexes = [index for index, _ in self.reports]
        fresh["flags"][indexes], self.is_learned[indexes], self.is_new[indexes] = 0, False, False

    def set_times(self, forgetting: Forgetting) -> None:
        """Turns the dates of the records that are learned into the times that they count as."""
        dates, self.times = self.times[self.is_learned], np.zeros(self.records.size)
        self.times[self.is_learned] = forgetting.times(dates)

    def recall(self, ledger: Ledger, snapshots: Snapshots, part: slice, evidence: Array, first: int) -> Recalled:
        """Keeps the evidence of records that await a label, and finds that of those whose label has now come.

        `first` is the place of the part's first record in [field, record, class] evidence.
        """
        assert self.plan
        if not snapshots.has_room:
            return NOTHING_RECALLED
        plan, records = self.plan, self.records
        if self.entries is None and len(awaiting := np.flatnonzero((plan.wanted[part] == KEEP) & self.accepted[part])):
            snapshots.add(records.partition, _as_array(records.offsets[part])[awaiting], evidence, first + awaiting)
        late = np.flatnonzero(self.is_learned[part] & (plan.before[part] >= 0))
        if not len(late):
            return NOTHING_RECALLED
        positions, rows = plan.origins[part][late], np.full(part.stop - part.start, PRESENT)
        earlier, is_found = snapshots.recall(*ledger.sources(positions), self.truths[part][late])
        # A correction, and a record that had no posterior, were never judged by evidence that could be kept.
        had_posterior = (plan.before[part][late] == 0) & (ledger.index.entries["likeliest"][positions] > 0)
        rows[late] = np.where(is_found, np.arange(len(late)), np.where(had_posterior, LOST, PRESENT))
        return Recalled(earlier, rows)

    def published(self, part: slice) -> Column:
        """Each record's label. One that is not learned may be of no class."""
        truths = np.where(self.accepted[part], self.truths[part], -1)
        if (self.is_labelled[part] & (truths < 0)).any():
            return self.names[part]
        return Choices([*self.labels.names, None], truths)

    def ledger_cells(self, start: int, stop: int) -> Array | float:
        return np.where(self.is_new[start:stop], NEW_CELLS, CHANGED_CELLS + NEW_CELLS) if self.plan else 0.0

    def enter(
        self,
        ledger: Ledger,
        part: slice,
        counted: Array,
        ranking: Ranking,
        losses: Array,
        scorecard: Scorecard,
        saving: bool,
    ) -> None:
        """Writes the ledger. A label that changed is judged against the prediction first published."""
        assert self.plan
        fresh = self.plan.fresh[part]
        fresh["counted"] |= counted
        fresh["dated"], fresh["loss"] = self.times[part], losses
        with np.errstate(divide="ignore", invalid="ignore"):
            log_chances = np.log(ranking.chances[:, :TOP])
        note_predictions(fresh, self.labels.codes, ranking.columns, log_chances, ranking.predicted, ranking.places)
        old, new = ledger.write(self.plan, part, len(self.labels), saving)
        if not len(old):
            return
        records = self.records
        if self.entries is None:
            is_repeat = (self.plan.before[part] >= 0) & ~(records.is_resent[part] | records.is_late[part])
            scorecard.metrics.add("repeats", int(is_repeat.sum()))
            scorecard.metrics.add("id_repeats", int((is_repeat & ~records.has_receipt[part]).sum()))
        # A record whose label was only delayed has been judged already.
        is_changed = (old["label"] != new["label"]) & (old["flags"] & PUBLISHED > 0) & (not records.first_offsets)
        for entries, sign in ((new[is_changed], 1), (old[is_changed], -1)) if is_changed.any() else ():
            scorecard.judge(self._as_published(entries[entries["label"] > 0]), sign)

    def _as_published(self, entries: Array) -> Judged:
        rows, places = np.arange(len(entries)), (entries["flags"] >> PLACE_SHIFT).astype(np.int64)
        likeliest = self.labels.with_codes(entries["likeliest"] * (entries["flags"] & PREDICTED > 0))
        predicted = np.where(places, self.labels.with_codes(entries["runners_up"][rows, places - 1], 0xFFFF), likeliest)
        confidence = np.exp(entries["log_chances"][rows, places].astype(float))
        return Judged(self.labels.with_codes(entries["label"]), predicted, confidence, entries["loss"].astype(float))

    def _look_up(self, columns: dict[str, int]) -> Array:
        return np.fromiter(map(columns.get, self.names, repeat(NO_CLASS)), np.int64, len(self.names))


def _as_array(offsets: Sequence[int]) -> Array:
    return np.arange(offsets.start, offsets.stop) if isinstance(offsets, range) else np.array(offsets, np.int64)
