"""Makes workers agree on how a new class is spelled."""

from collections.abc import Iterable

from bayestream.config.names import folded
from bayestream.tables.changes import Change
from bayestream.tables.labels import code_of
from bayestream.tables.tallies import Gauges


class Spellings(Gauges):
    """Each class's name less its letter case, and the code of the spelling that was chosen.

    Of two workers that each choose another, the second's checkpoint is refused. It reloads, and follows the first.
    """

    def __init__(self) -> None:
        super().__init__("spellings")
        self._expected: dict[str, float] = {}

    def choose(self, name: str) -> None:
        self._expected.setdefault(folded(name), self.totals.get(folded(name), 0))
        self.set(folded(name), code_of(name))

    def drain(self) -> Iterable[Change]:
        expected, self._expected = self._expected, {}
        return [
            Change(self.name, "swap", change.cells, [*change.values, *map(expected.__getitem__, change.cells)])
            for change in super().drain()
        ]

    def merge(self, part: str, change: Change) -> None:
        self.totals.update(zip(change.cells, change.values, strict=False))

    def dump(self) -> Iterable[Change]:
        return []
