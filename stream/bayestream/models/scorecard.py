"""How well the published predictions did, overall and lately."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from bayestream.kernels.jit import Array, kernel
from bayestream.tables.changes import Change
from bayestream.tables.labels import Labels
from bayestream.tables.table import Table
from bayestream.tables.tallies import Gauges, Tally

NONE = (1 << 32) - 1
RECENT_RECORDS = 1000
CALIBRATION_BINS = 10
CALIBRATION_SUMS = ("records", "confidence", "right")
CALIBRATION_CELLS = [f"{name}:{number}" for name in CALIBRATION_SUMS for number in range(CALIBRATION_BINS)]


class Judged(NamedTuple):
    """Some labelled records: the true and the predicted column, the latter's probability, and the log loss.

    The probability is negative or NaN if the posterior was blank.
    """

    truths: Array
    predicted: Array
    confidence: Array
    losses: Array

    def where(self, is_wanted: Array) -> "Judged":
        return Judged(*[column[is_wanted] for column in self])


class ConfusionTable(Table):
    """For each true class, how often each class was predicted. No worker needs to read it."""

    name = "confusion"

    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        # The true class's column << 32 | the predicted one's, or all ones for none -> records.
        self._pairs = Counter[int]()

    def add(self, judged: Judged, sign: int) -> None:
        pairs = judged.truths.astype(np.int64) << 32 | judged.predicted & NONE
        for pair, count in zip(
            *(own.tolist() for own in np.unique(pairs[pairs >= 0], return_counts=True)), strict=True
        ):
            self._pairs[pair] += sign * count

    @property
    def unsaved(self) -> int:
        return len(self._pairs)

    def drain(self) -> Iterable[Change]:
        names, changes = self.labels.names, dict[int, Change]()
        for pair, count in self._pairs.items():
            if count:
                truth, predicted = divmod(pair, 1 << 32)
                change = changes.get(truth) or changes.setdefault(truth, Change(f"{self.name}:{names[truth]}", "add"))
                change.cells.append("" if predicted == NONE else names[predicted])
                change.values.append(count)
        self._pairs.clear()
        return changes.values()

    def merge(self, part: str, change: Change) -> None:
        pass

    def dump(self) -> Iterable[Change]:
        return []


# Is shown each batch of records that is judged.
Watcher = Callable[[Judged, "Scorecard"], None]


class Scorecard:
    def __init__(self, labels: Labels, watcher: Watcher | None) -> None:
        self.labels = labels
        self.metrics = Tally("metrics")
        self.recent = Gauges("recent")
        self.confusion = ConfusionTable(labels)
        self.calibration = Tally("calibration")
        # What was predicted for each record that had a posterior. The empty string is for the unsure.
        self.answers = Tally("answers")
        # For each field, the records that lacked it.
        self.missing = Tally("missing")
        self.tables: list[Table] = [
            self.metrics,
            self.recent,
            self.confusion,
            self.calibration,
            self.answers,
            self.missing,
        ]
        self.watcher = watcher

    def count(self, scored: float, errors: float, loss: float, unanswered: float, blank: float) -> None:
        """`errors` include the unanswered, and those the blank. Negative amounts take back an earlier count."""
        sums = {"scored": scored, "errors": errors, "loss": loss, "unanswered": unanswered, "blank": blank}
        for name, amount in sums.items():
            self.metrics.add(name, amount)
        self.recent.blend("accuracy", scored - errors, scored - unanswered, RECENT_RECORDS)
        self.recent.blend("log_loss", loss - blank * math.log(2), scored - blank, RECENT_RECORDS)

    def judge(self, judged: Judged, sign: int = 1) -> None:
        """Columns are -1 for a class that has none, and for no prediction."""
        if not len(judged.truths):
            return
        bins = np.zeros((len(CALIBRATION_SUMS), CALIBRATION_BINS))
        sums = _tally(judged, bins)
        self.confusion.add(judged, sign)
        self.count(sign * len(judged.truths), *(sign * amount for amount in sums))
        for cell, amount in zip(CALIBRATION_CELLS, bins.ravel().tolist(), strict=True):
            if amount:
                self.calibration.add(cell, sign * amount)
        if self.watcher and sign > 0:
            self.watcher(judged, self)

    def note_answers(self, predicted: Array) -> None:
        counts = np.bincount(predicted + 1)
        for column in np.flatnonzero(counts).tolist():
            self.answers.add(self.labels.names[column - 1] if column else "", int(counts[column]))

    def field_rates(self, field: str, records: int, missing: int, tokens: int, unseen: float) -> None:
        self.missing.add(field, missing)
        self.recent.blend(f"missing:{field}", missing, records, RECENT_RECORDS / 10)
        if tokens:
            self.recent.blend(f"unseen:{field}", unseen / tokens * records, records, RECENT_RECORDS / 10)


@kernel
def _tally(judged: Judged, bins: Array) -> tuple[int, float, int, int]:
    errors, loss, unanswered, blank = 0, 0.0, 0, 0
    for record, truth in enumerate(judged.truths):
        predicted, confidence = judged.predicted[record], judged.confidence[record]
        errors, loss = errors + (predicted != truth or predicted < 0), loss + judged.losses[record]
        unanswered, blank = unanswered + (predicted < 0), blank + (not confidence >= 0)
        if predicted >= 0:
            number = min(int(confidence * CALIBRATION_BINS), CALIBRATION_BINS - 1)
            bins[0, number] += 1
            bins[1, number] += confidence
            bins[2, number] += predicted == truth
    return errors, loss, unanswered, blank
