"""Writes a batch of JSON objects column by column, with no Python object for any record but its bytes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bayestream.jit import Array, kernel, kernel_step

# One JSON value a line. JSON itself never holds a raw line break.
_encode_lines = msgspec.json.Encoder().encode_lines
NEWLINE = ord("\n")


class Posteriors(NamedTuple):
    """For each record, the columns of its likeliest classes (-1 past the last) and their probabilities."""

    names: Sequence[str]
    columns: Array
    chances: Array

    def as_dicts(self) -> list[dict[str, float]]:
        rows = zip(self.columns.tolist(), self.chances.tolist(), strict=True)
        return [{self.names[at]: chance for at, chance in zip(*row, strict=True) if at >= 0} for row in rows]


Column = Sequence[Any] | Posteriors


class Texts(NamedTuple):
    """Text i is data[starts[i]:starts[i + 1] - 1]."""

    data: Array
    starts: Array


def as_list(column: Column) -> Sequence[Any]:
    return column.as_dicts() if isinstance(column, Posteriors) else column


def write_objects(template: Sequence[str], columns: Sequence[Column], size: int) -> list[bytes]:
    """Each record's values, set between the pieces of `template`."""
    lines = [
        _posterior_lines(column) if isinstance(column, Posteriors) else _encode_lines(column) for column in columns
    ]
    pieces = _texts("\n".join([*template, ""]).encode(), len(template))
    values = _texts(b"".join(lines), size * len(columns))
    written = np.empty(len(values.data) + size * len(pieces.data), np.uint8)
    return written[: _interleave(pieces, values, size, written) - 1].tobytes().split(b"\n")


def _posterior_lines(posteriors: Posteriors) -> Any:
    names = _texts(_encode_lines(posteriors.names), len(posteriors.names))
    chances = _texts(_encode_lines(posteriors.chances.ravel().tolist()), posteriors.chances.size)
    longest = int(np.diff(names.starts).max(initial=0))
    written = np.empty(len(chances.data) + posteriors.chances.size * longest + 3 * len(posteriors.chances), np.uint8)
    return written[: _write_posteriors(names, chances, posteriors.columns, written)].data


def _texts(lines: bytes, count: int) -> Texts:
    data, starts = np.frombuffer(lines, np.uint8), np.zeros(count + 1, np.int64)
    np.add(np.flatnonzero(data == NEWLINE), 1, out=starts[1:])
    return Texts(data, starts)


@kernel_step
def _copy(texts: Texts, index: int, written: Array, end: int, then: int) -> int:
    """Appends a text and the byte `then`. Returns the new end."""
    source = texts.data[texts.starts[index] : texts.starts[index + 1]]
    target = written[end : end + len(source)]
    for offset in range(len(source)):
        target[offset] = source[offset]
    target[-1] = then
    return end + len(source)


@kernel
def _interleave(pieces: Texts, values: Texts, size: int, written: Array) -> int:
    end, columns = 0, len(pieces.starts) - 2
    for record in range(size):
        for column in range(columns):
            end = _copy(pieces, column, written, end, 0) - 1
            end = _copy(values, column * size + record, written, end, 0) - 1
        end = _copy(pieces, columns, written, end, NEWLINE)
    return end


@kernel
def _write_posteriors(names: Texts, chances: Texts, columns: Array, written: Array) -> int:
    end, top = 0, columns.shape[1]
    for record in range(len(columns)):
        written[end] = ord("{")
        end = opened = end + 1
        for place in range(top):
            if columns[record, place] >= 0:
                end = _copy(names, columns[record, place], written, end, ord(":"))
                end = _copy(chances, record * top + place, written, end, ord(","))
        end -= end > opened
        written[end], written[end + 1] = ord("}"), NEWLINE
        end += 2
    return end
