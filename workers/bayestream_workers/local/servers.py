"""Starts and stops the local servers."""

import socket
import subprocess
import time
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from bayestream import limits
from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError
from bayestream_workers.local import fetch
from bayestream_workers.processes import die_with_parent

HOST = "127.0.0.1"
START_SECONDS = 90
PRIVATE = 0o700
DURABLE = ("--appendonly", "yes", "--save", "", "--rdbcompression", "no", "--auto-aof-rewrite-min-size", "256mb")


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    """One server process, with its data and log in `folder`. It can be started again after it ends."""

    name: str
    ready_line: bytes

    def __init__(self, folder: Path, port: int) -> None:
        self.folder = folder.resolve()
        self.port = port
        self.log = self.folder / "server.log"
        self.process: subprocess.Popen[bytes] | None = None

    def command(self) -> list[str]:
        raise NotImplementedError

    def check_port(self) -> None:
        try:
            socket.create_server((HOST, self.port)).close()
        except OSError as error:
            raise BayestreamError(
                f"port {self.port} is busy or not allowed, so {self.name} cannot listen there. "
                f"Stop what uses it, or choose another with --{self.name.lower()}-port."
            ) from error

    def start(self) -> None:
        # It holds every record.
        self.folder.mkdir(PRIVATE, parents=True, exist_ok=True)
        self.folder.chmod(PRIVATE)
        command = self.command()
        with self.log.open("wb") as log:
            # In its own session, so that Ctrl-C reaches us first and the servers stop last.
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
        deadline = time.monotonic() + START_SECONDS
        while self.ready_line not in self.log.read_bytes():
            self.check_alive()
            if time.monotonic() > deadline:
                raise BayestreamError(f"{self.name} did not start in {START_SECONDS} s. See {self.log}.")
            time.sleep(0.05)

    def check_alive(self) -> None:
        if self.process and self.process.poll() is not None:
            last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise BayestreamError(f"{self.name} stopped ({last_words}). See {self.log}.")

    def stop(self, patience: float = 20) -> None:
        """Asks the server to end, and kills it after `patience` seconds."""
        if self.process is None:
            return
        try:
            if patience:
                self.process.terminate()
                self.process.wait(patience)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.process.kill()
            self.process.wait()


class Redis(Server):
    name = "Redis"
    ready_line = b"Ready to accept connections"

    def __init__(self, folder: Path, port: int, options: Sequence[str] = ()) -> None:
        super().__init__(folder, port)
        self.options = options

    def command(self) -> list[str]:
        listen = ["--bind", HOST, "--port", str(self.port)]
        return [str(fetch.redis_server()), *listen, *DURABLE, *self.options]


class Kafka(Server):
    name = "Kafka"
    ready_line = b"Kafka Server started"

    def __init__(
        self, folder: Path, port: int, properties: Mapping[str, str] | None = None, classpath: str | None = None
    ) -> None:
        super().__init__(folder, port)
        self.classpath = classpath
        self.properties = {"listeners": f"PLAINTEXT://{HOST}:{port}", **(properties or {})}

    def command(self) -> list[str]:
        controller = f"{HOST}:{free_port()}"
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "log.dirs": "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            # After a crash the broker waits this long for its former self to time out.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
            "message.max.bytes": limits.KAFKA_MESSAGE_BYTES,
            "auto.create.topics.enable": "false",
            **self.properties,
            "listeners": f"{self.properties['listeners']},CONTROLLER://{controller}",
        }
        settings = self.folder / "server.properties"
        settings.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        java = [str(fetch.java()), "-Xmx1g", "-cp", self.classpath or fetch.kafka_classpath(self.version())]
        if not (self.folder / "data/meta.properties").exists():
            cluster_id = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
            tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "-c", settings.name]
            done = subprocess.run([*java, *tool], cwd=self.folder, capture_output=True, text=True)
            if done.returncode:
                raise BayestreamError(f"could not prepare {self.folder} for Kafka: {done.stderr[-500:]}")
        return [*java, "kafka.Kafka", settings.name]

    def version(self) -> str:
        """The one that made the folder, since no Kafka opens a newer one's. bayestream 0.2.0 left no note of it."""
        note = self.folder / "version"
        if not note.exists():
            note.write_text("4.4.0" if (self.folder / "data").exists() else fetch.KAFKA_VERSION)
        return note.read_text().strip()


class LocalServers:
    def __init__(self, folder: Path, kafka_port: int, redis_port: int) -> None:
        self.kafka = Kafka(folder / "kafka", kafka_port)
        self.redis = Redis(folder / "redis", redis_port)
        self.addresses = Servers(kafka=f"{HOST}:{kafka_port}", redis=f"redis://{HOST}:{redis_port}")

    def check_alive(self) -> None:
        self.kafka.check_alive()
        self.redis.check_alive()


@contextmanager
def local_servers(folder: Path, kafka_port: int, redis_port: int) -> Iterator[LocalServers]:
    local = LocalServers(folder, kafka_port, redis_port)
    local.kafka.check_port()
    local.redis.check_port()
    folder.mkdir(PRIVATE, parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / "lock", timeout=0))
        except Timeout:
            raise BayestreamError(f"servers already run from {folder}. Choose another --dir.") from None
        for server in (local.redis, local.kafka):
            stack.callback(server.stop)
            server.start()
        yield local
