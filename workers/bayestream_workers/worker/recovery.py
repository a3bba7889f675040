"""The one way to start, and to start again after any doubt: claim the partitions, then load the model."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from bayestream.errors import BayestreamError, StaleError, UnavailableError
from bayestream.models.kind import Kind
from bayestream.records.erasures import Erasure
from bayestream.records.messages import LastRead, Partition
from bayestream.service import erasing
from bayestream.service.bookmarks import await_settled, bookmark_key, bookmarks_topic
from bayestream.service.broker import Committed, Note, Span, Topic
from bayestream.service.continuity import surviving
from bayestream.service.deployment import Deployment
from bayestream.service.membership import Membership
from bayestream.store.feed import FeedReader
from bayestream.store.head import Head, describe_config
from bayestream.store.model_store import Lease, Move
from bayestream_workers.worker.cursor import Cursor
from bayestream_workers.worker.publisher import Publisher
from bayestream_workers.worker.rereader import Rereader

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1


class Identity(NamedTuple):
    # Host and process id, as `state` shows them. A container that starts again can have the same.
    worker: str
    # No other process has it.
    process: str


class Claim(NamedTuple):
    cursors: list[Cursor]
    lease: Lease
    # The membership's, as it was when the partitions were claimed.
    proof: Any
    # Whether a process died while it held one of them.
    follows_a_death: bool
    # For each partition whose log has lost its tail, the move that takes R back to the cut.
    rewinds: list[Move]


def claim(
    deployment: Deployment, membership: Membership, publisher: Publisher, rereader: Rereader, identity: Identity
) -> Claim:
    config, broker = deployment.config, deployment.broker
    partitions, proof = membership.partitions or [], membership.proof
    keep_alive = partial(membership.require, proof)
    # A promotion keeps a transaction open there for as long as G has to stand still.
    if bookmarks := bookmarks_topic(broker, config):
        await_settled(broker, bookmarks, keep_alive)
    # Once G is stable, no former owner can move it, or take R past it.
    committed = membership.committed(partitions)
    topics = broker.input_topics(config)
    head, spans = deployment.open(topics), broker.spans(topics)
    committed = deployment.with_bookmarks(topics, partitions, committed, keep_alive)
    deployment.follow_promotions(topics, committed.values())
    if not publisher.suits(config := deployment.config):
        raise StaleError(f"a promotion has moved the predictions to {config.predictions_topic}")
    rejected = broker.ensure_topic(config.rejected_topic, 1)
    needed = max((own.note.rejects_end for own in committed.values() if own.note), default=0)
    rejects = broker.await_span(rejected, needed, keep_alive)

    cursors = []
    for at in partitions:
        keep_alive()
        # A newer owner may have moved R on, so a misfit counts only if the partition is still this worker's.
        try:
            cursors.append(
                _cursor(deployment, rereader, head, at, topics[at.stream], spans[at], committed.get(at), rejects)
            )
        except (StaleError, UnavailableError):
            raise
        except BayestreamError:
            _confirm(membership, proof)
            raise
    for cursor in cursors:
        cursor.note.heeds_promotions, cursor.note.outputs = bookmarks is not None, deployment.outputs
    # Only a member of the current generation can commit, so a fenced worker stops here and disturbs no one.
    publisher.commit(cursors, proof, even_if_still=True)
    publisher.confirm()

    lease = Lease(head.meta.epoch, identity.worker, config.learning.half_life_seconds)
    facts = {
        "config": describe_config(config)["config"],
        **{f"{stream}_topic_id": topic.id for stream, topic in topics.items()},
    }
    wanted = [Move(cursor.partition, cursor.saved, cursor.saved, cursor.mark) for cursor in cursors]
    claimed, follows_a_death = deployment.store.claim(lease, wanted, facts, identity.process)
    rewinds = []
    for cursor, stored in zip(cursors, claimed, strict=True):
        keep_alive()
        before = head.offsets.get(str(cursor.partition), cursor.saved)
        # The rejected topic may have been cut or made again, too.
        cursor.mark = stored.mark if stored.mark <= rejects.end else 0
        if stored.start == before > cursor.saved:
            rewinds.append(Move(cursor.partition, before, cursor.saved, cursor.mark))
        elif stored.start != cursor.saved:
            cursor.saved, cursor.last_read = stored.start, None
        cursor.next_offset = min(cursor.saved, cursor.published)
        cursor.refused = rereader.rejects(cursor, rejects.first)
    return Claim(cursors, lease, proof, follows_a_death, rewinds)


def settled_erasures(
    deployment: Deployment, rereader: Rereader, leads: bool, keep_alive: Callable[[], None]
) -> list[Erasure]:
    """The leader first carries out any that Redis lacks, as after an older export was imported."""
    erasures = erasing.erasures_of(deployment, keep_alive)
    pending = [own for own in erasures if leads and not erasing.is_done(deployment, own)]
    if [own for own in pending if erasing.carry_out(deployment, own, rereader.records, keep_alive, Counter())]:
        raise StaleError("a tenant was erased")
    return erasures


def load(deployment: Deployment, kind: Kind, keep_alive: Callable[[], None]) -> FeedReader:
    feed, next_poll = FeedReader(deployment.store, deployment.store.existing_head()), 0.0
    for change in feed.load(kind.find_table):
        kind.merge(change)
        if time.monotonic() > next_poll:
            keep_alive()
            next_poll = time.monotonic() + POLL_SECONDS
    return feed


def _cursor(
    deployment: Deployment,
    rereader: Rereader,
    head: Head,
    partition: Partition,
    topic: Topic,
    span: Span,
    committed: Committed | None,
    rejects: Span,
) -> Cursor:
    @cache
    def intact(position: int, last: LastRead | None) -> int:
        """The position, or where the log was cut if that is before it."""
        end = surviving(deployment.broker, topic, partition.number, span, position, last)
        is_witnessed = last is not None and end == last.position and last.offset >= span.first
        if end is None or (last and is_witnessed and rereader.contradicts(topic.name, partition.number, last)):
            raise deployment.lost_tail(partition, position)
        if last and end <= last.offset < position:
            log.warning(
                "Kafka has lost offsets %d to %d of %s partition %d. What they taught stays, and the records that "
                "take their place are read as new",
                *(end, last.offset, topic.name, partition.number),
            )
        return end

    meta, name, earlier = head.meta, str(partition), committed.note if committed else None
    last_saved, last_published = head.last_read.get(name), earlier.last_read if earlier else None
    stored = head.offsets.get(name, span.first)
    # After a reset, only the group knows what was read last.
    saved = intact(stored, last_published if last_published and last_published.position == stored else last_saved)
    was_published = committed.offset if committed else head.known_published().get(name, saved)
    published = intact(was_published, last_published if committed else last_saved)
    deployment.check_partition(head, partition, span, saved, committed and committed._replace(offset=published))

    is_same_epoch = earlier is not None and earlier.epoch == meta.epoch
    published = max(published, span.first)
    note = (
        replace(earlier) if earlier and is_same_epoch else Note(meta.identity, meta.epoch, published, 0, last_published)
    )
    note.rejects_end = min(note.rejects_end, rejects.end)
    if published < was_published:
        note.since, note.last_read, note.cut = min(note.since, published), None, (published, rejects.end)
    start, key = min(saved, published), bookmark_key(deployment.config, topic, partition.number)
    cursor = Cursor(partition, topic.name, key, start, saved, published, note, 0 if is_same_epoch else rejects.end)
    cursor.last_read = next((last for last in (last_saved, note.last_read) if last and last.position == start), None)
    return cursor


def _confirm(membership: Membership, proof: Any) -> None:
    """Waits for a few heartbeats, which would tell of a rebalance."""
    for _ in range(15):
        time.sleep(POLL_SECONDS)
        membership.require(proof)
