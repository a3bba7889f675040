"""Topics, offsets and consumer groups, through kafka-python."""

import logging
import ssl
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.protocol.consumer import IsolationLevel, OffsetForLeaderEpochRequest

from bayestream import limits
from bayestream.config import Config
from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError, UnavailableError
from bayestream.records.messages import LastRead, Partition, Stream

log = logging.getLogger(__name__)

CONNECT_MS = 4000
HIDDEN_SECONDS = 30
SIGN_IN_FAILURES = (
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
)
Settings = Mapping[str, Sequence[object]]
# Each with the values to try in turn, since a broker's policy may refuse some. Confluent Cloud allows 8 MiB.
STREAM_SETTINGS: Settings = {
    "retention.ms": [30 * 86_400_000],
    "max.message.bytes": [limits.KAFKA_MESSAGE_BYTES, 20 << 20, 8 << 20, 2 << 20],
}
SETTING_REFUSALS = (errors.PolicyViolationError, errors.InvalidConfigurationError)
# A new cluster sets up its coordinators when it is first asked about a group.
COORDINATOR_STARTING = (errors.CoordinatorNotAvailableError, errors.CoordinatorLoadInProgressError)
KAFKAS_OWN_MESSAGE_BYTES = 1_048_588


class Leader(NamedTuple):
    node: int
    epoch: int


class Topic(NamedTuple):
    name: str
    id: str
    # By partition.
    leaders: list[Leader]
    may_read_and_write: bool

    @property
    def partitions(self) -> int:
        return len(self.leaders)


Topics = Mapping[Stream, Topic]


class Span(NamedTuple):
    """The offsets of a partition that a read_committed reader can reach."""

    first: int
    end: int


class Outputs(msgspec.Struct, frozen=True):
    """Where a model publishes since its last part in a promotion."""

    # The model whose config names these topics.
    owner: str
    predictions: str
    rejected: str
    # The other model in that promotion, and whether it was this one that was promoted.
    partner: str
    is_promoted: bool


class Note(msgspec.Struct, omit_defaults=True):
    """Committed with each group offset."""

    identity: str
    epoch: str
    # What was published from this offset on was decided by the tables of this epoch.
    since: int
    # The end, in the rejected topic, of this partition's rejects.
    rejects_end: int = 0
    last_read: LastRead | None = None
    # Where the log was last cut, and `rejects_end` then. Earlier rejects from there on were of records now gone.
    cut: tuple[int, int] = (0, 0)
    # Whether the worker that wrote this waits for a promotion that is under way.
    heeds_promotions: bool = False
    outputs: Outputs | None = None
    # A promotion may take the offset back from here, which is then no sign of tampering.
    handed_back_from: int = 0


class Committed(NamedTuple):
    offset: int
    # None if another tool set the offset.
    note: Note | None

    @classmethod
    def of(cls, offset: int, metadata: str | None) -> "Committed":
        try:
            # confluent-kafka stores the terminating zero as well.
            return cls(offset, msgspec.json.decode((metadata or "").rstrip("\0"), type=Note))
        except msgspec.DecodeError:
            return cls(offset, None)


def connect(client_type: Any, servers: Servers, **settings: Any) -> Any:
    try:
        return client_type(**servers.kafka_python(), **{"bootstrap_timeout_ms": CONNECT_MS, **settings})
    except errors.KafkaTimeoutError as timeout:
        raise (servers.kafka_security_protocol != "PLAINTEXT" and _refusal(servers)) or timeout from None


def _refusal(servers: Servers) -> Exception | None:
    """kafka-python only times out when its password or the broker's certificate is refused. librdkafka says so."""
    from confluent_kafka import KafkaError, Producer

    from bayestream.service.clients import client_settings

    found: list[KafkaError] = []
    probe, deadline = (
        Producer({**client_settings(servers), "error_cb": found.append}),
        time.monotonic() + CONNECT_MS / 1000,
    )
    while not found and time.monotonic() < deadline:
        probe.poll(0.05)
    for error in found:
        if "CERTIFICATE" in error.str().upper():
            return ssl.SSLError(error.str())
        if error.code() == KafkaError._AUTHENTICATION:
            return errors.SaslAuthenticationFailedError()  # type: ignore[no-any-return]
    return None


@contextmanager
def kafka_failures(servers: Servers) -> Iterator[None]:
    """Turns kafka-python's failures into ours."""
    where = f"Kafka at {servers.kafka}"
    try:
        yield
    except SIGN_IN_FAILURES:
        raise BayestreamError(
            f"{where} refused the sign-in. Check BAYESTREAM_KAFKA_USERNAME, _PASSWORD and _SASL_MECHANISM."
        ) from None
    except errors.AuthorizationError as error:
        raise BayestreamError(f"{where} does not allow this user to do that: {error}") from None
    except (errors.KafkaError, ssl.SSLError) as error:
        if isinstance(error, ssl.SSLError) or "CERTIFICATE" in str(error).upper():
            raise BayestreamError(f"TLS with {where} failed. Check BAYESTREAM_KAFKA_CA_FILE. {error}") from None
        if isinstance(error, errors.BrokerResponseError):
            raise (UnavailableError if error.retriable else BayestreamError)(f"{where} answered: {error}") from None
        raise UnavailableError(
            f"cannot reach {where}. Start it (`bayestream up` does), or check --kafka and its security settings."
        ) from None


class Broker:
    def __init__(self, servers: Servers, connect_ms: int = CONNECT_MS) -> None:
        self.servers = servers
        self.connect_ms = connect_ms
        self._admin: Any = None

    @contextmanager
    def admin(self) -> Iterator[Any]:
        try:
            with kafka_failures(self.servers):
                self._admin = self._admin or connect(
                    KafkaAdminClient,
                    self.servers,
                    bootstrap_timeout_ms=self.connect_ms,
                    request_timeout_ms=2 * CONNECT_MS,
                    reconnect_backoff_max_ms=500,
                )
                yield self._admin
        except UnavailableError:
            self.close()
            raise

    def close(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            admin.close()

    def cluster_id(self) -> str:
        with self.admin() as admin:
            # `describe_cluster` fails on brokers up to 3.6, and every broker's metadata has the id.
            return str(admin._manager.run(admin._get_cluster_metadata, [])["cluster_id"])

    def topic(self, name: str) -> Topic | None:
        with self.admin() as admin:
            (found,) = admin.describe_topics([name])
            error = errors.for_code(found["error_code"])
            if error is errors.UnknownTopicOrPartitionError:
                return None
            if error is not errors.NoError:
                raise error(name)
        partitions = sorted(found["partitions"], key=itemgetter("partition_index"))
        leaders = [Leader(own["leader_id"], own.get("leader_epoch", -1)) for own in partitions]
        rights = found.get("authorized_operations")
        return Topic(name, str(found.get("topic_id") or ""), leaders, not rights or {"READ", "WRITE"} <= {*rights})

    def ensure_topic(self, name: str, partitions: int, settings: Settings = STREAM_SETTINGS) -> Topic:
        if found := self.topic(name):
            return found
        with self.admin() as admin:
            try:
                _create(admin, name, partitions, settings)
            except errors.TopicAlreadyExistsError:
                pass
            except errors.AuthorizationError:
                raise BayestreamError(f"this user may not create the topic {name}. Have it created.") from None
            admin.wait_for_topics([name])
        found = self.topic(name)
        if found is None:
            raise UnavailableError(f"the topic {name} is not ready yet")
        return found

    def input_topics(self, config: Config) -> dict[Stream, Topic]:
        """Those that exist. A user with no right to the labels topic does without late labels."""
        labels = self.optional_topic(config.labels_topic) if config.has_ledger else None
        topics: dict[Stream, Topic | None] = {"events": self.topic(config.events_topic), "labels": labels}
        return {stream: topic for stream, topic in topics.items() if topic}

    def optional_topic(self, name: str) -> Topic | None:
        """None also if this user may not see it."""
        try:
            return self.topic(name)
        except UnavailableError:
            raise
        except BayestreamError:
            return None

    def retention_days(self, topic: str) -> float | None:
        """None if it is unlimited, or this user may not ask."""
        milliseconds = self._setting(topic, "retention.ms", -1)
        return milliseconds / 86_400_000 if milliseconds >= 0 else None

    def message_bytes(self, topic: str) -> int:
        """The most that the topic takes at once."""
        return self._setting(topic, "max.message.bytes", KAFKAS_OWN_MESSAGE_BYTES)

    def _setting(self, topic: str, name: str, unknown: int) -> int:
        with self.admin() as admin:
            resource = ConfigResource(ConfigResourceType.TOPIC, topic, [name])
            try:
                return int(admin.describe_configs([resource], config_filter="all")["topic"][topic][name]["value"])
            except (errors.AuthorizationError, KeyError):
                return unknown

    def end_of_epoch(self, topic: Topic, number: int, epoch: int) -> int:
        """Where the records of the leaders after this one begin. It is negative if the partition does not know."""
        wanted = OffsetForLeaderEpochRequest.OffsetForLeaderTopic.OffsetForLeaderPartition(
            partition=number, current_leader_epoch=-1, leader_epoch=epoch
        )
        request, leader = (
            OffsetForLeaderEpochRequest(replica_id=-1, topics=[(topic.name, [wanted])]),
            topic.leaders[number],
        )
        if leader.node < 0:
            raise UnavailableError(f"{topic.name} partition {number} has no leader")

        with self.admin() as admin:

            async def ask() -> Any:
                return await admin._manager.send(request, node_id=leader.node)

            (answer,) = admin._manager.run(ask).topics[0].partitions
            if answer.error_code:
                raise errors.for_code(answer.error_code)(topic.name)
        return int(answer.end_offset)

    def span(self, topic: Topic, committed_only: bool = True) -> Span:
        """Of its first partition."""
        return self.spans({"events": topic}, committed_only)[Partition("events", 0)]

    def await_span(self, topic: Topic, needed: int, keep_alive: Callable[[], None]) -> Span:
        """Its span, once no open transaction hides what was committed before the offset `needed`."""
        deadline = time.monotonic() + HIDDEN_SECONDS
        while (span := self.span(topic)).end < needed and span.end < self.span(topic, committed_only=False).end:
            if time.monotonic() > deadline:
                raise UnavailableError(f"an open transaction hides the end of {topic.name}")
            keep_alive()
            time.sleep(0.1)
        return span

    def spans(self, topics: Topics, committed_only: bool = True) -> dict[Partition, Span]:
        places = _places(topics)
        isolation = IsolationLevel.READ_COMMITTED if committed_only else IsolationLevel.READ_UNCOMMITTED
        with self.admin() as admin:
            firsts, ends = (
                admin.list_partition_offsets(dict.fromkeys(places, spec), isolation, 2 * CONNECT_MS)
                for spec in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
            )
        return {partition: Span(firsts[place].offset, ends[place].offset) for place, partition in places.items()}

    def committed(self, group: str, topics: Topics) -> dict[Partition, Committed]:
        places, deadline, found = _places(topics), time.monotonic() + CONNECT_MS / 1000, None
        with self.admin() as admin:
            while found is None:
                try:
                    found = admin.list_group_offsets({group: list(places)})[group]
                except COORDINATOR_STARTING:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)
        return {places[place]: Committed.of(at.offset, at.metadata) for place, at in found.items() if at.offset >= 0}


def _create(admin: Any, name: str, partitions: int, settings: Settings) -> None:
    def create(chosen: Mapping[str, object], **options: bool) -> None:
        configs = {key: str(value) for key, value in chosen.items()}
        admin.create_topics({name: {"num_partitions": partitions, "configs": configs}}, **options)

    def is_allowed(chosen: Mapping[str, object]) -> bool:
        with suppress(*SETTING_REFUSALS):
            create(chosen, validate_only=True)
            return True
        return False

    wanted, allowed = {key: values[0] for key, values in settings.items()}, dict[str, object]()
    try:
        create(wanted)
    except SETTING_REFUSALS:
        for key, values in settings.items():
            allowed = next(filter(is_allowed, (allowed | {key: value} for value in values)), allowed)
        create(allowed)
        lowered = (
            f"{key} is {allowed.get(key, 'its default')} and not {value}"
            for key, value in wanted.items()
            if allowed.get(key) != value
        )
        log.warning("the broker's policy limits the topic %s: %s", name, "; ".join(lowered))
    log.info("created the topic %s with %d partition(s)", name, partitions)


def partitions_of(topics: Topics) -> list[Partition]:
    return list(_places(topics).values())


def _places(topics: Topics) -> dict[Any, Partition]:
    return {
        TopicPartition(topic.name, number): Partition(stream, number)
        for stream, topic in topics.items()
        for number in range(topic.partitions)
    }
