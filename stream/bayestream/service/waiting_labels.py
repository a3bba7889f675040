"""Messages of the labels topic, from when they are read until they are learned."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from bayestream import limits
from bayestream.config import Config, column_names
from bayestream.config.names import name_of
from bayestream.engine import encode
from bayestream.errors import RecordError
from bayestream.formats.json.lenient import decode_object
from bayestream.records.batch import Records
from bayestream.records.columns import join_ids
from bayestream.tables.changes import Change
from bayestream.tables.table import Table

MAIL_ID = re.compile("mail:([0-9a-f]{16})")


class LateLabel(NamedTuple):
    partition: int
    offset: int
    id: str
    # Empty to take the label back.
    label: str
    # Empty if the label names none.
    tenant: str = ""
    # For the label of a report, which lies in the events topic: what its mail is known by.
    identity: int | None = None

    @property
    def cell(self) -> str:
        return encode(self if self.tenant or self.identity is not None else self[:-2]).decode()


class Waiting(Table):
    """Labels that have been read but not yet learned, each with the time when it stops waiting."""

    name = "waiting"

    def __init__(self) -> None:
        self.due: dict[LateLabel, float] = {}
        self._added: dict[LateLabel, float] = {}
        self._removed: list[LateLabel] = []

    def add(self, label: LateLabel, due: float) -> None:
        self.due[label] = self._added[label] = due

    def remove(self, label: LateLabel) -> None:
        del self.due[label]
        if self._added.pop(label, None) is None:
            self._removed.append(label)

    @property
    def unsaved(self) -> int:
        return 2 * (len(self._added) + len(self._removed))

    def drain(self) -> Iterable[Change]:
        added, removed, self._added, self._removed = self._added, self._removed, {}, []
        changes = [
            Change("waiting:labels", "set", [label.cell for label in added], [*added.values()]),
            Change("waiting:labels", "remove", [label.cell for label in removed], [0] * len(removed)),
        ]
        return [change for change in changes if change.cells]

    def merge(self, part: str, change: Change) -> None:
        for cell, due in zip(change.cells, change.values, strict=True):
            label = msgspec.json.decode(cell, type=LateLabel)
            self.due[label] = due
            if change.merge == "remove":
                del self.due[label]

    def dump(self) -> Iterable[Change]:
        return []


def id_of_mail(identity: int) -> str:
    """Stands for a mail in a label, whatever id its record has."""
    return f"mail:{identity:016x}"


def label_message(id_: str, label: str, tenant: str) -> dict[str, str | None]:
    """The message that `read_label` reads as this id, label and tenant."""
    return {"id": id_, "label": label or None} | ({"tenant": tenant} if tenant else {})


def read_label(config: Config, value: bytes | None) -> tuple[str, str, str]:
    """The id, the label and the tenant in a message of the labels topic."""
    if len(value or b"") > limits.LABEL_BYTES:
        raise RecordError(f"too large: a label may have {limits.LABEL_BYTES} bytes")
    message = decode_object(value)
    if "label" not in message:
        raise RecordError('a label is {"id": ..., "label": ...}, with null to take it back')
    parts: Any = message.get("id")
    is_several = isinstance(parts, list) and len(parts) == len(column_names(config.input.id))
    (id_,) = join_ids([[name_of(part)] for part in (parts if is_several else [parts])])
    if not id_:
        raise RecordError("the label has no id")
    check = Records(config, 1, {config.input.label: [message["label"]]})
    # A word such as NA may be a class. The model's own classes settle that when the label is learned.
    (label,) = check.labels([message["label"]] if isinstance(message["label"], str) else ())
    if check.problems:
        raise RecordError(check.problems[0])
    tenant = message.get("tenant", message.get(config.input.tenant)) if config.input.tenant else None
    return id_, label, name_of(tenant)
