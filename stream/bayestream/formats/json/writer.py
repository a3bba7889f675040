"""Writes a batch of JSON objects column by column, with no Python object for any record but its bytes."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from bayestream.kernels.framing import BYTES, LIST, LONG_HEADER
from bayestream.kernels.intrinsics import copy_bytes
from bayestream.kernels.jit import Array, kernel
from bayestream.kernels.packing import put_header
from bayestream.records.answers import Choices, Column, Posteriors

# One JSON value a line. JSON itself never holds a raw line break.
_encode_lines = msgspec.json.Encoder().encode_lines
_unpack = msgspec.msgpack.Decoder(list[bytes]).decode
NEWLINE = ord("\n")


def write_objects(template: Sequence[str], columns: Sequence[Column], size: int) -> list[bytes]:
    """Each record's values, set between the pieces of `template`. `crime` takes 1.9 times as long one by one."""
    draft = _Draft(size)
    for piece, column in zip(template, columns, strict=False):
        if isinstance(column, Posteriors):
            draft.add_text(piece + "{")
            draft.add_pairs(column)
            draft.add_text("}")
        else:
            draft.add_text(piece)
            draft.add_values(column)
    draft.add_text(template[-1])
    return draft.finish()


class _Draft:
    """Numbered lines of JSON, and for each place in a message the line that each record puts there."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.lines = [b"\n"]
        self.count = 1
        # Line 0 is empty.
        self.places: list[Array | int] = []

    def add_text(self, text: str) -> None:
        self.places.append(self._number(text.encode() + b"\n", 1))

    def add_values(self, column: Sequence[Any]) -> None:
        values, indexes = column if isinstance(column, Choices) else (column, np.arange(self.size))
        assert indexes.max(initial=-1) < len(values)
        # As in a list, -1 is the last.
        indexes = np.where(indexes < 0, len(values) - 1, indexes)
        self.places.append(self._number(_encode_lines(values), len(values)) + indexes)

    def add_pairs(self, posteriors: Posteriors) -> None:
        width, columns = len(posteriors.names), posteriors.columns.T
        keys = _encode_lines(posteriors.names).replace(b"\n", b":\n")
        names = self._number(keys + b"".join([b"," + key for key in keys.splitlines(True)]), 2 * width) + columns
        names[1:] += width
        chances = self._number(_encode_lines(posteriors.chances.T.ravel().tolist()), columns.size)
        pairs = np.stack([names, np.arange(chances, self.count).reshape(columns.shape)], axis=1)
        self.places += list((pairs * (columns[:, None] >= 0)).reshape(-1, self.size))

    def finish(self) -> list[bytes]:
        data, starts = np.frombuffer(b"".join(self.lines), np.uint8), np.zeros(self.count + 1, np.int64)
        np.add(np.flatnonzero(data == NEWLINE), 1, out=starts[1:])
        places = np.empty((len(self.places), self.size), np.uint32)
        for row, lines in zip(places, self.places, strict=True):
            row[:] = lines
        packed = np.empty(LONG_HEADER * (self.size + 1) + _total_length(starts, places.ravel()), np.uint8)
        _pack(data, starts, places, packed)
        return _unpack(packed.data)

    def _number(self, lines: bytes, count: int) -> int:
        self.lines.append(lines)
        self.count += count
        return self.count - count


@kernel
def _total_length(starts: Array, lines: Array) -> int:
    total = 0
    for line in lines:
        total += starts[line + np.uint32(1)] - starts[line] - 1
    return total


@kernel
def _pack(data: Array, starts: Array, places: Array, packed: Array) -> None:
    """As a MessagePack list, which is the quickest way to get many bytes objects out of one buffer."""
    put_header(packed, 0, LIST, places.shape[1])
    end = LONG_HEADER
    for record in range(places.shape[1]):
        header, end = end, end + LONG_HEADER
        for line in places[:, record]:
            length = starts[line + np.uint32(1)] - starts[line] - 1
            copy_bytes(packed, end, data, starts[line], length)
            end += length
        put_header(packed, header, BYTES, end - header - LONG_HEADER)
