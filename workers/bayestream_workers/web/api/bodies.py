"""A request's body and parameters, as records for the events topic."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

import msgspec

from bayestream.config import Config, column_names
from bayestream.errors import RecordError, TooLargeError
from bayestream.formats import format_of
from bayestream.formats.encoder import ProducerRecord, id_of_document
from bayestream.formats.json import encode_object
from bayestream.formats.json.lenient import decode_object

Item = TypeVar("Item")
MOST_RECORDS = 10_000
ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[")
LINES = re.compile(r"nd-?json|jsonl|json-lines")
_is_one_value = msgspec.json.Decoder(msgspec.Raw).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def header_names(config: Config) -> list[str]:
    return [name for name in (config.input.tenant, config.input.sequence, config.input.time) if name]


def records_in(
    config: Config, body: bytes, content_type: str, details: Mapping[str, str]
) -> tuple[list[ProducerRecord], bool]:
    """Also returns whether they came as many. `details` has the id, the label and the Kafka headers that were given."""
    is_structured = format_of(config).is_structured
    values, is_many = _split(body, content_type) if is_structured or "json" in content_type else ([body], False)
    if is_many and "id" in details:
        raise RecordError("?id= is for one record, and these are many.")
    headers = [(name, details[name].encode()) for name in header_names(config) if name in details]
    if is_structured:
        return [ProducerRecord(_with_details(config, value, details), headers or None) for value in values], is_many
    documents = list(map(_text_in, values)) if is_many else [body]
    headers += [("label", details["label"].encode())] if "label" in details else []
    ids = [details.get("id") or id_of_document(own) for own in documents]
    return [
        ProducerRecord(own, [*headers, ("id", id_.encode())]) for own, id_ in zip(documents, ids, strict=True)
    ], is_many


def _split(body: bytes, content_type: str) -> tuple[list[bytes], bool]:
    if found := ARRAY.match(body):
        # A list of a million ones would take far more memory than its text.
        if body.count(b",") > 100 * MOST_RECORDS:
            raise TooLargeError(f"too large: an array may have {100 * MOST_RECORDS} values in all")
        try:
            values = _items(memoryview(body)[found.end() - 1 :])
        except (ValueError, RecursionError) as error:
            raise RecordError(f"not a JSON array: {str(error)[:200]}") from None
        return list(map(bytes, _at_most(values))), True
    if not LINES.search(content_type):
        if b"\n" not in body.strip():
            return [body], False
        with suppress(ValueError, RecursionError):
            return [bytes(_is_one_value(body))], False
        # A broken object that is laid out on several lines is one error, not many.
        if not body.partition(b"\n")[0].rstrip().endswith(b"}"):
            return [body], False
    return [line for line in _at_most(body.strip().split(b"\n", MOST_RECORDS)) if line.strip()], True


def _at_most(values: list[Item]) -> list[Item]:
    if len(values) > MOST_RECORDS:
        raise TooLargeError(f"too large: a request may have {MOST_RECORDS} records")
    return values


def _with_details(config: Config, value: bytes, details: Mapping[str, str]) -> bytes:
    if "id" not in details and "label" not in details:
        return value
    (id_column, *others), record = column_names(config.input.id), decode_object(value)
    if others and "id" in details:
        raise RecordError("this model's id has several columns, so give them in the record.")
    columns = {"id": id_column, "label": config.input.label}
    return encode_object(record | {columns[name]: details[name] for name in columns.keys() & details.keys()})


def _text_in(value: bytes) -> bytes:
    try:
        return msgspec.json.decode(value, type=str).encode()
    except (ValueError, RecursionError):
        raise RecordError("each of many mails or texts must be a JSON string.") from None
