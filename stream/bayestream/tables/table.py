"""Tables of mergeable statistics: what the store moves."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from bayestream.kernels.jit import Array
from bayestream.tables.changes import Change


class Table(ABC):
    """Holds what Redis holds plus this worker's unsaved changes.

    In Redis it is the hash `name`, or one hash `name:part` for each part, such as a class.
    """

    name: str
    # Whether a half-life applies to it.
    fades = False

    @property
    @abstractmethod
    def unsaved(self) -> int:
        """How many cells `drain` would return."""

    @abstractmethod
    def drain(self) -> Iterable[Change]:
        """Hands over the unsaved changes."""

    @abstractmethod
    def merge(self, part: str, change: Change) -> None:
        """Takes in what was loaded (merge "set") or what another worker saved."""

    def merge_alike(self, parts: Sequence[tuple[str, Change]]) -> None:
        """Several changes with the same `merge`."""
        for part, change in parts:
            self.merge(part, change)

    @abstractmethod
    def dump(self) -> Iterable[Change]:
        """Everything, as changes that would fill an empty table."""

    def fade(self, factor: float) -> None:
        raise NotImplementedError


def widen(array: Array, width: int, fill: float = 0.0) -> Array:
    """The array, with its last axis at least `width` long."""
    if array.shape[-1] >= width:
        return array
    wider = np.full((*array.shape[:-1], width), fill, array.dtype)
    wider[..., : array.shape[-1]] = array
    return wider
