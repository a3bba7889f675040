"""What one value of a record means as a number. null, NaN and the words for "no value" are all missing."""

import math
from typing import Any

from bayestream import limits
from bayestream.errors import RecordError, describe
from bayestream.records.blanks import is_blank

# As in "$12.50" and "7 %".
SIGNS = "$€£¥% \xa0"


def number_of(value: Any) -> float:
    if value is None or (isinstance(value, str) and is_blank(value)):
        return math.nan
    try:
        number = float(value.strip(SIGNS) if isinstance(value, str) else value)
    except OverflowError:
        number = math.inf
    except (TypeError, ValueError):
        raise RecordError(f"wrong type: expected a number, got {describe(value)}") from None
    if abs(number) > limits.NUMBER:
        raise RecordError(f"too large: a number must lie within ±{limits.NUMBER:g}")
    return number
