"""A model on its two servers: its topics, its place in Redis, and whether the two still agree."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from bayestream.config import Config
from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError, StaleError, UnavailableError
from bayestream.files.configs import is_shipped
from bayestream.records.messages import Partition
from bayestream.service.bookmarks import BOOKMARK_SETTINGS, read_bookmarks
from bayestream.service.broker import Broker, Committed, Outputs, Span, Topics, partitions_of
from bayestream.store.connection import Connection
from bayestream.store.export_file import Export, write_export
from bayestream.store.feed import FeedReader
from bayestream.store.head import Head, Meta, describe_config
from bayestream.store.model_store import ModelStore, new_token

log = logging.getLogger(__name__)

Start = Literal["earliest", "latest"]
# These refer to offsets, which mean nothing once the model starts from somewhere else.
OFFSET_TABLES = ("ledger:", "snapshots:", "waiting:")
EXPORT_TRIES = 5


class Deployment:
    """`reference` is how the user named the model, for the commands that errors suggest.

    `config` starts as `written`. It follows a promotion, and for a shipped model the meaning of what is stored.
    """

    def __init__(self, config: Config, servers: Servers, reference: str = "MODEL") -> None:
        self.config = self.written = config
        self.outputs: Outputs | None = None
        self._stored: Config | None = None
        self.reference = reference
        self.broker = Broker(servers)
        self.store = ModelStore(Connection(servers), config.name)

    def close(self) -> None:
        self.broker.close()
        self.store.connection.close()

    def ensure_topics(self, workers: int = 1) -> Topics:
        config, broker = self.config, self.broker
        events = broker.ensure_topic(config.events_topic, config.input.partitions or workers)
        broker.ensure_topic(config.predictions_topic, events.partitions)
        broker.ensure_topic(config.rejected_topic, 1)
        if config.has_ledger:
            with _doing_without("late labels"):
                broker.ensure_topic(config.labels_topic, events.partitions)
        with _doing_without("bookmarks, which outlast the group's offsets"):
            if not broker.ensure_topic(config.bookmarks_topic, 1, BOOKMARK_SETTINGS).may_read_and_write:
                raise BayestreamError(f"this user may not read and write {config.bookmarks_topic}")
        return broker.input_topics(config)

    def open(self, topics: Topics) -> Head:
        """The model's head, made if the model is new, and checked against Kafka and the config."""
        head = self.store.head()
        if head is None:
            # In this order: another worker makes the model before it commits an offset.
            if self.committed(topics) and self.store.head() is None:
                raise BayestreamError(
                    f"the group {self.config.group} has offsets, but Redis has no model {self.config.name}. If --redis "
                    f"is right, restore it with `bayestream import {self.reference} FILE`, or {self._reset_advice()}"
                )
            self._stored = None
            self._settle_config()
            self.store.create(self._new_head(topics, self.config.input.start))
            head = self.store.existing_head()
        self._keep_meaning(head.meta)
        if differences := head.meta.differences(self.config):
            raise BayestreamError(
                f"the model in Redis was counted under other settings: {', '.join(differences[:8])}. Put them back, "
                f"give this config another name, or run `bayestream reset {self.reference} --relearn`."
            )
        if moved := self._other_topic(head.meta, topics):
            raise BayestreamError(f"{moved} since the model read it. {self._move_advice()}")
        return head

    @property
    def in_place_of(self) -> str | None:
        return self.outputs.owner if self.outputs and self.outputs.owner != self.config.name else None

    def follow_promotions(self, topics: Topics, known: Iterable[Committed] = ()) -> None:
        """A promotion changes the notes of all partitions at once, so any of them will tell."""
        notes = [own.note for own in known if own.note]
        if topics and not notes:
            notes = [own.note for own in self.broker.committed(self.config.group, topics).values() if own.note]
        if topics and not notes:
            bookmarks = read_bookmarks(self.broker, self.config, topics, partitions_of(topics), lambda: None)
            notes = [own.note for own in bookmarks.values() if own.note]
        self.outputs = next((note.outputs for note in notes if note.outputs), None)
        self._settle_config()

    def committed(self, topics: Topics) -> dict[Partition, Committed]:
        return self.with_bookmarks(topics, partitions_of(topics), self.broker.committed(self.config.group, topics))

    def with_bookmarks(
        self,
        topics: Topics,
        partitions: list[Partition],
        committed: dict[Partition, Committed],
        keep_alive: Callable[[], None] = lambda: None,
    ) -> dict[Partition, Committed]:
        """The group's offsets, and for the partitions that have none, what they were."""
        missing = (at for at in partitions if at not in committed)
        return committed | read_bookmarks(self.broker, self.config, topics, missing, keep_alive)

    def check_partition(
        self, head: Head, partition: Partition, span: Span, stored: int, committed: Committed | None
    ) -> None:
        """`stored` is R. `head` must have been read after `committed` became stable."""
        group, topic = self.config.group, self._topic_of(partition)
        place = f"{topic} partition {partition.number}"
        if committed and committed.note and committed.note.identity != head.meta.identity:
            raise BayestreamError(
                f"the group {group} belongs to another model, in another Redis. Check --redis, or set input.group "
                f"and the output topics. To take the group over, {self._reset_advice()}"
            )
        if not span.first <= stored:
            raise BayestreamError(
                f"the model needs offset {stored} of {place}, and Kafka has deleted all before {span.first}. "
                + self._move_advice()
            )
        has_learned = head.offsets.get(str(partition), stored) != head.starts.get(str(partition))
        handed_back_from = committed.note.handed_back_from if committed and committed.note else 0
        if committed and max(committed.offset, handed_back_from) < stored and has_learned:
            raise BayestreamError(
                f"the group {group} was moved back to offset {committed.offset} of {place}, but the model has "
                f"learned up to {stored}. Move it forward with {self._group_command(partition, stored)}, or run "
                f"`bayestream reset {self.reference} --relearn` to publish again from there."
            )

    def lost_tail(self, partition: Partition, position: int) -> BayestreamError:
        return BayestreamError(
            f"{self._topic_of(partition)} partition {partition.number} has lost records before offset {position}, and "
            f"Kafka does not say from where. Move the group to the first record that has no prediction, with "
            f"{self._group_command(partition, 'OFFSET')}. Then run `bayestream reset {self.reference} --relearn`, or "
            f"import an export from before the loss."
        )

    def reset(self, relearn: bool) -> None:
        self.store.connection.require_durable(self.store.prefix)
        self.store.replace(self._new_head(self.ensure_topics(), "earliest" if relearn else "latest"), [])

    def export(self, path: Path) -> None:
        for _ in range(EXPORT_TRIES):
            try:
                return write_export(FeedReader(self.store, self.store.existing_head()), path)
            except StaleError as error:
                log.info("starting again: %s", error)
        raise BayestreamError("the model changes faster than it can be read. Stop some workers and try again.")

    def restore(self, path: Path, start: Start | None) -> None:
        """With no `start` the model goes on from the export's own offsets, and replays what came after."""
        export = Export(path)
        self._keep_meaning(export.head.meta)
        if differences := export.head.meta.differences(self.config):
            raise BayestreamError(
                f"{path} is an export of {export.head.meta.stored_config().name}, counted under other settings: "
                f"{', '.join(differences[:8])}. Import it with the config that it was made with."
            )
        self.store.connection.require_durable(self.store.prefix)
        topics = self.ensure_topics() if start else self.broker.input_topics(self.config)
        if start:
            head = self._new_head(topics, start)
            return self.store.replace(head, (c for c in export.changes() if not c.table.startswith(OFFSET_TABLES)))
        problem = self._other_topic(export.head.meta, topics)
        for partition, span in {} if problem else self.broker.spans(topics).items():
            if export.head.offsets.get(str(partition), span.first) < span.first:
                problem = "Kafka has deleted records that the export has not read"
        if problem:
            raise BayestreamError(f"{problem}. Say where to go on from: --start earliest or --start latest.")
        offsets = export.head.offsets
        head = replace(
            self._new_head(topics, "earliest"), offsets=offsets, starts=offsets, last_read=export.head.last_read
        )
        return self.store.replace(head, export.changes())

    def _keep_meaning(self, meta: Meta) -> None:
        """A shipped config may have moved on since the model was counted, through no choice of the user's."""
        was_kept, name = self._stored is not None, self.written.name
        self._stored = meta.stored_config() if is_shipped(self.reference) and meta.differences(self.written) else None
        if self._stored and not was_kept:
            log.warning(
                "%s keeps the fields that it was counted with. To move to those now shipped, run them beside it under "
                "another name and then `bayestream promote` that, as docs/operations.md describes",
                name,
            )
        self._settle_config()

    def _settle_config(self) -> None:
        config = self.written.with_meaning_of(self._stored) if self._stored else self.written
        if self.outputs and self.in_place_of:
            output = replace(config.output, topic=self.outputs.predictions, rejected_topic=self.outputs.rejected)
            config = replace(config, output=output)
        self.config = config

    def _new_head(self, topics: Topics, start: Start) -> Head:
        spans = self.broker.spans(topics)
        offsets = {str(at): span.first if start == "earliest" else span.end for at, span in spans.items()}
        notes = [found.note for found in self.committed(topics).values() if found.note]
        earlier = self.store.head()
        meta = Meta(
            **describe_config(self.config),
            epoch=new_token(),
            identity=notes[0].identity if notes else earlier.meta.identity if earlier else new_token(),
            cluster_id=self.broker.cluster_id(),
            events_topic_id=topics["events"].id,
            labels_topic_id=topics["labels"].id if "labels" in topics else "",
            label_ends=" ".join(str(span.end) for at, span in sorted(spans.items()) if at.stream == "labels"),
        )
        is_same_log = earlier is not None and not self._other_topic(earlier.meta, topics)
        return Head(meta, offsets, offsets, published=earlier.known_published() if earlier and is_same_log else {})

    def _other_topic(self, meta: Meta, topics: Topics) -> str | None:
        if meta.cluster_id != self.broker.cluster_id():
            return "the Kafka cluster has changed"
        if "events" not in topics:
            return f"the topic {self.config.events_topic} has been deleted"
        for stream, topic in topics.items():
            if meta.topic_id(stream) not in ("", topic.id):
                return f"the topic {topic.name} has been re-created or changed"
        return None

    def _topic_of(self, partition: Partition) -> str:
        return self.config.events_topic if partition.stream == "events" else self.config.labels_topic

    def _group_command(self, partition: Partition, offset: object) -> str:
        return (
            f"`kafka-consumer-groups.sh --group {self.config.group} --topic {self._topic_of(partition)}:"
            f"{partition.number} --reset-offsets --to-offset {offset} --execute`"
        )

    def _reset_advice(self) -> str:
        return f"run `bayestream reset {self.reference}` to start empty (add --relearn to learn the topic again)."

    def _move_advice(self) -> str:
        return (
            f"To keep the counts, run `bayestream export {self.reference} FILE` and then `bayestream import "
            f"{self.reference} FILE --start earliest`. Or {self._reset_advice()}"
        )


@contextmanager
def _doing_without(what: str) -> Iterator[None]:
    try:
        yield
    except UnavailableError:
        raise
    except BayestreamError as error:
        log.warning("running without %s: %s", what, error)
