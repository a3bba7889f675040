"""Puts records and labels on their topics, and says when Kafka has them."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from bayestream import limits
from bayestream.config.servers import Servers
from bayestream.formats.encoder import ProducerRecord
from bayestream.service.clients import client_settings

# After this a message is given up, so that one which was refused does not turn up much later.
DELIVERY_SECONDS = 4
POLL_SECONDS = 0.001
# A partition and an offset, or why Kafka does not have the message.
Receipt = tuple[int, int] | str


class Keeper:
    def __init__(self, servers: Servers) -> None:
        settings = {
            "enable.idempotence": True,
            "linger.ms": 0,
            "message.timeout.ms": 1000 * DELIVERY_SECONDS,
            "message.max.bytes": limits.KAFKA_MESSAGE_BYTES,
            "queue.buffering.max.kbytes": 256 << 10,
            "allow.auto.create.topics": False,
            # As Java's client and kafka-python, so that a key has one partition whoever sends it.
            "partitioner": "murmur2_random",
        }
        self._settings = client_settings(servers) | settings
        self._producer = Producer(self._settings)
        self._is_polling = False

    def send(self, topic: str, record: ProducerRecord) -> asyncio.Future[Receipt]:
        future: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        headers, note = list[Any](record.headers or ()), partial(_settle, future)
        try:
            self._producer.produce(topic, record.value, record.key, headers=headers, on_delivery=note)
            if not self._is_polling:
                self._poll()
        except BufferError:
            future.set_result("too many records are waiting for Kafka")
        except KafkaException as error:
            future.set_result(f"Kafka: {error.args[0].str()}")
            # After a fatal error, as when a log has lost its tail, a producer is of no more use.
            if error.args[0].code() == KafkaError._FATAL:
                self._producer = Producer(self._settings)
        return future

    def _poll(self) -> None:
        """On the event loop, since a thread of its own would fight it for the interpreter."""
        with suppress(KafkaException):
            self._producer.poll(0)
        self._is_polling = len(self._producer) > 0
        if self._is_polling:
            asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)


def _settle(future: asyncio.Future[Receipt], error: KafkaError | None, message: Message) -> None:
    if not future.done():
        future.set_result(f"Kafka: {error.str()}" if error else (message.partition() or 0, message.offset() or 0))
