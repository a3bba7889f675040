"""A model's classes."""

import zlib
from bisect import bisect

import numpy as np

from bayestream.kernels.jit import Array


class Labels:
    """Gives each class a column, the same in all of a model's tables, and a code, the same in all workers."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.columns: dict[str, int] = {}
        self.alphabetical = np.empty(0, np.int64)
        # Ends in a zero, which is what column -1 picks.
        self.codes = np.zeros(1, np.uint32)

    def __len__(self) -> int:
        return len(self.names)

    def column(self, name: str) -> int:
        if name not in self.columns:
            place = bisect(self.alphabetical, name, key=self.names.__getitem__)
            self.alphabetical = np.insert(self.alphabetical, place, len(self.names))
            self.columns[name] = len(self.names)
            self.names.append(name)
            self.codes = np.insert(self.codes, -1, code_of(name))
        return self.columns[name]

    def with_codes(self, codes: Array, mask: int = 0xFFFFFFFF) -> Array:
        """The columns, or -1 for a code that is zero or of no class. Only the bits of `mask` are compared."""
        columns = dict(zip((self.codes & mask).tolist(), range(len(self.names)), strict=False))
        return np.array([columns.get(code, -1) for code in codes.tolist()], np.int64)


def code_of(label: str) -> int:
    return zlib.crc32(label.encode()) or 1


def one_column() -> Labels:
    """For a table that is not by class, and so is a single hash."""
    labels = Labels()
    labels.column("")
    return labels
