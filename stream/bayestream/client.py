"""Talks to a running service through its topics."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import msgspec
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from bayestream import limits
from bayestream.config import Config
from bayestream.config.names import name_of
from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError, ConfigError, RecordError
from bayestream.files.configs import load_config
from bayestream.formats import Record
from bayestream.formats.encoder import Encoder, ProducerRecord, id_of_document
from bayestream.formats.json import encode_object
from bayestream.records.columns import join_ids
from bayestream.records.messages import Partition
from bayestream.service.broker import Broker, Topic, connect, kafka_failures
from bayestream.service.origins import with_origins

Id = str | int | list[str | int]
UNCONFIRMED_RECORDS, UNCONFIRMED_BYTES = 20_000, 64 << 20
POLL_MS = 200


class Client:
    """Sends records and labels, and reads predictions.

    `model` is a shipped model's name, a TOML file or a dict. Sending is buffered: a failure is raised by a
    later call, and at the latest by `flush` or `close`.
    """

    def __init__(
        self,
        model: str | Path | Mapping[str, Any] | Config,
        kafka: str | None = None,
        redis: str | None = None,
        servers: Servers | None = None,
    ) -> None:
        self.config = load_config(model)
        self.servers = servers or Servers.from_environment(kafka, redis)
        self.broker = Broker(self.servers)
        # How many messages Kafka has confirmed, and how many it has refused or may not have got.
        self.sent = self.failed = 0
        self._producer: Any = None
        self._answers: Any = None
        self._last_asked = 0.0
        self._topics: dict[str, Topic] = {}
        self._unconfirmed: deque[tuple[Any, int]] = deque()
        self._unconfirmed_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(
        self, record: Record, label: Any = None, id: Id | None = None, learn_only: bool = False, **headers: str
    ) -> str | None:
        """Sends a dict, or a mail's or text's bytes with `headers` such as its tenant. Returns its id, if any."""
        message = self._pack(record, label, id, learn_only, headers)
        self._produce(self.config.events_topic, message)
        return message.id or None

    def send_all(self, messages: Iterable[ProducerRecord]) -> None:
        topic = self.config.events_topic
        for message in messages:
            self._produce(topic, message)

    def marked(
        self, messages: Iterable[ProducerRecord], digest: Callable[[], bytes | None]
    ) -> Iterable[ProducerRecord]:
        """One file's records, marked so that they are learned once, however often the file is sent."""
        first = list(islice(messages := iter(messages), 1))
        messages = chain(first, messages)
        # The ledger knows a document by its hash, and so sending it again can also correct its label.
        is_known_by_hash = self.config.has_ledger and all(own.id == id_of_document(own.value) for own in first)
        if not is_known_by_hash and (found := digest()):
            messages = with_origins(messages, found, self._topic(self.config.events_topic).partitions)
        return messages

    def label(self, id: Id, label: Any, tenant: str | int | None = None) -> None:
        """A late label or a correction. None takes the label back. `tenant` says whose record is meant."""
        if not self.config.has_ledger:
            raise ConfigError("late labels need a classifier, with labels.window_records above 0.")
        if tenant is not None and not self.config.input.tenant:
            raise ConfigError(f"{self.config.name} has no input.tenant.")
        key = join_ids([[name_of(part)] for part in (id if isinstance(id, list) else [id])])[0]
        message = {"id": key, "label": label} | ({} if tenant is None else {"tenant": tenant})
        self._produce(self.config.labels_topic, ProducerRecord(encode_object(message), key=key.encode()))

    def ask(
        self, record: Record, label: Any = None, id: Id | None = None, timeout: float = 30.0, **headers: str
    ) -> dict[str, Any]:
        """Sends one record and returns its prediction. Raises RecordError if it is rejected."""
        topics = self.config.predictions_topic, self.config.rejected_topic
        with kafka_failures(self.servers):
            if self._answers is None or time.monotonic() > self._last_asked + 1:
                self._answers = self._reader(topics, False, self._answers)
            receipt = self._produce(self.config.events_topic, self._pack(record, label, id, False, headers))
            self.flush()
            source, deadline = (
                {"partition": receipt.value.partition, "offset": receipt.value.offset},
                time.monotonic() + timeout,
            )
            for answer in self._messages(self._answers, lambda _: deadline):
                if answer.get("source") == source and answer.get("topic") in (None, self.config.events_topic):
                    self._last_asked = time.monotonic()
                    if "reason" in answer:
                        raise RecordError(answer["reason"])
                    return answer
        self._last_asked = 0.0
        raise TimeoutError(f"no answer in {timeout:g} s. Is `bayestream run` running for {self.config.name}?")

    def predictions(self, from_start: bool = False, timeout: float | None = None) -> Iterator[dict[str, Any]]:
        """From this call on, or from the oldest. Ends when none has come for `timeout` seconds."""
        return self._follow(self.config.predictions_topic, from_start, timeout)

    def rejects(self, from_start: bool = False, timeout: float | None = None) -> Iterator[dict[str, Any]]:
        return self._follow(self.config.rejected_topic, from_start, timeout)

    def state(self) -> dict[str, Any]:
        """What `bayestream state --json` prints."""
        from bayestream.service.monitor import Monitor

        with closing(Monitor(self.servers)) as monitor:
            return monitor.state(self.config.name)

    def flush(self) -> None:
        if self._producer:
            with kafka_failures(self.servers):
                self._producer.flush()
            self._confirm(0, 0)

    def close(self) -> None:
        try:
            self.flush()
        finally:
            for client in filter(None, (self._producer, self._answers, self.broker)):
                client.close()
            self._producer = self._answers = None

    def _pack(
        self, record: Record, label: Any, id_: Id | None, learn_only: bool, headers: dict[str, str]
    ) -> ProducerRecord:
        encoder, settings = Encoder(self.config, learn_only), self.config.input
        if isinstance(record, Mapping) != encoder.format.is_structured:
            raise RecordError(f"{self.config.name} takes {'dicts' if encoder.format.is_structured else 'bytes or str'}")
        if not isinstance(record, Mapping):
            value = encoder.format.write(record)
            return encoder.document(
                value, {"id": id_of_document(value) if id_ is None else id_, "label": label, **headers}
            )
        ids = {} if id_ is None else dict(zip(encoder.id_columns, id_ if isinstance(id_, list) else [id_], strict=True))
        return encoder.record({**record, **headers, **ids, **({} if label is None else {settings.label: label})})

    def _topic(self, name: str) -> Topic:
        if name not in self._topics:
            config = self.config
            is_like_events = name not in (config.events_topic, config.rejected_topic)
            events = self.broker.topic(config.events_topic) if is_like_events and not self.broker.topic(name) else None
            partitions = (
                1 if name == config.rejected_topic else events.partitions if events else config.input.partitions
            )
            self._topics[name] = self.broker.ensure_topic(name, partitions or 1)
        return self._topics[name]

    def _produce(self, topic: str, message: ProducerRecord) -> Any:
        if len(message.value) > limits.RECORD_BYTES:
            raise RecordError(f"too large: {len(message.value)} bytes, and the limit is {limits.RECORD_BYTES}")
        if topic not in self._topics or self._producer is None:
            self._topic(topic)
            with kafka_failures(self.servers):
                self._producer = self._producer or connect(
                    KafkaProducer,
                    self.servers,
                    allow_auto_create_topics=False,
                    metrics_enabled=False,
                    linger_ms=20,
                    batch_size=512 << 10,
                    max_request_size=limits.KAFKA_MESSAGE_BYTES,
                    request_timeout_ms=15_000,
                    delivery_timeout_ms=30_000,
                    max_block_ms=15_000,
                )
        try:
            receipt = self._producer.send(topic, message.value, message.key, message.headers, message.partition)
        except Exception:
            with kafka_failures(self.servers):
                raise
        self._unconfirmed.append((receipt, len(message.value)))
        self._unconfirmed_bytes += len(message.value)
        if len(self._unconfirmed) > UNCONFIRMED_RECORDS or self._unconfirmed_bytes > UNCONFIRMED_BYTES:
            self._confirm(UNCONFIRMED_RECORDS // 2, UNCONFIRMED_BYTES // 2)
        return receipt

    def _confirm(self, records_left: int, bytes_left: int) -> None:
        """Waits for the oldest sends, which also bounds the memory that they hold."""
        failure = None
        while len(self._unconfirmed) > records_left or self._unconfirmed_bytes > bytes_left:
            receipt, size = self._unconfirmed[0]
            try:
                if not receipt.succeeded():
                    with kafka_failures(self.servers):
                        receipt.get()
                self.sent += 1
            except BayestreamError as error:
                self.failed, failure = self.failed + 1, error
            self._unconfirmed.popleft()
            self._unconfirmed_bytes -= size
        if failure:
            raise failure

    def _reader(self, names: Iterable[str], from_start: bool, consumer: Any = None) -> Any:
        offsets = {}
        for name in names:
            spans = self.broker.spans({"events": self._topic(name)})
            for number in range(len(spans)):
                span = spans[Partition("events", number)]
                offsets[TopicPartition(name, number)] = span.first if from_start else span.end
        with kafka_failures(self.servers):
            consumer = consumer or committed_reader(self.servers)
            consumer.assign(list(offsets))
            for place, offset in offsets.items():
                consumer.seek(place, offset)
        return consumer

    def _follow(self, topic: str, from_start: bool, timeout: float | None) -> Iterator[dict[str, Any]]:
        consumer = self._reader([topic], from_start)

        def follow() -> Iterator[dict[str, Any]]:
            with closing(consumer), kafka_failures(self.servers):
                yield from self._messages(consumer, lambda last: float("inf") if timeout is None else last + timeout)

        return follow()

    def _messages(self, consumer: Any, deadline_after: Callable[[float], float]) -> Iterator[dict[str, Any]]:
        last_heard = time.monotonic()
        while time.monotonic() < deadline_after(last_heard):
            for messages in consumer.poll(POLL_MS).values():
                yield from own_messages(self.config.name, messages)
                last_heard = time.monotonic()


def committed_reader(servers: Servers) -> Any:
    """kafka-python would otherwise also show what aborted transactions wrote."""
    return connect(
        KafkaConsumer,
        servers,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        allow_auto_create_topics=False,
        metrics_enabled=False,
        fetch_max_wait_ms=POLL_MS,
        max_poll_records=5000,
    )


def own_messages(model: str, messages: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Output topics may be shared. A model that was promoted in this one's place counts as this one."""
    for message in messages:
        try:
            decoded = msgspec.json.decode(message.value or b"", type=dict[str, Any])
        except ValueError:
            continue
        if model in (decoded.get("model"), decoded.get("in_place_of")):
            yield decoded
