"""A field's one value for each record: a column as it is, or a part of a date, a bin or a map cell."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np

from bayestream.config import Field
from bayestream.columns import join_columns
from bayestream.records import Records
from bayestream.values import text_of

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
NUMERALS = [str(number) for number in range(60)]
CLOCK = [[f"{hour:02}:{minute:02}" for minute in range(60)] for hour in range(24)]
REMEMBERED_NAMES = 100_000

Moments = list[datetime | None]


class Names(dict[Any, str]):
    """Spells each value once. Looking a name up is several times quicker than making it."""

    def __init__(self, spell: Callable[[Any], str]) -> None:
        self.spell = spell

    def __missing__(self, value: Any) -> str:
        if len(self) >= REMEMBERED_NAMES:
            self.clear()
        self[value] = name = self.spell(value)
        return name


YEARS = Names(str)
PARTS: dict[str, Callable[[Moments], list[str]]] = {
    "minute": lambda moments: [NUMERALS[at.minute] if at else "" for at in moments],
    "hour": lambda moments: [NUMERALS[at.hour] if at else "" for at in moments],
    "time": lambda moments: [CLOCK[at.hour][at.minute] if at else "" for at in moments],
    "weekday": lambda moments: [WEEKDAYS[at.weekday()] if at else "" for at in moments],
    "day": lambda moments: [NUMERALS[at.day] if at else "" for at in moments],
    "month": lambda moments: [NUMERALS[at.month] if at else "" for at in moments],
    "year": lambda moments: [YEARS[at.year] if at else "" for at in moments],
    "date": lambda moments: [at.date().isoformat() if at else "" for at in moments],
}


class Categories:
    def __init__(self, field: Field) -> None:
        self.field = field
        self.cells = Names(self._spell_cell)
        edges = [text_of(edge) for edge in field.bins or [0]]
        self.bins = [f"<{edges[0]}", *(f"{low}..{high}" for low, high in pairwise(edges)), f">={edges[-1]}", ""]

    def __call__(self, records: Records) -> list[str]:
        """A value of several columns is missing if any of them is."""
        field = self.field
        if field.cell:
            return self._cells(records, field.cell)
        return join_columns([self._column(records, column) for column in field.columns])

    def _column(self, records: Records, column: str) -> list[str]:
        field = self.field
        if field.part:
            return PARTS[field.part](records.moments(column))
        if field.bins:
            numbers = records.numbers(column)
            positions = np.where(np.isnan(numbers), -1, np.searchsorted(field.bins, numbers, "right"))
            return [self.bins[position] for position in positions.tolist()]
        if field.contains is not None:
            wanted = field.contains.lower()
            return [name and ("yes" if wanted in name.lower() else "no") for name in records.names(column)]
        return records.names(column)

    def _cells(self, records: Records, width: float) -> list[str]:
        # The nudge keeps 0.3 out of the cell below, where 0.3 / 0.1 = 2.9999999999999996 would put it.
        steps = [np.floor(records.numbers(column) / width + 1e-9) for column in self.field.columns]
        corners = zip(*(np.nan_to_num(axis, nan=np.inf).tolist() for axis in steps), strict=True)
        return list(map(self.cells.__getitem__, corners))

    def _spell_cell(self, steps: tuple[float, ...]) -> str:
        if np.inf in steps:
            return ""
        width = Decimal(text_of(self.field.cell))
        return "|".join([str(int(step) * width) for step in steps])
