"""Keeps a copy of a model in step with Redis, and with the promotions that Kafka knows of."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Lock, Thread

from bayestream.config import Config
from bayestream.config.servers import Servers
from bayestream.engine import Engine, load_kernels
from bayestream.errors import BayestreamError, UnavailableError
from bayestream.models.kind import Role
from bayestream.service.deployment import Deployment
from bayestream.service.replica import ReadReplica
from bayestream.store.connection import Connection
from bayestream.store.model_store import ModelStore

log = logging.getLogger(__name__)

REDIS_SECONDS, KAFKA_SECONDS = 0.2, 0.5
MOST_PROMOTIONS = 20


class Follower:
    """Its threads leave the last good copy in place whenever a server fails."""

    def __init__(self, config: Config, servers: Servers) -> None:
        self.written = config
        # Whoever scores or changes the copy holds this.
        self.lock = Lock()
        # How often the copy has been changed in place.
        self.changes = 0
        # What keeps each server from being followed, if anything.
        self.problems = {"redis": "the model is still loading", "kafka": "Kafka has not been reached yet"}
        self._has_tried = {server: Event() for server in self.problems}
        self.followed_at = time.monotonic()
        # Those of the model that now publishes this one's predictions.
        self.config = config
        self._replica: ReadReplica | None = None
        self._untrained: Engine | None = None
        self._leader, self._rehearsed = config.name, ""
        self._connection, self._deployment = Connection(servers), Deployment(config, servers)

    def start(self) -> None:
        for server, step, seconds in (("redis", self._follow, REDIS_SECONDS), ("kafka", self._watch, KAFKA_SECONDS)):
            Thread(target=self._repeat, args=(server, step, seconds), daemon=True).start()

    def await_first_try(self) -> None:
        for event in self._has_tried.values():
            event.wait()

    @property
    def engine(self) -> Engine:
        replica = self._replica
        if engine := replica.engine if replica else self._untrained:
            return engine
        raise UnavailableError(f"there is no copy of {self.written.name} to answer from: {self.problems.get('redis')}")

    @property
    def has_copy(self) -> bool:
        return bool(self._replica or self._untrained)

    @property
    def has_run(self) -> bool:
        return self._replica is not None

    def _repeat(self, server: str, step: Callable[[], None], seconds: float) -> None:
        while True:
            try:
                step()
                if self.problems.pop(server, None) and self._has_tried[server].is_set():
                    log.info("%s is followed again in %s", self.written.name, server.title())
            except Exception as error:
                problem = str(error) if isinstance(error, BayestreamError) else f"internal error: {error!r}"
                if self.problems.get(server) != problem:
                    log.warning("%s: %s", self.written.name, problem)
                self.problems[server] = problem
            self._has_tried[server].set()
            time.sleep(seconds)

    def _follow(self) -> None:
        # The first copy is that of whichever model has been promoted.
        self._has_tried["kafka"].wait()
        began, replica = time.monotonic(), self._replica
        if replica and replica.store.name == self._leader:
            replica.catch_up(self._changing())
        elif (store := ModelStore(self._connection, self._leader)).head():
            replica = ReadReplica(store)
        elif not self._untrained:
            load_kernels(self.written)
            self._untrained = Engine(self.written.without_ledger(), Role(keeps_score=False))
        if replica and (stored := replica.feed.head.meta.config) != self._rehearsed:
            # The first use of a kernel loads it, which a request should not wait for.
            load_kernels(replica.engine.config)
            self.config, self._rehearsed = replica.feed.head.meta.stored_config(), stored
        self._replica, self.followed_at = replica, began

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self.lock:
            self.changes += 1
            yield

    def _watch(self) -> None:
        deployment = self._deployment
        broker, config = deployment.broker, self.config
        events = broker.ensure_topic(config.events_topic, config.input.partitions or 1)
        # Records can be kept even where this user may not make the labels topic.
        with suppress(BayestreamError):
            if config.has_ledger:
                broker.ensure_topic(config.labels_topic, events.partitions)
        deployment.config = deployment.written = self.written
        for _ in range(MOST_PROMOTIONS):
            deployment.follow_promotions(broker.input_topics(deployment.written))
            outputs = deployment.outputs
            if not outputs or outputs.is_promoted or not deployment.in_place_of:
                break
            try:
                head = ModelStore(deployment.store.connection, outputs.partner).existing_head()
            except UnavailableError:
                return
            deployment.config = deployment.written = head.meta.stored_config()
        self._leader = deployment.written.name
