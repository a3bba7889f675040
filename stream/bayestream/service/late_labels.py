"""Labels that come after their records: each waits until its record is in the ledger, and is then learned."""

import logging
import time
from collections import deque
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile

from bayestream import limits
from bayestream.engine import Engine, Reject, Source, encode
from bayestream.errors import RecordError, describe
from bayestream.models.classifier.kind import Classifier
from bayestream.models.classifier.reports import position_of, with_tenant
from bayestream.models.ledger.index import AMBIGUOUS, UNKNOWN
from bayestream.records.messages import Messages, Partition
from bayestream.service.waiting_labels import MAIL_ID, LateLabel, Waiting, label_message, read_label

log = logging.getLogger(__name__)

LABELS_AT_ONCE = 1000
RETRY_SECONDS = 0.25
# Reads sorted offsets of an events partition again. It may stop early, and says how many it dealt with.
Reread = Callable[[int, Sequence[int]], tuple[Messages, int]]


# Takes a scope, a key for each item, and work on a slice of them. Yields the slices that are safe to work on, and
# single items with why they are not.
Screen = Callable[
    [Hashable, Sequence[Hashable], Callable[[slice], Iterable[object]]], Iterator[tuple[slice, str | None]]
]


class LabelLearner:
    """Its generators yield the rejects to publish, and a checkpoint may end after each yield."""

    def __init__(self, engine: Engine, reread: Reread, screen: Screen, partitions: Container[int]) -> None:
        """`partitions` are those of the labels topic that are this worker's."""
        assert isinstance(engine.kind, Classifier) and engine.kind.ledger
        self.engine, self.config, self.reread, self.screen = engine, engine.config, reread, screen
        self.classifier, self.ledger = engine.kind, engine.kind.ledger
        self.waiting = Waiting()
        self.classifier.keep(self.waiting)
        self.partitions = partitions
        # Sorted by where their records are, so that one pass over the topic finds them all.
        self._ready: deque[tuple[tuple[int, int], LateLabel]] = deque()
        self._unknown: list[LateLabel] = []
        self._ambiguous: list[LateLabel] = []
        self._next_look = 0.0

    @property
    def is_full(self) -> bool:
        return len(self.waiting.due) >= limits.WAITING_LABELS and len(self._own()) >= limits.WAITING_LABELS

    @property
    def is_busy(self) -> bool:
        return bool(self._ready)

    @property
    def take_backs(self) -> int:
        return sum(not label.label for label in self.waiting.due)

    @property
    def is_done(self) -> bool:
        return not self.waiting.due and not self.ledger.surplus_twins(len(self.ledger.twins))

    @property
    def is_overdue(self) -> bool:
        now = time.time()
        return any(self.waiting.due.get(label, now) < now for label in self._unknown)

    def receive(self, messages: Messages, refused: Mapping[int, str]) -> Iterator[tuple[int, list[Reject]]]:
        """Yields the offset of the last message that is done, with the rejects up to it."""
        scope = Partition("labels", messages.partition)
        for part, cause in self.screen(scope, messages.offsets, lambda part: self._receive(messages[part], refused)):
            yield from self._receive(messages[part], {messages.offsets[part.start]: cause} if cause else refused)

    def _receive(self, messages: Messages, refused: Mapping[int, str]) -> Iterator[tuple[int, list[Reject]]]:
        for start in range(0, len(messages.values), LABELS_AT_ONCE):
            part, rejects = messages[start : start + LABELS_AT_ONCE], []
            for value, offset, timestamp in zip(part.values, part.offsets, part.timestamps, strict=True):
                try:
                    if offset in refused:
                        raise RecordError(refused[offset])
                    due = min(timestamp, time.time()) + self.config.labels.wait_seconds
                    self.waiting.add(LateLabel(part.partition, offset, *read_label(self.config, value)), due)
                except RecordError as error:
                    rejects.append(
                        self.engine.reject(str(error), self.config.labels_topic, Source(part.partition, offset), value)
                    )
            self._next_look = 0.0
            yield part.offsets[-1], rejects

    def take_reports(self) -> None:
        reports, self.classifier.reports = self.classifier.reports, []
        for partition, offset, id_, label, identity in reports:
            self.waiting.add(LateLabel(partition, offset, id_, label, "", identity), time.time())
            self._next_look = 0.0

    def drop_refused(self, partition: int, refused: Mapping[int, str]) -> Iterator[list[Reject]]:
        """Waiting labels whose rejects were published before the last checkpoint could say so."""
        own = (label for label in self.waiting.due if label.partition == partition and label.identity is None)
        doomed = [label for label in own if label.offset in refused]
        return self._give_up(doomed, lambda label: refused[label.offset])

    def expire(self, moment: float) -> Iterator[list[Reject]]:
        """Every record that was in the events topic at `moment` must be in the ledger."""
        self._look()
        overdue = [label for label in self._unknown if self.waiting.due[label] < moment]
        settings = self.config.labels
        window = f"the last {settings.window_days:g} days and {settings.window_records:,} records"
        return self._give_up(overdue, lambda label: f"unknown or expired id {describe(label.id)}: not in {window}")

    def learn_some(self) -> Iterator[list[Reject]]:
        if not self._ready and self.waiting.due and time.monotonic() >= self._next_look:
            self._look()
        ambiguous, self._ambiguous = self._ambiguous, []
        yield from self._give_up(
            ambiguous, lambda label: f"several tenants have a record with id {describe(label.id)}. Name the tenant."
        )
        if self._ready:
            yield from self._learn_ready()
        elif self.classifier.role.leads and self.ledger.twins:
            yield from self._untwin()

    def _own(self) -> list[LateLabel]:
        events = self.classifier.role.partitions
        return [
            label
            for label in self.waiting.due
            if label.partition in (self.partitions if label.identity is None else events)
        ]

    def _find(self, labels: list[LateLabel]) -> list[int]:
        positions = self.ledger.find([label.id for label in labels], [label.tenant for label in labels]).tolist()
        for number, label in enumerate(labels):
            if label.identity is not None:
                positions[number] = position_of(self.ledger, label.id, label.identity)
            elif positions[number] == UNKNOWN and self.engine.format.is_mail and (mail := MAIL_ID.fullmatch(label.id)):
                positions[number] = position_of(self.ledger, label.id, with_tenant(int(mail[1], 16), label.tenant))
        return list[int](positions)

    def _look(self) -> None:
        own = self._own()
        positions = self._find(own)
        self._unknown = [label for label, position in zip(own, positions, strict=True) if position == UNKNOWN]
        self._ambiguous = [label for label, position in zip(own, positions, strict=True) if position == AMBIGUOUS]
        found = ((self.ledger.source(at), label) for label, at in zip(own, positions, strict=True) if at >= 0)
        self._ready = deque(sorted(found))
        self._next_look = time.monotonic() + RETRY_SECONDS

    def _learn_ready(self) -> Iterator[list[Reject]]:
        partition = self._ready[0][0][0]
        ahead = list(takewhile(lambda item: item[0][0] == partition, islice(self._ready, LABELS_AT_ONCE)))
        messages, dealt_with = self.reread(partition, [source[1] for source, _ in ahead])
        taken = [self._ready.popleft() for _ in range(dealt_with)]
        positions = self._find([label for _, label in taken])
        # An entry that has moved since, with a repeat of its record, waits for the next look.
        current = [
            (source[1], label, at)
            for (source, label), at in zip(taken, positions, strict=True)
            if at >= 0 and self.ledger.source(at) == source
        ]
        kept = set(messages.offsets)
        deleted = [label for offset, label, _ in current if offset not in kept]
        yield from self._give_up(deleted, lambda label: f"Kafka has deleted the record with id {describe(label.id)}")
        current = [item for item in current if item[0] in kept]
        for index, problem in self._relabel(
            messages, [(offset, label.label, at, label.tenant) for offset, label, at in current]
        ):
            rejects = self._rejects((current[at][1], reason) for at, reason in problem.items())
            for _, label, _ in current[index]:
                self.waiting.remove(label)
            self.classifier.scorecard.metrics.add("late_labels", len(current[index]) - len(problem))
            yield rejects

    def _untwin(self) -> Iterator[list[Reject]]:
        surplus = sorted((self.ledger.source(at), at) for at in self.ledger.surplus_twins(LABELS_AT_ONCE))
        surplus = [(source, at) for source, at in surplus if source[0] == surplus[0][0][0]]
        if not surplus:
            return
        messages, dealt_with = self.reread(surplus[0][0][0], [source[1] for source, _ in surplus])
        kept = set(messages.offsets)
        for _ in self._relabel(
            messages, [(source[1], "", at, "") for source, at in surplus[:dealt_with] if source[1] in kept]
        ):
            yield []
        for _, position in surplus[:dealt_with]:
            self.ledger.retire(position)
        self.classifier.scorecard.metrics.add("repeats", dealt_with)
        yield []

    def _relabel(
        self, messages: Messages, wanted: list[tuple[int, str, int, str]]
    ) -> Iterator[tuple[slice, dict[int, str]]]:
        """`wanted` holds an offset, a label, a ledger entry and a tenant or none.

        Yields which are done, and their problems.
        """
        rows = {offset: row for row, offset in enumerate(messages.offsets)}
        ordered = messages.take([rows[offset] for offset, *_ in wanted])

        def learn(part: slice) -> Iterator[tuple[slice, dict[int, str]]]:
            _, labels, entries, tenants = zip(*wanted[part], strict=True)
            for done, problems in self.engine.relabel(ordered[part], labels, entries, tenants):
                shifted = {part.start + at: why for at, why in problems.items()}
                yield slice(part.start + done.start, part.start + done.stop), shifted

        keys = [(messages.partition, offset, label) for offset, label, *_ in wanted]
        for part, cause in self.screen("late labels", keys, learn):
            yield from [(part, {part.start: cause})] if cause else learn(part)

    def _give_up(self, labels: list[LateLabel], reason: Callable[[LateLabel], str]) -> Iterator[list[Reject]]:
        for start in range(0, len(labels), LABELS_AT_ONCE):
            some = labels[start : start + LABELS_AT_ONCE]
            for label in some:
                self.waiting.remove(label)
            yield self._rejects((label, reason(label)) for label in some)

    def _rejects(self, refused: Iterable[tuple[LateLabel, str]]) -> list[Reject]:
        rejects = []
        for label, reason in refused:
            if label.identity is not None:
                # The report has had its outcome already.
                log.warning(
                    "the label of the report at %d-%d could not be learned: %s", label.partition, label.offset, reason
                )
                continue
            value = encode(label_message(label.id, label.label, label.tenant))
            rejects.append(
                self.engine.reject(reason, self.config.labels_topic, Source(label.partition, label.offset), value)
            )
        return rejects
