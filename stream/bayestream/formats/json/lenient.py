"""JSON as people's programs write it: Python has NaN for a missing number, and Windows adds a byte order mark."""

import codecs
import json
import math
from typing import Any

from bayestream.errors import RecordError, describe
from bayestream.records.messages import TOMBSTONE


def decode_object(value: bytes | None) -> dict[str, Any]:
    """What it returns can be written again as strict JSON, and then means the same."""
    if value is None:
        raise RecordError(TOMBSTONE)
    if len(value) >= 5 and value[0] == 0:
        raise RecordError("Schema Registry framing: send plain JSON, with no magic byte and schema id")
    try:
        parsed = json.loads(value.removeprefix(codecs.BOM_UTF8).decode(), parse_constant=_number, parse_float=_number)
        # Half a surrogate pair could never be written back.
        json.dumps(parsed, ensure_ascii=False).encode()
    except UnicodeError:
        raise RecordError("not JSON: the value is not valid UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise RecordError(f"not JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise RecordError(f"not an object: the JSON value is {describe(parsed)}")
    return parsed


def _number(text: str) -> float | str | None:
    number = float(text)
    return None if math.isnan(number) else repr(number) if math.isinf(number) else number
