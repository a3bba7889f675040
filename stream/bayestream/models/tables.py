"""Tables of mergeable statistics: what the store moves."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from bayestream.changes import Change, Merge
from bayestream.jit import Array


class Table(ABC):
    """Holds what Redis holds plus this worker's unsaved changes.

    In Redis it is the hash `name`, or one hash `name:part` for each part, such as a class.
    """

    name: str
    # Whether a half-life applies to it.
    fades = False

    @property
    @abstractmethod
    def unsaved(self) -> int:
        """How many cells `drain` would return."""

    @abstractmethod
    def drain(self) -> Iterable[Change]:
        """Hands over the unsaved changes."""

    @abstractmethod
    def merge(self, part: str, change: Change) -> None:
        """Takes in what was loaded (merge "set") or what another worker saved."""

    def merge_alike(self, parts: Sequence[tuple[str, Change]]) -> None:
        """Several changes with the same `merge`."""
        for part, change in parts:
            self.merge(part, change)

    @abstractmethod
    def dump(self) -> Iterable[Change]:
        """Everything, as changes that would fill an empty table."""

    def fade(self, factor: float) -> None:
        raise NotImplementedError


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


class Labels:
    """Gives each class a column, the same in all of a model's tables, and a code, the same in all workers."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.columns: dict[str, int] = {}
        self.alphabetical = np.empty(0, np.int64)
        # Ends in a zero, which is what column -1 picks.
        self.codes = np.zeros(1, np.uint32)

    def __len__(self) -> int:
        return len(self.names)

    def column(self, name: str) -> int:
        if name not in self.columns:
            self.columns[name] = len(self.names)
            self.names.append(name)
            self.codes = np.insert(self.codes, -1, code_of(name))
            self.alphabetical = np.array(sorted(range(len(self.names)), key=self.names.__getitem__), np.int64)
        return self.columns[name]

    def with_codes(self, codes: Array) -> Array:
        """The columns, or -1 for a code that is zero or of no class."""
        columns = dict(zip(self.codes.tolist(), range(len(self.names)), strict=False))
        return np.array([columns.get(code, -1) for code in codes.tolist()], np.int64)


def code_of(label: str) -> int:
    return zlib.crc32(label.encode()) or 1


def widen(array: Array, width: int, fill: float = 0.0) -> Array:
    """The array, with its last axis at least `width` long."""
    if array.shape[-1] >= width:
        return array
    wider = np.full((*array.shape[:-1], width), fill, array.dtype)
    wider[..., : array.shape[-1]] = array
    return wider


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
        return len(self._unsaved)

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
