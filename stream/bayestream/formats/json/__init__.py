"""format = "json": the user's own object, flat or nested."""

from typing import Any

import msgspec

from bayestream.errors import RecordError
from bayestream.formats import Format, ReadValues


def _plain(value: Any) -> Any:
    """numpy's and pandas's own types."""
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise RecordError(f"wrong type: a {type(value).__name__} cannot be sent as JSON")


encode_object = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


class Json(Format):
    is_structured = True

    def reader(self) -> ReadValues:
        from bayestream.formats.json.reader import JsonReader

        return JsonReader(self.config).read

    def write(self, record: Any) -> bytes:
        return encode_object(record)


FORMAT = Json
