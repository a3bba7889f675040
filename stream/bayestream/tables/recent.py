"""A small table of counts by value and class that fade with each record. The latest writer wins, as for the weights."""

from collections.abc import Iterable, Iterator

import numpy as np

from bayestream import limits
from bayestream.kernels.jit import Array
from bayestream.tables.changes import Change
from bayestream.tables.labels import Labels
from bayestream.tables.table import Table, widen

# After a row for each value come the same for any value, and each class's records with no fading.
LATELY, EVER = -2, -1


class RecentCounts(Table):
    def __init__(self, name: str, labels: Labels, values: list[str]) -> None:
        self.name, self.labels = name, labels
        self.rows = {cell: row for row, cell in enumerate([*values, "(lately)", "(ever)"])}
        # A kernel runs ahead of the checkpoints, so what is saved is a copy that follows it.
        self.counts = self.settled = np.zeros((len(self.rows), 0))
        self.is_changed = False

    def open(self) -> Array:
        self.counts = widen(self.counts, len(self.labels))
        self.settled = self.counts.copy()
        return self.counts

    @property
    def unsaved(self) -> int:
        return min(self.settled.size, limits.CHECKPOINT_CELLS // 16) * self.is_changed

    def drain(self) -> Iterable[Change]:
        changes, self.is_changed = list(self._changes(self.settled)) if self.is_changed else [], False
        return changes

    def merge(self, part: str, change: Change) -> None:
        if change.merge != "drop" or part in self.labels.columns:
            column = self.labels.column(part)
            self.counts = widen(self.counts, len(self.labels))
            rows = [self.rows[cell] for cell in change.cells]
            self.counts[rows or slice(None), column] = change.values or 0.0

    def dump(self) -> Iterable[Change]:
        return [change for change in self._changes(self.counts) if change.merge == "set"]

    def _changes(self, counts: Array) -> Iterator[Change]:
        for label, own in zip(self.labels.names, counts.T.tolist(), strict=False):
            table = f"{self.name}:{label}"
            yield Change(table, "set", [*self.rows], own) if own[EVER] > 0 else Change(table, "drop")
