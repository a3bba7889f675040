"""How far the whole model has got, across all of its workers."""

import time

from bayestream.errors import StaleError
from bayestream.records.messages import Partition
from bayestream.service.broker import Span, Topics
from bayestream.service.continuity import surviving
from bayestream.service.deployment import Deployment
from bayestream_workers.worker.cursor import Cursor

ASK_SECONDS = 0.2


class Progress:
    def __init__(self, deployment: Deployment, topics: Topics) -> None:
        self.deployment = deployment
        self.topics = topics
        self._next_ask = 0.0
        self._topics_checked = time.monotonic()
        self._awaited: tuple[float, dict[Partition, Span]] | None = None

    def is_all_saved(self) -> bool:
        if not self._may_ask():
            return False
        broker, config = self.deployment.broker, self.deployment.config
        topics = broker.input_topics(config)
        spans = broker.spans(topics)
        if not self._has_saved(spans):
            return False
        committed = broker.committed(config.group, topics)
        return all(
            committed[partition].offset >= span.end for partition, span in spans.items() if partition in committed
        )

    def events_saved_as_of(self) -> float | None:
        """A recent time such that every record sent before it is checkpointed, once there is one."""
        if not self._may_ask():
            return None
        broker = self.deployment.broker
        if self._awaited is None:
            self._awaited = (
                time.time(),
                broker.spans({"events": broker.input_topics(self.deployment.config)["events"]}),
            )
        moment, spans = self._awaited
        if not self._has_saved(spans):
            return None
        self._awaited = None
        return moment

    def require_same_topics(self, within_seconds: float) -> None:
        """librdkafka would read a re-created topic as if it were the old one."""
        if time.monotonic() >= self._topics_checked + within_seconds:
            for topic in self.topics.values():
                found = self.deployment.broker.topic(topic.name)
                if found is None or found.id != topic.id:
                    raise StaleError(f"the topic {topic.name} was deleted")
            self._topics_checked = time.monotonic()

    def require_same_log(self, cursor: Cursor) -> None:
        """For when a partition has a new leader, which may lack the old one's last records."""
        broker, at = self.deployment.broker, cursor.partition
        topics = broker.input_topics(self.deployment.config)
        span = broker.spans(topics).get(at)
        if (
            span is None
            or surviving(broker, topics[at.stream], at.number, span, cursor.next_offset, cursor.witness())
            != cursor.next_offset
        ):
            raise StaleError(f"the log of {cursor.topic} partition {at.number} may have been cut")

    def _has_saved(self, spans: dict[Partition, Span]) -> bool:
        head = self.deployment.store.head()
        return head is not None and all(head.offsets.get(str(at), span.first) >= span.end for at, span in spans.items())

    def _may_ask(self) -> bool:
        if time.monotonic() < self._next_ask:
            return False
        self._next_ask = time.monotonic() + ASK_SECONDS
        return True
