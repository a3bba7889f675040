"""Erases a tenant from a model, while workers run.

1. The erasure goes on the bookmarks topic, where it outlasts any reset, import or loss of Redis.
2. The workers are made to reload. From then on they learn nothing from the tenant's earlier records.
3. A copy of the model takes back what it can and drops the rest, in checkpoints as a worker's are.
4. The last of those notes in Redis that it is done. A worker that finds an erasure with no such note does it again.
"""

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import cache
from itertools import compress
from urllib.parse import unquote

import msgspec
import numpy as np
from confluent_kafka import Producer

from bayestream import limits
from bayestream.engine import Engine, encode
from bayestream.errors import BayestreamError, ConfigError, UnavailableError
from bayestream.kernels.jit import Array
from bayestream.models.classifier.kind import Classifier
from bayestream.models.kind import Role
from bayestream.models.ledger.index import LIVE
from bayestream.models.ledger.pages import mark_of
from bayestream.models.running import DEFAULT_SEQUENCE
from bayestream.records.erasures import Erasure, digest_of
from bayestream.service.bookmarks import await_settled, bookmarks_topic
from bayestream.service.clients import ANSWER_SECONDS, client_failures, client_settings
from bayestream.service.deployment import Deployment
from bayestream.service.late_labels import LABELS_AT_ONCE, Reread
from bayestream.service.log_reader import LogReader
from bayestream.store.feed import FeedReader
from bayestream.store.model_store import Checkpoint, Lease, new_token
from bayestream.tables.changes import Change

KEY_START, DONE = b"erased ", "erased"
# Whoever is erasing holds this key, which lapses if it dies.
LOCK, LOCK_SECONDS = "erasing", 15


def announce(deployment: Deployment, tenant: str) -> Erasure:
    config, broker = deployment.config, deployment.broker
    if not config.input.tenant:
        raise ConfigError(f"{config.name} has no input.tenant.")
    deployment.store.existing_head()
    deployment.open(topics := deployment.ensure_topics())
    if bookmarks_topic(broker, config) is None:
        raise BayestreamError(f"an erasure is kept in the topic {config.bookmarks_topic}, which this user cannot use.")
    spans = broker.spans({"events": topics["events"]}, committed_only=False)
    ends = [span.end for _, span in sorted(spans.items())]
    erasure, errors = Erasure(new_token(), digest_of(tenant), mark_of(tenant), topics["events"].id, ends), []
    with client_failures():
        producer, key = Producer(client_settings(broker.servers)), KEY_START + erasure.tenant_digest.encode()
        producer.produce(config.bookmarks_topic, encode(erasure), key, 0, on_delivery=lambda own, _: errors.append(own))
        producer.flush(ANSWER_SECONDS)
    if errors != [None]:
        raise UnavailableError(f"Kafka did not confirm a record for {config.bookmarks_topic}. Run this again.")
    return erasure


def erasures_of(deployment: Deployment, keep_alive: Callable[[], None]) -> list[Erasure]:
    """A worker must read them after it has claimed its partitions, so that it either sees one or is fenced by it."""
    config, broker, latest = deployment.config, deployment.broker, dict[bytes, Erasure]()
    topic = bookmarks_topic(broker, config) if config.input.tenant else None
    if topic is None:
        return []
    first, end = await_settled(broker, topic, keep_alive)
    with closing(LogReader(broker.servers, config.group)) as reader, client_failures():
        for number, message in enumerate(reader.messages((topic.name, 0), first, end)):
            if number % 10_000 == 0:
                keep_alive()
            if (key := message.key() or b"").startswith(KEY_START):
                latest[key] = msgspec.json.decode(message.value() or b"", type=Erasure)
    events = broker.input_topics(config)["events"]
    return [own for own in latest.values() if own.events_topic_id == events.id]


def is_done(deployment: Deployment, erasure: Erasure) -> bool:
    with deployment.store.connection.client() as client:
        return bool(client.hmget(deployment.store.prefix + DONE, [erasure.token])[0])


def carry_out(
    deployment: Deployment, erasure: Erasure, reread: Reread, keep_alive: Callable[[], None], done: Counter[str]
) -> bool:
    """Adds what it did to `done`. Returns False if another process is erasing. After a StaleError, call it again."""
    store = deployment.store
    with store.connection.client() as client:
        if not client.set(store.prefix + LOCK, erasure.token, nx=True, ex=LOCK_SECONDS):
            return False
    try:
        store.fence_all(with_feed=False)
        Eraser(deployment, erasure, reread, keep_alive, done).run()
        store.fence_all(with_feed=True)
    finally:
        with store.connection.client() as client:
            client.unlink(store.prefix + LOCK)
    return True


class Eraser:
    def __init__(
        self,
        deployment: Deployment,
        erasure: Erasure,
        reread: Reread,
        keep_alive: Callable[[], None],
        done: Counter[str],
    ) -> None:
        self.store, self.config, self.erasure = deployment.store, deployment.config, erasure
        self.reread, self.keep_alive, self.done = reread, keep_alive, done
        self.is_tenant = cache(erasure.is_of)
        self._unsaved, self._next_beat = Counter[str](), 0.0
        self.engine = Engine(self.config, Role(saves=True, partitions=frozenset()))
        assert isinstance(self.engine.kind, Classifier)
        self.kind, feed = self.engine.kind, FeedReader(self.store, self.store.existing_head())
        for change in feed.load(self.kind.find_table):
            self.kind.merge(change)
            self._beat()
        self.lease = Lease(feed.head.meta.epoch, f"eraser {erasure.token}", self.config.learning.half_life_seconds)

    def run(self) -> None:
        for steps in (self._take_back_records(), self._drop_tables()):
            for _ in steps:
                self._beat()
                if self.kind.unsaved >= limits.FULL_CHECKPOINT_CELLS // 2:
                    self._save()
        self._save(Change(DONE, "set", [self.erasure.token], [time.time()]))

    def _take_back_records(self) -> Iterator[None]:
        ledger = self.kind.ledger
        positions, is_sure = ledger.marked(self.erasure.mark) if ledger else (np.empty(0, int), np.empty(0, bool))
        if not ledger or not len(positions):
            return
        partitions, offsets = ledger.sources(positions)
        for partition in np.unique(partitions).tolist():
            own = np.flatnonzero((partitions == partition) & (offsets < self.erasure.end(partition)))
            own, deadline = own[np.argsort(offsets[own])], time.monotonic() + 6 * ANSWER_SECONDS
            while len(some := own[: LABELS_AT_ONCE // 2]):
                dealt_with = yield from self._take_back(partition, offsets[some], positions[some], is_sure[some])
                own, deadline = own[dealt_with:], time.monotonic() + 6 * ANSWER_SECONDS if dealt_with else deadline
                if time.monotonic() > deadline:
                    raise UnavailableError("Kafka does not give the tenant's records back. Run this again.")

    def _take_back(
        self, partition: int, offsets: Array, positions: Array, is_sure: Array
    ) -> Generator[None, None, int]:
        """Returns how many of the entries it dealt with."""
        ledger, running = self.kind.ledger, self.kind.running
        assert ledger
        messages, dealt_with = self.reread(partition, offsets.tolist())
        is_kept, is_own = np.isin(offsets, messages.offsets), is_sure & (np.arange(len(offsets)) < dealt_with)
        if is_kept.any():
            records = self.engine.decode(messages)
            is_own[is_kept] = list(map(self.is_tenant, records.names(self.config.input.tenant or "")))
            sequences = set(compress(running.sequences(records), is_own[is_kept])) if running else set()
            yield from self._drop_sequences(sequences)
        entries = ledger.index.entries[positions]
        is_labelled = is_own & (entries["label"] > 0) & (entries["flags"] & LIVE > 0)
        if len(rows := np.flatnonzero(is_labelled[is_kept]).tolist()):
            nothing, wanted = [""] * len(rows), positions[is_labelled & is_kept].tolist()
            for part, problems in self.engine.relabel(messages.take(rows), nothing, wanted, nothing):
                self._unsaved.update(taken_back=part.stop - part.start - len(problems), left=len(problems))
                yield
        ledger.erase(positions[is_own])
        self._unsaved.update(entries=int(is_own.sum()), left=int((is_labelled & ~is_kept).sum()))
        yield
        return dealt_with

    def _drop_sequences(self, names: Iterable[str]) -> Iterator[None]:
        if running := self.kind.running:
            live = [name for name in names if name in running.rows and name != DEFAULT_SEQUENCE]
            self._unsaved.update(sequences=len(live))
            yield from running.drop(live, saving=True)

    def _drop_tables(self) -> Iterator[None]:
        yield from self._drop_sequences(
            list(filter(self.is_tenant, self.kind.running.rows if self.kind.running else ()))
        )
        tenant = self.config.input.tenant
        by_name = {"tenant", *(name for name, field in self.config.fields.items() if field.columns == [tenant])}
        for table in self.kind.count_tables:
            kind, _, name = table.name.partition(":")
            parents = self.config.fields[name].given if kind == "given-counts" else []
            before = table.cells
            if kind == "tenant-counts" or (len(parents) == 1 and parents[0] in by_name):
                yield from table.remove(lambda cell: self.is_tenant(unquote(cell.partition("|")[0])))
            elif name in by_name:
                yield from table.remove(self.is_tenant)
            self._unsaved.update(cells=before - table.cells)

    def _save(self, *more: Change) -> None:
        self.store.save(self.lease, Checkpoint.of([], [*self.kind.drain(), *more]))
        self.done.update(self._unsaved)
        self._unsaved.clear()

    def _beat(self) -> None:
        if time.monotonic() > self._next_beat:
            self._next_beat = time.monotonic() + 0.2
            self.keep_alive()
            with self.store.connection.client() as client:
                client.expire(self.store.prefix + LOCK, LOCK_SECONDS)
