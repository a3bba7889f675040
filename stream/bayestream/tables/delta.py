"""What a count table has gained and lost since its last checkpoint, summed by cell."""

import numpy as np

from bayestream.kernels.jit import Array, kernel
from bayestream.kernels.tokens import first_slot
from bayestream.tables.sparse import JOURNAL_ENTRY, slots_for


class Delta:
    def __init__(self) -> None:
        self._entries, self._slots, self._used = np.empty(0, JOURNAL_ENTRY), slots_for(0), 0
        # The cells that have not come back to zero.
        self.cells = 0

    def add(self, journal: Array) -> None:
        if self._used + len(journal) > len(self._entries):
            room, earlier = 2 * (self.cells + len(journal)), self.take()
            self._entries, self._slots = np.empty(room, JOURNAL_ENTRY), slots_for(room)
            self.add(earlier)
        self._used, more = _gather(journal, self._slots, self._entries, self._used)
        self.cells += more

    def entries(self) -> Array:
        """A copy."""
        used = self._entries[: self._used]
        return used.compress(used["amount"] != 0)

    def take(self) -> Array:
        entries, self._used, self.cells = self.entries(), 0, 0
        self._slots.fill(-1)
        return entries

    def fade(self, factor: float) -> None:
        self._entries["amount"][: self._used] *= factor


@kernel
def _gather(journal: Array, slots: Array, delta: Array, size: int) -> tuple[int, int]:
    """Sums journal entries into `delta`, one entry a cell. Returns its new size, and how many more are not zero."""
    more = 0
    for entry in journal:
        slot = first_slot(np.uint64(entry.row) << np.uint64(16) ^ np.uint64(entry.column), len(slots))
        while slots[slot] >= 0:
            other = delta[slots[slot]]
            if other.row == entry.row and other.column == entry.column:
                more -= other.amount != 0
                other.amount += entry.amount
                more += other.amount != 0
                break
            slot = (slot + 1) & (len(slots) - 1)
        else:
            slots[slot], delta[size] = size, entry
            size, more = size + 1, more + (entry.amount != 0)
    return size, more
