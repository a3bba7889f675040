"""A place in a model's consumer group."""

from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, TopicPartition

from bayestream.config.servers import Servers
from bayestream.errors import StaleError
from bayestream.records.messages import Partition
from bayestream.service.broker import Committed, Topics
from bayestream.service.clients import REFUSALS, failure, new_consumer

# The longest that a rebalance waits for a member.
POLL_INTERVAL_MS = 45_000
COMMITTED_SECONDS = 20


class Membership:
    """A consumer that fetches nothing, so that a rebalance can never fall in the middle of a batch."""

    def __init__(
        self, servers: Servers, group: str, topics: Topics, on_poll: Callable[[], None] = lambda: None
    ) -> None:
        self.topics, self.on_poll = topics, on_poll
        # None while the group is rebalancing.
        self.partitions: list[Partition] | None = None
        # Names the generation in which the partitions were given. The coordinator refuses it in any other.
        self.proof: Any = None
        settings = {
            "session.timeout.ms": int(1000 * servers.kafka_session_seconds),
            "heartbeat.interval.ms": min(500, int(200 * servers.kafka_session_seconds)),
            "max.poll.interval.ms": POLL_INTERVAL_MS,
        }
        self.consumer = new_consumer(servers, group, settings)
        names = [topic.name for topic in topics.values()]
        self.consumer.subscribe(names, on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._revoked)

    def poll(self, seconds: float = 0.0) -> None:
        self.on_poll()
        event = self.consumer.poll(seconds)
        error = event.error() if event is not None else None
        if error and error.code() in REFUSALS:
            raise failure(error)

    def require(self, proof: Any) -> None:
        self.poll()
        if proof is not self.proof:
            raise StaleError("the group is rebalancing")

    def committed(self, partitions: list[Partition]) -> dict[Partition, Committed]:
        """Waits for any transaction that is still committing these offsets."""
        places = [TopicPartition(self.topics[at.stream].name, at.number) for at in partitions]
        found = self.consumer.committed(places, COMMITTED_SECONDS) if places else []
        for place in found:
            if place.error:
                raise failure(place.error)
        return {self._partition(at): Committed.of(at.offset, at.metadata) for at in found if at.offset >= 0}

    def close(self) -> None:
        self.consumer.close()

    def _partition(self, place: TopicPartition) -> Partition:
        return Partition("events" if place.topic == self.topics["events"].name else "labels", place.partition)

    def _assigned(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        self.partitions, self.proof = sorted(map(self._partition, places)), consumer.consumer_group_metadata()
        consumer.assign([])

    def _revoked(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        self.partitions = self.proof = None
