"""Small steps over count tables that the language kernels share."""

from typing import Any, NamedTuple

import numpy as np

from bayestream.kernels.jit import Array, kernel, kernel_view
from bayestream.kernels.tokens import no_values
from bayestream.tables.counts import CountTable
from bayestream.tables.labels import Labels
from bayestream.tables.scoped import scoped_hash
from bayestream.tables.sparse import Sparse, find_known, intern, intern_unnamed, journal, update

NOTHING = no_values(0)


class Search(NamedTuple):
    """Hashes to look up together by `find_all`, which is much quicker than one by one, and where their cells are."""

    keys: Array
    known: Array
    spans: Array

    @classmethod
    def of_length(cls, keys: int) -> "Search":
        return cls(np.empty(keys, [("hash", "u8")]), np.empty((keys, 3), np.int32), np.empty((keys, 2), np.int32))


@kernel
def find_all(table: Sparse, search: Search, keys: int) -> None:
    """Looks the first `keys` hashes up. `found_cells` then gives each one's cells."""
    for key in range(keys):
        search.spans[key, 0] = search.spans[key, 1] = 0
    for number in range(find_known(table, search.keys[:keys], search.known)):
        at = np.uint32(search.known[number, 0])
        search.spans[at, 0], search.spans[at, 1] = search.known[number, 1], search.known[number, 2]


@kernel_view
def found_cells(table: Sparse, search: Search, key: int) -> Array:
    return table.cells[np.uint32(search.spans[key, 0]) : np.uint32(search.spans[key, 1])]


def opened(table: CountTable, cells: int, text_bytes: int) -> Sparse:
    """The arrays, with an empty journal and room for this much more."""
    table.open(NOTHING)
    return table.reserve(cells, text_bytes)


def derived_table(columns: Labels | int) -> CountTable:
    """Sums that follow from a stored table. Its rows have no names, and it shrinks as that table is pruned."""
    if isinstance(columns, Labels):
        return CountTable("", columns, 0)
    labels = Labels()
    for column in range(columns):
        labels.column(str(column))
    return CountTable("", labels, 0)


@kernel
def derive(table: Sparse, hash_: np.uint64, column: int, amount: float) -> None:
    if amount:
        update(table, intern_unnamed(table, hash_), column, amount, False)


@kernel
def count_pair(
    table: Sparse, first: Any, first_text: Array, second: Any, second_text: Array, column: int, record: int
) -> tuple[float, float]:
    """Counts the cell "first|second". Returns its count before and after."""
    row = intern(table, scoped_hash(first, second), first_text[first.start : first.end], second, second_text)
    return journal(table, row, column, 1.0, record)
