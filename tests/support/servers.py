"""Real Kafka and Redis for the tests."""

import os
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import redis

from bayestream import limits
from bayestream.config.servers import Servers
from bayestream_workers.local.fetch import KAFKA_VERSION, kafka_classpath, redis_server
from bayestream_workers.local.servers import HOST, Kafka, Redis, free_port
from support.service import wait_for

OLDEST_KAFKA = "3.6.2"
# Faults are then waited out in a third of the time.
SHORT_TIMEOUTS = {"kafka_session_seconds": 2.0, "kafka_transaction_seconds": 3.0}


@contextmanager
def shared_servers():
    """In containers where a Docker engine answers, and else as `up` starts them."""
    with ExitStack() as stack:
        if docker_answers() and "BAYESTREAM_TEST_KAFKA" not in os.environ:
            addresses = stack.enter_context(containers())
        else:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="bayestream-tests-")))
            kafka, store = started(stack, new_kafka(folder)), started(stack, Redis(folder / "redis", free_port()))
            addresses = Servers(kafka=f"{HOST}:{kafka.port}", redis=f"redis://{HOST}:{store.port}")
        yield replace(addresses, **SHORT_TIMEOUTS)


def new_kafka(folder):
    version = os.environ.get("BAYESTREAM_TEST_KAFKA", KAFKA_VERSION)
    return Kafka(folder / "kafka", free_port(), classpath=kafka_classpath(version))


def started(stack, server):
    stack.callback(server.stop, 0)
    server.start()
    return server


def docker_answers():
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except docker.errors.DockerException:
        return False


@contextmanager
def containers():
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    port = free_port()
    properties = {
        "NODE_ID": 1,
        "PROCESS_ROLES": "broker,controller",
        "CONTROLLER_QUORUM_VOTERS": "1@localhost:9093",
        "LISTENERS": f"PLAINTEXT://:{port},CONTROLLER://:9093",
        "ADVERTISED_LISTENERS": f"PLAINTEXT://{HOST}:{port}",
        "LISTENER_SECURITY_PROTOCOL_MAP": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "CONTROLLER_LISTENER_NAMES": "CONTROLLER",
        "LOG_DIRS": "/var/lib/kafka/data",
        "OFFSETS_TOPIC_REPLICATION_FACTOR": 1,
        "TRANSACTION_STATE_LOG_REPLICATION_FACTOR": 1,
        "TRANSACTION_STATE_LOG_MIN_ISR": 1,
        "GROUP_INITIAL_REBALANCE_DELAY_MS": 0,
        "GROUP_MIN_SESSION_TIMEOUT_MS": 1000,
        "TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS": 500,
        "MESSAGE_MAX_BYTES": limits.KAFKA_MESSAGE_BYTES,
        "AUTO_CREATE_TOPICS_ENABLE": "false",
    }
    kafka = DockerContainer(f"apache/kafka:{KAFKA_VERSION}").with_bind_ports(port, port)
    kafka.with_envs(**{f"KAFKA_{name}": str(value) for name, value in properties.items()})
    store = DockerContainer("redis:8").with_exposed_ports(6379)
    with (
        kafka.waiting_for(LogMessageWaitStrategy("Kafka Server started")),
        store.waiting_for(LogMessageWaitStrategy("Ready to accept connections")),
    ):
        yield Servers(kafka=f"{HOST}:{port}", redis=f"redis://{HOST}:{store.get_exposed_port(6379)}")


class Sentinel(Redis):
    ready_line = b"+monitor"

    def command(self):
        (self.folder / "sentinel.conf").write_text("\n".join([f"bind {HOST}", f"port {self.port}", *self.options]))
        return [str(redis_server()), "sentinel.conf", "--sentinel"]


class Sentinels:
    """A master, a replica and one sentinel. The address also names a sentinel that is down."""

    def __init__(self, stack, folder):
        self.ports = free_port(), free_port(), free_port()
        self.nodes = [Redis(folder / str(port), port) for port in self.ports[:2]]
        for node, master in zip(self.nodes, (None, self.nodes[0]), strict=True):
            self.follow(node, master)
            started(stack, node)
        self.await_replica()
        watching = [
            f"monitor main {HOST} {self.ports[0]} 1",
            "down-after-milliseconds main 1500",
            "failover-timeout main 3000",
        ]
        started(stack, Sentinel(folder / "sentinel", self.ports[2], [f"sentinel {line}" for line in watching]))
        self.sentinel = stack.enter_context(redis.Redis(HOST, self.ports[2]))
        self.url = f"redis+sentinel://{HOST}:{free_port()},{HOST}:{self.ports[2]}/main"

    def follow(self, node, master):
        node.options = ["--appendonly", "no", "--repl-diskless-sync-delay", "0"]
        node.options += ["--replicaof", HOST, str(master.port)] if master else []

    def master(self):
        return redis.Redis(HOST, self.nodes[0].port)

    def await_replica(self):
        with redis.Redis(HOST, self.nodes[1].port) as replica:
            wait_for(lambda: replica.info("replication")["master_link_status"] == "up")

    def fail_over(self):
        wait_for(
            lambda: any(
                own["flags"] == "slave" and own["master-link-status"] == "ok"
                for own in self.sentinel.sentinel_slaves("main")
            )
        )
        old, new = self.nodes
        old.stop(0)
        wait_for(lambda: self.sentinel.sentinel_master("main")["port"] == new.port)
        self.nodes = [new, old]
        self.follow(old, new)
        old.start()
        self.await_replica()
