"""The one way to start, and to start again after any doubt: claim the partitions, then load the model."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from bayestream.errors import BayestreamError
from bayestream.models.kind import Kind
from bayestream.records.messages import Partition
from bayestream.service.broker import Committed, Note, Span
from bayestream.service.deployment import Deployment
from bayestream.store.feed import FeedReader
from bayestream.store.head import Head, describe_config
from bayestream.store.model_store import Lease, Move
from bayestream_workers.worker.cursor import Cursor
from bayestream_workers.worker.membership import Membership
from bayestream_workers.worker.publisher import Publisher
from bayestream_workers.worker.rereader import Rereader

POLL_SECONDS = 0.1


class Claim(NamedTuple):
    cursors: list[Cursor]
    lease: Lease
    # The membership's, as it was when the partitions were claimed.
    proof: Any


def claim(
    deployment: Deployment, membership: Membership, publisher: Publisher, rereader: Rereader, worker: str
) -> Claim:
    config, broker, topics = deployment.config, deployment.broker, membership.topics
    partitions, proof = membership.partitions or [], membership.proof
    # Once G is stable, no former owner can move it, or take R past it.
    committed = membership.committed(partitions)
    topics = broker.input_topics(config)
    head, spans = deployment.open(topics), broker.spans(topics)
    rejects_end = broker.spans({"events": broker.ensure_topic(config.rejected_topic, 1)})[Partition("events", 0)].end
    cursors = []
    for partition in partitions:
        # A newer owner may have moved R on, so a misfit counts only if the partition is still this worker's.
        try:
            deployment.check_partition(head, partition, spans[partition], committed.get(partition))
        except BayestreamError:
            _confirm(membership, proof)
            raise
        cursors.append(
            _cursor(
                head, partition, topics[partition.stream].name, spans[partition], committed.get(partition), rejects_end
            )
        )

    # Only a member of the current generation can commit, so a fenced worker stops here and disturbs no one.
    publisher.commit(cursors, proof, even_if_still=True)
    publisher.confirm()
    lease = Lease(head.meta.epoch, worker, config.learning.half_life_seconds)
    facts = {
        "config": describe_config(config)["config"],
        **{f"{stream}_topic_id": topic.id for stream, topic in topics.items()},
    }
    wanted = [Move(cursor.partition, cursor.saved, cursor.saved, cursor.mark) for cursor in cursors]
    for cursor, stored in zip(cursors, deployment.store.claim(lease, wanted, facts), strict=True):
        cursor.saved, cursor.mark = stored.start, stored.mark
        cursor.next_offset = min(cursor.saved, cursor.published)
        cursor.refused = rereader.rejects(cursor)
    return Claim(cursors, lease, proof)


def load(deployment: Deployment, kind: Kind, keep_alive: Callable[[], None]) -> FeedReader:
    feed, next_poll = FeedReader(deployment.store, deployment.store.existing_head()), 0.0
    for change in feed.load(kind.find_table):
        kind.merge(change)
        if time.monotonic() > next_poll:
            keep_alive()
            next_poll = time.monotonic() + POLL_SECONDS
    return feed


def _cursor(
    head: Head, partition: Partition, topic: str, span: Span, committed: Committed | None, rejects_end: int
) -> Cursor:
    meta = head.meta
    saved = head.offsets.get(str(partition), span.first)
    published = max(committed.offset, span.first) if committed else saved
    if committed and committed.note and committed.note.epoch == meta.epoch:
        note, mark = replace(committed.note), 0
    else:
        note, mark = Note(meta.identity, meta.epoch, since=published), rejects_end
    return Cursor(partition, topic, min(saved, published), saved, published, note, mark)


def _confirm(membership: Membership, proof: Any) -> None:
    """Waits for a few heartbeats, which would tell of a rebalance."""
    for _ in range(15):
        time.sleep(POLL_SECONDS)
        membership.require(proof)
