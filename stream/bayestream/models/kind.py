"""What the engine needs from a kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from bayestream import limits
from bayestream.config import Config
from bayestream.kernels.jit import Array
from bayestream.models.scorecard import Scorecard, Watcher
from bayestream.records.answers import Column
from bayestream.records.batch import Records
from bayestream.records.erasures import Erasure
from bayestream.tables.changes import Change
from bayestream.tables.counts import CountTable
from bayestream.tables.labels import Labels
from bayestream.tables.table import Table


@dataclass(frozen=True)
class Role:
    """What one copy of a model is for. It is fixed when the copy is built."""

    # Whether anything will drain the tables.
    saves: bool = False
    # Whether anything will read the scorecard or the ledger.
    keeps_score: bool = True
    # The partitions of the events topic that it learns from.
    partitions: frozenset[int] = frozenset([0])
    watcher: Watcher | None = None
    # The model whose output topics it publishes to after a promotion.
    in_place_of: str | None = None
    erasures: Sequence[Erasure] = ()

    @property
    def leads(self) -> bool:
        """What must happen once for the model, such as pruning, falls to the owner of partition 0."""
        return 0 in self.partitions


@dataclass(frozen=True)
class Mode:
    """What to do with one stretch of records."""

    learn: bool = True
    # False when no one will read the predictions, which saves spelling them out.
    answer: bool = True
    # These records were accepted when they were published, so no limit may refuse them now.
    accepted: bool = False
    # Also say how each piece of evidence moved the posterior.
    explain: bool = False
    # In place of output.reasons.
    reasons: int = 0


@dataclass
class Answers:
    """For the records from `start` up to `stop`. The entries of rejected records mean nothing."""

    start: int
    stop: int
    # A key of the published message -> its value for each record.
    columns: dict[str, Column] = field(default_factory=dict)


class Kind(ABC):
    def __init__(self, config: Config, role: Role) -> None:
        self.config = config
        self.role = role
        self.labels = Labels()
        self.scorecard = Scorecard(self.labels, role.watcher)
        self.tables: dict[str, Table] = {}
        self.count_tables: list[CountTable] = []
        self.keep(*self.scorecard.tables)

    def keep(self, *tables: Table) -> None:
        self.tables |= {table.name: table for table in tables}
        self.count_tables += [table for table in tables if isinstance(table, CountTable)]

    @abstractmethod
    def score_and_learn(self, records: Records, mode: Mode) -> Iterator[Answers]:
        """Scores each record and then learns it, with the same result however the stream is batched.

        At each yield the tables' unsaved changes are exactly those of the records answered so far.
        """

    def examples(self) -> list[dict[str, Any]]:
        """Four records at most, that between them reach each kernel."""
        settings = self.config.input
        labels = [*(settings.labels or "ab")][:2]
        return [dict.fromkeys(self.config.feature_columns, "1") | {settings.label: label} for label in labels] + [
            dict.fromkeys(self.config.feature_columns) | {settings.label: label} for label in labels
        ]

    def forget_offsets(self, partition: int, first: int) -> None:  # noqa: B027
        """Kafka has lost the partition's records from this offset on."""

    def tidy(self) -> Iterator[None]:
        """Keeps the model within its bounds. Yields wherever a checkpoint may end."""
        for table in self.count_tables:
            if self.role.leads and table.cells > table.max_cells:
                before = table.cells
                for _ in table.prune(self.role.saves):
                    self.scorecard.metrics.add("pruned", before - (before := table.cells))
                    yield
                self.scorecard.metrics.add("pruned", before - table.cells)
            elif not self.role.leads and table.is_cleared and table.unsaved > table.max_cells:
                table.clear_unsaved()

    @property
    def emptied_classes(self) -> int:
        return 0

    @property
    def unsaved(self) -> int:
        return sum([table.unsaved for table in self.tables.values()])

    @property
    def room(self) -> int:
        """In the open checkpoint."""
        return limits.CHECKPOINT_CELLS - self.unsaved

    def drain(self) -> list[Change]:
        return [change for table in self.tables.values() for change in self.stamp(table, table.drain())]

    def dump(self) -> list[Change]:
        return [change for table in self.tables.values() for change in self.stamp(table, table.dump())]

    def stamp(self, table: Table, changes: Iterable[Change]) -> Iterable[Change]:
        return changes

    def merge(self, *changes: Change) -> None:
        """A change to a table that this model does not read, such as a derived one, is passed over."""
        found = [(*place, change) for change in changes if (place := self.find_table(change.table))]
        for (table, _, _), alike in groupby(found, lambda own: (own[0], own[2].merge, own[2].as_of)):
            table.merge_alike([(part, self.bring_to_now(change)) for _, part, change in alike])

    def bring_to_now(self, change: Change) -> Change:
        return change

    def find_table(self, stored_name: str) -> tuple[Table, str] | None:
        """The table that a key in Redis belongs to, and which part of it that is."""
        head, _, rest = stored_name.partition(":")
        field_name, _, part = rest.partition(":")
        if f"{head}:{field_name}" in self.tables:
            return self.tables[f"{head}:{field_name}"], part
        return (self.tables[head], rest) if head in self.tables else None

    def pieces(self, start: int, stop: int, cells_each: Array | float = 0.0) -> Iterator[tuple[int, int]]:
        """Cuts records that the count tables have learned into pieces that each fit the open checkpoint.

        `cells_each` is what a record may add to the other tables.
        """
        if not self.role.saves:
            yield start, stop
            return
        others = np.broadcast_to(cells_each, stop - start)
        if sum([len(table.journal) for table in self.count_tables]) + others.sum() <= self.room:
            self._settle()
            yield start, stop
            return
        counted = sum(
            np.bincount(table.journal["record"] - start, minlength=len(others)) for table in self.count_tables
        )
        most, added, first, end = np.append(0, (counted + others).cumsum()), np.append(0, others.cumsum()), 0, 0
        # Many records touch the same cells, so after the most that is sure to fit there is often room for more.
        while end < len(others):
            room = self.room - (added[end] - added[first])
            fitting = int(np.searchsorted(most, most[end] + room, "right")) - 1
            if end > first and (fitting <= end or limits.CHECKPOINT_CELLS - room >= limits.FULL_CHECKPOINT_CELLS):
                yield start + first, start + end
                first = end
            else:
                end = max(end + 1, fitting)
                self._settle(start + end)
        yield start + first, stop

    def _settle(self, stop: int | None = None) -> None:
        for table in self.count_tables:
            table.settle(stop)
