"""The columns of a batch of answers, which need no Python object for each record."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bayestream.kernels.jit import Array


class Choices(NamedTuple):
    """For each record, the index of its value among a few."""

    values: Sequence[Any]
    indexes: Array

    def tolist(self) -> list[Any]:
        return list(map(self.values.__getitem__, self.indexes.tolist()))


class Posteriors(NamedTuple):
    """For each record, the columns of its likeliest classes (-1 past the last) and their probabilities."""

    names: Sequence[str]
    columns: Array
    chances: Array

    def tolist(self) -> list[dict[str, float]]:
        rows = zip(self.columns.tolist(), self.chances.tolist(), strict=True)
        return [{self.names[at]: chance for at, chance in zip(*row, strict=True) if at >= 0} for row in rows]


Column = Sequence[Any] | Choices | Posteriors


def values_of(column: Column) -> Sequence[Any]:
    return column.tolist() if isinstance(column, Choices | Posteriors) else column
