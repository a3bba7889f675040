"""A running posterior for each sequence, kept as sums of log evidence so that it never sticks at 0 or 1."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from bayestream.config import Config
from bayestream.kernels.jit import Array, kernel
from bayestream.models.posteriors import softmax
from bayestream.records.batch import Records
from bayestream.tables.changes import Change
from bayestream.tables.labels import Labels
from bayestream.tables.table import Table
from bayestream.tables.tallies import RemovableGauges

DEFAULT_SEQUENCE = "default"
# What a key costs Redis, in cells.
KEY_CELLS = 12
DROPPED_AT_ONCE = 200
SUM, UNSAVED, PRIOR = range(3)


class Running(Table):
    name = "evidence"

    def __init__(self, config: Config, labels: Labels) -> None:
        self.config = config
        self.labels = labels
        # When each live sequence last moved.
        self.last_seen = RemovableGauges("sequences")
        self.rows: dict[str, int] = {}
        self._free_rows: list[int] = []
        self._state = np.zeros((0, 3, 0))
        self._moved: dict[str, None] = {}
        self._dropped: list[str] = []
        self._next_sweep = 0.0

    @property
    def cells_each(self) -> int:
        return 2 * (len(self.labels) + KEY_CELLS)

    def sequences(self, records: Records) -> list[str]:
        column = self.config.input.sequence
        names = records.names(column) if column else [""] * records.size
        return [name or DEFAULT_SEQUENCE for name in names]

    def advance(self, sequences: list[str], priors: Array, evidence: Array, moves: Array, force: bool) -> Array:
        """Each record's running posterior. Where `moves`, its evidence stays with its sequence.

        Evidence that leaves nothing possible gives zeros and does not stay, unless `force`.
        """
        rows = [
            self._row(name) if kept else self.rows.get(name, -1)
            for name, kept in zip(sequences, moves.tolist(), strict=True)
        ]
        posteriors, moved = np.empty(evidence.shape), moves.copy()
        _advance(self._wide_state(), np.array(rows), priors, evidence, moved, force, posteriors)
        now = int(time.time())
        for name in dict.fromkeys(np.array(sequences, object)[moved].tolist()):
            self._moved[name] = None
            self.last_seen.set(name, now)
        for record in np.flatnonzero(moves & ~moved).tolist():
            if sequences[record] not in self.last_seen.totals:
                self._free(sequences[record])
        return posteriors

    def sweep(self, saving: bool) -> Iterator[None]:
        """Drops idle sequences, and the stalest beyond the limit. Yields wherever a checkpoint may end."""
        seen, now = self.last_seen.totals, time.time()
        excess = len(seen) - self.config.limits.sequences
        if excess <= 0 and now < self._next_sweep:
            return
        lifetime = self.config.limits.sequence_days * 86_400
        self._next_sweep = now + min(60.0, lifetime)
        idle = sum(moment < now - lifetime for moment in seen.values())
        doomed = max(idle, excess + len(seen) // 20 if excess > 0 else 0)
        yield from self.drop(sorted(seen, key=seen.__getitem__)[:doomed] if doomed else (), saving)

    def drop(self, sequences: Iterable[str], saving: bool) -> Iterator[None]:
        """Yields wherever a checkpoint may end."""
        rest = iter(sequences)
        while names := list(islice(rest, DROPPED_AT_ONCE)):
            for name in names:
                self._free(name)
                self.last_seen.remove(name)
            self._dropped += names
            if not saving:
                self._dropped.clear()
                self.last_seen.removed.clear()
            yield

    @property
    def unsaved(self) -> int:
        return len(self._moved) * self.cells_each + len(self._dropped) * KEY_CELLS

    def drain(self) -> Iterable[Change]:
        changes = [Change(f"{table}:{name}", "drop") for name in self._dropped for table in (self.name, "posterior")]
        state, labels = self._wide_state(), [*self.labels.names]
        for name in self._moved:
            own = state[self.rows[name], :, : len(labels)]
            changes.append(Change(f"{self.name}:{name}", "sum", labels, own[UNSAVED].tolist()))
            changes.append(Change(f"posterior:{name}", "softmax", labels, own[PRIOR].tolist()))
            own[UNSAVED] = 0
        self._moved, self._dropped = {}, []
        return changes

    def merge(self, part: str, change: Change) -> None:
        if change.merge == "drop" and part not in self._moved:
            self._free(part)
            return
        columns, row = [self.labels.column(cell) for cell in change.cells], self._row(part)
        own = self._wide_state()[row]
        if change.merge == "drop":
            own[SUM] = own[UNSAVED]
        else:
            own[SUM, columns] = np.add(change.values, 0 if change.overwrites else own[SUM, columns])

    def dump(self) -> Iterator[Change]:
        for name, row in self.rows.items():
            yield Change(
                f"{self.name}:{name}",
                "set",
                [*self.labels.names],
                self._wide_state()[row, SUM, : len(self.labels)].tolist(),
            )

    def _row(self, name: str) -> int:
        if name not in self.rows:
            self.rows[name] = self._free_rows.pop() if self._free_rows else len(self.rows)
        return self.rows[name]

    def _free(self, name: str) -> None:
        if name in self.rows:
            row = self.rows[name]
            self._wide_state()[row] = 0
            self._free_rows.append(self.rows.pop(name))
            self._moved.pop(name, None)

    def _wide_state(self) -> Array:
        rows, _, width = self._state.shape
        needed = len(self.rows) + len(self._free_rows)
        if needed > rows or len(self.labels) > width:
            larger = np.zeros(
                (
                    2 * needed if needed > rows else rows,
                    3,
                    len(self.labels) * 9 // 8 if len(self.labels) > width else width,
                )
            )
            # A class added since a sequence last moved had no part in its posterior.
            larger[:, PRIOR] = -np.inf
            larger[:rows, :, :width] = self._state
            self._state = larger
        return self._state


@kernel
def _advance(
    state: Array, rows: Array, priors: Array, evidence: Array, moves: Array, force: bool, posteriors: Array
) -> None:
    for record, row in enumerate(rows):
        posterior = posteriors[record]
        for column in range(len(posterior)):
            so_far = state[row, SUM, column] if row >= 0 else 0.0
            posterior[column] = priors[record, column] + so_far + evidence[record, column]
        moves[record] &= softmax(posterior) or force
        for column in range(len(posterior) if moves[record] else 0):
            state[row, SUM, column] += evidence[record, column]
            state[row, UNSAVED, column] += evidence[record, column]
            state[row, PRIOR, column] = priors[record, column]
