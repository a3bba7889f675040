"""Kafka values to columns, one module a format."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from bayestream import limits
from bayestream.columns import LEARN_ONLY
from bayestream.config import Config, as_list
from bayestream.records import Records

Headers = Sequence[tuple[str, bytes | None]] | None
TOMBSTONE = "tombstone: the record has no value"
FALSE = (b"0", b"false", b"no")


@dataclass
class Messages:
    """Consecutive records of one partition."""

    values: list[bytes | None]
    headers: list[Headers]
    offsets: Sequence[int]
    partition: int = 0
    # In seconds. Only a model with a half-life needs them.
    timestamps: Sequence[float] = ()

    def __getitem__(self, part: slice) -> "Messages":
        return Messages(
            self.values[part], self.headers[part], self.offsets[part], self.partition, self.timestamps[part]
        )

    def take(self, rows: Sequence[int]) -> "Messages":
        values, headers, offsets, timestamps = (
            [column[row] for row in rows] if column else []
            for column in (self.values, self.headers, self.offsets, self.timestamps)
        )
        return Messages(values, headers, offsets, self.partition, timestamps)  # type: ignore[arg-type]


class Format(Protocol):
    def read(self, values: list[bytes], records: Records) -> None:
        """Fills in the columns of `records`, and rejects what cannot be read."""


class Decoder:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.format: Format
        if config.input.format == "json":
            from bayestream.formats.json_objects import JsonObjects

            self.format = JsonObjects(config)
        elif config.input.format == "mail":
            from bayestream.formats.mail import MailFormat

            self.format = MailFormat(config)
        else:
            from bayestream.formats.text import TextFormat

            self.format = TextFormat(config)

    def __call__(self, messages: Messages) -> Records:
        records = Records(self.config, len(messages.values), {})
        records.partition, records.offsets = messages.partition, messages.offsets
        records.timestamps = messages.timestamps
        self.format.read(_readable(messages.values, records), records)
        if any(messages.headers):
            self._read_headers(messages.headers, records)
        return records

    def _read_headers(self, headers: list[Headers], records: Records) -> None:
        settings = self.config.input
        columns = {name: name for name in (settings.tenant, settings.sequence, settings.time) if name}
        if settings.format != "json":
            columns |= {"label": settings.label, "id": as_list(settings.id)[0]}
        for index, pairs in enumerate(headers):
            for name, value in pairs or ():
                if name == LEARN_ONLY:
                    records.learn_only[index] = (value or b"").lower() not in FALSE
                elif name in columns and value:
                    try:
                        records.columns[columns[name]][index] = value.decode()
                    except UnicodeDecodeError:
                        records.reject(index, f"header {name} is not UTF-8")


def _readable(values: list[bytes | None], records: Records) -> list[bytes]:
    with suppress(TypeError):
        if sum(map(len, values)) <= limits.RECORD_BYTES:  # type: ignore[arg-type]
            return list[Any](values)
    readable = [value if value is not None and len(value) <= limits.RECORD_BYTES else b"" for value in values]
    for index, value in enumerate(values):
        if value is None:
            records.reject(index, TOMBSTONE)
        elif len(value) > limits.RECORD_BYTES:
            records.reject(index, f"too large: {len(value)} bytes, and the limit is {limits.RECORD_BYTES}")
    return readable
