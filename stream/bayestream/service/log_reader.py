"""Reads what Kafka already holds, from any offset."""

import time
from bisect import bisect_left
from collections.abc import Iterator

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from bayestream.config.servers import Servers
from bayestream.errors import StaleError
from bayestream.service.clients import ANSWER_SECONDS, failure, new_consumer

# Reading on is quicker than seeking over less than this.
SEEK_BYTES = 3_000_000
# A seek waits for the fetch in flight, so fetches are short. But before Kafka 3.8 a fetch that ends also cancels its
# read from tiered storage, so offsets that give nothing for SLOW_SECONDS get long ones.
SHORT_FETCH_MS, LONG_FETCH_MS, SLOW_SECONDS = 20, 30_000, 1.0
Place = tuple[str, int]


class NoAnswerError(StaleError):
    """The fetch goes on, and the same call may succeed later."""


class LogReader:
    def __init__(self, servers: Servers, group: str) -> None:
        self.servers, self.group = servers, group
        self._consumers: dict[int, Consumer] = {}
        self._place: Place | None = None
        self._fetch_ms = SHORT_FETCH_MS
        self._slow_up_to: dict[Place, int] = {}
        self._waited = 0.0
        # What was fetched last, and the offset that the next fetch starts from.
        self._fetched: list[Message] = []
        self._next_offset = 0
        self._record_bytes = 1000.0

    def fetch_from(self, place: Place, offset: int, patience: float = ANSWER_SECONDS) -> tuple[list[Message], int]:
        """The next messages from `offset` on, none if the partition ends first, and the offset after them."""
        deadline = time.monotonic() + patience
        while True:
            first = self._fetched[0].offset() or 0 if self._fetched else self._next_offset
            is_near = first <= offset < self._next_offset + SEEK_BYTES / self._record_bytes
            if self._place != place or not is_near:
                self._seek(place, offset)
            # Only an end met straight after a seek to this offset is sure to be today's.
            is_sought = not self._fetched and self._next_offset == offset
            if self._next_offset <= offset and not self._fetch(place, deadline) and is_sought:
                return [], offset
            if self._next_offset > offset:
                start = bisect_left(self._fetched, offset, key=Message.offset)  # type: ignore[arg-type]
                return self._fetched[start:], self._next_offset

    def messages(self, place: Place, offset: int, end: int) -> Iterator[Message]:
        """Those from `offset` up to `end`, and perhaps a few more."""
        while offset < end:
            fetched, offset = self.fetch_from(place, offset)
            if not fetched:
                return
            yield from fetched

    def close(self) -> None:
        while self._consumers:
            self._consumers.popitem()[1].close()

    def _seek(self, place: Place, offset: int) -> None:
        fetch_ms = LONG_FETCH_MS if offset <= self._slow_up_to.get(place, -1) else SHORT_FETCH_MS
        if fetch_ms != self._fetch_ms and self._place:
            self._consumers[self._fetch_ms].unassign()
        if fetch_ms not in self._consumers:
            settings = {
                "auto.offset.reset": "earliest",
                "queued.min.messages": 2000,
                "queued.max.messages.kbytes": 2000,
                "fetch.queue.backoff.ms": 1,
                "fetch.wait.max.ms": fetch_ms,
            }
            self._consumers[fetch_ms] = new_consumer(self.servers, self.group, settings)
        self._consumers[fetch_ms].assign([TopicPartition(*place, offset)])
        self._place, self._fetch_ms, self._fetched, self._next_offset, self._waited = place, fetch_ms, [], offset, 0.0

    def _fetch(self, place: Place, deadline: float) -> bool:
        fetched = [self._first(place, deadline), *self._consumers[self._fetch_ms].consume(2000, 0)]
        errors = list(filter(None, map(Message.error, fetched)))
        for error in errors:
            if error.code() != KafkaError._PARTITION_EOF:
                raise failure(error)
        # Asked for an offset beyond the end, the consumer goes back to the oldest.
        is_beyond = (fetched[0].offset() or 0) < self._next_offset
        if errors or is_beyond:
            # Fetching at the end of a partition would keep the broker busy for nothing.
            self._consumers[self._fetch_ms].unassign()
            self._place, fetched = None, [] if is_beyond else [own for own in fetched if own.error() is None]
        if fetched:
            self._fetched = fetched
            self._next_offset = (fetched[-1].offset() or 0) + 1
            self._record_bytes = max(sum(map(len, fetched[-50:])) / len(fetched[-50:]), 100)
        return bool(fetched)

    def _first(self, place: Place, deadline: float) -> Message:
        turn = SLOW_SECONDS / 4
        while (message := self._consumers[self._fetch_ms].poll(turn)) is None:
            self._waited += turn
            if self._waited >= SLOW_SECONDS and self._fetch_ms == SHORT_FETCH_MS:
                self._slow_up_to[place] = self._next_offset
                self._seek(place, self._next_offset)
            if time.monotonic() > deadline:
                raise NoAnswerError("Kafka did not answer in time")
        self._waited = 0.0
        return message
