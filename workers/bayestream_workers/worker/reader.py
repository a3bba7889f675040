"""Reads batches from a worker's partitions."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, Message, TopicPartition

from bayestream import limits
from bayestream.config.servers import Servers
from bayestream.records.messages import LastRead, Messages
from bayestream.service.clients import failure, new_consumer
from bayestream_workers.worker.cursor import Cursor

QUEUE_KILOBYTES = 24_000


class PartitionBatch(NamedTuple):
    cursor: Cursor
    fetched: list[Message]
    messages: Messages
    keys: list[bytes | None]
    # Offset -> reason, for the records that cannot be worked on.
    refused: dict[int, str]
    # The partition's end, if the batch reaches it. Transaction markers put it beyond the last message.
    end: int | None

    def advance_past(self, offset: int) -> None:
        message = self.fetched[bisect_left(self.messages.offsets, offset)]
        self.cursor.next_offset = offset + 1
        self.cursor.last_read = LastRead(offset + 1, offset, leader_epoch_of(message), message.timestamp()[1])


def leader_epoch_of(message: Message) -> int:
    epoch = message.leader_epoch()
    return -1 if epoch is None else epoch


def as_messages(fetched: Sequence[Message], partition: int, with_timestamps: bool) -> tuple[Messages, list[int]]:
    """Also returns the offsets of those whose headers cannot be read."""
    first = (fetched[0].offset() or 0) if fetched else 0
    offsets: Sequence[int] = range(first, first + len(fetched))
    if fetched and fetched[-1].offset() != offsets[-1]:
        offsets = list[Any](map(Message.offset, fetched))
    headers, unreadable, each = list[Any](), [], map(Message.headers, fetched)
    while len(headers) < len(fetched):
        try:
            headers += each
        except (SystemError, UnicodeDecodeError):
            # confluent-kafka's answer to a name that is not UTF-8. The list keeps what came before.
            unreadable.append(offsets[len(headers)])
            headers.append(None)
    timestamps = [message.timestamp()[1] / 1000 for message in fetched] if with_timestamps else ()
    return Messages(list[Any](map(Message.value, fetched)), headers, offsets, partition, timestamps), unreadable


class Reader:
    def __init__(self, servers: Servers, group: str, cursors: Sequence[Cursor], with_timestamps: bool) -> None:
        self.cursors = {(cursor.topic, cursor.partition.number): cursor for cursor in cursors}
        self.with_timestamps = with_timestamps
        settings = {"queued.max.messages.kbytes": QUEUE_KILOBYTES, "queued.min.messages": 25_000}
        self.consumer = new_consumer(servers, group, settings)
        self.consumer.assign([TopicPartition(*place, cursor.next_offset) for place, cursor in self.cursors.items()])
        self._held = set[tuple[str, int]]()
        self._is_spread = len({number for _, number in self.cursors}) > 1

    def read(self, most: int, patience: float) -> list[PartitionBatch]:
        """Waits for one message only, and then takes what else is there."""
        first = self.consumer.poll(patience)
        if first is None:
            return []
        fetched = [first, *self.consumer.consume(most - 1, 0)]
        by_place: dict[Any, list[Message]] = {}
        for topic, same_topic in groupby(fetched, Message.topic):
            same = list(same_topic)
            for number, own in groupby(same, Message.partition) if self._is_spread else [(same[0].partition(), same)]:
                by_place.setdefault((topic, number), []).extend(own)
        return [self._batch(self.cursors[place], own) for place, own in by_place.items()]

    def hold(self, cursors: Iterable[Cursor]) -> None:
        """Reads no more from these, and goes on with all others."""
        held = {(cursor.topic, cursor.partition.number) for cursor in cursors}
        for change, places in ((self.consumer.pause, held - self._held), (self.consumer.resume, self._held - held)):
            if places:
                change([TopicPartition(*place) for place in places])
        self._held = held

    def _batch(self, cursor: Cursor, fetched: list[Message]) -> PartitionBatch:
        errors = list(filter(None, map(Message.error, fetched)))
        for error in errors:
            if error.code() != KafkaError._PARTITION_EOF:
                raise failure(error)
        end = fetched[-1].offset() if fetched[-1].error() else None
        own = [message for message in fetched if message.error() is None] if errors else fetched
        partition = cursor.partition
        messages, unreadable = as_messages(own, partition.number, self.with_timestamps or partition.stream == "labels")
        keys, refused = list[Any](map(Message.key, own)), dict[int, str]()
        # A label's key and headers play no part.
        if partition.stream == "events":
            refused = dict.fromkeys(unreadable, "the name of a Kafka header is not UTF-8") | _with_long_keys(
                messages.offsets, keys
            )
        return PartitionBatch(cursor, own, messages, keys, refused, end)

    def close(self) -> None:
        self.consumer.close()


def _with_long_keys(offsets: Sequence[int], keys: Sequence[bytes | None]) -> dict[int, str]:
    if max(map(len, filter(None, keys)), default=0) <= limits.KEY_BYTES:
        return {}
    reason = f"too large: a key may have {limits.KEY_BYTES} bytes"
    return {at: reason for at, key in zip(offsets, keys, strict=True) if key and len(key) > limits.KEY_BYTES}
