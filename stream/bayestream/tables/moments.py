"""A number's n, mean and m2 (the sum of squared deviations) for each class: in all, and for each band of magnitude.

An absurd value swamps every digit of the sums that it joins. In a band of its own it harms no other, so it can be
left out of a score, and the total can be restored when it is taken back. store/moments.lua does the same in Redis.
"""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestream.kernels.jit import Array, Step, kernel, kernel_step
from bayestream.kernels.tokens import Tokens
from bayestream.tables.changes import Change, Merge
from bayestream.tables.labels import Labels
from bayestream.tables.sparse import ROUNDING
from bayestream.tables.table import Table, widen

CELLS = ["n", "mean", "m2"]
N, MEAN, M2 = range(3)
# A band has the numbers of one sign from a power of two up to the next. The outermost are open at one end.
LOWEST_POWER, HIGHEST_POWER = -40, 64
# Two rows come before the bands: the total, and whatever it held before there were any.
TOTAL, UNBANDED, FIRST_BAND = range(3)
ROW_SUFFIXES = ["", ":unbanded"]
# Once m2 has fallen to this share of what it was, too few of its digits are left.
SWAMPED = 1e-4
Triple = tuple[float, float, float]


class Banded(NamedTuple):
    # Rising, one for each row from FIRST_BAND on.
    bands: Array
    # [row, moment, class], and the same over all classes as one.
    moments: Array
    pooled: Array


class Moments(Table):
    """The totals are the hashes `counts:field:class`. Each of their changes follows one to `bands:field:class`."""

    fades = True

    def __init__(self, field: str, labels: Labels) -> None:
        self.name, self.labels = f"counts:{field}", labels
        self.bands = Bands(f"bands:{field}", self)
        self.arrays = Banded(np.zeros(0, np.int64), np.zeros((FIRST_BAND, 3, 0)), np.zeros((FIRST_BAND, 3, 1)))
        # What was added and what was taken back, since a set of samples less another has no mean of its own.
        self._unsaved = np.zeros((2, FIRST_BAND, 3, 0))
        self._rows = {suffix: row for row, suffix in enumerate(ROW_SUFFIXES)}
        self._is_loaded = self._is_pooled = True

    def open(self, numbers: Tokens) -> Banded:
        """The arrays, with a row for each of the numbers."""
        self._finish_loading()
        if not _has_room(self.arrays, numbers, len(self.labels)):
            _find_bands(numbers, bands := np.empty(numbers.bounds[-1], np.int64))
            self._make_room(np.unique(bands).tolist())
        if not self._is_pooled:
            _pool_classes(self.arrays)
            self._is_pooled = True
        return self.arrays

    def reopening(self, numbers: Tokens) -> Step:
        """Says whether the present arrays will do for what `numbers` then holds."""
        return partial(_has_room, self.arrays, numbers, len(self.labels))

    def note(self, numbers: Tokens, labels: Array, amounts: Array, is_banded: Array) -> None:
        """Marks as unsaved what `observe` did with these records."""
        _note(self._unsaved, self.arrays.bands, numbers, labels, amounts, is_banded)

    def fade(self, factor: float) -> None:
        for moments in (self.arrays.moments, self.arrays.pooled, self._unsaved):
            moments[..., ::2, :] *= factor

    @property
    def unsaved(self) -> int:
        return len(CELLS) * int(np.count_nonzero(self._unsaved[:, :, N]))

    def drain(self) -> Iterable[Change]:
        both = np.concatenate([self._unsaved[0], self._unsaved[1] * [[-1], [1], [-1]]], axis=1)
        self._unsaved.fill(0)
        is_changed = (both[:, N] != 0) | (both[:, 3 + N] != 0)
        # Redis fills these cells in when a class gets its first band.
        is_changed[UNBANDED] |= is_changed[TOTAL] & (self.arrays.moments[UNBANDED, N] > 0)
        return self._changes("moments", both, is_changed)

    def merge(self, part: str, change: Change) -> None:
        column, named = self.labels.column(part), [cell.partition(":") for cell in change.cells]
        suffixes = {colon + band for _, colon, band in named}
        self._make_room([_band_named(suffix) for suffix in suffixes if suffix not in ROW_SUFFIXES])
        rows = [self._rows[colon + band] for _, colon, band in named]
        if change.overwrites:
            self.arrays.moments[rows, [CELLS.index(moment) for moment, _, _ in named], column] = change.values
        else:
            self._finish_loading()
            values = np.array(change.values, float).reshape(len(rows) // 3, -1, 3)
            _merge_all(self.arrays.moments, np.array(rows[::3]), column, values)
        self._is_loaded, self._is_pooled = not change.overwrites, False

    def dump(self) -> Iterable[Change]:
        return self._changes("set", self.arrays.moments, self.arrays.moments[:, N] > 0)

    def _finish_loading(self) -> None:
        if not self._is_loaded:
            moments, self._is_loaded = self.arrays.moments, True
            has_no_band = ~moments[UNBANDED:, N].any(axis=0)
            moments[UNBANDED][:, has_no_band] = moments[TOTAL][:, has_no_band]

    def _make_room(self, bands: list[int]) -> None:
        known, moments, pooled = self.arrays
        new, width = np.array(sorted({*bands} - {*known.tolist()}), np.int64), len(self.labels)
        if len(new) or moments.shape[-1] < width:
            places = np.searchsorted(known, new)
            moments, pooled, self._unsaved = (
                np.ascontiguousarray(np.insert(own, places + FIRST_BAND, 0, -3))
                for own in (widen(moments, width), pooled, widen(self._unsaved, width))
            )
            self.arrays = Banded(np.insert(known, places, new), moments, pooled)
            suffixes = [*ROW_SUFFIXES, *map(_suffix_of, self.arrays.bands.tolist())]
            self._rows = {suffix: row for row, suffix in enumerate(suffixes)}

    def _changes(self, merge: Merge, moments: Array, is_wanted: Array) -> Iterator[Change]:
        cells = [[moment + suffix for moment in CELLS] for suffix in self._rows]
        for column in np.flatnonzero(is_wanted.any(axis=0)).tolist():
            label, rows = self.labels.names[column], np.flatnonzero(is_wanted[UNBANDED:, column]) + UNBANDED
            if len(rows):
                own = [cell for row in rows.tolist() for cell in cells[row]]
                yield Change(f"{self.bands.name}:{label}", merge, own, moments[rows, :, column].ravel().tolist())
            if is_wanted[TOTAL, column]:
                yield Change(f"{self.name}:{label}", merge, CELLS, moments[TOTAL, :, column].tolist())


class Bands(Table):
    """Hands the changes of the `bands:` hashes to the table that holds them."""

    unsaved = 0

    def __init__(self, name: str, holder: Moments) -> None:
        self.name, self.holder = name, holder

    def drain(self) -> Iterable[Change]:
        return []

    def merge(self, part: str, change: Change) -> None:
        self.holder.merge(part, change)

    def dump(self) -> Iterable[Change]:
        return []


def _suffix_of(band: int) -> str:
    return f":{'-' * (band < 0)}2^{abs(band) + LOWEST_POWER - 1}" if band else ":0"


def _band_named(suffix: str) -> int:
    two, _, power = suffix[1:].partition("^")
    return int(two) // 2 * (int(power) - LOWEST_POWER + 1) if power else 0


@kernel_step
def _band_of(number: float) -> int:
    power = min(max(math.frexp(number)[1] - 1, LOWEST_POWER), HIGHEST_POWER)
    return int(np.sign(number)) * (power - LOWEST_POWER + 1)


@kernel_step
def _row_of(bands: Array, number: float) -> int:
    """Or TOTAL if it has none."""
    band = _band_of(number)
    for place in range(len(bands)):
        if bands[place] == band:
            return FIRST_BAND + place
    return TOTAL


@kernel
def _find_bands(numbers: Tokens, bands: Array) -> None:
    for at in range(len(bands)):
        bands[at] = _band_of(numbers.items[at].times)


@kernel
def _has_room(table: Banded, numbers: Tokens, width: int) -> bool:
    for number in numbers.items[: numbers.bounds[-1]]:
        if _row_of(table.bands, number.times) == TOTAL:
            return False
    return bool(width <= table.moments.shape[2])


@kernel_step
def moments_at(moments: Array, row: int, column: int) -> Triple:
    return moments[row, N, column], moments[row, MEAN, column], moments[row, M2, column]


@kernel_step
def merged(own: Triple, other: Triple) -> Triple:
    """Chan's formula. With one more sample it is Welford's update, and with minus one it undoes that."""
    (n, mean, m2), (more, its_mean, its_m2) = own, other
    total, gap = n + more, its_mean - mean
    if total <= ROUNDING * n:
        return 0.0, 0.0, 0.0
    spread = m2 + its_m2 + gap * gap * (n * more / total)
    return total, mean + gap * (more / total), spread if spread > 1e-13 * m2 else 0.0


@kernel
def _merge_into(moments: Array, row: int, column: int, other: Triple) -> None:
    before = moments_at(moments, row, column)
    after = merged(before, other)
    if row == TOTAL and after[M2] < SWAMPED * before[M2]:
        afresh = 0.0, 0.0, 0.0
        for band in range(UNBANDED, len(moments)):
            afresh = merged(afresh, moments_at(moments, band, column))
        after = afresh if abs(afresh[N] - after[N]) <= 1e-6 * after[N] else after
    moments[row, N, column], moments[row, MEAN, column], moments[row, M2, column] = after


@kernel
def observe(table: Banded, number: float, column: int, amount: float) -> bool:
    """Learns a number, or with a negative amount takes it back. Returns whether that touched its own band."""
    row, sample = _row_of(table.bands, number), (amount, number, 0.0)
    if amount < 0 and not table.moments[row, N, column]:
        row = UNBANDED
    _merge_into(table.moments, row, column, sample)
    _merge_into(table.moments, TOTAL, column, sample)
    _merge_into(table.pooled, row, 0, sample)
    return row != UNBANDED


@kernel
def _note(unsaved: Array, bands: Array, numbers: Tokens, labels: Array, amounts: Array, is_banded: Array) -> None:
    for record, label in enumerate(labels):
        for number in numbers.items[numbers.bounds[record] : numbers.bounds[record + 1] if label >= 0 else 0]:
            side, sample = unsaved[int(amounts[record] < 0)], (abs(amounts[record]), number.times, 0.0)
            _merge_into(side, _row_of(bands, number.times) if is_banded[record] else UNBANDED, label, sample)
            _merge_into(side, TOTAL, label, sample)


@kernel
def _merge_all(moments: Array, rows: Array, column: int, values: Array) -> None:
    for number, row in enumerate(rows):
        for other in values[number]:
            _merge_into(moments, row, column, (other[N], other[MEAN], other[M2]))


@kernel
def _pool_classes(table: Banded) -> None:
    table.pooled[:] = 0.0
    for row in range(UNBANDED, len(table.moments)):
        for column in range(table.moments.shape[2]):
            _merge_into(table.pooled, row, 0, moments_at(table.moments, row, column))
