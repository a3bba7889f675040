"""What one value of a record means as a moment. A value that cannot be read raises RecordError."""

import math
import re
import unicodedata
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, Literal
from zoneinfo import ZoneInfo

from bayestream.config import Input
from bayestream.config.names import name_of
from bayestream.errors import RecordError, describe
from bayestream.records.blanks import is_blank

NUMERIC_DATE = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)\b")
CLOCK = re.compile(r",? +(\d\d?):(\d\d)(?::(\d\d))? ?([AP]M)?", re.IGNORECASE)
CLOCK_ALONE = re.compile(r"(\d\d?)[:h](\d\d)(?::(\d\d)(?:\.\d+)?)? ?([AP]M)?", re.IGNORECASE)
# The day of a value that has only a time of day.
NO_DAY = datetime(1, 1, 2)
# In seconds this is the year 5138, so a larger number is in a finer unit. Fourteen digits are a date and a time.
EPOCH_SECONDS, EPOCH_NUMBER = 1e11, re.compile(r"(?:\d{9,13}|\d{15,19})(\.\d+)?")
# Spreadsheets count days, and these are from 1927 to 2091.
SERIAL_START, SERIAL_NUMBER = datetime(1899, 12, 30), re.compile(r"[1-6]\d{4}(\.\d+)?")
DAY_FRACTION = re.compile(r"0(\.\d+)?")
DIGITS = {"Y": 4, **dict.fromkeys("ymdHMS", 2)}
# dateutil takes GMT+3 to be three hours behind, as POSIX does. JavaScript adds the zone's name.
OFFSET_FROM_GMT = re.compile(r"(?:GMT|UTC) ?([+-][\d:]+)(?: \(.*\))?")
ZONE_NAME = re.compile(r"(\d:\d\d(?: ?[AP]M)? )(?![AP]M\b)[A-Z]{2,5}\b")


def moment_of(value: Any, settings: Input, date_format: str | None = None) -> datetime | None:
    """The moment on the clock of `time_zone`. Without that setting, or without an offset, as written."""
    text = unicodedata.normalize("NFKC", name_of(value))
    if is_blank(text):
        return None
    return _read_moment(text, date_format or settings.date_format, settings.date_order, settings.time_zone)


def instant_of(value: Any, settings: Input) -> float:
    """In seconds since the epoch, or NaN. A time with no offset is in `time_zone`, or else in UTC."""
    if (at := dated(moment_of(value, settings))) is None:
        return math.nan
    return (at if at.tzinfo else at.replace(tzinfo=ZoneInfo(settings.time_zone or "UTC"))).timestamp()


def dated(moment: datetime | None) -> datetime | None:
    if moment and moment.date() == NO_DAY.date():
        raise RecordError(f"{moment:%H:%M} is a time of day with no date")
    return moment


@lru_cache(maxsize=4096)
def _read_moment(text: str, date_format: str | None, order: str | None, zone: str | None) -> datetime:
    try:
        moment = _formatted_moment(text, date_format) if date_format else _parse_moment(text, order)
        return moment.astimezone(ZoneInfo(zone)) if zone and moment.tzinfo else moment
    except RecordError:
        raise
    except (ValueError, OverflowError, OSError):
        raise RecordError(f"cannot read {describe(text)} as a date. See date_format.") from None


def _formatted_moment(text: str, date_format: str) -> datetime:
    if date_format in ("%H%M", "%H%M%S") and CLOCK_ALONE.fullmatch(text):
        return _parse_moment(text, None)
    if re.fullmatch("(%[YymdHMS])+", date_format):
        # As a number it has lost its leading zeros, so 130 is 01:30. Some write midnight as 2400.
        text = text.removesuffix(".0").zfill(sum(map(DIGITS.__getitem__, date_format[1::2])))
        text = text.replace("24", "00", 1) if date_format.startswith("%H") and re.fullmatch("240+", text) else text
    # strptime knows only the names of the host's own zone.
    return datetime.strptime(ZONE_NAME.sub(r"\1UTC", text) if "%Z" in date_format else text, date_format)


def date_order_of(text: str) -> Literal["day-first", "month-first"] | None:
    """The order that a date such as 15/03/2014 must be in, if it shows one."""
    numeric = NUMERIC_DATE.match(text)
    if numeric is None or max(int(numeric[1]), int(numeric[2])) <= 12:
        return None
    return "day-first" if int(numeric[1]) > 12 else "month-first"


def _numeric_moment(text: str, numeric: re.Match[str], month: int, day: int) -> datetime | None:
    """The commonest form in exports, as "03/15/2014 1:05 PM". A stream of them takes five times as long by dateutil."""
    clock = CLOCK.fullmatch(text, numeric.end())
    if not clock or len(numeric[3]) != 4:
        return None
    return _at_clock(datetime(int(numeric[3]), month, day), clock)


def _at_clock(day: datetime, clock: re.Match[str]) -> datetime:
    hour, half = int(clock[1]), (clock[4] or "").upper()
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half == "PM")
    elif half == "AM":
        raise ValueError("not in the morning")
    return day.replace(hour=hour, minute=int(clock[2]), second=int(clock[3] or 0))


def _parse_moment(text: str, order: str | None) -> datetime:
    if EPOCH_NUMBER.fullmatch(text):
        since_epoch = Decimal(text)
        while since_epoch > EPOCH_SECONDS:
            since_epoch /= 1000
        return datetime.fromtimestamp(float(since_epoch), UTC)
    if SERIAL_NUMBER.fullmatch(text):
        return SERIAL_START + timedelta(seconds=round(float(text) * 86_400))
    if DAY_FRACTION.fullmatch(text):
        return NO_DAY + timedelta(seconds=round(float(text) * 86_400) % 86_400)
    if clock := CLOCK_ALONE.fullmatch(re.sub("^24(?=:00)", "00", text)):
        return _at_clock(NO_DAY, clock)
    text = OFFSET_FROM_GMT.sub(r"\1", text)
    if re.match(r"\d{4}-\d\d-\d\d(?!.*[A-Y]M)", text, re.IGNORECASE):
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    numeric = NUMERIC_DATE.match(text)
    if numeric:
        order = order or date_order_of(text)
        if order is None and int(numeric[1]) != int(numeric[2]):
            raise RecordError(f'{describe(text)} is ambiguous. Set input.date_order to "day-first" or "month-first".')
        day, month = map(int, numeric.group(1, 2) if order == "day-first" else numeric.group(2, 1))
        if moment := _numeric_moment(text, numeric, month, day):
            return moment
        if month > 12:
            raise ValueError("not in that order")

    from dateutil import parser

    day_first = bool(numeric) and order == "day-first"
    # Left to itself, dateutil quotes an unknown zone in a warning, which would put the record's text in the log.
    parse = partial(parser.parse, text, dayfirst=day_first, tzinfos=lambda _, offset: offset)
    moment = parse(default=datetime(2000, 1, 1))
    # dateutil fills in what the text leaves out, so a second default exposes a partial date.
    if moment.year == 2000 or moment.month == 1 or moment.day == 1:
        other = parse(default=datetime(2004, 3, 3))
        if other != moment:
            raise ValueError("not a whole date")
    return moment
