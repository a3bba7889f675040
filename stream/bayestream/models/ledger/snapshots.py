"""What each field said of a record when it was predicted, kept until its label comes.

Scored again at that time, a record would profit from labels that came in between, and the weights would learn to
trust a field that knew nothing when it mattered. Memory is bounded: the newest pages are all kept, and older ones
ever more thinly. A sample is enough to fit weights.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayestream.kernels.jit import Array, kernel
from bayestream.tables.changes import PAGE_BYTES, Change, Patch
from bayestream.tables.labels import Labels
from bayestream.tables.table import Table

# For a whole model, and the fewest for one partition.
MOST_PAGES, FEWEST_PAGES = 256, 4
# What a checkpoint has no room for is kept in memory alone.
CHECKPOINT_BYTES = 2 * PAGE_BYTES
# In place of a row: the weights are to learn from the record's evidence as it is now, or not at all.
PRESENT, LOST = -1, -2


class Recalled(NamedTuple):
    # [field, row, class]
    evidence: Array
    # For each record, or empty if all are PRESENT.
    rows: Array


NOTHING_RECALLED = Recalled(np.empty((0, 0, 0)), np.empty(0, np.int64))


def _header_bytes(classes: int) -> int:
    return 4 * (classes + 1)


class Page:
    """Part of the stored format: the number of classes, their codes, and then a row for each record.

    A row is the offset plus one, and for each field and class the top half of a float32.
    """

    def __init__(self, fields: int, codes: Array) -> None:
        self.data, self.codes = np.zeros(PAGE_BYTES, np.uint8), codes
        self.start, row = _header_bytes(len(codes)), np.dtype([("place", "<i8"), ("gaps", "<u2", (fields, len(codes)))])
        self.data[: self.start].view("<u4")[:] = len(codes), *codes.tolist()
        self.rows = np.ndarray((PAGE_BYTES - self.start) // row.itemsize, row, self.data, self.start)
        self.used = self.saved_bytes = 0

    @property
    def used_bytes(self) -> int:
        return self.start + self.used * self.rows.itemsize


class Snapshots(Table):
    name = "snapshots"

    def __init__(self, fields: int, labels: Labels) -> None:
        self.fields, self.labels = fields, labels
        # By partition and by a number that rises with the offsets.
        self.pages: dict[int, dict[int, Page]] = {}
        self._changed: dict[tuple[int, int], Page] = {}
        self._dropped: list[tuple[int, int]] = []

    @property
    def has_room(self) -> bool:
        """Whether there are classes to tell apart, and a page holds a record."""
        width = len(self.labels)
        return width >= 2 and _header_bytes(width) + 8 + 2 * self.fields * width <= PAGE_BYTES

    def add(self, partition: int, offsets: Array, evidence: Array, records: Array) -> None:
        """Keeps these records of [field, record, class] evidence."""
        pages, codes = self.pages.setdefault(partition, {}), self.labels.codes[:-1]
        gaps, number = np.empty((len(records), self.fields, len(codes)), np.uint16), max(pages, default=0)
        _pack(evidence, records, gaps)
        page = pages[number] if pages and np.array_equal(pages[number].codes, codes) else None
        while len(offsets):
            if page is None or page.used == len(page.rows):
                page = pages[number := number + 1] = Page(self.fields, codes)
            rows = page.rows[page.used : page.used + len(offsets)]
            rows["place"], rows["gaps"] = offsets[: len(rows)] + 1, gaps[: len(rows)]
            offsets, gaps, self._changed[partition, number] = offsets[len(rows) :], gaps[len(rows) :], page
            page.used += len(rows)
        most = max(MOST_PAGES // len(self.pages), FEWEST_PAGES)
        if len(pages) > most:
            for doomed in sorted(pages, key=lambda own: _worth(own, number))[: len(pages) - most * 7 // 8]:
                self._drop(partition, doomed)

    def recall(self, partitions: Array, offsets: Array, truths: Array) -> tuple[Array, Array]:
        """[field, record, class] evidence, and whether each record was found with its true class among the known."""
        evidence, is_found = np.zeros((self.fields, len(offsets), len(self.labels))), np.zeros(len(offsets), bool)
        for partition in np.unique(partitions).tolist():
            pages = [page for _, page in sorted(self.pages.get(partition, {}).items())]
            numbers = np.searchsorted([page.rows["place"][0] for page in pages], offsets + 1, "right") - 1
            numbers[partitions != partition] = -1
            for number in np.unique(numbers[numbers >= 0]).tolist():
                page, records = pages[number], np.flatnonzero(numbers == number)
                places = page.rows["place"][: page.used]
                rows, columns = np.searchsorted(places, offsets[records] + 1, "right") - 1, self._columns(page)
                is_found[records] = (places[rows] == offsets[records] + 1) & (columns[truths[records]] >= 0)
                gaps = (page.rows["gaps"][rows].astype(np.uint32) << 16).view(np.float32)
                # A class that came later gets the least that any did.
                gaps = np.dstack([gaps, gaps.min(axis=2)])
                evidence[:, records] = gaps[:, :, columns].swapaxes(0, 1)
        return evidence, is_found

    def erase_from(self, partition: int, offset: int) -> None:
        for number, page in list(self.pages.get(partition, {}).items()):
            if page.rows["place"][page.used - 1] > offset:
                self._drop(partition, number)

    @property
    def unsaved(self) -> int:
        return len(self._dropped) + bool(self._changed)

    def drain(self) -> Iterable[Change]:
        changes, room = [Change(self._table(*place), "drop") for place in self._dropped], CHECKPOINT_BYTES
        for place, page in sorted(self._changed.items(), key=lambda item: -(item[0][1] & -item[0][1])):
            if (size := page.used_bytes - page.saved_bytes) <= room:
                patch = Patch.of(page.saved_bytes, page.data[page.saved_bytes : page.used_bytes].tobytes())
                changes.append(Change(self._table(*place), "patch", patches=[patch]))
                page.saved_bytes, room = page.used_bytes, room - size
        self._changed, self._dropped = {}, []
        return changes

    def merge(self, part: str, change: Change) -> None:
        partition, number = map(int, part.split(":"))
        pages = self.pages.setdefault(partition, {})
        if change.merge == "drop":
            pages.pop(number, None)
        for patch in change.patches:
            data = np.frombuffer(patch.new, np.uint8)
            if not patch.start:
                classes = int(data[:4].view("<u4")[0])
                pages[number] = Page(self.fields, data[4 : _header_bytes(classes)].view("<u4").copy())
            # The start of a page may have been dropped before it was loaded.
            if page := pages.get(number):
                page.data[patch.start : patch.start + len(data)] = data
                page.used = int(np.count_nonzero(page.rows["place"]))
                page.saved_bytes = page.used_bytes

    def dump(self) -> Iterable[Change]:
        return []

    def _columns(self, page: Page) -> Array:
        """For each class, its column in the page or -1."""
        own = dict(zip(page.codes.tolist(), range(len(page.codes)), strict=True))
        return np.array([own.get(code, -1) for code in self.labels.codes[:-1].tolist()])

    def _drop(self, partition: int, number: int) -> None:
        self._changed.pop((partition, number), None)
        if self.pages[partition].pop(number).saved_bytes:
            self._dropped.append((partition, number))

    def _table(self, partition: int, number: int) -> str:
        return f"{self.name}:{partition}:{number}"


def _worth(number: int, newest: int) -> float:
    """Every second page lasts twice as long as its neighbours, every fourth four times, and so on."""
    return (number & -number) / (newest - number + 1e-9)


@kernel
def _pack(evidence: Array, records: Array, gaps: Array) -> None:
    for row, record in enumerate(records):
        for field in range(len(evidence)):
            own, packed = evidence[field, record], gaps[row, field]
            for column in range(len(own)):
                packed[column] = (np.float32(own[column] - own[0]).view(np.uint32) + 0x8000) >> 16
