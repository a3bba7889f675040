"""Goes back to Kafka for what it already holds: records that get a late label, and published rejects."""

import time
from bisect import bisect_left
from collections.abc import Sequence

import msgspec
from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from bayestream.config import Config
from bayestream.config.servers import Servers
from bayestream.engine import Reject
from bayestream.errors import StaleError
from bayestream.records.messages import Messages
from bayestream_workers.worker.clients import ANSWER_SECONDS, failure, new_consumer
from bayestream_workers.worker.cursor import Cursor
from bayestream_workers.worker.publisher import REJECTS_PARTITION
from bayestream_workers.worker.reader import as_messages

# Reading on is quicker than seeking over less than this.
SEEK_BYTES = 3_000_000
TURN_SECONDS = 0.25
TURN_BYTES = 32 << 20


class Rereader:
    def __init__(self, config: Config, servers: Servers) -> None:
        self.config = config
        self.servers = servers
        self._consumer: Consumer | None = None
        self._place: tuple[str, int] | None = None
        # What was fetched last, and the offset that the next fetch starts from.
        self._fetched: list[Message] = []
        self._next_offset = 0
        self._record_bytes = 1000.0

    def records(self, partition: int, offsets: Sequence[int]) -> tuple[Messages, int]:
        """Those of the sorted `offsets` that Kafka still has, and how many of them one turn dealt with."""
        found: list[Message] = []
        done, size, deadline = 0, 0, time.monotonic() + TURN_SECONDS
        while done < len(offsets) and not (done and (time.monotonic() > deadline or size > TURN_BYTES)):
            fetched, end = self._fetch_from(self.config.events_topic, partition, offsets[done])
            stop = bisect_left(offsets, end) if fetched else len(offsets)
            for offset in dict.fromkeys(offsets[done:stop] if fetched else ()):
                message = fetched[bisect_left(fetched, offset, key=Message.offset)]  # type: ignore[arg-type]
                if message.offset() == offset:
                    found.append(message)
                    size += len(message)
            done = stop
        return as_messages(found, partition, with_timestamps=True), done

    def rejects(self, cursor: Cursor) -> dict[int, str]:
        """Offset -> reason, for the partition's rejects that were published after its last checkpoint."""
        refused, offset = {}, cursor.mark
        deadline = time.monotonic() + 3 * ANSWER_SECONDS
        while offset < cursor.note.rejects_end:
            fetched, offset = self._fetch_from(self.config.rejected_topic, REJECTS_PARTITION, offset)
            for message in fetched:
                try:
                    reject = msgspec.json.decode(message.value() or b"", type=Reject)
                except ValueError:
                    continue
                if (reject.model, reject.topic, reject.source.partition) == (
                    self.config.name,
                    cursor.topic,
                    cursor.partition.number,
                ):
                    refused[reject.source.offset] = reject.reason
            # An early end is another worker's open transaction, unless the topic has really shrunk.
            if not fetched and self._high_watermark() < cursor.note.rejects_end:
                break
            if not fetched and time.monotonic() > deadline:
                raise StaleError("an open transaction hides the rejected topic")
        return refused

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()

    @property
    def consumer(self) -> Consumer:
        if self._consumer is None:
            settings = {
                "auto.offset.reset": "earliest",
                "queued.min.messages": 2000,
                "queued.max.messages.kbytes": 2000,
                "fetch.queue.backoff.ms": 1,
                # A seek waits for the fetch in flight.
                "fetch.wait.max.ms": 20,
            }
            self._consumer = new_consumer(self.servers, self.config.group, settings)
        return self._consumer

    def _fetch_from(self, topic: str, partition: int, offset: int) -> tuple[list[Message], int]:
        """The next messages from `offset` on, none if the partition ends first, and the offset after them."""
        while True:
            first = self._fetched[0].offset() or 0 if self._fetched else self._next_offset
            is_near = first <= offset < self._next_offset + SEEK_BYTES / self._record_bytes
            if self._place != (topic, partition) or not is_near:
                self.consumer.assign([TopicPartition(topic, partition, offset)])
                self._place, self._fetched, self._next_offset = (topic, partition), [], offset
                is_near = False
            # Only an end met straight after a seek is sure to be today's.
            if self._next_offset <= offset and not self._fetch() and not is_near:
                return [], offset
            if self._next_offset > offset:
                start = bisect_left(self._fetched, offset, key=Message.offset)  # type: ignore[arg-type]
                return self._fetched[start:], self._next_offset

    def _fetch(self) -> bool:
        first = self.consumer.poll(ANSWER_SECONDS)
        if first is None:
            raise StaleError("Kafka did not answer in time")
        fetched = [first, *self.consumer.consume(2000, 0)]
        for error in filter(None, map(Message.error, fetched)):
            if error.code() != KafkaError._PARTITION_EOF:
                raise failure(error)
            # Fetching at the end of a partition would keep the broker busy for nothing.
            self.consumer.unassign()
            self._place, fetched = None, [message for message in fetched if message.error() is None]
            break
        if fetched:
            self._fetched = fetched
            self._next_offset = (fetched[-1].offset() or 0) + 1
            self._record_bytes = max(sum(map(len, fetched[-50:])) / len(fetched[-50:]), 100)
        return bool(fetched)

    def _high_watermark(self) -> int:
        place = TopicPartition(self.config.rejected_topic, REJECTS_PARTITION)
        return int(self.consumer.get_watermark_offsets(place, ANSWER_SECONDS)[1])
