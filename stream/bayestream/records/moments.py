"""What one value of a record means as a moment. A value that cannot be read raises RecordError."""

import re
import unicodedata
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any, Literal
from zoneinfo import ZoneInfo

from bayestream.config import Input
from bayestream.config.names import name_of
from bayestream.errors import RecordError, describe

NUMERIC_DATE = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)\b")
CLOCK = re.compile(r",? +(\d\d?):(\d\d)(?::(\d\d))? ?([AP]M)?", re.IGNORECASE)
# In seconds this is the year 5138, so a larger number must be milliseconds.
EPOCH_SECONDS = 1e11


def moment_of(value: Any, settings: Input) -> datetime | None:
    """The moment on the clock of `time_zone`. Without that setting, or without an offset, as written."""
    text = unicodedata.normalize("NFKC", name_of(value))
    return _read_moment(text, settings.date_format, settings.date_order, settings.time_zone) if text else None


@lru_cache(maxsize=4096)
def _read_moment(text: str, date_format: str | None, order: str | None, zone: str | None) -> datetime:
    try:
        moment = datetime.strptime(text, date_format) if date_format else _parse_moment(text, order)
        return moment.astimezone(ZoneInfo(zone)) if zone and moment.tzinfo else moment
    except RecordError:
        raise
    except (ValueError, OverflowError, OSError):
        raise RecordError(f"cannot read {describe(text)} as a date. See input.date_format.") from None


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
    hour, half = int(clock[1]), (clock[4] or "").upper()
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half == "PM")
    elif half == "AM":
        raise ValueError("not in the morning")
    return datetime(int(numeric[3]), month, day, hour, int(clock[2]), int(clock[3] or 0))


def _parse_moment(text: str, order: str | None) -> datetime:
    if re.fullmatch(r"\d{9,13}(\.\d+)?", text):
        since_epoch = float(text)
        return datetime.fromtimestamp(since_epoch / (1000 if since_epoch > EPOCH_SECONDS else 1), UTC)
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
