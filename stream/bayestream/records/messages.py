"""Kafka's messages before they are decoded, and the partitions that they come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Headers = Sequence[tuple[str, bytes | None]] | None


@dataclass
class Messages:
    """Consecutive records of one partition."""

    values: list[bytes | None]
    headers: list[Headers]
    offsets: Sequence[int]
    partition: int = 0
    # In seconds. Only a model with a half-life needs them.
    timestamps: Sequence[float] = ()
    # Only where labels are delayed: the offset at which each record first came.
    first_offsets: Sequence[int] = ()

    def __getitem__(self, part: slice) -> "Messages":
        values, headers, offsets = self.values[part], self.headers[part], self.offsets[part]
        return Messages(values, headers, offsets, self.partition, self.timestamps[part], self.first_offsets[part])

    def take(self, rows: Sequence[int]) -> "Messages":
        values, headers, offsets, timestamps = (
            [column[row] for row in rows] if column else []
            for column in (self.values, self.headers, self.offsets, self.timestamps)
        )
        return Messages(values, headers, offsets, self.partition, timestamps)  # type: ignore[arg-type]


Stream = Literal["events", "labels"]


class Partition(NamedTuple):
    stream: Stream
    number: int

    def __str__(self) -> str:
        return f"{self.stream}:{self.number}"


TOMBSTONE = "tombstone: the record has no value"


class LastRead(NamedTuple):
    """The last record before a position in a partition. It shows later whether Kafka still has the same log."""

    position: int
    offset: int
    leader_epoch: int
    timestamp: int
