"""Publishes outcomes and input offsets together, in one Kafka transaction."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import repeat
from typing import Any

from confluent_kafka import KafkaError, Message, Producer, TopicPartition

from bayestream import limits
from bayestream.config import Config
from bayestream.engine import Outcome, Reject, encode
from bayestream.errors import RecordError, StaleError
from bayestream.service.bookmarks import Bookmark, bookmarks_topic
from bayestream.service.broker import Broker
from bayestream.service.clients import ANSWER_SECONDS, client_settings
from bayestream_workers.worker.cursor import Cursor

# All rejects go to one partition, so that one offset says how far they have been checkpointed.
REJECTS_PARTITION = 0
# Kafka counts its own framing toward a topic's limit.
FRAMING_BYTES = 200


class Publisher:
    def __init__(self, config: Config, broker: Broker, transactional_id: str) -> None:
        """Also settles the transaction, if any, that an earlier publisher with this id left open."""
        self.config, servers = config, broker.servers
        self.has_bookmarks = bookmarks_topic(broker, config) is not None
        most = min(broker.message_bytes(config.predictions_topic), limits.KAFKA_MESSAGE_BYTES)
        # Of a prediction with its key.
        self.prediction_bytes = most - FRAMING_BYTES
        self.timeout = servers.kafka_transaction_seconds
        self.is_open = False
        self._thread = ThreadPoolExecutor(1, "commit")
        # Waits for the last commit, and raises if it failed. Any thread may call it.
        self.confirm: Callable[[], None] = lambda: None
        self._rejected_from: dict[str, Cursor] = {}
        self.producer = Producer(
            {
                **client_settings(servers),
                "transactional.id": transactional_id,
                "transaction.timeout.ms": int(1000 * self.timeout),
                # The broker refuses a transaction while it marks the last one. The default would wait 100 ms.
                "retry.backoff.ms": 1,
                "partitioner": "murmur2_random",
                # Connecting on demand, librdkafka can miss that the group's coordinator has come up.
                "enable.sparse.connections": False,
                "linger.ms": 5,
                "batch.size": min(500_000, self.prediction_bytes),
                "message.max.bytes": limits.KAFKA_MESSAGE_BYTES,
                "queue.buffering.max.messages": 0,
            }
        )
        self.producer.init_transactions(2 * ANSWER_SECONDS)

    def suits(self, config: Config) -> bool:
        """Whether it publishes to that config's topics."""
        return (self.config.predictions_topic, self.config.rejected_topic) == (
            config.predictions_topic,
            config.rejected_topic,
        )

    def require_room(self, outcome: Outcome, keys: Sequence[bytes | None]) -> None:
        if outcome.predictions and max(map(len, outcome.predictions)) + limits.KEY_BYTES > self.prediction_bytes:
            size = max(
                len(own) + len(keys[at] or b"") for own, at in zip(outcome.predictions, outcome.predicted, strict=True)
            )
            if size > self.prediction_bytes:
                topic = self.config.predictions_topic
                raise RecordError(
                    f"too large: its prediction has {size} bytes, and {topic} takes {self.prediction_bytes}"
                )

    def publish(self, cursor: Cursor, outcome: Outcome, keys: Sequence[bytes | None], with_rejects: bool) -> None:
        if outcome.predictions:
            self.predict(
                outcome.predictions,
                map(keys.__getitem__, outcome.predicted) if keys.count(None) < len(keys) else repeat(None),
            )
        for index, reject in outcome.rejects.items() if with_rejects else ():
            self.reject(cursor, reject, keys[index])

    def predict(self, predictions: Iterable[bytes], keys: Iterable[bytes | None]) -> None:
        self._begin()
        # A loop that runs in C.
        deque(map(self.producer.produce, repeat(self.config.predictions_topic), predictions, keys), maxlen=0)

    def reject(self, cursor: Cursor, reject: Reject, key: bytes | None) -> None:
        self._begin()
        self._rejected_from[str(cursor.partition)] = cursor
        key = key if key is None or len(key) <= limits.KEY_BYTES else None
        on_delivery = partial(_note_delivery, cursor)
        self.producer.produce(
            self.config.rejected_topic, encode(reject), key, REJECTS_PARTITION, on_delivery=on_delivery
        )

    def commit(self, cursors: Sequence[Cursor], proof: Any, even_if_still: bool = False) -> None:
        """Starts the commit, which `confirm` waits for. It never moves an offset back, so a replay commits nothing."""
        due = [
            cursor
            for cursor in cursors
            if even_if_still or cursor.next_offset > cursor.published or str(cursor.partition) in self._rejected_from
        ]
        if not due:
            return
        self._begin()
        if self._rejected_from and self.producer.flush(self.timeout):
            raise StaleError("Kafka did not take the rejects in time")
        offsets = [max(cursor.next_offset, cursor.published) for cursor in due]
        for cursor, offset in zip(due, offsets, strict=True):
            if cursor.next_offset > cursor.published:
                cursor.note.last_read = cursor.witness()
            if self.has_bookmarks:
                self.producer.produce(
                    self.config.bookmarks_topic, encode(Bookmark(offset, cursor.note)), cursor.bookmark_key, 0
                )
        places = [
            TopicPartition(cursor.topic, cursor.partition.number, offset, encode(cursor.note).decode())
            for cursor, offset in zip(due, offsets, strict=True)
        ]
        self.confirm = partial(_await, self._thread.submit(self._finish, places, proof), self.timeout)
        self._rejected_from.clear()
        for cursor, offset in zip(due, offsets, strict=True):
            cursor.published = offset

    def discard(self) -> None:
        # In turn, so that no prediction is taken from under a commit.
        self._thread.submit(self._purge)
        self._thread.shutdown(wait=False)

    def _begin(self) -> None:
        self.confirm()
        if not self.is_open:
            self.is_open = True
            self.producer.begin_transaction()

    def _finish(self, places: list[TopicPartition], proof: Any) -> None:
        self.producer.send_offsets_to_transaction(places, proof, self.timeout)
        self.producer.commit_transaction(self.timeout)
        self.is_open = False

    def _purge(self) -> None:
        self.producer.purge(blocking=False)
        self.producer.poll(0)


def _await(commit: Future[None], seconds: float) -> None:
    """librdkafka can wait for the group's coordinator for ever, whatever timeout it is given."""
    try:
        commit.result(seconds)
    except TimeoutError:
        raise StaleError("Kafka did not commit in time") from None


def _note_delivery(cursor: Cursor, error: KafkaError | None, message: Message) -> None:
    """A failed delivery fails the commit as well."""
    if error is None:
        cursor.note.rejects_end = max(cursor.note.rejects_end, (message.offset() or 0) + 1)
