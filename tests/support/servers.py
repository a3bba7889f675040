"""Real Kafka and Redis for the tests."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from bayestream import limits
from bayestream.config.servers import Servers
from bayestream_workers.local.fetch import KAFKA_VERSION
from bayestream_workers.local.servers import HOST, free_port, local_servers

# Faults are then waited out in a third of the time.
SHORT_TIMEOUTS = {"kafka_session_seconds": 2.0, "kafka_transaction_seconds": 3.0}


@contextmanager
def shared_servers():
    """In containers where a Docker engine answers, and else as `up` starts them."""
    with ExitStack() as stack:
        if docker_answers():
            addresses = stack.enter_context(containers())
        else:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="bayestream-tests-")))
            addresses = stack.enter_context(local_servers(folder, free_port(), free_port())).addresses
        yield replace(addresses, **SHORT_TIMEOUTS)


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
    redis = DockerContainer("redis:8").with_exposed_ports(6379)
    with (
        kafka.waiting_for(LogMessageWaitStrategy("Kafka Server started")),
        redis.waiting_for(LogMessageWaitStrategy("Ready to accept connections")),
    ):
        yield Servers(kafka=f"{HOST}:{port}", redis=f"redis://{HOST}:{redis.get_exposed_port(6379)}")
