"""How every kind keeps within `[limits]` while it walks a batch."""

from collections.abc import Collection, Iterable

import numpy as np

from bayestream.kernels.jit import Array
from bayestream.records.batch import Records


def run_end(bounds: Array, start: int, stop: int, room: int) -> int:
    """A run ends with the first record that might pass the room, so that pruning comes there in any batch.

    Record i may add bounds[i + 1] - bounds[i] cells.
    """
    most = bounds[start] + room
    return stop if bounds[stop] <= most else max(start + 1, int(np.searchsorted(bounds, most, "right")))


def admit_classes(
    records: Records, classes: Collection[str], wanted: Iterable[Collection[str]], most: float, noun: str = "classes"
) -> dict[str, int]:
    """Each new class, in order, with the record that brings it. A record that would pass the most is rejected."""
    known, admitted = {"", *classes}, dict[str, int]()
    for index, names in enumerate(wanted):
        if known.issuperset(names) or index in records.problems:
            continue
        new = sorted({*names} - known)
        if len(classes) + len(admitted) + len(new) > most:
            limit = records.config.limits.classes
            records.reject(index, f"too many {noun}: limits.classes is {limit}. Is the label column right?")
        else:
            known.update(new)
            admitted |= dict.fromkeys(new, index)
    return admitted
