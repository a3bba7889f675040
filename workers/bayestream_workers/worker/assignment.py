"""A worker's state for one assignment of partitions. On any doubt it is dropped whole and built again."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import filterfalse

from bayestream import limits
from bayestream.engine import SLICE_RECORDS, Engine, Outcome, Reject, encode
from bayestream.errors import BayestreamError, StaleError
from bayestream.models.kind import Mode, Role
from bayestream.models.metrics import warnings_for
from bayestream.records.messages import Messages, Partition
from bayestream.service.deployment import Deployment
from bayestream.service.late_labels import LabelLearner
from bayestream.service.membership import Membership
from bayestream.store.model_store import Checkpoint, Move
from bayestream_workers.worker import recovery
from bayestream_workers.worker.catch_up import CatchUp
from bayestream_workers.worker.drift import DriftWatch
from bayestream_workers.worker.progress import Progress
from bayestream_workers.worker.publisher import Publisher
from bayestream_workers.worker.quarantine import Quarantine
from bayestream_workers.worker.reader import PartitionBatch, Reader, leader_epoch_of
from bayestream_workers.worker.rereader import Rereader
from bayestream_workers.worker.saver import Saver

log = logging.getLogger(__name__)

WARNING_SECONDS = 3600
POLL_SECONDS = 0.1
ROUND_SECONDS = 0.2
SAVE_SECONDS = 0.2
# A round of this many records that reaches the end was a backlog, so nothing is gained by waiting to save.
BACKLOG = 200
STATUS_SECONDS = 1.0
# A class with no records keeps its column in memory until the model is loaded again.
EMPTIED_CLASSES = 100
# How often to check that the topics are the same. A reader takes longer than the first to reach a new one.
BUSY_TOPIC_SECONDS, IDLE_TOPIC_SECONDS = 0.2, 3.0


class Assignment:
    def __init__(
        self,
        deployment: Deployment,
        membership: Membership,
        publisher: Publisher,
        quarantine: Quarantine,
        identity: recovery.Identity,
        cleanup: ExitStack,
    ) -> None:
        servers = deployment.broker.servers
        self.membership, self.publisher, self.quarantine = membership, publisher, quarantine
        rereader = Rereader(deployment.config, servers)
        cleanup.callback(rereader.close)
        claim = recovery.claim(deployment, membership, publisher, rereader, identity)
        config = deployment.config
        cleanup.push(lambda _, error, __: self._release(deployment, identity, error))
        if claim.follows_a_death:
            quarantine.begin_probation()
        self.cursors, self.proof = claim.cursors, claim.proof
        self.label_cursors = {at.partition.number: at for at in self.cursors if at.partition.stream == "labels"}
        self.reader = Reader(servers, config.group, self.cursors, bool(config.learning.half_life))
        cleanup.callback(self.reader.close)

        keep_alive = partial(membership.require, self.proof)
        partitions = frozenset(at.partition.number for at in self.cursors if at.partition.stream == "events")
        erasures = recovery.settled_erasures(deployment, rereader, 0 in partitions, keep_alive)
        role = Role(
            saves=True,
            partitions=partitions,
            watcher=DriftWatch(),
            in_place_of=deployment.in_place_of,
            erasures=erasures,
        )
        self.engine = Engine(config, role)
        self.kind = kind = self.engine.kind
        self.screen = partial(quarantine.screen, self.engine.rehearse, self._keep_alive)
        self.late_labels = (
            LabelLearner(self.engine, rereader.records, self.screen, self.label_cursors) if config.has_ledger else None
        )
        self.saver = Saver(recovery.load(deployment, kind, keep_alive), claim.lease)
        cleanup.callback(self.saver.close)
        self.progress = Progress(deployment, membership.topics)
        self._emptied_at_load = kind.emptied_classes
        self._sealed: list[Checkpoint] = []
        self._batch_size = 1000
        self._round_seconds = self._next_save = self._next_status = self._next_warning = 0.0
        self._committed_at = time.monotonic()
        if claim.rewinds:
            self._rewind({move.partition: move for move in claim.rewinds})
        self.catch_up: CatchUp | None = None
        if self.late_labels:
            catch_up = CatchUp(deployment, self.late_labels, self.saver.feed.head)
            self.catch_up = None if catch_up.end_if_done() else catch_up
            self._hold(self.late_labels)
            for number, cursor in self.label_cursors.items():
                self._publish_label_rejects(self.late_labels.drop_refused(number, cursor.refused))

    def step(self) -> None:
        """One round: read, score and learn, publish in a transaction, and only then checkpoint."""
        is_busy = self.late_labels is not None and self.late_labels.is_busy
        batches = self.reader.read(self._batch_size, 0.0 if is_busy else POLL_SECONDS)
        started, records = time.monotonic(), 0
        # Batches are small enough to stay in the processor's cache, and many share the cost of a transaction.
        while True:
            is_full = (taken := sum(len(batch.keys) for batch in batches)) >= self._batch_size
            self._process(batches, taken)
            records += taken
            if not is_full or time.monotonic() > started + ROUND_SECONDS:
                break
            batches = self.reader.read(self._batch_size, 0.0)
        if records or batches:
            self.progress.require_same_topics(BUSY_TOPIC_SECONDS)
        self._commit()
        # With a backlog, work goes on during the commit. Without, that would hold up the next records.
        if not is_full:
            self.publisher.confirm()
        if records:
            self._round_seconds = time.monotonic() - started
        if self.late_labels:
            self._serve_labels(self.late_labels)
        self._merge(wait=False)
        if records >= BACKLOG and not is_full:
            self._next_save = 0.0
        if self._sealed or time.monotonic() >= self._next_save:
            self._save()
        if self.kind.emptied_classes > EMPTIED_CLASSES + self._emptied_at_load:
            self.flush()
            raise StaleError("many classes were taken back, and their room is to be freed")
        if all(cursor.is_at_end for cursor in self.cursors) and not (self.late_labels and self.late_labels.is_busy):
            self.quarantine.end_probation()

    def flush(self) -> None:
        """Returns when Redis holds all that was read, and this worker all that Redis holds."""
        self._next_save = 0.0
        self._save()
        self._merge(wait=True)
        self._warn(time.monotonic())

    def is_idle(self) -> bool:
        """Whether all of the model's input, in every worker's partitions, is published and checkpointed."""
        if not all(cursor.is_at_end for cursor in self.cursors) or not self.progress.is_all_saved():
            return False
        self.flush()
        return self.late_labels is None or self.late_labels.is_done

    def _process(self, batches: list[PartitionBatch], records: int) -> None:
        started = time.monotonic()
        for batch in batches:
            cursor = batch.cursor
            if (
                batch.fetched
                and cursor.last_read
                and cursor.last_read.leader_epoch != leader_epoch_of(batch.fetched[0])
            ):
                self.progress.require_same_log(cursor)
            if cursor.partition.stream == "events":
                self._process_events(batch)
            else:
                self._receive_labels(batch)
            cursor.is_at_end = batch.end is not None
            cursor.next_offset = max(cursor.next_offset, batch.end or 0)
        self._pace(records, time.monotonic() - started)

    def _process_events(self, batch: PartitionBatch) -> None:
        cursor = batch.cursor
        for stretch, mode in cursor.stretches(batch.messages.offsets):
            if not mode.learn:
                self._seal()
            refused = batch.refused | (cursor.refused if mode.accepted else {})
            messages, keys = batch.messages[stretch], batch.keys[stretch]
            answer = partial(self._answer, messages, keys, mode)
            for part, cause in self.screen(cursor.partition, messages.offsets, partial(answer, refused)):
                offsets, own_keys = messages.offsets[part], keys[part]
                for outcome in self.quarantine.watch(answer(refused | {offsets[0]: cause} if cause else refused, part)):
                    self.publisher.publish(cursor, outcome, own_keys, with_rejects=mode.answer)
                    batch.advance_past(offsets[outcome.stop - 1])
                    if self.late_labels:
                        self.late_labels.take_reports()
                    if mode.learn:
                        self._seal_if_full()
                    self._keep_alive()
            if not mode.learn:
                # These records lie before the model's start, so they are no part of its metrics.
                self.kind.drain()

    def _answer(
        self, messages: Messages, keys: list[bytes | None], mode: Mode, refused: dict[int, str], part: slice
    ) -> Iterator[Outcome]:
        for outcome in self.engine.process(messages[part], mode, refused):
            self.publisher.require_room(outcome, keys[part])
            yield outcome

    def _receive_labels(self, batch: PartitionBatch) -> None:
        assert self.late_labels
        cursor = batch.cursor
        for stretch, mode in cursor.stretches(batch.messages.offsets):
            messages = batch.messages[stretch]
            for offset, rejects in self.quarantine.watch(
                self.late_labels.receive(messages, cursor.refused) if mode.learn else ()
            ):
                batch.advance_past(offset)
                self._publish_label_rejects([rejects])
            batch.advance_past(messages.offsets[-1])

    def _serve_labels(self, late_labels: LabelLearner) -> None:
        self._publish_label_rejects(late_labels.learn_some())
        if late_labels.is_overdue and (moment := self.progress.events_saved_as_of()):
            self._commit()
            self.flush()
            self._publish_label_rejects(late_labels.expire(moment))
        self._commit()
        if self.catch_up and self.catch_up.refresh():
            moment = self.catch_up.hopeless_before()
            if moment or self.catch_up.has_read_all:
                self.flush()
                self._publish_label_rejects(late_labels.expire(moment) if moment else ())
                self._commit()
                self.catch_up = None if self.catch_up.end_if_done() else self.catch_up
        self._hold(late_labels)

    def _hold(self, late_labels: LabelLearner) -> None:
        held = [*self.label_cursors.values()] if late_labels.is_full else []
        if self.catch_up:
            held = [*filterfalse(self.catch_up.is_awaited, held), *self.catch_up.held(self.cursors)]
        self.reader.hold(held)

    def _publish_label_rejects(self, steps: Iterable[list[Reject]]) -> None:
        for rejects in self.quarantine.watch(steps):
            for reject in rejects:
                cursor, offset = self.label_cursors[reject.source.partition], reject.source.offset
                if offset >= cursor.note.since and offset not in cursor.refused:
                    self.publisher.reject(cursor, reject, None)
            self._seal_if_full()
            self._keep_alive()

    def _commit(self) -> None:
        self.publisher.commit(self.cursors, self.proof)
        self._committed_at = time.monotonic()
        for cursor in self.cursors:
            cursor.advance_mark()

    def _keep_alive(self) -> None:
        """Within slow work, commits what is done before the transaction times out, and answers the group."""
        if time.monotonic() > self._committed_at + self.publisher.timeout / 5:
            self._commit()
            self.membership.require(self.proof)

    def _rewind(self, rewinds: dict[Partition, Move]) -> None:
        """Other records will get the offsets that Kafka has lost, so nothing may refer to them any more."""
        for partition, move in rewinds.items():
            self.quarantine.pardon(partition)
            if partition.stream == "events":
                self.kind.forget_offsets(partition.number, move.next_offset)
        moves = [rewinds.get(cursor.partition) or cursor.seal() for cursor in self.cursors]
        self._sealed.append(Checkpoint.of(moves, self.kind.drain()))
        self.flush()

    def _release(self, deployment: Deployment, identity: recovery.Identity, error: BaseException | None) -> None:
        """Unless this is a death, or may follow one, the next owner needs no probation."""
        if not self.quarantine.is_on_probation and isinstance(error, StaleError | None):
            with suppress(BayestreamError):
                deployment.store.release(identity.process)

    def _seal_if_full(self) -> None:
        if self.kind.unsaved >= limits.FULL_CHECKPOINT_CELLS:
            self._seal()

    def _seal(self) -> None:
        self._sealed.append(Checkpoint.of([cursor.seal() for cursor in self.cursors], self.kind.drain()))

    def _save(self) -> None:
        """Call only after `_commit`."""
        self._merge(wait=True)
        for _ in self.kind.tidy():
            self._seal_if_full()
        now, status = time.monotonic(), ""
        if now >= self._next_save:
            self._seal()
            self._next_save = now + SAVE_SECONDS
        if now >= self._next_status:
            self.progress.require_same_topics(IDLE_TOPIC_SECONDS)
            status = encode(
                {"partitions": sorted(self.kind.role.partitions), "batch_seconds": self._round_seconds}
            ).decode()
            self._next_status = now + STATUS_SECONDS
            self._warn(now)
        sealed, self._sealed = self._sealed, []
        self.saver.send(sealed, status, self.publisher.confirm)

    def _warn(self, now: float) -> None:
        if self.kind.role.leads and now >= self._next_warning:
            for warning in warnings_for(self.engine.config, self.kind.scorecard.metrics.totals):
                log.warning("%s", warning)
                self._next_warning = now + WARNING_SECONDS

    def _merge(self, wait: bool) -> None:
        self.kind.merge(*self.saver.collect(wait))

    def _pace(self, records: int, seconds: float) -> None:
        """Slow records come in smaller batches, so that short rounds keep Redis and the others up to date."""
        if records >= self._batch_size or seconds > 2 * ROUND_SECONDS:
            fitting = int(records * ROUND_SECONDS / seconds)
            self._batch_size = max(100, min(fitting, 4 * self._batch_size, SLICE_RECORDS))
