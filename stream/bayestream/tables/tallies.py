"""Small tables: a few named numbers, or one for each class."""

import math
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from bayestream.kernels.jit import Array
from bayestream.tables.changes import Change, Merge
from bayestream.tables.labels import Labels
from bayestream.tables.table import Table, widen


class Tally(Table):
    """A few named sums."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.totals: dict[str, float] = {}
        self._unsaved: dict[str, float] = {}

    def add(self, cell: str, amount: float) -> None:
        if amount:
            self.totals[cell] = self.totals.get(cell, 0) + amount
            self.note(cell, amount)

    def note(self, cell: str, amount: float) -> None:
        """Marks as unsaved what was added to `totals`."""
        if amount:
            self._unsaved[cell] = self._unsaved.get(cell, 0) + amount

    @property
    def unsaved(self) -> int:
        return len(self._unsaved)

    def drain(self) -> Iterable[Change]:
        unsaved, self._unsaved = self._unsaved, {}
        return [Change(self.name, "sum", [*unsaved], [*unsaved.values()])] if unsaved else []

    def merge(self, part: str, change: Change) -> None:
        for cell, value in zip(change.cells, change.values, strict=True):
            self.totals[cell] = value if change.overwrites else self.totals.get(cell, 0) + value

    def dump(self) -> Iterable[Change]:
        return [Change(self.name, "set", [*self.totals], [*self.totals.values()])]


class Gauges(Tally):
    """A few named numbers, of which the latest writer wins."""

    def set(self, cell: str, value: float) -> None:
        self.totals[cell] = self._unsaved[cell] = value

    def blend(self, cell: str, amount: float, out_of: float, horizon: float) -> None:
        """Keeps a moving average of amount / out_of over about `horizon` of the latter."""
        if out_of > 0:
            # `filled` rises from 0 to 1, so that the first few do not outweigh the next.
            mean, share = amount / out_of, -math.expm1(-out_of / horizon)
            filled = share + (1 - share) * self.totals.get(f"{cell}:filled", 0.0)
            before = self.totals.get(cell, mean)
            self.set(cell, before + (mean - before) * share / filled)
            self.set(f"{cell}:filled", filled)

    def drain(self) -> Iterable[Change]:
        return [replace(change, merge="set") for change in super().drain()]


class ClassTally(Table):
    """A count for each class, as an array that kernels update in place."""

    def __init__(self, name: str, labels: Labels, fades: bool = True) -> None:
        self.name = name
        self.fades = fades
        self.labels = labels
        self._counts = np.zeros(0)
        self._unsaved = np.zeros(0)

    @property
    def counts(self) -> Array:
        self._counts = widen(self._counts, len(self.labels))
        return self._counts

    def note(self, columns: Array, amounts: Array) -> None:
        """Marks as unsaved what a kernel added to `counts`. Negative columns are passed over."""
        self._unsaved = widen(self._unsaved, len(self.labels))
        self._unsaved += np.bincount(columns + 1, amounts, len(self._unsaved) + 1)[1:]

    def add(self, columns: Array, amounts: Array) -> None:
        self.counts[:] += np.bincount(columns + 1, amounts, len(self.counts) + 1)[1:]
        self.note(columns, amounts)

    def fade(self, factor: float) -> None:
        self._counts *= factor
        self._unsaved *= factor

    @property
    def unsaved(self) -> int:
        return int(np.count_nonzero(self._unsaved))

    def drain(self) -> Iterable[Change]:
        unsaved, self._unsaved = self._unsaved, np.zeros(0)
        return self._changes("add", unsaved)

    def merge(self, part: str, change: Change) -> None:
        columns = [self.labels.column(cell) for cell in change.cells]
        self.counts[columns] = np.add(change.values, 0 if change.overwrites else self.counts[columns])

    def dump(self) -> Iterable[Change]:
        return self._changes("set", self.counts)

    def _changes(self, merge: Merge, amounts: Array) -> list[Change]:
        columns = np.flatnonzero(amounts)
        cells = [self.labels.names[column] for column in columns]
        return [Change(self.name, merge, cells, amounts[columns].tolist())] if cells else []


class RemovableGauges(Gauges):
    """Named numbers that may also be removed."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.removed: list[str] = []

    def remove(self, cell: str) -> None:
        self.totals.pop(cell, None)
        self._unsaved.pop(cell, None)
        self.removed.append(cell)

    @property
    def unsaved(self) -> int:
        return super().unsaved + len(self.removed)

    def drain(self) -> Iterable[Change]:
        removed, self.removed = self.removed, []
        return [*([Change(self.name, "remove", removed, [0] * len(removed))] if removed else []), *super().drain()]

    def merge(self, part: str, change: Change) -> None:
        if change.merge != "remove":
            super().merge(part, change)
        for cell in change.cells if change.merge == "remove" else ():
            self.totals.pop(cell, None)
