"""Records and documents as the Kafka messages that carry them."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from bayestream.config import Config, column_names
from bayestream.config.names import name_of, text_of
from bayestream.errors import RecordError
from bayestream.formats import format_of
from bayestream.records.columns import LEARN_ONLY, Absent, join_ids, look_up


class ProducerRecord(NamedTuple):
    value: bytes
    headers: list[tuple[str, bytes]] | None = None
    key: bytes | None = None
    id: str = ""
    # Left to the key if it is None.
    partition: int | None = None


class Encoder:
    """The key is the sequence, or else the id, so that what belongs together keeps to one partition."""

    def __init__(self, config: Config, learn_only: bool = False) -> None:
        self.config = config
        self.format = format_of(config)
        self.id_columns = column_names(config.input.id)
        self.headers = [(LEARN_ONLY, b"1")] if learn_only else []

    def record(self, record: Mapping[str, Any]) -> ProducerRecord:
        id_ = join_ids([[_name_in(record, column)] for column in self.id_columns])[0]
        sequence = self.config.input.sequence
        is_sequential = sequence or self.config.kind == "hypotheses"
        key = _name_in(record, sequence or "") or "default" if is_sequential else id_
        return ProducerRecord(self.format.write(record), self.headers or None, key.encode() or None, id_)

    def document(self, value: bytes, details: Mapping[str, Any]) -> ProducerRecord:
        """`details` become headers: id, label, and the tenant, sequence or time."""
        named = {name: text for name, detail in details.items() if (text := text_of(detail).strip())}
        key = named.get(self.config.input.sequence or "") or named.get("id")
        headers = [*self.headers, *((name, text.encode()) for name, text in named.items())]
        return ProducerRecord(value, headers or None, key.encode() if key else None, named.get("id", ""))

    def as_it_is(self, value: bytes) -> ProducerRecord:
        """For what the service will reject, with its own reason."""
        return ProducerRecord(value, self.headers or None)


def id_of_document(value: bytes) -> str:
    """File names and Message-IDs collide in real mail."""
    return hashlib.sha256(value).hexdigest()[:32]


def _name_in(record: Mapping[str, Any], column: str) -> str:
    value = look_up(record, column)
    try:
        return "" if value is Absent else name_of(value)
    except RecordError:
        return ""
