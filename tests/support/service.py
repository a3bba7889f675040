"""Drives the service from outside, as a user would: the command line, kafka-python and plain Redis reads."""

import json
import os
import subprocess
import sys
import time
import uuid
from collections import namedtuple
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import confluent_kafka
import psutil
import redis
import tomli_w
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.admin import OffsetSpec

from bayestream_workers.processes import die_with_parent
from support.configs import merged

ROOT = Path(__file__).parents[2]
EXAMPLES, SAVED = ROOT / "examples", Path(__file__).with_name("saved")
BAYESTREAM = [sys.executable, "-m", "bayestream_workers"]
PARTITION_END = confluent_kafka.KafkaError._PARTITION_EOF
Message = namedtuple("Message", "topic partition offset key value headers")


def bayestream(*arguments, code=0, environment=None, stdin=b""):
    done = subprocess.run(
        [*BAYESTREAM, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        env={**os.environ, **(environment or {})},
        timeout=200,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.03)
    return result


def workers_of(process):
    found = []
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.Error):
            found += [child] if "spawn_main" in " ".join(child.cmdline()) else []
    return found


def kill_tree(process):
    if process.poll() is None:
        for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children()]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class Service:
    def __init__(self, servers, folder, config, name=None, **changes):
        self.servers, self.folder = servers, folder
        self.name = name or f"m{uuid.uuid4().hex[:10]}"
        self.path, self.log = folder / f"{self.name}.toml", folder / f"{self.name}.log"
        self.config = merged(config, {"name": self.name})
        self.configure(**changes)
        self.environment = {f"BAYESTREAM_{key.upper()}": str(value) for key, value in vars(servers).items() if value}
        self.processes = []

    def configure(self, **changes):
        self.config = merged(self.config, changes)
        self.path.write_text(tomli_w.dumps(self.config))

    def close(self):
        for process in self.processes:
            kill_tree(process)
        self.disconnect()

    def disconnect(self, clients=("producer", "admin", "redis")):
        for client in clients:
            if client in vars(self):
                vars(self).pop(client).close()

    def cli(self, command, *arguments, **options):
        return bayestream(command, self.path, *arguments, **{"environment": self.environment, **options})

    def drain(self, *arguments, **options):
        return self.cli("run", "--until-idle", *arguments, **options)

    def start(self, *arguments, command=(*BAYESTREAM, "run")):
        with self.log.open("ab") as log:
            environment = {**os.environ, **self.environment}
            self.processes.append(
                subprocess.Popen(
                    [*command, self.path, *map(str, arguments)], stderr=log, env=environment, preexec_fn=die_with_parent
                )
            )
        return self.processes[-1]

    @contextmanager
    def running(self, workers=1):
        process = self.start("--workers", workers)
        wait_for(lambda: self.redis.hlen(self.key("workers")) >= workers or process.poll() is not None, 200)
        assert process.poll() is None, self.log.read_text()
        yield process
        process.terminate()
        assert process.wait(10) == 0

    @cached_property
    def redis(self):
        return redis.Redis.from_url(self.servers.redis, **self.servers.redis_py())

    @cached_property
    def admin(self):
        return KafkaAdminClient(**self.servers.kafka_python())

    @cached_property
    def producer(self):
        return KafkaProducer(
            **self.servers.kafka_python(),
            linger_ms=10,
            batch_size=200_000,
            max_request_size=40 << 20,
            reconnect_backoff_max_ms=500,
        )

    def topic(self, suffix):
        return f"{self.name}.{suffix}"

    def create(self, suffix="events", partitions=1, **configs):
        settings = {"num_partitions": partitions, "configs": configs}
        self.admin.create_topics({self.topic(suffix): settings}, wait_for_metadata=True)

    def produce(self, values, suffix="events", **options):
        """A dict goes as JSON. A tuple is a value and its Kafka headers."""
        if self.topic(suffix) not in self.admin.list_topics():
            self.create(suffix, self.config.get("input", {}).get("partitions", 1))
        receipts = []
        for value in values:
            value, headers = value if isinstance(value, tuple) else (value, {})
            value = json.dumps(value).encode() if isinstance(value, dict) else value
            headers = [(name, text.encode()) for name, text in headers.items()]
            # A tombstone needs a key.
            keyed = {"key": b"gone"} if value is None else options
            receipts.append(self.producer.send(self.topic(suffix), value, headers=headers, **keyed))
        self.producer.flush()
        assert all(receipt.succeeded() for receipt in receipts)

    def messages(self, suffix):
        """All that has been written, as a read_committed reader sees it."""
        (topic,) = self.admin.describe_topics([self.topic(suffix)])
        places = [TopicPartition(self.topic(suffix), number) for number in range(len(topic["partitions"]))]
        if not places:
            return
        # A killed worker's open transaction hides what came after it, until it times out.
        ends = self.admin.list_partition_offsets(dict.fromkeys(places, OffsetSpec.LATEST))
        waiting = {place.partition: end.offset for place, end in ends.items()}
        settings = {
            "group.id": "tests",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 50,
        }
        settings |= {"auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 5, "log_level": 0}
        with closing(confluent_kafka.Consumer({**self.servers.librdkafka(), **settings})) as consumer:
            consumer.assign(
                [confluent_kafka.TopicPartition(*place, confluent_kafka.OFFSET_BEGINNING) for place in places]
            )
            while waiting:
                message = consumer.poll(60)
                assert message is not None, f"{self.topic(suffix)} stands still before {waiting}"
                if message.error() is None:
                    yield Message(*(getattr(message, part)() for part in Message._fields[:-1]), message.headers() or [])
                elif message.error().code() == PARTITION_END and message.offset() >= waiting.get(
                    message.partition(), 0
                ):
                    waiting.pop(message.partition(), None)

    def predictions(self):
        return [json.loads(message.value) for message in self.messages("predictions")]

    def rejects(self):
        return [json.loads(message.value) for message in self.messages("rejected")]

    def key(self, name):
        return f"bayestream:{{{self.name}}}:{name}"

    def hash(self, name):
        return {cell.decode(): float(value) for cell, value in self.redis.hgetall(self.key(name)).items()}

    def tables(self, pattern="*"):
        return sorted(
            key.decode().removeprefix(self.key("")) for key in self.redis.scan_iter(self.key(pattern), count=5000)
        )

    def snapshot(self):
        """Of an idle model. Workers go on reporting their status, so that is left out."""
        return {key: self.redis.dump(self.key(key)) for key in self.tables() if key not in ("workers", "holders")}

    def go_back_to(self, snapshot):
        self.redis.delete(*map(self.key, self.tables()))
        for key, dumped in snapshot.items():
            self.redis.restore(self.key(key), 0, dumped)

    def counts(self):
        return {name: self.hash(name) for name in ["classes", *self.tables("counts:*")]}

    def metric(self, name):
        return self.hash("metrics").get(name, 0)

    def await_metric(self, name, value):
        wait_for(lambda: self.metric(name) >= value)
        assert self.metric(name) == value

    def state(self):
        return json.loads(self.cli("state", "--json").stdout)


def evaluate(*arguments):
    return json.loads(bayestream("evaluate", *arguments, "--json").stdout)
