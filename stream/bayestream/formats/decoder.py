"""Kafka's messages to a batch of columns, in any format."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from bayestream import limits
from bayestream.config import Config, column_names
from bayestream.formats import format_of
from bayestream.records.batch import Records
from bayestream.records.columns import LEARN_ONLY, ORIGIN
from bayestream.records.messages import TOMBSTONE, Headers, Messages

ORIGIN_SHAPE = re.compile(rb"([0-9a-f]{15}):([0-9]{1,15})")
FALSE = (b"0", b"false", b"no")


class Decoder:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.format = format_of(config)
        self._read_values = self.format.reader()

    def __call__(self, messages: Messages) -> Records:
        records = Records(self.config, len(messages.values), {})
        records.partition, records.offsets = messages.partition, messages.offsets
        records.timestamps = messages.timestamps
        self._read_values(_readable(messages.values, records), records)
        if any(messages.headers):
            self._read_headers(messages.headers, records)
        if messages.first_offsets:
            records.first_offsets = messages.first_offsets
            records.is_late = np.not_equal(messages.first_offsets, messages.offsets)
            records.is_withheld, records.learn_only = ~records.is_late, records.learn_only | records.is_late
        return records

    def _read_headers(self, headers: list[Headers], records: Records) -> None:
        settings = self.config.input
        columns = {name: name for name in (settings.tenant, settings.sequence, settings.time) if name}
        if not self.format.is_structured:
            columns |= {"label": settings.label, "id": column_names(settings.id)[0]}
        origins = {}
        for index, pairs in enumerate(headers):
            for name, value in pairs or ():
                if name == LEARN_ONLY:
                    records.learn_only[index] = (value or b"").lower() not in FALSE
                elif name == ORIGIN:
                    if value and (origin := ORIGIN_SHAPE.fullmatch(value)):
                        origins[index] = int(origin[1], 16), int(origin[2])
                elif name in columns and value:
                    try:
                        records.columns[columns[name]][index] = value.decode()
                    except UnicodeDecodeError:
                        records.reject(index, f"header {name} is not UTF-8")
        if origins:
            records.origins[[*origins]] = [*origins.values()]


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
