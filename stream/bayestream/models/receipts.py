"""Which rows of which files a model has learned, so that a file that is sent again is not counted again.

`send` numbers a file's rows within each partition, so a file's receipt is one span of numbers for each partition, and
one more after each row that was rejected or never came.
"""

import time
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from itertools import islice, pairwise
from operator import itemgetter

import numpy as np

from bayestream import limits
from bayestream.kernels.jit import Array
from bayestream.records.batch import Records
from bayestream.tables.changes import Change
from bayestream.tables.tallies import RemovableGauges

DROPPED_AT_ONCE = 1000
# A file's digest, and a partition.
Key = tuple[int, int]


class Receipts(RemovableGauges):
    """A cell is named "file partition start time", and holds where the span stops."""

    def __init__(self) -> None:
        super().__init__("receipts")
        # The start and the cell of each span, in order.
        self._spans: dict[Key, list[tuple[int, str]]] = {}

    def find_resent(self, records: Records) -> Array:
        """Whether each record has been learned before, or comes earlier in this batch."""
        is_resent, earlier = np.zeros(records.size, bool), defaultdict[Key, list[tuple[int, int]]](list)
        for key, at, start, stop in _runs(records, np.flatnonzero(records.origins[:, 0])):
            spans = self._spans.get(key, [])
            near = spans[
                max(bisect_right(spans, start, key=itemgetter(0)) - 1, 0) : bisect_right(spans, stop, key=itemgetter(0))
            ]
            for low, high in [*((low, int(self.totals[cell])) for low, cell in near), *earlier[key]]:
                is_resent[at + max(low - start, 0) : at + max(min(high, stop) - start, 0)] = True
            earlier[key].append((start, stop))
        return is_resent

    def add_learned(self, records: Records, indexes: Array) -> None:
        for key, _, start, stop in _runs(records, indexes):
            spans = self._spans.setdefault(key, [])
            before = bisect_right(spans, start, key=itemgetter(0)) - 1
            if before < 0 or self.totals[cell := spans[before][1]] != start:
                insort(spans, (start, cell := f"{key[0]:x} {key[1]} {start} {int(time.time())}"))
            self.set(cell, stop)

    def sweep(self, partitions: Container[int]) -> Iterator[None]:
        """Drops the oldest of these partitions' spans that are over the limit. Yields wherever a checkpoint may end."""
        if len(self.totals) > limits.RECEIPTS:
            oldest = sorted(self.totals, key=lambda cell: int(cell.rpartition(" ")[2]))[: -limits.RECEIPTS * 9 // 10]
            own = (cell for cell in oldest if _parsed(cell)[0][1] in partitions)
            while cells := list(islice(own, DROPPED_AT_ONCE)):
                for cell in cells:
                    self._unlist(cell)
                    self.remove(cell)
                yield

    def merge(self, part: str, change: Change) -> None:
        for cell in change.cells:
            if change.merge == "remove" and cell in self.totals:
                self._unlist(cell)
            elif change.merge != "remove" and cell not in self.totals:
                key, start = _parsed(cell)
                insort(self._spans.setdefault(key, []), (start, cell))
        super().merge(part, change)

    def dump(self) -> Iterable[Change]:
        return super().dump() if self.totals else []

    def _unlist(self, cell: str) -> None:
        key, start = _parsed(cell)
        self._spans[key].remove((start, cell))
        if not self._spans[key]:
            del self._spans[key]


def _parsed(cell: str) -> tuple[Key, int]:
    digest, partition, start, _ = cell.split()
    return (int(digest, 16), int(partition)), int(start)


def _runs(records: Records, indexes: Array) -> Iterator[tuple[Key, int, int, int]]:
    """Neighbouring records that are neighbouring rows: their key, the first one's index, and their span of numbers."""
    digests, numbers = records.origins[indexes].T
    is_break = (np.diff(indexes) != 1) | (np.diff(digests) != 0) | (np.diff(numbers) != 1)
    for first, last in pairwise([0, *(np.flatnonzero(is_break) + 1).tolist(), len(indexes)] if len(indexes) else []):
        yield (
            (int(digests[first]), records.partition),
            int(indexes[first]),
            int(numbers[first]),
            int(numbers[last - 1]) + 1,
        )
