"""The tokens or values that say most for each class."""

import numpy as np

from bayestream.kernels.jit import Array, kernel
from bayestream.tables.counts import CountTable
from bayestream.tables.sparse import ROWS, Sparse, sum_of

# Pseudo-counts, so that a token seen once or twice does not top the list.
DOUBT = 10.0


def most_informative(table: CountTable, most: int) -> dict[str, list[dict[str, float | str]]]:
    """`lift` is the log of how much likelier the token makes the class than it is overall."""
    shape = len(table.arrays.totals), most
    rows, lifts, counts = np.full(shape, -1, np.int32), np.zeros(shape), np.zeros(shape)
    _rank(table.arrays, rows, lifts, counts)
    informative = {}
    for label, own_rows, own_lifts, own_counts in zip(table.labels.names, rows, lifts, counts, strict=False):
        found = zip(
            table.texts_of(own_rows[own_rows >= 0]),
            np.log(own_lifts[own_rows >= 0]).tolist(),
            own_counts.tolist(),
            strict=False,
        )
        informative[label] = [{"token": token, "lift": lift, "count": count} for token, lift, count in found]
    return informative


@kernel
def _rank(table: Sparse, rows: Array, lifts: Array, counts: Array) -> None:
    everything = table.totals.sum()
    for index in range(table.sizes[ROWS]):
        cells = table.cells[table.rows[index].first : table.rows[index].first + table.rows[index].size]
        seen = sum_of(cells)
        for cell in cells:
            column, share = cell.column, table.totals[cell.column] / everything
            lift, place = (cell.count + DOUBT * share) / (seen + DOUBT) / share, rows.shape[1] - 1
            if lift > max(lifts[column, place], 1.0) and cell.count >= min(3, table.totals[column] / 100):
                while place and lift > lifts[column, place - 1]:
                    rows[column, place], lifts[column, place] = (rows[column, place - 1], lifts[column, place - 1])
                    counts[column, place] = counts[column, place - 1]
                    place -= 1
                rows[column, place], lifts[column, place], counts[column, place] = index, lift, cell.count
