"""Swaps two models' output topics while they run, in one Kafka transaction.

A group's offsets say how far its output topics have predictions, so the two models swap those too.

1. The transaction writes to both bookmarks topics. No worker takes up a partition while such a transaction is open.
2. Joining both groups starts a new generation in each, and so no worker can commit with the partitions that it has.
3. The offsets now stand still. The transaction swaps them, and names the new topics in their notes.

If this process dies, Kafka aborts the transaction and the workers go on as they were.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing

from confluent_kafka import KafkaError, Message, Producer, TopicPartition
from msgspec.structs import replace

from bayestream.engine import encode
from bayestream.errors import BayestreamError, ConfigError, UnavailableError
from bayestream.records.messages import Partition
from bayestream.service.bookmarks import Bookmark, bookmark_key, bookmarks_topic
from bayestream.service.broker import Committed, Outputs, partitions_of
from bayestream.service.clients import ANSWER_SECONDS, client_failures, client_settings, new_consumer
from bayestream.service.deployment import Deployment
from bayestream.service.membership import Membership

# The longest that workers stand still.
TRANSACTION_SECONDS = 25
Bookmarks = dict[Partition, Bookmark]


def promote(new: Deployment, old: Deployment) -> bool:
    """Returns False if `new` has the topics already, so that a promotion that was cut short can be run again."""
    _require_a_pair(new, old)
    with client_failures(), ExitStack() as cleanup:
        settings = {
            "transactional.id": f"{old.config.group}.promote",
            "transaction.timeout.ms": 1000 * TRANSACTION_SECONDS,
        }
        producer = Producer(client_settings(old.broker.servers) | settings)
        # This also ends the transaction of an earlier try.
        producer.init_transactions(2 * ANSWER_SECONDS)
        before = [_bookmarks(own, own.committed(own.broker.input_topics(own.config))) for own in (new, old)]
        if _is_done(new, old, before[1]):
            return False
        producer.begin_transaction()
        cleanup.push(lambda _, error, __: producer.abort_transaction(ANSWER_SECONDS) if error else None)
        deadline = time.monotonic() + TRANSACTION_SECONDS - 3
        _hold_workers(producer, [new, old], deadline)
        news, olds = (
            _bookmarks(own, {at: Committed(kept.offset, kept.note) for at, kept in earlier.items()} | committed)
            for own, earlier, committed in zip((new, old), before, _fence([new, old], deadline), strict=True)
        )
        if not (is_done := _is_done(new, old, olds)):
            _write(producer, new, news, olds, _outputs_of(old, olds, old.config.name, is_promoted=True))
            _write(producer, old, olds, news, _outputs_of(new, news, new.config.name, is_promoted=False))
        cleanup.pop_all()
        producer.commit_transaction(2 * ANSWER_SECONDS)
    return not is_done


def _require_a_pair(new: Deployment, old: Deployment) -> None:
    ours, theirs = new.config, old.config
    if ours.events_topic != theirs.events_topic:
        raise ConfigError(
            f'{ours.name} must read what {theirs.name} reads. Set its input.topic = "{theirs.events_topic}".'
        )
    if ours.name == theirs.name or ours.group == theirs.group or ours.predictions_topic == theirs.predictions_topic:
        raise ConfigError("the two models need different names, groups and predictions topics.")
    for own in (new, old):
        if bookmarks_topic(own.broker, own.config) is None:
            raise BayestreamError(
                f"the topic {own.config.bookmarks_topic} is missing, or this user may not read and write it. "
                f"`bayestream run {own.reference}` makes it."
            )


def _bookmarks(model: Deployment, committed: dict[Partition, Committed]) -> Bookmarks:
    found = {
        at: Bookmark(own.offset, own.note) for at, own in committed.items() if own.note and own.note.heeds_promotions
    }
    wanted = [at for at in partitions_of(model.broker.input_topics(model.config)) if at.stream == "events"]
    if not wanted or any(at not in found for at in (*wanted, *committed)):
        raise BayestreamError(
            f"not every partition of {model.config.name} was last served by a worker that can follow a promotion. "
            f"Run `bayestream run {model.reference}` with this release, and try again."
        )
    return found


def _last_outputs(bookmarks: Bookmarks) -> Outputs | None:
    return bookmarks[Partition("events", 0)].note.outputs


def _is_done(new: Deployment, old: Deployment, olds: Bookmarks) -> bool:
    last = _last_outputs(olds)
    if last and not last.is_promoted and last.partner != new.config.name:
        raise BayestreamError(f"{old.config.name} has handed its topics to {last.partner}. Promote over that model.")
    return last is not None and not last.is_promoted


def _outputs_of(model: Deployment, bookmarks: Bookmarks, partner: str, is_promoted: bool) -> Outputs:
    last, config = _last_outputs(bookmarks), model.written
    if last and last.owner != config.name:
        return replace(last, partner=partner, is_promoted=is_promoted)
    return Outputs(config.name, config.predictions_topic, config.rejected_topic, partner, is_promoted)


def _hold_workers(producer: Producer, models: list[Deployment], deadline: float) -> None:
    """Also waits for each transaction that came first, which may be another promotion."""
    for model in models:
        producer.produce(
            model.config.bookmarks_topic, None, b"promotion", 0, on_delivery=_receipt_into(receipts := list[int]())
        )
        producer.flush(ANSWER_SECONDS)
        topic = model.broker.topic(model.config.bookmarks_topic)
        if not receipts or topic is None:
            raise UnavailableError(
                f"Kafka did not take a record for {model.config.bookmarks_topic}. Nothing was changed."
            )
        model.broker.await_span(topic, receipts[0], lambda: _require_time(deadline))


def _receipt_into(offsets: list[int]) -> Callable[[KafkaError | None, Message], None]:
    return lambda error, message: None if error else offsets.append(message.offset() or 0)


def _fence(models: list[Deployment], deadline: float) -> list[dict[Partition, Committed]]:
    """Each group's offsets, once no worker can move them."""
    with ExitStack() as cleanup:
        members = [
            cleanup.enter_context(
                closing(Membership(own.broker.servers, own.config.group, own.broker.input_topics(own.config)))
            )
            for own in models
        ]
        waiting = [*members]
        while waiting:
            _require_time(deadline)
            for member in waiting:
                member.poll(0.01)
            waiting = [member for member in waiting if member.partitions is None]
        for member, own in zip(members, models, strict=True):
            # A partition that was added meanwhile may have been served already.
            member.topics = own.broker.input_topics(own.config)
        return [member.committed(partitions_of(member.topics)) for member in members]


def _write(producer: Producer, model: Deployment, own: Bookmarks, others: Bookmarks, outputs: Outputs) -> None:
    config, broker, places = model.config, model.broker, []
    topics = broker.input_topics(config)
    rejects_end = broker.span(broker.ensure_topic(outputs.rejected, 1), committed_only=False).end
    for at, bookmark in own.items():
        # What this model put in that rejected topic in an earlier turn has been checkpointed long since.
        offset, note = bookmark.offset, replace(bookmark.note, outputs=outputs, rejects_end=0, cut=(0, rejects_end))
        if at.stream == "events":
            offset = note.since = others[at].offset
            note.last_read, note.handed_back_from = (
                others[at].note.last_read,
                max(bookmark.offset, note.handed_back_from),
            )
        topic = topics[at.stream]
        producer.produce(
            config.bookmarks_topic, encode(Bookmark(offset, note)), bookmark_key(config, topic, at.number), 0
        )
        places.append(TopicPartition(topic.name, at.number, offset, encode(note).decode()))
    # Kafka checks no generation for a consumer that has not joined.
    with closing(new_consumer(broker.servers, config.group, {})) as outsider:
        producer.send_offsets_to_transaction(places, outsider.consumer_group_metadata(), ANSWER_SECONDS)


def _require_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise UnavailableError(
            "the workers did not all give up their partitions in time. Nothing was changed: try again."
        )
