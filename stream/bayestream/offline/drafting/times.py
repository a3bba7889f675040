"""Finds the columns that hold times, and which parts of them to try."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain
from statistics import mean
from typing import NamedTuple

import numpy as np

from bayestream.config import Input
from bayestream.config.schema import SECONDS
from bayestream.errors import RecordError
from bayestream.kernels.jit import Array
from bayestream.offline.drafting.identifiers import CODE_NAMES, ID_NAMES
from bayestream.offline.drafting.proposals import Proposal, categorical
from bayestream.offline.drafting.sample import Column
from bayestream.records.moments import CLOCK_ALONE, NO_DAY, NUMERIC_DATE, date_order_of, moment_of

MOSTLY = 0.95
TIME_NAMES = (
    r"\w*(?:date|time)\w*|ts|dt|tm|at|when|day|hour|hhmm|occ\w*|report\w*|created|updated|epoch"
    r"|fecha|hora|datum|\w*zeit|heure|data|ora|tijd"
)
YEAR, MONTH, DAY = "year|yr|yyyy|año|ano|anio|jahr|année|annee", "month|mo|mes|mês|monat|mois", "day|dia|día|tag|jour"
HOUR = "hour|hr|hora|stunde|heure"
LOOKS_LIKE_DATE = re.compile(
    r"\d{1,4}[/.-]\d\d?[/.-]\d|\d\d?[ -]?[A-Za-z]{3,9}\.?,?[ -]?\d\d|[A-Za-z]{3,9}\.? \d\d?,? \d{4}|\d{8}T\d{4}"
)
BARE_CLOCK, DOTTED_CLOCK = re.compile(r"\d{1,4}"), re.compile(r"(?:[01]?\d|2[0-3])\.[0-5]\d")
# 1980, in seconds and as a spreadsheet's serial date, and that date for the start of the epoch.
EARLIEST, EARLIEST_SERIAL, EPOCH_SERIAL = 315_532_800, 29_221, 25_569


class Times(NamedTuple):
    """Parts that are taken for granted, and those that must earn their place."""

    usual: list[Proposal]
    further: list[Proposal]
    date_order: str | None = None
    objection: str = ""


def times_in(column: Column, date_order: str | None) -> Times | None:
    """`date_order` is what the table's dates show."""
    is_numeric = any(map(NUMERIC_DATE.match, column.some))
    for date_format in chain(_formats_of_text(column), _formats_of_number(column)):
        if is_numeric and not date_order:
            advice = 'Its dates are ambiguous. Set input.date_order to "day-first" or "month-first" to use it.'
            return Times([], [], objection=advice)
        if moments := _moments(column.some, Input(date_order=date_order), date_format):  # type: ignore[arg-type]
            return _parts(column, moments, date_format)._replace(date_order=date_order if is_numeric else None)
    return None


def date_order_in(columns: list[Column]) -> str | None:
    dated = (column for column in columns if any(map(NUMERIC_DATE.match, column.some)))
    orders = {date_order_of(text) for column in dated for text in column.counts} - {None}
    return orders.pop() if len(orders) == 1 else None


def weekday_of_parts(columns: list[Column]) -> Iterator[Proposal]:
    """For a date whose year, month and day each have a column."""
    found = [
        next((own for own in columns if own.is_named(names) and _lies_in(own, low, high)), None)
        for names, low, high in ((YEAR, 1800, 2200), (MONTH, 1, 12), (DAY, 1, 31))
    ]
    parts = list(filter(None, found))
    if len(parts) == 3 and parts[2].distinct > 7:
        dates = {" ".join(row) for row in zip(*(own.texts for own in parts), strict=True) if all(row)}
        if len(_moments([*dates], Input(), "%Y %m %d")) == len(dates):
            yield categorical("weekday", [own.name for own in parts], part="weekday", date_format="%Y %m %d")


def is_part_of_time(column: Column) -> bool:
    return column.is_named(f"{HOUR}|{MONTH}|weekday|day of week|dow") and _lies_in(column, 0, 24)


def _lies_in(column: Column, low: float, high: float) -> bool:
    return column.is_whole and bool(low <= column.known.min() and column.known.max() <= high)


def _formats_of_text(column: Column) -> Iterator[str | None]:
    def share(*patterns: re.Pattern[str]) -> float:
        return mean(any(own.fullmatch(text) for own in patterns) for text in column.some or [""])

    if share(CLOCK_ALONE) > 0.05 and share(CLOCK_ALONE, BARE_CLOCK) >= MOSTLY:
        yield "%H%M" if any(map(BARE_CLOCK.fullmatch, column.counts)) else None
    elif mean(bool(LOOKS_LIKE_DATE.search(text[:30])) for text in column.some or [""]) >= MOSTLY:
        yield None
    elif share(DOTTED_CLOCK) > 0.99 and (column.is_named(TIME_NAMES) or len({own[-2:] for own in column.some}) > 40):
        yield "%H.%M"


def _formats_of_number(column: Column) -> Iterator[str | None]:
    """None stands for the numbers that need no format: since the epoch, and a spreadsheet's."""
    known, is_named = column.known, column.is_named(TIME_NAMES)
    if len(known) < 5 or (not is_named and column.is_named(f"{ID_NAMES}|{CODE_NAMES}")):
        return
    (low, high), soon = np.quantile(known, [0.01, 0.99]), time.time() + 5 * SECONDS["y"]
    for digits, date_format in ((8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        if column.is_whole and 19 * 10 ** (digits - 2) <= low and high < 21 * 10 ** (digits - 2):
            yield date_format
    for unit in (1, 1e3, 1e6, 1e9):
        # Ids of as many digits follow each other closely.
        is_spread = high - low > unit * max(86_400, 20 * column.distinct)
        if unit * EARLIEST <= low and high <= unit * soon and (is_named or (is_spread and low > unit * 1e9)):
            yield None
    if low >= EARLIEST_SERIAL and high <= EPOCH_SERIAL + soon / 86_400:
        has_clock = not column.is_whole and mean(len(own.partition(".")[2]) > 4 for own in column.some) > 0.5
        if is_named or (has_clock and _is_in_whole_seconds(known)):
            yield None
    # A spreadsheet's time of day is a fraction.
    if column.is_named("time|hora|uhrzeit|heure") and 0 <= known.min() < 0.5 < known.max() < 1:
        yield from [None] * _is_in_whole_seconds(known)
    for top, date_format in ((2400, "%H%M"), (240_000, "%H%M%S")):
        # Round amounts and short runs of codes also end in less than 60.
        is_spread = len({*(known % 100).tolist()}) > 20 and high - low > 0.7 * top
        is_wide = high >= top / 2 and high - low > top / 4
        is_possible = is_wide and _lies_in(column, 0, top) and (known % 100 < 60).mean() > 0.99
        if is_possible and (is_named or is_spread):
            yield date_format


def _is_in_whole_seconds(days: Array) -> bool:
    return bool((np.abs((days * 86_400 + 0.5) % 1 - 0.5) < 0.05).mean() > MOSTLY)


def _moments(texts: list[str], settings: Input, date_format: str | None) -> list[datetime]:
    """Empty unless most can be read."""
    moments = list[datetime]()
    for text in texts:
        with suppress(RecordError):
            moments += filter(None, [moment_of(text, settings, date_format)])
    return moments if len(moments) >= MOSTLY * len(texts) else []


def _parts(column: Column, moments: list[datetime], date_format: str | None) -> Times:
    def field(part: str) -> Proposal:
        settings = {"part": part} | ({"date_format": date_format} if date_format else {})
        return categorical(f"{column.name}_{part}", column.name, **settings)

    days = {at.date() for at in moments} - {NO_DAY.date()}
    # Midnight in another zone moves by an hour with summer time.
    has_hour, has_minute = len({at.hour for at in moments}) > 2, len({at.minute for at in moments}) > 1
    usual = ["weekday"] * (len(days) > 1) + ["hour"] * has_hour
    further = ["minute", "time"] * has_minute + ["month", "day", "year", "date"] * (len(days) > 1)
    return Times(list(map(field, usual)), list(map(field, further)))
