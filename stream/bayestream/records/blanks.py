"""The usual words for "no value", and the ways in which programs spell true and false."""

from functools import cache

from bayestream.config import Input

# In any column, unless input.missing says otherwise. These are what databases, spreadsheets, R and pandas write.
BLANKS = (
    *("NA", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "#NA", "<NA>", "NULL", "Null", "null", "(null)", "<null>", "<Null>"),
    *("\\N", "NaN", "nan", "NaT", "None", "?"),
)
# A category may well be one of these, but a number, a time or a place cannot. They are in lower case.
FURTHER_BLANKS = frozenset(
    [
        *map(str.lower, BLANKS),
        *(
            "",
            "-",
            "--",
            "---",
            "–",
            "—",
            ".",
            "..",
            "...",
            "??",
            "unknown",
            "unk",
            "missing",
            "nil",
            "blank",
            "(blank)",
        ),
        *("undefined", "not available", "not applicable", "not recorded", "no data", "n/d", "nd", "#value!", "#div/0!"),
        *("#null!", "#num!", "#ref!", "0000-00-00", "0000-00-00 00:00:00"),
    ]
)
TRUTHS = {spelling: word for word in ("true", "false") for spelling in (word.upper(), word.title())}


def is_blank(text: str) -> bool:
    """For a column of numbers, times or places."""
    return text.strip().lower() in FURTHER_BLANKS


def blank_labels(settings: Input) -> frozenset[str]:
    """The word None is often an answer."""
    return frozenset(BLANKS) - {"None"} if settings.missing is None else frozenset(settings.missing)


def respellings(settings: Input) -> dict[str, str | None]:
    """What a feature's value is read as, if it is exactly one of these."""
    return _respellings(BLANKS if settings.missing is None else tuple(settings.missing))


@cache
def _respellings(blanks: tuple[str, ...]) -> dict[str, str | None]:
    return {**TRUTHS, **dict.fromkeys(blanks)}
