"""Learned numbers, of which the latest writer wins."""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np

from bayestream import limits
from bayestream.kernels.jit import Array
from bayestream.tables.changes import Change
from bayestream.tables.table import Table, widen
from bayestream.tables.tallies import ClassTally


class Parameters(Table):
    """A number for each field, and for some fields one for each class that has records."""

    def __init__(
        self, name: str, fields: list[str], classes: ClassTally, start: float, by_class: list[str], fill: float
    ) -> None:
        self.name = name
        self.fields = fields
        self.rows = {field: row for row, field in enumerate(by_class)}
        self.classes, self.labels = classes, classes.labels
        self.shared = np.full(len(fields), start)
        self.fill = fill
        self._by_class = np.empty((len(by_class), 0))
        self.is_changed = False

    @property
    def by_class(self) -> Array:
        self._by_class = widen(self._by_class, len(self.labels), self.fill)
        return self._by_class

    @property
    def unsaved(self) -> int:
        """All are saved whenever any has changed, so ending a checkpoint early would only save them more often."""
        return min(self.shared.size + self._by_class.size, limits.CHECKPOINT_CELLS // 8) * self.is_changed

    def drain(self) -> Iterable[Change]:
        if not self.is_changed:
            return []
        self.is_changed = False
        gone = list(compress(self.labels.names, self.classes.counts <= 0))
        removals = (Change(f"{self.name}:{field}", "remove", gone, [0] * len(gone)) for field in self.rows if gone)
        return [*self.dump(), *removals]

    def reset(self, columns: Array | list[int]) -> None:
        self.by_class[:, columns] = self.fill
        self.is_changed = True

    def merge(self, part: str, change: Change) -> None:
        if not part:
            self.shared[list(map(self.fields.index, change.cells))] = change.values
        elif change.merge == "remove":
            self.by_class[:, [self.labels.columns[cell] for cell in change.cells if cell in self.labels.columns]] = (
                self.fill
            )
        elif part in self.rows:
            columns = [self.labels.column(cell) for cell in change.cells]
            self.by_class[self.rows[part], columns] = change.values

    def dump(self) -> Iterator[Change]:
        if self.fields:
            yield Change(self.name, "set", self.fields, self.shared.tolist())
        names = list(compress(self.labels.names, is_live := self.classes.counts > 0))
        for field, values in zip(self.rows, self.by_class[:, is_live].tolist(), strict=True):
            yield Change(f"{self.name}:{field}", "set", names, values)
