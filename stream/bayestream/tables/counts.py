"""Token counts by class: the Python side of sparse.py."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import cast

import numpy as np
from msgspec import Raw

from bayestream import limits
from bayestream.kernels.framing import LIST, framed
from bayestream.kernels.jit import Array, Step, kernel
from bayestream.kernels.packing import unpack_strings
from bayestream.kernels.tokens import Tokens, whole_values
from bayestream.tables import sparse
from bayestream.tables.changes import Change, Merge
from bayestream.tables.delta import Delta
from bayestream.tables.labels import Labels
from bayestream.tables.sparse import (
    CELL,
    CELLS,
    JOURNAL,
    JOURNAL_ENTRY,
    LIVE_CELLS,
    MOVE,
    ROW,
    ROWS,
    TEXT,
    VOCABULARY,
    Sparse,
)
from bayestream.tables.table import Table, widen

KEPT_BY_PRUNING = 0.8
Unpacker = Callable[[Array, int], list[str]]


class CountTable(Table):
    fades = True
    tallies_recurring = False

    def __init__(self, name: str, labels: Labels, max_cells: int, is_cleared: bool = False) -> None:
        """If it `is_cleared`, the kernel that counts empties it when it is full."""
        self.name = name
        self.labels = labels
        self.max_cells = max_cells
        self.is_cleared = is_cleared
        self.arrays = _empty(0, 0, 0)
        self._settled = 0
        self._delta = Delta()

    @property
    def cells(self) -> int:
        return int(self.arrays.sizes[LIVE_CELLS])

    @property
    def room(self) -> int:
        """The cells that it can gain before it must be pruned."""
        return self.max_cells - self.cells

    def open(self, tokens: Tokens, scope_bytes: int = 0) -> Sparse:
        """The arrays, with an empty journal and room for a kernel to count all of `tokens`."""
        self._settled = self.arrays.sizes[JOURNAL] = 0
        more = int(tokens.bounds[-1])
        table = self.reserve(more, text_needed(tokens.items[:more]) + more * scope_bytes)
        if self.is_cleared:
            # Clearing it takes an entry for each cell.
            room = max(self.cells, self.max_cells) + 2 * more + 2
            self.arrays = table._replace(journal=_grown(table.journal, 0, room))
        return self.arrays

    def reopening(self, tokens: Tokens) -> Step:
        """Does as `open` for what `tokens` then holds, if the present arrays have room, and says whether they do."""
        return partial(_reopen, self.arrays, tokens, len(self.labels))

    def reserve(self, more: int, text: int) -> Sparse:
        width = len(self.labels)
        if not has_room(self.arrays, more, text, width):
            self._drop_empty_rows()
            table, sizes = self.arrays, self.arrays.sizes.tolist()
            self.arrays = table._replace(
                rows=_grown(table.rows, sizes[ROWS], more),
                cells=_grown(table.cells, sizes[CELLS], _cells_needed(table, more, width)),
                text=_grown(table.text, sizes[TEXT], text),
                journal=_grown(table.journal, sizes[JOURNAL], more),
                totals=widen(table.totals, width),
                recurring=widen(table.recurring, width * self.tallies_recurring),
            )
            if 2 * (sizes[ROWS] + more) > len(table.slots):
                self.arrays = self.arrays._replace(slots=sparse.slots_for(sizes[ROWS] + more))
                sparse.fill_slots(self.arrays)
        return self.arrays

    @property
    def journal(self) -> Array:
        """What was counted since `open` and is not yet settled, in the order of the records."""
        return self.arrays.journal[self._settled : self.arrays.sizes[JOURNAL]]

    def settle(self, stop: int | None = None) -> None:
        """Makes what was counted for the records before `stop` part of the next checkpoint."""
        journal = self.journal
        if stop is not None:
            journal = journal[: np.searchsorted(journal["record"], stop)]
        self._settled += len(journal)
        self._delta.add(journal)

    @property
    def unsaved(self) -> int:
        return self._delta.cells

    def drain(self) -> Iterable[Change]:
        if not self.unsaved:
            return []
        delta = self._delta.take()
        return list(self._changes("add", delta["row"], delta["column"], delta["amount"], _left_packed))

    def merge(self, part: str, change: Change) -> None:
        self.merge_alike([(part, change)])

    def merge_alike(self, parts: Sequence[tuple[str, Change]]) -> None:
        cells, amounts = list[str](), list[float]()
        for _, change in parts:
            cells += change.cells
            amounts += change.values
        tokens, moves = whole_values(cells), np.empty(len(cells), MOVE)
        columns = [self.labels.column(part) for part, _ in parts]
        moves["column"] = np.repeat(columns, [len(change.cells) for _, change in parts])
        table = self.reserve(len(moves), len(tokens.text))
        sparse.merge_cells(table, tokens, np.fromiter(amounts, float, len(moves)), parts[0][1].overwrites, moves)
        self.moved(moves)

    def moved(self, moves: Array) -> None:
        """Tells a subclass of changes that came from no kernel of its own."""

    def dump(self) -> Iterable[Change]:
        cells = self.list_cells(np.arange(self.arrays.sizes[ROWS]))
        return self._changes("set", cells["row"], cells["column"], cells["before"], unpack_strings)

    def fade(self, factor: float) -> None:
        sparse.fade(self.arrays, factor)
        self._delta.fade(factor)

    def prune(self, saving: bool) -> Iterator[None]:
        """Takes out the least counted tokens. Yields wherever a checkpoint may end."""
        table, weights = self.arrays, np.empty(self.arrays.sizes[ROWS])
        sparse.weigh_rows(table, np.uint64(table.sizes[LIVE_CELLS] * table.sizes[VOCABULARY]), weights)
        live = np.flatnonzero(weights)
        # The lightest rows have a cell or more each, so this many are sure to be enough.
        excess = min(self.cells - int(KEPT_BY_PRUNING * self.max_cells), len(live))
        lightest = live[np.argpartition(weights[live], excess - 1)[:excess]]
        lightest = lightest[np.argsort(weights[lightest])]
        enough = np.searchsorted(table.rows["size"][lightest].cumsum(), self.cells - KEPT_BY_PRUNING * self.max_cells)
        yield from self._take_out(self.list_cells(lightest[: enough + 1]), saving)

    def remove(self, is_doomed: Callable[[str], bool]) -> Iterator[None]:
        """Takes out these tokens. Yields wherever a checkpoint may end."""
        rows = np.flatnonzero(self.arrays.rows["size"][: self.arrays.sizes[ROWS]])
        doomed = rows[np.fromiter(map(is_doomed, self.texts_of(rows)), bool, len(rows))]
        return self._take_out(self.list_cells(doomed), saving=True)

    def clear_unsaved(self) -> None:
        """What was never saved can go without a word to the worker that prunes."""
        self.reserve(self.unsaved, 0)
        delta = self._delta.entries()
        delta = delta.compress(delta["amount"] > 0)
        doomed = np.zeros(len(delta), MOVE)
        doomed["row"], doomed["column"], doomed["before"] = delta["row"], delta["column"], delta["amount"]
        deque(self._take_out(doomed, saving=True), maxlen=0)

    def _take_out(self, doomed: Array, saving: bool) -> Iterator[None]:
        step = limits.CHECKPOINT_CELLS // 8
        self.arrays = table = self.arrays._replace(journal=_grown(self.arrays.journal, 0, step))
        for start in range(0, len(doomed), step):
            self._settled = table.sizes[JOURNAL] = 0
            sparse.take_out(table, doomed[start : start + step])
            self.moved(doomed[start : start + step])
            if saving:
                self.settle()
                yield

    def list_cells(self, rows: Array) -> Array:
        cells = np.empty(self.arrays.rows["size"][rows].sum(), MOVE)
        sparse.list_cells(self.arrays, rows, cells)
        return cells

    def texts_of(self, rows: Array) -> list[str]:
        return unpack_strings(self._pack(rows)[0], len(rows))

    def _pack(self, rows: Array) -> tuple[Array, Array]:
        packed, ends = np.empty(48 * len(rows), np.uint8), np.zeros(len(rows) + 1, np.int64)
        if (size := sparse.pack_rows(self.arrays, rows, packed, ends[1:])) > len(packed):
            sparse.pack_rows(self.arrays, rows, packed := np.empty(size, np.uint8), ends[1:])
        return packed[:size], ends

    def _changes(self, merge: Merge, rows: Array, columns: Array, amounts: Array, unpack: Unpacker) -> Iterator[Change]:
        order = np.argsort(columns.astype(np.int16), kind="stable")
        (packed, ends), amounts = self._pack(rows[order]), amounts[order]
        whole = amounts.clip(-1e15, 1e15).astype(np.int64)
        values = (whole if np.array_equal(whole, amounts) else amounts).tolist()
        bounds = [0, *np.bincount(columns).cumsum().tolist()]
        for label, (start, end) in zip(self.labels.names, pairwise(bounds), strict=False):
            if end > start:
                cells = unpack(packed[ends[start] : ends[end]], end - start)
                yield Change(f"{self.name}:{label}" if label else self.name, merge, cells, values[start:end])

    def _drop_empty_rows(self) -> None:
        """Instead of growing, reuses the room of tokens that were pruned or taken back."""
        table = self.arrays
        if table.sizes[ROWS] - self.unsaved <= 1.1 * table.sizes[VOCABULARY]:
            return
        is_kept, delta = table.rows["size"][: table.sizes[ROWS]] > 0, self._delta.take()
        is_kept[delta["row"]] = True
        copy = _empty(len(table.rows), len(table.cells), len(table.text))
        copy = copy._replace(totals=table.totals, recurring=table.recurring)
        copy.sizes[[VOCABULARY, LIVE_CELLS]] = table.sizes[[VOCABULARY, LIVE_CELLS]]
        sparse.copy_rows(table, np.flatnonzero(is_kept), copy)
        self.arrays, self._settled = copy, 0
        delta["row"] = is_kept.cumsum()[delta["row"]] - 1
        self._delta.add(delta)


class RecurringTable(CountTable):
    """Also keeps each class's total over the tokens that recur."""

    tallies_recurring = True


def _left_packed(packed: Array, count: int) -> list[str]:
    """A drained change is only ever encoded, so its cells stay packed. Python strings cost `spam` 11 % more."""
    return cast(list[str], Raw(framed(LIST, count, packed)))


def _empty(rows: int, cells: int, text: int) -> Sparse:
    # `find_known` reads row 0 even of an empty table.
    contents = np.zeros(rows or 1, ROW), np.empty(cells, CELL), np.empty(text, np.uint8), np.zeros(0), np.zeros(0)
    return Sparse(sparse.slots_for(rows), *contents, np.empty(0, JOURNAL_ENTRY), np.zeros(6, np.int64))


def _grown(array: Array, used: int, more: int) -> Array:
    if used + more <= len(array):
        return array
    larger = np.empty((used + more) * 3 // 2, array.dtype)
    larger[:used] = array[:used]
    return larger


@kernel
def _reopen(table: Sparse, tokens: Tokens, width: int) -> bool:
    table.sizes[JOURNAL], more = 0, tokens.bounds[-1]
    return has_room(table, more, text_needed(tokens.items[:more]), width)


@kernel
def text_needed(items: Array) -> int:
    size = 0
    for token in items:
        size += token.end - token.start + token.prefix_end - token.prefix
    return size


@kernel
def _cells_needed(table: Sparse, more: int, width: int) -> int:
    """A row doubles when it is full, so all its moves take under four times its final size."""
    return int(min(2 * width * more, 4 * (table.sizes[LIVE_CELLS] + more)))


@kernel
def has_room(table: Sparse, more: int, text: int, width: int) -> bool:
    sizes = table.sizes
    return bool(
        sizes[ROWS] + more <= min(len(table.rows), len(table.slots) // 2)
        and sizes[CELLS] + _cells_needed(table, more, width) <= len(table.cells)
        and sizes[TEXT] + text <= len(table.text)
        and sizes[JOURNAL] + more <= len(table.journal)
        and width <= len(table.totals)
    )
