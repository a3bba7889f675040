import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from bayestream import limits
from bayestream.servers import Servers
from bayestream_workers.local.fetch import KAFKA_VERSION
from bayestream_workers.local.servers import HOST, free_port, local_servers
from service import Service

# The first call of a kernel compiles it, so no deadline can hold.
settings.register_profile("seeded", deadline=None, derandomize=True, max_examples=60, database=None)
settings.load_profile("seeded")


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


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Real Kafka and Redis: in containers where a Docker engine answers, and else as `up` starts them."""
    if docker_answers():
        with containers() as addresses:
            yield addresses
    else:
        with local_servers(tmp_path_factory.mktemp("servers"), free_port(), free_port()) as local:
            yield local.addresses


@pytest.fixture
def service(servers, tmp_path):
    """Makes a model under a name of its own, from a shipped config or a dict."""
    made = []

    def make(config, on=servers, **changes):
        made.append(Service(on, tmp_path, config, **changes))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("BAYESTREAM_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the public data sets: set BAYESTREAM_DATA (see docs/benchmarks.md)")
    return Path(folder).resolve()
