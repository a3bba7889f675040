"""confluent-kafka's clients, for whatever reads or writes many records."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException

from bayestream import limits
from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError, StaleError

# How long to wait for a broker to answer.
ANSWER_SECONDS = 10
REFUSALS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
}


def client_settings(servers: Servers) -> dict[str, Any]:
    return {
        **servers.librdkafka(),
        "logger": logging.getLogger("librdkafka"),
        "log_level": 0,
        "reconnect.backoff.max.ms": 1000,
        "topic.metadata.refresh.interval.ms": 5000,
        "socket.nagle.disable": True,
        "enable.metrics.push": False,
    }


def new_consumer(servers: Servers, group: str, settings: dict[str, Any]) -> Consumer:
    return Consumer(
        {
            **client_settings(servers),
            "group.id": group,
            "group.protocol": "classic",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            # Anything else would skip deleted records without a word.
            "auto.offset.reset": "error",
            "fetch.queue.backoff.ms": 5,
            "fetch.max.bytes": limits.KAFKA_MESSAGE_BYTES,
            **settings,
        }
    )


def failure(error: KafkaError) -> BayestreamError:
    if error.code() in REFUSALS:
        return BayestreamError(f"Kafka refused: {error.str()}. docs/operations.md lists what a worker needs.")
    return StaleError(f"Kafka: {error.str()}")


@contextmanager
def client_failures() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise failure(error.args[0]) from None
