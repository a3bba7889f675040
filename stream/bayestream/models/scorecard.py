"""How well the published predictions did, overall and lately."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from bayestream.changes import Change
from bayestream.jit import Array
from bayestream.models.tables import Gauges, Labels, Table, Tally

RECENT_RECORDS = 1000
CALIBRATION_BINS = 10


class Judged(NamedTuple):
    """Some labelled records: the true and the predicted column, the top probability and the log loss."""

    truths: Array
    predicted: Array
    confidence: Array
    losses: Array


class Confusion(Table):
    """For each true class, how often each class was predicted. No worker needs to read it."""

    def __init__(self, name: str, labels: Labels) -> None:
        self.name = name
        self.labels = labels
        self._unsaved = Counter[int]()

    def add_pairs(self, truths: Array, predicted: Array, sign: int) -> None:
        pairs = (truths << 16 | predicted)[truths >= 0].tolist()
        (self._unsaved.update if sign > 0 else self._unsaved.subtract)(pairs)

    @property
    def unsaved(self) -> int:
        return len(self._unsaved)

    def drain(self) -> Iterable[Change]:
        names, changes = self.labels.names, dict[int, Change]()
        for pair, times in self._unsaved.items():
            if pair >> 16 not in changes:
                changes[pair >> 16] = Change(f"{self.name}:{names[pair >> 16]}", "add")
            changes[pair >> 16].cells.append(names[pair & 0xFFFF])
            changes[pair >> 16].values.append(times)
        self._unsaved.clear()
        return changes.values()

    def merge(self, part: str, change: Change) -> None:
        pass

    def dump(self) -> Iterable[Change]:
        return []


class Scorecard:
    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self.metrics = Tally("metrics")
        self.recent = Gauges("recent")
        self.confusion = Confusion("confusion", labels)
        self.calibration = Tally("calibration")
        self.tables: list[Table] = [self.metrics, self.recent, self.confusion, self.calibration]
        self.watcher: Callable[[Judged], None] | None = None

    def count(self, scored: float, errors: float, loss: float) -> None:
        """Negative amounts take back an earlier count."""
        self.metrics.add("scored", scored)
        self.metrics.add("errors", errors)
        self.metrics.add("loss", loss)
        self.recent.blend("accuracy", scored - errors, scored, RECENT_RECORDS)
        self.recent.blend("log_loss", loss, scored, RECENT_RECORDS)

    def judge(self, truths: Array, predicted: Array, confidence: Array, losses: Array, sign: int = 1) -> None:
        """Columns are -1 for a class that has none, and for no prediction, which counts as an error."""
        if not len(truths):
            return
        is_right, is_made = (truths == predicted) & (predicted >= 0), predicted >= 0
        self.count(sign * len(truths), sign * int((~is_right).sum()), sign * float(losses.sum()))
        self.confusion.add_pairs(truths[is_made], predicted[is_made], sign)
        bins = np.minimum(confidence[is_made] * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.int64)
        for name, weights in (("records", None), ("confidence", confidence[is_made]), ("right", is_right[is_made])):
            for number, amount in enumerate(np.bincount(bins, weights).tolist()):
                self.calibration.add(f"{name}:{number}", sign * amount)
        if self.watcher and sign > 0:
            self.watcher(Judged(truths, predicted, confidence, losses))

    def field_rates(self, field: str, records: int, missing: int, tokens: int, unseen: float) -> None:
        self.recent.blend(f"missing:{field}", missing, records, RECENT_RECORDS / 10)
        if tokens:
            self.recent.blend(f"unseen:{field}", unseen / tokens * records, records, RECENT_RECORDS / 10)
