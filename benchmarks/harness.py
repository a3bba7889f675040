"""Throwaway servers, filled topics, and a running service to time."""

import re
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import psutil
import redis
from confluent_kafka import Producer

from bayestream.files.configs import shipped_config
from bayestream.service.broker import Broker
from bayestream_workers.local.servers import free_port, local_servers

BAYESTREAM = [sys.executable, "-m", "bayestream_workers"]


class Bench:
    def __init__(self, local, folder):
        self.local, self.folder, self.servers = local, folder, local.addresses
        self.broker, self.redis = Broker(self.servers), redis.Redis.from_url(self.servers.redis)
        self.flags = ["--kafka", self.servers.kafka, "--redis", self.servers.redis]

    def topic(self, messages=(), partitions=1, name=None):
        name = name or f"t{uuid.uuid4().hex[:8]}"
        self.broker.ensure_topic(name, partitions)
        self.broker.ensure_topic(f"{name}.out", partitions)
        settings = {
            "linger.ms": 20,
            "batch.size": 500_000,
            "queue.buffering.max.messages": 0,
            "enable.idempotence": True,
        }
        producer = Producer({"bootstrap.servers": self.servers.kafka, "log_level": 0, **settings})
        for number, message in enumerate(messages):
            producer.produce(name, message.value, message.key, number % partitions, headers=message.headers)
        producer.flush()
        return name

    def model(self, shipped, topic=None, extra=""):
        """A shipped config, or the text of one, under a new name. Returns that name and the file."""
        name = f"m{uuid.uuid4().hex[:8]}"
        text = re.sub(r'(?m)^name = ".*"', f'name = "{name}"', shipped if "\n" in shipped else shipped_config(shipped))
        if topic:
            text = text if "[input]" in text else f"{text}\n[input]\n"
            text = text.replace("[input]", f'[input]\ntopic = "{topic}"')
        path = self.folder / f"{name}.toml"
        path.write_text(f"{text}\n{extra}")
        return name, str(path)

    def learned(self, name, key="offsets"):
        return sum(map(int, self.redis.hvals(f"bayestream:{{{name}}}:{key}")))

    def metric(self, name, key):
        return float(self.redis.hget(f"bayestream:{{{name}}}:metrics", key) or 0)

    def cells(self, name):
        return sum(map(self.redis.hlen, self.redis.scan_iter(f"bayestream:{{{name}}}:counts:*")))

    def wait(self, condition, seconds=200):
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(0.01)

    def redis_cpu(self):
        return cpu_seconds([psutil.Process(self.local.redis.process.pid)])

    @contextmanager
    def service(self, path, workers=1):
        """Yields the worker processes, as soon as each has its partitions."""
        command = [*BAYESTREAM, "run", path, "--workers", str(workers), *self.flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                serving = set()
                while len(serving) < workers:
                    line = process.stderr.readline() or sys.exit("the service stopped")
                    serving |= set(re.findall(r"\[(\d+)\]: serving", line))
                Thread(target=shutil.copyfileobj, args=(process.stderr, sys.stderr, 1), daemon=True).start()
                yield [
                    child
                    for child in psutil.Process(process.pid).children()
                    if "spawn_main" in " ".join(child.cmdline())
                ]
            finally:
                process.terminate()
                process.wait()


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def peak_megabytes(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


@contextmanager
def bench():
    with TemporaryDirectory() as folder, local_servers(Path(folder), free_port(), free_port()) as local:
        yield Bench(local, Path(folder))
