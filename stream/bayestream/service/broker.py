"""Topics, offsets and consumer groups, through kafka-python."""

import logging
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.protocol.consumer import IsolationLevel

from bayestream import limits
from bayestream.config import Config
from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError, UnavailableError
from bayestream.records.messages import Partition, Stream

log = logging.getLogger(__name__)

CONNECT_MS = 4000
SIGN_IN_FAILURES = (
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
)
TOPIC_SETTINGS = {"retention.ms": str(30 * 86_400_000), "max.message.bytes": str(limits.KAFKA_MESSAGE_BYTES)}


class Topic(NamedTuple):
    name: str
    id: str
    partitions: int


class Span(NamedTuple):
    """The offsets of a partition that a read_committed reader can reach."""

    first: int
    end: int


class Note(msgspec.Struct):
    """Committed with each group offset."""

    identity: str
    epoch: str
    # What was published from this offset on was decided by the tables of this epoch.
    since: int
    # The end, in the rejected topic, of this partition's rejects.
    rejects_end: int = 0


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


class Refusals(logging.Filter):
    """kafka-python only logs why it could not connect, and then times out. This keeps the reason."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Exception] = []

    def filter(self, record: logging.LogRecord) -> bool:
        for argument in record.args or ():
            if isinstance(argument, SIGN_IN_FAILURES) or "CERTIFICATE" in str(argument).upper():
                self.found += [argument] if isinstance(argument, Exception) else []
        return True


def connect(client_type: Any, servers: Servers, **settings: Any) -> Any:
    refusals, their_log = Refusals(), logging.getLogger("kafka.net.manager")
    their_log.addFilter(refusals)
    try:
        return client_type(**servers.kafka_python(), **{"bootstrap_timeout_ms": CONNECT_MS, **settings})
    except errors.KafkaTimeoutError as timeout:
        raise (refusals.found or [timeout])[-1] from None
    finally:
        their_log.removeFilter(refusals)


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
            return str(admin.describe_cluster()["cluster_id"])

    def topic(self, name: str) -> Topic | None:
        with self.admin() as admin:
            (found,) = admin.describe_topics([name])
            error = errors.for_code(found["error_code"])
            if error is errors.UnknownTopicOrPartitionError:
                return None
            if error is not errors.NoError:
                raise error(name)
        return Topic(name, str(found.get("topic_id") or ""), len(found["partitions"]))

    def ensure_topic(self, name: str, partitions: int) -> Topic:
        if found := self.topic(name):
            return found
        with self.admin() as admin:
            try:
                admin.create_topics({name: {"num_partitions": partitions, "configs": TOPIC_SETTINGS}})
                log.info("created the topic %s with %d partition(s)", name, partitions)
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
        topics: dict[Stream, Topic | None] = {"events": self.topic(config.events_topic)}
        try:
            topics["labels"] = self.topic(config.labels_topic) if config.has_ledger else None
        except UnavailableError:
            raise
        except BayestreamError:
            pass
        return {stream: topic for stream, topic in topics.items() if topic}

    def retention_days(self, topic: str) -> float | None:
        """None if it is unlimited, or this user may not ask."""
        with self.admin() as admin:
            resource = ConfigResource(ConfigResourceType.TOPIC, topic, ["retention.ms"])
            try:
                milliseconds = int(
                    admin.describe_configs([resource], config_filter="all")["topic"][topic]["retention.ms"]["value"]
                )
            except (errors.AuthorizationError, KeyError):
                return None
        return milliseconds / 86_400_000 if milliseconds >= 0 else None

    def spans(self, topics: Mapping[Stream, Topic]) -> dict[Partition, Span]:
        places = _places(topics)
        with self.admin() as admin:
            firsts, ends = (
                admin.list_partition_offsets(dict.fromkeys(places, spec), IsolationLevel.READ_COMMITTED, 2 * CONNECT_MS)
                for spec in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
            )
        return {partition: Span(firsts[place].offset, ends[place].offset) for place, partition in places.items()}

    def committed(self, group: str, topics: Mapping[Stream, Topic]) -> dict[Partition, Committed]:
        places = _places(topics)
        with self.admin() as admin:
            found = admin.list_group_offsets({group: list(places)})[group]
        return {places[place]: Committed.of(at.offset, at.metadata) for place, at in found.items() if at.offset >= 0}


def _places(topics: Mapping[Stream, Topic]) -> dict[Any, Partition]:
    return {
        TopicPartition(topic.name, number): Partition(stream, number)
        for stream, topic in topics.items()
        for number in range(topic.partitions)
    }
