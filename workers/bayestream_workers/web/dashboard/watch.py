"""What is too slow to fetch for each request, kept fresh in the background while someone is looking."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import closing
from threading import Lock, Thread
from typing import Any

from kafka import TopicPartition

from bayestream.client import committed_reader, own_messages
from bayestream.config import Config
from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError, UnavailableError
from bayestream.formats.encoder import Encoder
from bayestream.service.broker import kafka_failures
from bayestream.service.monitor import Monitor
from bayestream.store.model_store import ModelStore

UNWATCHED_SECONDS = 300
REFRESH_SECONDS = 1.0
RECENT, TRAIL_POINTS, TRAILS = 15, 400, 200
# Of a busy topic only the newest offsets are read.
BACKLOG = 3000
INFORMATIVE_TOKENS = 12


class Watch:
    """For one model. Its threads end when no request has touched it for a while."""

    def __init__(self, servers: Servers, config: Config) -> None:
        self.servers, self.config = servers, config
        self.touched = time.monotonic()
        self.is_stopped = False
        self.lag: dict[str, int] | None = None
        self.informative_tokens: dict[str, Any] | None = None
        # What keeps each thread from its work, if anything.
        self.problems: dict[str, str] = {}
        self._predictions: deque[dict[str, Any]] = deque(maxlen=RECENT)
        self._rejects: deque[dict[str, Any]] = deque(maxlen=RECENT)
        self._trails: OrderedDict[str, deque[dict[str, Any]]] = OrderedDict()
        self._offsets: dict[Any, int] = {}
        self._stream_lock, self._model_lock = Lock(), Lock()
        self._replica: Any = None
        for name, work in (("kafka", self._follow_topics), ("model", self._follow_model)):
            Thread(target=self._keep_at, args=(name, work), daemon=True).start()

    @property
    def is_wanted(self) -> bool:
        self.is_stopped |= time.monotonic() > self.touched + UNWATCHED_SECONDS
        return not self.is_stopped

    def stream(self, sequence: str | None) -> dict[str, Any]:
        with self._stream_lock:
            chosen = sequence or next(reversed(self._trails), None)
            return {
                "predictions": list(reversed(self._predictions)),
                "rejects": list(reversed(self._rejects)),
                "sequences": list(reversed(self._trails)),
                "sequence": chosen,
                "trail": list(self._trails.get(chosen or "", ())),
            }

    def explain(self, pasted: bytes) -> dict[str, Any]:
        if self._replica is None or not self._model_lock.acquire(timeout=2):
            raise UnavailableError("the model is still loading. Try again in a moment.")
        try:
            return self._replica.explain(Encoder(self.config).as_it_is(pasted))  # type: ignore[no-any-return]
        finally:
            self._model_lock.release()

    def _keep_at(self, name: str, work: Callable[[Monitor], None]) -> None:
        while self.is_wanted:
            try:
                with closing(Monitor(self.servers)) as monitor:
                    work(monitor)
            except BayestreamError as error:
                self.problems[name] = str(error)
                time.sleep(REFRESH_SECONDS)
        self._replica = None

    def _follow_model(self, monitor: Monitor) -> None:
        # numba is loaded only for a model that someone looks at.
        from bayestream.engine import load_kernels
        from bayestream.service.replica import ReadReplica

        replica, has_changed = ReadReplica(ModelStore(monitor.connection, self.config.name)), True
        # The first use of a kernel loads it, which a request should not wait for.
        load_kernels(replica.engine.config)
        while self.is_wanted:
            began = time.monotonic()
            has_changed |= replica.catch_up(self._model_lock)
            if has_changed:
                self.informative_tokens, has_changed = replica.informative_tokens(INFORMATIVE_TOKENS), False
            self._replica = replica
            self.problems.pop("model", None)
            time.sleep(max(REFRESH_SECONDS, 5 * (time.monotonic() - began)))

    def _follow_topics(self, monitor: Monitor) -> None:
        self.lag = None
        store = ModelStore(monitor.connection, self.config.name)
        monitor.lag(store.existing_head())
        with kafka_failures(self.servers), closing(committed_reader(self.servers)) as consumer:
            while self.is_wanted:
                self.lag = monitor.lag(store.existing_head())
                self.problems.pop("kafka", None)
                self._skip_ahead(monitor, consumer)
                pause_until = time.monotonic() + REFRESH_SECONDS / 2
                for place, messages in consumer.poll(200).items():
                    self._offsets[place] = messages[-1].offset + 1
                    self._keep(place.topic, messages)
                time.sleep(max(pause_until - time.monotonic(), 0.1))

    def _skip_ahead(self, monitor: Monitor, consumer: Any) -> None:
        config, wanted = self.config, {}
        has_trails = config.kind == "hypotheses" or config.input.sequence
        for name, backlog in (
            (config.predictions_topic, BACKLOG if has_trails else 4 * RECENT),
            (config.rejected_topic, 4 * RECENT),
        ):
            topic = monitor.broker.topic(name)
            for partition, span in monitor.broker.spans({"events": topic}).items() if topic else ():
                place = TopicPartition(name, partition.number)
                wanted[place] = min(max(self._offsets.get(place, 0), span.first, span.end - backlog), span.end)
        if set(wanted) != consumer.assignment():
            consumer.assign(list(wanted))
            self._offsets = {}
        for place, offset in wanted.items():
            if offset != self._offsets.get(place):
                consumer.seek(place, offset)
        self._offsets = wanted

    def _keep(self, topic: str, messages: list[Any]) -> None:
        for message in own_messages(self.config.name, messages):
            with self._stream_lock:
                (self._rejects if topic == self.config.rejected_topic else self._predictions).append(message)
                if "sequence" in message:
                    trail = self._trails.setdefault(message["sequence"], deque(maxlen=TRAIL_POINTS))
                    trail.append(
                        {"outcome": message.get("outcome"), "belief": message.get("running", message["posterior"])}
                    )
                    self._trails.move_to_end(message["sequence"])
                    if len(self._trails) > TRAILS:
                        self._trails.popitem(last=False)
