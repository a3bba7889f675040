"""Reads batches from a worker's partitions."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, Message, TopicPartition

from bayestream.config.servers import Servers
from bayestream.records.messages import Messages
from bayestream_workers.worker.clients import failure, new_consumer
from bayestream_workers.worker.cursor import Cursor

QUEUE_KILOBYTES = 24_000


class PartitionBatch(NamedTuple):
    cursor: Cursor
    messages: Messages
    keys: list[bytes | None]
    # The partition's end, if the batch reaches it. Transaction markers put it beyond the last message.
    end: int | None


def as_messages(fetched: Sequence[Message], partition: int, with_timestamps: bool) -> Messages:
    values, headers = (list[Any](map(read, fetched)) for read in (Message.value, Message.headers))
    first = (fetched[0].offset() or 0) if fetched else 0
    offsets: Sequence[int] = range(first, first + len(fetched))
    if fetched and fetched[-1].offset() != offsets[-1]:
        offsets = list[Any](map(Message.offset, fetched))
    timestamps = [message.timestamp()[1] / 1000 for message in fetched] if with_timestamps else ()
    return Messages(values, headers, offsets, partition, timestamps)


class Reader:
    def __init__(self, servers: Servers, group: str, cursors: Sequence[Cursor], with_timestamps: bool) -> None:
        self.cursors = {(cursor.topic, cursor.partition.number): cursor for cursor in cursors}
        self.with_timestamps = with_timestamps
        settings = {"queued.max.messages.kbytes": QUEUE_KILOBYTES, "queued.min.messages": 25_000}
        self.consumer = new_consumer(servers, group, settings)
        self.consumer.assign([TopicPartition(*place, cursor.next_offset) for place, cursor in self.cursors.items()])
        self._labels_paused = False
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

    def hold_labels(self, hold: bool) -> None:
        if hold != self._labels_paused:
            labels = [TopicPartition(*place) for place, at in self.cursors.items() if at.partition.stream == "labels"]
            (self.consumer.pause if hold else self.consumer.resume)(labels)
            self._labels_paused = hold

    def _batch(self, cursor: Cursor, fetched: list[Message]) -> PartitionBatch:
        errors = list(filter(None, map(Message.error, fetched)))
        for error in errors:
            if error.code() != KafkaError._PARTITION_EOF:
                raise failure(error)
        end = fetched[-1].offset() if fetched[-1].error() else None
        own = [message for message in fetched if message.error() is None] if errors else fetched
        partition = cursor.partition
        messages = as_messages(own, partition.number, self.with_timestamps or partition.stream == "labels")
        return PartitionBatch(cursor, messages, list[Any](map(Message.key, own)), end)

    def close(self) -> None:
        self.consumer.close()
