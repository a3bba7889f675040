"""Records kept in a temporary file, to be read again in any order."""

import pickle
from array import array
from tempfile import TemporaryFile
from typing import Any


class Spool:
    def __init__(self) -> None:
        self._file, self._ends = TemporaryFile(), array("q", [0])  # noqa: SIM115 (see `close`)
        self._is_at_end = True

    @property
    def size(self) -> int:
        """In bytes."""
        return self._ends[-1]

    def append(self, record: tuple[Any, ...]) -> None:
        if not self._is_at_end:
            self._file.seek(self.size)
            self._is_at_end = True
        self._ends.append(self.size + self._file.write(pickle.dumps(tuple(record))))

    def __getitem__(self, number: int) -> Any:
        self._file.seek(self._ends[number])
        self._is_at_end = False
        return pickle.loads(self._file.read(self._ends[number + 1] - self._ends[number]))

    def close(self) -> None:
        self._file.close()
