"""Reads JSON objects, of which only the configured columns are built."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec

from bayestream.config import Config
from bayestream.errors import RecordError
from bayestream.formats.json.lenient import decode_object
from bayestream.formats.json.size import excesses
from bayestream.records.batch import Records
from bayestream.records.columns import WHOLE_RECORD, Absent, look_up


class JsonReader:
    def __init__(self, config: Config) -> None:
        self.config = config
        keys = dict.fromkeys([*config.columns, *(column.partition(".")[0] for column in config.columns)])
        self.slots = {key: f"slot{number}" for number, key in enumerate(keys)}
        self.shape: Any = dict
        if all(map(_is_plain_key, keys)):
            slots = [(slot, Any, None) for slot in self.slots.values()]
            rename = {slot: key for key, slot in self.slots.items()}
            self.shape = msgspec.defstruct("Row", slots, rename=rename, gc=False)
        self.decode = msgspec.json.Decoder(self.shape).decode

    def read(self, values: list[bytes], records: Records) -> None:
        for index, reason in excesses(values).items():
            records.reject(index, reason)
            values[index] = b"{}"
        try:
            self._fill(map(self.decode, values), records)
        except ValueError:
            self._fill((self._decode_or_reject(value, index, records) for index, value in enumerate(values)), records)
        if self.shape is not dict:
            self._reject_strangers(values, records)

    def _fill(self, rows: Iterator[Any], records: Records) -> None:
        if self.shape is dict:
            whole = Records.from_objects(self.config, list(rows))
            records.columns, records.problems = whole.columns, whole.problems | records.problems
        else:
            flat = list(chain.from_iterable(map(msgspec.structs.astuple, rows)))
            by_key = {key: flat[number :: len(self.slots)] for number, key in enumerate(self.slots)}
            records.columns = {column: _column(by_key, column) for column in self.config.columns}

    def _reject_strangers(self, values: list[bytes], records: Records) -> None:
        """A struct does not tell null from absent, so a record with nothing but nulls is read again."""
        wanted = [records.columns[column] for column in self.config.feature_columns]
        for index, row in enumerate(() if any(map(all, wanted)) else zip(*wanted, strict=True)):
            if row.count(None) == len(row) and index not in records.problems:
                try:
                    problems = Records.from_objects(self.config, [decode_object(values[index])]).problems
                except RecordError as error:
                    problems = {0: str(error)}
                for reason in problems.values():
                    records.reject(index, reason)

    def _decode_or_reject(self, value: bytes, index: int, records: Records) -> Any:
        try:
            return self.decode(value)
        except ValueError:
            pass
        try:
            return msgspec.convert(decode_object(value), self.shape)
        except RecordError as error:
            records.reject(index, str(error))
            return self.shape()


def _is_plain_key(key: str) -> bool:
    """Whether msgspec can name a struct's field so. `crime` takes 1.3 times as long through dicts."""
    return key.isprintable() and not {*'"\\'} & {*key} and key != WHOLE_RECORD


def _column(by_key: dict[str, list[Any]], column: str) -> list[Any]:
    head, dot, rest = column.partition(".")
    if not dot:
        return by_key[column]
    nested = (look_up(parent, rest) for parent in by_key[head])
    return [
        flat if flat is not None or own is Absent else own for flat, own in zip(by_key[column], nested, strict=True)
    ]
