"""Lets a model that starts on a backlog learn every late label in it.

Records are read far faster than labels are learned, and would leave the window before their labels' turn. So until the
labels that were there at the start are done, the window is wider, and records wait for the labels of their own time.
"""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from bayestream.records.messages import Partition
from bayestream.service.deployment import Deployment
from bayestream.service.late_labels import LabelLearner
from bayestream.store.head import Head
from bayestream_workers.worker.cursor import Cursor

# The window is twice the usual one, and this many records at least.
LEAST_WINDOW = 4_000_000
ASK_SECONDS = 0.2
# Labels that have got no further for this long hold no records up.
PATIENCE_SECONDS = 30


class CatchUp:
    def __init__(self, deployment: Deployment, learner: LabelLearner, head: Head) -> None:
        """`head` is that of the tables in memory."""
        self.deployment, self.learner, self.head = deployment, learner, head
        self.ends = {Partition("labels", number): int(end) for number, end in enumerate(head.meta.label_ends.split())}
        self.settings = settings = learner.config.labels
        self._has_read_ahead = False
        self._next_ask, self._progress = 0.0, (0.0, time.monotonic())
        learner.ledger.settings = replace(
            settings, window_days=float("inf"), window_records=max(2 * settings.window_records, LEAST_WINDOW)
        )

    @property
    def has_read_all(self) -> bool:
        return not self._behind()

    def end_if_done(self) -> bool:
        """The tables must hold all that `head` does."""
        if self._behind() or any(
            label.offset < self.ends.get(Partition("labels", label.partition), 0)
            for label in self.learner.waiting.due
            if label.identity is None
        ):
            return False
        self.learner.ledger.settings, self.learner.classifier.spare_classes = self.settings, 0
        return True

    def refresh(self) -> bool:
        """Returns whether it was time to."""
        if time.monotonic() < self._next_ask:
            return False
        self._next_ask, self.head = time.monotonic() + ASK_SECONDS, self.deployment.store.existing_head()
        return True

    def held(self, cursors: list[Cursor]) -> Iterable[Cursor]:
        """The partitions of the events topic that are to wait."""
        events = [cursor for cursor in cursors if cursor.partition.stream == "events"]
        # A junk class that is taken back later must not keep a real one out, so the first labels come first.
        self._has_read_ahead |= self.learner.is_full or all(
            cursor.next_offset >= self.ends.get(cursor.partition, 0) or cursor.is_at_end for cursor in cursors
        )
        self.learner.classifier.spare_classes = self.learner.take_backs
        if not self._has_read_ahead:
            return events
        if self.has_read_all or not self._is_filling_up():
            self._progress = self._progress[0], time.monotonic()
            return []
        if (read := sum(self.head.offsets.get(str(at), 0) for at in self.ends)) != self._progress[0]:
            self._progress = read, time.monotonic()
        if time.monotonic() > self._progress[1] + PATIENCE_SECONDS:
            return []
        until = min(map(self._saved_until, self._behind())) + self.settings.wait_seconds
        return [cursor for cursor in events if cursor.last_read and cursor.last_read.timestamp / 1000 > until]

    def is_awaited(self, labels: Cursor) -> bool:
        """Whether records wait for this partition. It must then be read, though others have filled the room."""
        if self.learner.is_busy or not self._is_filling_up():
            return False
        events = [last.timestamp for name, last in self.head.last_read.items() if name.startswith("events")]
        own = labels.last_read.timestamp if labels.last_read else 0
        return own + 1000 * self.settings.wait_seconds < max(events, default=0)

    def hopeless_before(self) -> float | None:
        """If labels for records that Kafka has deleted keep the others out, the time up to which to give them up."""
        if not self.learner.is_full or self.learner.is_busy or not self._is_filling_up():
            return None
        broker = self.deployment.broker
        spans = broker.spans(broker.input_topics(self.deployment.config))
        unread = [at for at, span in spans.items() if self.head.offsets.get(str(at), span.first) < span.end]
        return min((self._saved_until(at) for at in unread if at.stream == "events"), default=None)

    def _behind(self) -> list[Partition]:
        return [at for at, end in self.ends.items() if self.head.offsets.get(str(at), 0) < end]

    def _saved_until(self, partition: Partition) -> float:
        """By Kafka's timestamps."""
        last = self.head.last_read.get(str(partition))
        return last.timestamp / 1000 if last else 0.0

    def _is_filling_up(self) -> bool:
        return self.learner.ledger.room_taken > self.learner.ledger.settings.window_records // 4
