"""A categorical field's value in one record, as `Categories` gives it for a batch."""

import math
from bisect import bisect
from collections.abc import Callable
from datetime import datetime
from operator import attrgetter
from typing import Any

from bayestream.config import Input
from bayestream.config.names import name_of
from bayestream.features.categories import NUDGE, WEEKDAYS, Categories, Names
from bayestream.features.secrets import concealed
from bayestream.records.columns import escape_part
from bayestream.records.moments import dated, moment_of
from bayestream.records.numbers import number_of

PARTS: dict[str, Callable[[datetime], object]] = {
    **{part: attrgetter(part) for part in ("minute", "hour", "day", "month", "year")},
    "time": lambda at: f"{at.hour:02}:{at.minute:02}",
    "weekday": lambda at: WEEKDAYS[at.weekday() - 3],
    "date": datetime.date,
}
# From the record's columns to the name, which is empty if it is missing. It may raise RecordError.
Namer = Callable[["OneRecord"], str]


class OneRecord(dict[str, Any]):
    """Its columns' values. Fields that read a column in the same way share the work."""

    def __init__(self, settings: Input) -> None:
        self.settings, self.moments = settings, dict[str, datetime | None]()

    def moment(self, column: str) -> datetime | None:
        """A time of day alone is left to a batch."""
        if column not in self.moments:
            self.moments[column] = dated(moment_of(self[column], self.settings))
        return self.moments[column]


def namer_of(categories: Categories) -> Namer | None:
    """None for the rarer kinds of field."""
    field, choices = categories.field, categories.choices or []
    column, *others = field.columns
    if field.cell:
        return _cell_namer(categories, field.cell) if others else None
    if field.date_format or (others and (choices or field.part)):
        return None
    if field.part:
        part = PARTS[field.part]
        return lambda record: str(part(at)) if (at := record.moment(column)) else ""
    if edges := field.bins:
        return lambda record: "" if math.isnan(own := number_of(record[column])) else choices[bisect(edges, own)]
    if field.contains is not None:
        wanted = field.contains.lower()
        return lambda record: choices[wanted in name.lower()] if (name := name_of(record[column])) else ""
    shapes = Names(lambda name: concealed([name])[0])
    if not others:
        return lambda record: shapes[name_of(record[column])]
    return lambda record: joined([shapes[name_of(record[own])] for own in field.columns])


def joined(names: list[str]) -> str:
    return "|".join(map(escape_part, names)) if all(names) else ""


def _cell_namer(categories: Categories, width: float) -> Namer:
    (east, north), placeholders = categories.field.columns, categories.field.placeholders

    def name(record: OneRecord) -> str:
        x, y = number_of(record[east]), number_of(record[north])
        if x in placeholders or y in placeholders or not math.isfinite(x / width + y / width):
            return ""
        return categories.cells[complex((x / width + NUDGE) // 1, (y / width + NUDGE) // 1)]

    return name
