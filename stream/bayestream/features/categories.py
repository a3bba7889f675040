"""A field's one value for each record: a column as it is, or a part of a date, a bin or a map cell."""

from collections.abc import Callable
from decimal import Decimal
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from bayestream.config import Field
from bayestream.config.names import text_of
from bayestream.features.names import containing, joined
from bayestream.features.secrets import concealed
from bayestream.kernels.jit import Array
from bayestream.kernels.tokens import Tokens, bounds_of, whole_values
from bayestream.records.batch import Records

WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")
REMEMBERED_NAMES = 100_000
# It keeps 0.3 out of the cell below, where 0.3 / 0.1 = 2.9999999999999996 would put it.
NUDGE = 1e-9


def _since_epoch(moments: Array, unit: str) -> Array:
    return moments.astype(f"datetime64[{unit}]").astype(np.int64)


# A part of a date -> its number for each moment, how to name that, and how many there are if they repeat.
PARTS: dict[str, tuple[Callable[[Array], Array], Callable[[int], str], int | None]] = {
    "minute": (lambda at: at.view(np.int64) // 60, str, 60),
    "hour": (lambda at: at.view(np.int64) // 3600, str, 24),
    "time": (lambda at: at.view(np.int64) // 60, lambda minutes: f"{minutes // 60:02}:{minutes % 60:02}", 1440),
    "weekday": (lambda at: at.view(np.int64) // 86_400, WEEKDAYS.__getitem__, 7),
    "day": (
        lambda at: _since_epoch(at, "D") - _since_epoch(at.astype("datetime64[M]"), "D"),
        lambda days: str(days + 1),
        31,
    ),
    "month": (lambda at: _since_epoch(at, "M"), lambda months: str(months + 1), 12),
    "year": (lambda at: _since_epoch(at, "Y"), lambda years: str(1970 + years), None),
    "date": (lambda at: _since_epoch(at, "D"), lambda days: str(np.datetime64(days, "D")), None),
}


class Names(dict[Any, str]):
    """Names each value once. A stream of map cells takes 2.3 times as long without it."""

    def __init__(self, name_for: Callable[[Any], str]) -> None:
        self.name_for = name_for

    def __missing__(self, value: Any) -> str:
        if len(self) >= REMEMBERED_NAMES:
            self.clear()
        self[value] = name = self.name_for(value)
        return name


class Categories:
    def __init__(self, field: Field) -> None:
        self.field = field
        self.cells = Names(self._name_cell)
        # Every value, where they are few and known. Records then need only a number for theirs.
        self.choices: list[str] | None = None
        if field.bins:
            edges = [text_of(edge) for edge in field.bins]
            self.choices = [f"<{edges[0]}", *(f"{low}..{high}" for low, high in pairwise(edges)), f">={edges[-1]}"]
        elif field.contains is not None:
            self.choices = ["no", "yes"]
        elif field.part and (count := PARTS[field.part][2]):
            self.choices = list(map(PARTS[field.part][1], range(count)))
        self._reading = repr(
            (field.columns, field.part, field.date_format, field.bins, field.cell, field.placeholders, field.contains)
        )
        self._choice_tokens = cache(lambda: whole_values(self.choices or ()))

    def __call__(self, records: Records) -> Tokens:
        """A value of several columns is missing if any of them is."""
        return records.once(self._reading, lambda: self._read(records))

    def _read(self, records: Records) -> Tokens:
        if self.field.cell:
            return whole_values(self._cells(records, self.field.cell))
        if self.field.date_format:
            return self._part(records, self.field.columns)
        columns = [self._column(records, column) for column in self.field.columns]
        return columns[0] if len(columns) == 1 else joined(*columns)

    def _column(self, records: Records, column: str) -> Tokens:
        field = self.field
        if field.contains is not None:
            names, wanted = records.tokens(column), field.contains.lower()
            lowered = names if wanted == wanted.upper() else whole_values(list(map(str.lower, records.names(column))))
            return self._chosen(containing(lowered, wanted), names.bounds)
        if field.bins:
            numbers = records.numbers(column)
            is_present = ~np.isnan(numbers)
            return self._chosen(np.searchsorted(field.bins, numbers[is_present], "right"), bounds_of(is_present))
        if not field.part:
            # A tenant's name is kept as it is, since two tenants must not become one.
            is_tenant = column == records.config.input.tenant
            return (
                records.tokens(column)
                if is_tenant
                else records.once(("concealed", column), lambda: whole_values(concealed(records.names(column))))
            )
        return self._part(records, [column])

    def _part(self, records: Records, columns: list[str]) -> Tokens:
        part = self.field.part or ""
        moments = records.moments(columns, self.field.date_format, part not in ("minute", "hour", "time"))
        number, name_for, count = PARTS[part]
        is_present = ~np.isnat(moments)
        numbers = number(moments[is_present])
        if count:
            return self._chosen(numbers % count, bounds_of(is_present))
        names = whole_values(list(map(Names(name_for).__getitem__, numbers.tolist())))
        return names._replace(bounds=bounds_of(is_present))

    def _chosen(self, numbers: Array, bounds: Array) -> Tokens:
        choices = self._choice_tokens()
        return Tokens(choices.text, choices.items.take(numbers), bounds)

    def _cells(self, records: Records, width: float) -> list[str]:
        columns = self.field.columns
        points = np.column_stack([*map(records.numbers, columns)]) if len(columns) == 2 else records.points(columns[0])
        with np.errstate(over="ignore"):
            corners = np.floor(points / width + NUDGE)
        is_missing = np.isnan(corners[:, 1]) | ~np.isfinite(corners[:, 0])
        if self.field.placeholders:
            is_missing |= np.isin(points, self.field.placeholders).any(axis=1)
        corners[is_missing] = np.inf
        # As one complex number, a corner is quick to look up.
        return list(map(self.cells.__getitem__, corners.view(complex).ravel().tolist()))

    def _name_cell(self, corner: complex) -> str:
        steps = [own for own in (corner.real, corner.imag) if np.isfinite(own)]
        width = Decimal(text_of(self.field.cell))
        return "|".join([str(int(step) * width) for step in steps])
