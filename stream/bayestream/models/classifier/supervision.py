"""Decides what each record of a batch teaches a classifier, given its label and the ledger."""

import time
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from bayestream.kernels.jit import Array
from bayestream.models.bounds import admit_classes
from bayestream.models.classifier.fields import BatchFeatures, Fields
from bayestream.models.classifier.forgetting import Forgetting
from bayestream.models.kind import Mode
from bayestream.models.ledger.index import (
    ENTRY,
    FORGET,
    KEEP,
    LIVE,
    PLACE_SHIFT,
    PREDICTED,
    PUBLISHED,
    note_predictions,
)
from bayestream.models.ledger.pages import CHANGED_CELLS, NEW_CELLS, Ledger, LedgerPlan, hash_ids
from bayestream.models.posteriors import TOP, Ranking
from bayestream.models.scorecard import Judged, Scorecard
from bayestream.records.answers import Choices, Column
from bayestream.records.batch import Records
from bayestream.tables.labels import Labels, code_of

NO_CLASS = -2


class Supervision:
    """`entries` are given for late labels: the ledger entry of each record, which was read again from Kafka."""

    def __init__(
        self,
        records: Records,
        mode: Mode,
        labels: Labels,
        forgetting: Forgetting | None,
        entries: Array | None,
    ) -> None:
        self.records, self.labels, self.entries = records, labels, entries
        self.names = records.labels(labels.names)
        columns = {"": -1, **labels.columns}
        self.truths = self._look_up(columns)
        is_labelled = self.truths != -1
        self.times = np.zeros(records.size)
        if forgetting and mode.learn:
            self.times = forgetting.times(records, is_labelled)

        # The record at which each class is first seen.
        self.new_classes: dict[int, str] = {}
        if self.truths.min() == NO_CLASS:
            if mode.learn:
                for name, index in admit_classes(records, labels, zip(self.names), not mode.accepted).items():
                    columns[name], self.new_classes[index] = len(columns) - 1, name
            self.truths = np.maximum(self._look_up(columns), -1)
        self.accepted = records.accepted()
        self.is_labelled = is_labelled & self.accepted
        self.is_new = self.accepted & ~records.is_resent
        self.is_learned = self.is_labelled & mode.learn & ~records.is_resent
        self.is_correction = np.zeros(records.size, bool)
        self.plan: LedgerPlan | None = None

    def consult(self, ledger: Ledger, fields: Fields, batch: BatchFeatures) -> None:
        """A record seen before is learned only if its label is new, and then its old one is taken back."""
        records, fresh = self.records, np.zeros(self.records.size, ENTRY)
        codes = [*self.labels.codes[:-1].tolist(), *map(code_of, self.new_classes.values())]
        wanted = np.array([*codes, KEEP if self.entries is None else FORGET])[self.truths]
        wanted[records.is_resent] = KEEP
        if self.entries is None:
            fresh["id"] = hash_ids(records.ids())
            if fresh["id"].any():
                fresh["features"] = fields.fingerprints(batch, records.size)
        fresh["label"], fresh["dated"], fresh["seen"] = np.maximum(wanted, 0), self.times, int(time.time())
        fresh["flags"] = self.accepted * np.where(records.learn_only, LIVE, LIVE | PUBLISHED)
        self.plan = ledger.plan(fresh, wanted, self.entries, records.partition, _as_array(records.offsets))
        before = self.plan.before
        self.is_new &= before < 0
        self.is_learned &= wanted != before
        self.is_correction = (before > 0) & (wanted != KEEP) & (wanted != before)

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
        fresh["counted"], fresh["loss"] = counted, losses
        with np.errstate(divide="ignore", invalid="ignore"):
            log_chances = np.log(ranking.chances[:, :TOP])
        note_predictions(fresh, self.labels.codes, ranking.columns, log_chances, ranking.predicted, ranking.places)
        old, new = ledger.write(self.plan, part, len(self.labels), saving)
        if not len(old):
            return
        if self.entries is None:
            is_repeat = (self.plan.before >= 0) & ~self.records.is_resent
            scorecard.metrics.add("repeats", int(is_repeat[part].sum()))
            scorecard.metrics.add("id_repeats", int((is_repeat & ~self.records.has_receipt)[part].sum()))
        is_changed = (old["label"] != new["label"]) & (old["flags"] & PUBLISHED > 0)
        for entries, sign in ((new[is_changed], 1), (old[is_changed], -1)):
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
