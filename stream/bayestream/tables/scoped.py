"""Counts within a scope, such as a tenant or another field's value. A cell is named "scope|token"."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestream.features.names import SEPARATOR
from bayestream.kernels.jit import Array, Step, kernel, kernel_step
from bayestream.kernels.tokens import POWERS, Tokens, extend_hash
from bayestream.tables.counts import CountTable, has_room, text_needed
from bayestream.tables.labels import Labels
from bayestream.tables.sparse import JOURNAL, Sparse, intern, intern_unnamed, journal, text_of_row, update


class Scoped(NamedTuple):
    counts: Sparse
    # Each scope's total for each class. It is derived from the counts, and not stored.
    totals: Sparse
    # The scope of each record of the run, if it has one. `joined` has escaped its bars.
    scopes: Tokens


class ScopedTable(CountTable):
    def __init__(self, name: str, labels: Labels, max_cells: int) -> None:
        super().__init__(name, labels, max_cells)
        self.totals = CountTable("", labels, max_cells)

    def open_scoped(self, scopes: Tokens, tokens: Tokens) -> Scoped:
        longest = int((scopes.items["end"] - scopes.items["start"]).max(initial=0))
        return Scoped(self.open(tokens, longest + 1), self.totals.reserve(len(scopes.items), 0), scopes)

    def reopening_scoped(self, scopes: Tokens, tokens: Tokens) -> Step:
        return partial(_reopen, Scoped(self.arrays, self.totals.arrays, scopes), tokens, len(self.labels))

    def moved(self, moves: Array) -> None:
        _add_to_totals(self.arrays, self.totals.reserve(len(moves), 0), moves)

    def fade(self, factor: float) -> None:
        super().fade(factor)
        self.totals.fade(factor)


@kernel
def _reopen(table: Scoped, tokens: Tokens, width: int) -> bool:
    """For one record with one token at most."""
    table.counts.sizes[JOURNAL] = 0
    text = text_needed(tokens.items) + text_needed(table.scopes.items) + 1
    return has_room(table.counts, 1, text, width) and has_room(table.totals, 1, 0, width)


@kernel_step
def scoped_hash(scope: Any, token: Any) -> np.uint64:
    """The hash of the cell's name, from those of its parts."""
    power = np.uint64(1)
    length = token.end - token.start + token.prefix_end - token.prefix
    while length:
        step = min(length, len(POWERS) - 1)
        power, length = power * POWERS[step], length - step
    return extend_hash(scope.hash, SEPARATOR) * power + token.hash  # type: ignore[no-any-return]


@kernel
def count_scoped(table: Scoped, scope: Any, token: Any, text: Array, column: int, amount: float, record: int) -> None:
    row = intern(table.counts, scoped_hash(scope, token), table.scopes.text[scope.start : scope.end], token, text)
    before, after = journal(table.counts, row, column, amount, record)
    update(table.totals, intern_unnamed(table.totals, scope.hash), column, after - before, False)


@kernel
def _add_to_totals(counts: Sparse, totals: Sparse, moves: Array) -> None:
    for move in moves:
        scope = np.uint64(0)
        for byte in text_of_row(counts, move.row):
            if byte == SEPARATOR:
                break
            scope = extend_hash(scope, byte)
        update(totals, intern_unnamed(totals, scope), move.column, move.after - move.before, False)
