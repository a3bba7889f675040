"""Finding a column in a record, and making one id of several."""

from collections.abc import Container, Mapping
from typing import Any

LEARN_ONLY = "learn-only"
# The header in which `send` gives a digest of a row's file, and the row's number within its partition.
ORIGIN = "sent-from"
# The column that stands for the whole record, as tokens with their counts.
WHOLE_RECORD = "*"


class Absent:
    """Marks a column that a record lacks, as opposed to one that it holds as null."""


def look_up(record: Any, path: str) -> Any:
    """A key spelled with its dots wins over the nested value."""
    if not isinstance(record, dict | Mapping):
        return Absent
    if path in record:
        return record[path]
    head, dot, rest = path.partition(".")
    return look_up(record.get(head), rest) if dot else Absent


def pick(record: Any, column: str, named: Container[str]) -> Any:
    """The whole record is all of it but the `named` columns."""
    if column != WHOLE_RECORD:
        return look_up(record, column)
    return {key: value for key, value in record.items() if key not in named}


def escape_part(name: str) -> str:
    """A name made safe to join to others with a bar."""
    return name.replace("%", "%25").replace("|", "%7C")


def join_ids(columns: list[list[str]]) -> list[str]:
    """An id of several columns is missing only if they all are."""
    if len(columns) == 1:
        return columns[0]
    escaped = (map(escape_part, names) for names in columns)
    return ["|".join(row) if any(row) else "" for row in zip(*escaped, strict=True)]
