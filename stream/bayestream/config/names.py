"""What a value is as a name: a class, a category or an id is the same one in a config and in a record."""

import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import date, time
from numbers import Integral, Real
from typing import Any

from bayestream import limits
from bayestream.errors import RecordError, describe

# It ends before a character that joins no earlier one, if there is such a one soon.
PIECE = re.compile(r".{1,100}[^\0-\u02ff\u3041-\u3096\u4e00-\u9fff\u1100-\u1112]{0,100}", re.DOTALL)


def text_of(value: Any) -> str:
    """Numbers are spelled one way, so that 1, 1.0 and "1" are the same."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | Integral):
        return str(value)
    if isinstance(value, float | Real):
        number = float(value)
        return "" if math.isnan(number) else str(int(number)) if number.is_integer() else repr(number)
    if isinstance(value, date | time):
        return value.isoformat()
    if getattr(value, "shape", None) == ():
        return text_of(value.item())
    raise RecordError(f"wrong type: expected text or a number, got {describe(value)}")


def composed(text: str) -> str:
    """In Unicode's form NFC. Python takes quadratic time over a run of combining marks, so it gets short pieces."""
    if unicodedata.is_normalized("NFC", text):
        return text
    return "".join([unicodedata.normalize("NFC", piece) for piece in PIECE.findall(text)])


def name_of(value: Any) -> str:
    name = text_of(value).strip()
    # Composing shortens a name to a quarter at best.
    name = composed(name) if len(name) <= 4 * limits.NAME_CHARS else name
    if len(name) > limits.NAME_CHARS:
        raise RecordError(f"too long: {len(name)} characters, and the limit is {limits.NAME_CHARS}")
    return name


def plain_names(values: Iterable[str]) -> list[str] | None:
    """`name_of` each, if they need no more than stripping. Its callers state the gain."""
    names = list(map(str.strip, values))
    together = "\n".join(names)
    is_short = len(together) <= limits.NAME_CHARS or max(set(map(len, names))) <= limits.NAME_CHARS
    return names if is_short and unicodedata.is_normalized("NFC", together) else None


def folded(name: str) -> str:
    """Less its letter case and width."""
    return unicodedata.normalize("NFKC", name).casefold()
