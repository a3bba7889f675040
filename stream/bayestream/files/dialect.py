"""Evens out how a file spells its columns, numbers and dates, where the file as a whole shows what it means."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from msgspec.structs import replace

from bayestream.config import Config
from bayestream.errors import BayestreamError, RecordError, describe
from bayestream.files.rows import loosely
from bayestream.records.blanks import is_blank
from bayestream.records.columns import WHOLE_RECORD
from bayestream.records.moments import NUMERIC_DATE, date_order_of, dated, moment_of
from bayestream.records.numbers import SIGNS
from bayestream.records.points import point_in

SPACING = re.compile(r"[\s'’]")
# A list of codes, such as "0444 0913", is not.
SPACED = re.compile(r"[-+−]?[1-9]\d{0,2}([\s'’]\d{3})+([.,]\d+)?")
# A number whose marks could all be separators of thousands, for each decimal mark.
GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d*)?") for mark, other in (".,", ",.")}
DECIMAL = {mark: re.compile(rf"[+-]?\d*\{mark}\d+([eE][+-]?\d+)?") for mark in ".,"}
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
Rows = Sequence[dict[str, Any]]


class Dialect:
    """One for each file: what its first rows settle holds for the rest."""

    def __init__(self, config: Config, decimal: str | None, aliases: dict[str, str]) -> None:
        self.settings = config.input
        self.decimal = decimal
        self.fields = config.fields
        self.columns = {loosely(alias): name for alias, name in aliases.items()} | {
            loosely(name): name for name in config.columns
        }
        self.exact = set(config.columns)
        fields = config.fields.values()
        self.numbers = {name for f in fields if f.cell or f.bins or f.likelihood == "gaussian" for name in f.columns}
        self.dates = {name for field in fields if field.part for name in field.columns} | {config.input.time or ""}
        self.dates -= {"", *(name for field in fields if field.date_format for name in field.columns)}

    def even_out(self, rows: Rows) -> None:
        self._rename(rows)
        numbers = list(_texts(rows, self.numbers))
        if self.decimal == "," or not all(_is_plain_number(text) for _, _, text in numbers):
            self._rewrite_numbers([found for found in numbers if not point_in(found[2])], rows)
        dates = [found for found in _texts(rows, self.dates) if not ISO_DATE.fullmatch(found[2])]
        if dates:
            self._rewrite_dates(dates)

    def lacking(self, rows: Rows) -> list[str]:
        """The fields none of whose columns any of these rows has."""
        keys = set().union(*rows) | {WHOLE_RECORD}
        keys |= {name for name in self.exact if name.partition(".")[0] in keys}
        return [name for name, field in self.fields.items() if keys.isdisjoint(field.columns)]

    def _rename(self, rows: Rows) -> None:
        keys = set().union(*rows)
        for key in sorted(keys - self.exact):
            name = self.columns.get(loosely(key))
            for row in rows if name else ():
                if key in row and name and name not in row:
                    row[name] = row.pop(key)

    def _rewrite_numbers(self, numbers: list[tuple[dict[str, Any], str, str]], rows: Rows) -> None:
        texts = [_unspaced(text) for _, _, text in numbers]
        doubtful = [found for found, text in zip(numbers, texts, strict=True) if "," in text and _marks_for(text)]
        if self.decimal is None and doubtful:
            self.decimal = decimal_mark(texts) or decimal_mark(chain.from_iterable(map(dict.values, rows)))
            if self.decimal is None:
                _, name, written = doubtful[0]
                raise BayestreamError(
                    f"{name}: cannot tell what the comma means in {describe(written)}. Give --decimal . or --decimal ,"
                )
        mark = self.decimal or "."
        for (row, name, written), text in zip(numbers, texts, strict=True):
            if GROUPED[mark].fullmatch(text):
                text = text.replace("," if mark == "." else ".", "")
            elif is_blank(text):
                continue
            elif mark == "," and "." in text:
                raise BayestreamError(f"{name}: {describe(written)} has a decimal point, and other numbers a comma")
            row[name] = text.replace(mark, ".")

    def _rewrite_dates(self, dates: list[tuple[dict[str, Any], str, str]]) -> None:
        if not self.settings.date_order and not self.settings.date_format:
            orders = {date_order_of(text) for _, _, text in dates} - {None}
            if len(orders) == 1:
                self.settings = replace(self.settings, date_order=orders.pop())
            for _, name, text in dates if not self.settings.date_order else ():
                if (numeric := NUMERIC_DATE.match(text)) and int(numeric[1]) != int(numeric[2]):
                    raise BayestreamError(
                        f"{name}: cannot tell whether the day or the month comes first in {describe(text)}. "
                        'Set input.date_order to "day-first" or "month-first" in the config.'
                    )
        for row, name, text in dates if not self.settings.date_format else ():
            # What cannot be read is sent as it is, and rejected with its reason.
            with suppress(RecordError):
                row[name] = str(dated(moment_of(text, self.settings)) or "")


def _texts(rows: Rows, names: set[str]) -> Iterator[tuple[dict[str, Any], str, str]]:
    for name in sorted(names):
        yield from ((row, name, value.strip()) for row in rows if isinstance(value := row.get(name), str) and value)


def _is_plain_number(text: str) -> bool:
    return text.isascii() and "," not in text and " " not in text and "'" not in text


def _unspaced(text: str) -> str:
    text = text.strip(SIGNS) or text
    return (SPACING.sub("", text) if SPACED.fullmatch(text) else text).replace("−", "-")


def _marks_for(text: str) -> str:
    """The decimal marks with which it is a number."""
    return "".join([mark for mark in ".," if DECIMAL[mark].fullmatch(text) or GROUPED[mark].fullmatch(text)])


def decimal_mark(values: Iterable[Any]) -> str | None:
    """The one that some of these prove, if none proves the other."""
    proven = {_marks_for(value) for value in values if type(value) is str and len(value) < 40} & {".", ","}
    return proven.pop() if len(proven) == 1 else None
