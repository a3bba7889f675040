"""Kernels over a sparse table of counts: a row for each token, a cell for each class that has seen it.

Memory follows the cells in use, as it does in Redis, however many classes there are.
"""

from typing import Any, NamedTuple

import numpy as np

from bayestream.features.names import SEPARATOR
from bayestream.kernels.framing import STRING_HEADER
from bayestream.kernels.intrinsics import copy_bytes, prefetch
from bayestream.kernels.jit import Array, kernel, kernel_step, kernel_view, vector_step
from bayestream.kernels.packing import put_string
from bayestream.kernels.tokens import Tokens, first_slot, mix

ROW = np.dtype([("hash", "u8"), ("first", "i4"), ("size", "i4"), ("room", "i4"), ("text_end", "i4")])
CELL = np.dtype([("count", "f8"), ("column", "i8")])
JOURNAL_ENTRY = np.dtype([("amount", "f8"), ("row", "i4"), ("column", "i4"), ("record", "i8")])
MOVE = np.dtype([("before", "f8"), ("after", "f8"), ("row", "i4"), ("column", "i4")])
# Unsigned indexes spare numba its test for negative ones.
ZERO = np.uint32(0)
# Indexes into `sizes`. VOCABULARY counts the rows that have a cell.
ROWS, CELLS, TEXT, JOURNAL, VOCABULARY, LIVE_CELLS = range(6)
# The share of a fractional count that rounding may leave when all of it is taken back.
ROUNDING = 1e-9
# Forgetting stops here, so that a cell goes only by being pruned, in memory as in Redis.
FAINTEST = 1e-200
AHEAD = 2
# A token recurs once its counts add up to more than this.
RECURRING = 3.5


class Sparse(NamedTuple):
    """No kernel checks for room: CountTable.reserve makes it first."""

    slots: Array
    rows: Array
    cells: Array
    text: Array
    totals: Array
    # The totals over recurring tokens alone. It is empty in a table that has no use for them.
    recurring: Array
    # Each addition in order, so that a checkpoint can end at any record.
    journal: Array
    sizes: Array


def slots_for(entries: int) -> Array:
    return np.full(2 << entries.bit_length(), -1, np.int32)


@kernel_step
def _slot_of(table: Sparse, hash_: np.uint64) -> int:
    slot = first_slot(hash_, len(table.slots))
    while table.slots[np.uint64(slot)] >= 0 and table.rows[np.uint32(table.slots[np.uint64(slot)])].hash != hash_:
        slot = (slot + 1) & (len(table.slots) - 1)
    return slot


@kernel_view
def cells_of(table: Sparse, hash_: np.uint64) -> Array:
    """The token's cells: none if it was never counted."""
    index = table.slots[_slot_of(table, hash_)]
    row = np.uint32(index)
    first, size = (np.uint32(table.rows[row].first), np.uint32(table.rows[row].size)) if index >= 0 else (ZERO, ZERO)
    return table.cells[first : first + size]


@kernel_step
def look_ahead(table: Sparse, items: Array, at: int) -> None:
    """Fetches the slot, the row and the cells of tokens soon to come, so that their cache misses overlap."""
    if at + 3 * AHEAD < len(items):
        prefetch(table.slots, first_slot(items[np.uint64(at + 3 * AHEAD)].hash, len(table.slots)))
        prefetch(
            table.rows, table.slots[np.uint64(first_slot(items[np.uint64(at + 2 * AHEAD)].hash, len(table.slots)))]
        )
        index = table.slots[np.uint64(first_slot(items[np.uint64(at + AHEAD)].hash, len(table.slots)))]
        prefetch(table.cells, table.rows[np.uint32(max(index, 0))].first)


@kernel
def find_known(table: Sparse, items: Array, found: Array) -> int:
    """Lists each token that has cells: its place in `items`, and where they start and end. Returns how many.

    The processor cannot foresee which are known, so no loop branches on that, and each fetches for the next.
    """
    listed = known = 0
    for at in range(len(items)):
        found[at, 1] = slot = first_slot(items[at].hash, len(table.slots))
        prefetch(table.slots, slot)
    for at in range(len(items)):
        index = table.slots[np.uint32(found[at, 1])]
        prefetch(table.rows, index)
        found[np.uint64(listed), 0], found[np.uint64(listed), 1] = at, index
        listed += index >= 0
    for number in range(listed):
        place, index = np.uint32(found[number, 0]), found[number, 1]
        if table.rows[np.uint32(index)].hash != items[place].hash:
            index = table.slots[_slot_of(table, items[place].hash)]
        row, entry = table.rows[np.uint32(max(index, 0))], found[np.uint64(known)]
        prefetch(table.cells, row.first)
        entry[0], entry[1], entry[2] = place, row.first, row.first + row.size
        known += (index >= 0) & (row.size > 0)
    return known


@kernel_step
def intern(table: Sparse, hash_: np.uint64, scope: Array, token: Any, text: Array) -> int:
    """The row with this hash. A new one's text is `scope` and a bar, if there is one, then the token."""
    slot = _slot_of(table, hash_)
    if table.slots[slot] < 0:
        end = _write(table, scope, table.sizes[TEXT])
        if len(scope):
            table.text[end] = SEPARATOR
            end += 1
        end = _write(table, text[token.prefix : token.prefix_end], end)
        end = _write(table, text[token.start : token.end], end)
        _add_row(table, slot, hash_, end)
    return int(table.slots[slot])


@kernel_step
def intern_unnamed(table: Sparse, hash_: np.uint64) -> int:
    slot = _slot_of(table, hash_)
    if table.slots[slot] < 0:
        _add_row(table, slot, hash_, table.sizes[TEXT])
    return int(table.slots[slot])


@kernel_step
def _write(table: Sparse, span: Array, end: int) -> int:
    copy_bytes(table.text, end, span, 0, len(span))
    return end + len(span)


@kernel_step
def _add_row(table: Sparse, slot: int, hash_: np.uint64, text_end: int) -> None:
    row = table.rows[table.sizes[ROWS]]
    row.hash, row.first, row.size, row.room, row.text_end = hash_, 0, 0, 0, text_end
    table.slots[slot] = table.sizes[ROWS]
    table.sizes[ROWS] += 1
    table.sizes[TEXT] = text_end


@kernel_view
def text_of_row(table: Sparse, index: int) -> Array:
    return table.text[table.rows[index - 1].text_end if index else 0 : table.rows[index].text_end]


@vector_step
def sum_of(cells: Array) -> float:
    total = 0.0
    for offset in range(len(cells)):
        total += cells[offset].count
    return total


@kernel_step
def count_in(cells: Array, column: int) -> float:
    for cell in cells:
        if cell.column == column:
            return float(cell.count)
    return 0.0


@kernel
def _append_cell(table: Sparse, index: int, column: int) -> None:
    row = table.rows[index]
    if row.size == row.room:
        first = table.sizes[CELLS]
        for offset in range(row.size):
            table.cells[first + offset] = table.cells[row.first + offset]
        row.first, row.room = first, max(2 * row.room, 1)
        table.sizes[CELLS] += row.room
    cell = table.cells[row.first + row.size]
    cell.count, cell.column = 0.0, column
    table.sizes[VOCABULARY] += row.size == 0
    table.sizes[LIVE_CELLS] += 1
    row.size += 1


@kernel_step
def _tally_recurring(table: Sparse, index: int, sign: float) -> None:
    first, total = np.uint32(table.rows[index].first), 0.0
    cells = table.cells[first : first + np.uint32(table.rows[index].size)]
    for cell in cells:
        total += cell.count
    if total > RECURRING:
        for cell in cells:
            table.recurring[np.uint64(cell.column)] += sign * cell.count


@kernel_step
def update(table: Sparse, index: int, column: int, amount: float, overwrite: bool) -> tuple[float, float]:
    """Adds to a cell or sets it, never below zero. Returns its count before and after."""
    row = table.rows[index]
    cells, offset = table.cells[np.uint32(row.first) : np.uint32(row.first + row.size)], row.size
    for place in range(len(cells)):
        if cells[place].column == column:
            offset = place
            break
    if offset == row.size:
        _append_cell(table, index, column)
    cell = table.cells[np.uint32(row.first + offset)]
    before = cell.count
    after = amount if overwrite else before + amount
    after = 0.0 if after <= ROUNDING * before else after
    if len(table.recurring):
        _tally_recurring(table, index, -1.0)
    cell.count = after
    if len(table.recurring):
        _tally_recurring(table, index, 1.0)
    if not after:
        row.size -= 1
        table.cells[row.first + offset] = table.cells[row.first + row.size]
        table.sizes[VOCABULARY] -= row.size == 0
        table.sizes[LIVE_CELLS] -= 1
    table.totals[column] += after - before
    return before, after


@kernel_step
def journal(table: Sparse, index: int, column: int, amount: float, record: int) -> tuple[float, float]:
    """Adds to a cell, and journals what that came to."""
    before, after = update(table, index, column, amount, False)
    entry = table.journal[table.sizes[JOURNAL]]
    entry.amount, entry.row, entry.column, entry.record = amount if after else -before, index, column, record
    table.sizes[JOURNAL] += 1
    return before, after


@kernel_step
def count(table: Sparse, token: Any, text: Array, column: int, amount: float, record: int) -> tuple[float, float]:
    """Learns one token, or with a negative amount takes it back. Returns its count before and after."""
    return journal(table, intern(table, token.hash, text[:0], token, text), column, amount, record)


@kernel
def merge_cells(table: Sparse, tokens: Tokens, amounts: Array, overwrite: bool, moves: Array) -> None:
    """Each move comes with its column, and gets the rest filled in."""
    for position, token in enumerate(tokens.items):
        look_ahead(table, tokens.items, position)
        move = moves[position]
        move.row = intern(table, token.hash, tokens.text[:0], token, tokens.text)
        move.before, move.after = update(table, move.row, move.column, amounts[position], overwrite)


@kernel
def take_out(table: Sparse, moves: Array) -> None:
    for move in moves:
        journal(table, move.row, move.column, -move.before, 0)


@kernel
def clear(table: Sparse, record: int) -> None:
    for index in range(table.sizes[ROWS]):
        while table.rows[index].size:
            cell = table.cells[table.rows[index].first]
            journal(table, index, cell.column, -cell.count, record)
    table.totals[:] = 0.0


@kernel
def fade(table: Sparse, factor: float) -> None:
    table.totals[:] = 0.0
    table.recurring[:] = 0.0
    for index, row in enumerate(table.rows[: table.sizes[ROWS]]):
        for cell in table.cells[row.first : row.first + row.size]:
            cell.count = max(cell.count * factor, FAINTEST)
            table.totals[cell.column] += cell.count
        if len(table.recurring):
            _tally_recurring(table, index, 1.0)


@kernel
def copy_rows(table: Sparse, indexes: Array, copy: Sparse) -> None:
    for index in indexes:
        row, first = table.rows[index], copy.sizes[CELLS]
        _add_row(copy, _slot_of(copy, row.hash), row.hash, _write(copy, text_of_row(table, index), copy.sizes[TEXT]))
        new = copy.rows[copy.sizes[ROWS] - 1]
        new.first, new.size, new.room = first, row.size, row.size
        for offset in range(row.size):
            copy.cells[first + offset] = table.cells[row.first + offset]
        copy.sizes[CELLS] += row.size


@kernel
def fill_slots(table: Sparse) -> None:
    for index in range(table.sizes[ROWS]):
        table.slots[_slot_of(table, table.rows[index].hash)] = index


@kernel
def list_cells(table: Sparse, indexes: Array, moves: Array) -> None:
    """Lists these rows' cells, each as a move from its count to zero."""
    size = 0
    for index in indexes:
        row = table.rows[index]
        for cell in table.cells[row.first : row.first + row.size]:
            move = moves[size]
            move.row, move.column, move.before, move.after = index, cell.column, cell.count, 0.0
            size += 1


@kernel
def weigh_rows(table: Sparse, salt: np.uint64, weights: Array) -> None:
    """Each row's total count, with ties broken at random but the same way whatever the rows' order."""
    for index in range(len(weights)):
        row = table.rows[index]
        total = sum_of(table.cells[row.first : row.first + row.size])
        weights[index] = total * (1 + 1e-24 * mix(row.hash ^ salt))


@kernel
def pack_rows(table: Sparse, indexes: Array, packed: Array, ends: Array) -> int:
    """Writes the rows' texts as MessagePack strings, as far as `packed` goes. Returns the bytes they need."""
    size = 0
    for number, index in enumerate(indexes):
        text = text_of_row(table, index)
        if size + STRING_HEADER + len(text) <= len(packed):
            put_string(packed, size, text)
        ends[number] = size = size + STRING_HEADER + len(text)
    return size
