"""Feeds a model on servers of its own while things go wrong, and then has it checked."""

import json
import random
import signal
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from threading import Event, Lock, Thread

import psutil
from kafka import KafkaProducer

from bayestream_workers.local.servers import HOST, Redis, free_port
from faults.checker import check
from faults.lossy_proxy import LossyProxy
from faults.rigged_service import COMMAND
from support.logs import cut_log, expire_group
from support.service import Message, Service, kill_tree, wait_for, workers_of

RIGGED = (sys.executable, str(Path(__file__).with_name("rigged_worker.py")))
STEPS = ("claimed", "produced", "offsets-sent", "committed", "checkpointed")
MOST_PARTITIONS = 8
MOST_BACKLOG = 15_000
TICK_SECONDS = 0.05


def breakable_redis(folder):
    # With no append-only file, a restart goes back to the last SAVE.
    return Redis(folder / "redis", free_port(), ["--appendonly", "no"])


class Chaos:
    """`kafka` is a broker that may be stopped. Faults that leave Kafka alone need only its address, in `servers`."""

    def __init__(self, servers, kafka, redis, folder, workload, seed, per_second=1000):
        self.kafka, self.redis, self.proxy = kafka, redis, LossyProxy(redis.port)
        # Records that were processed before Kafka lost them.
        self.lost = []
        self.feeding = Lock()
        self.session_seconds = servers.kafka_session_seconds
        self.chance, self.workload = random.Random(seed), workload(random.Random(seed))
        servers = replace(servers, redis=f"redis://{HOST}:{redis.port}")
        self.service = Service(servers, folder, self.workload.config, input={"partitions": 3})
        self.service.environment["BAYESTREAM_REDIS"] = f"redis://{HOST}:{self.proxy.port}"
        self.events, self.per_tick = self.workload.events(), max(int(per_second * TICK_SECONDS), 1)
        self.sent, self.saved, self.partitions = 0, 0, 3
        self.is_fed = Event()
        self.supervisor = None

    def run(self, faults, at_least=0, report=lambda fault, seconds: None):
        service, feeder = self.service, Thread(target=self.feed, daemon=True)
        try:
            service.create("events", 3)
            service.create("labels", 3)
            if self.workload.history:
                service.produce(self.workload.history)
                service.drain()
            self.supervisor = self.start("--workers", 2)
            feeder.start()
            self.await_flow(240)
            service.redis.save()
            for fault in faults:
                began = time.monotonic()
                time.sleep(self.chance.uniform(0, 0.4))
                name, _, detail = fault.partition(":")
                getattr(self, name)(*filter(None, [detail]))
                self.await_flow()
                report(fault, time.monotonic() - began)
            wait_for(lambda: self.sent >= at_least, 3600)
            self.is_fed.set()
            feeder.join()
            self.stop()
            service.drain()
            # It may still be backing off from a broker that was restarted.
            service.disconnect(["admin"])
            return check(service, self.workload, self.lost)
        finally:
            self.is_fed.set()
            service.close()
            self.proxy.shutdown()

    def start(self, *arguments):
        return self.service.start(*arguments, command=COMMAND)

    def feed(self):
        producer, topic = self.service.producer, self.service.topic
        while not self.is_fed.wait(TICK_SECONDS):
            if self.is_far_behind():
                continue
            with self.feeding:
                for value, headers, key in islice(self.events, self.per_tick):
                    producer.send(topic("events"), value, key, headers)
                self.sent += self.per_tick
                producer.flush()
            for label in self.workload.labels():
                producer.send(topic("labels"), json.dumps(label).encode(), label["id"].encode())
        producer.flush()

    def is_far_behind(self):
        """On a slow machine, a poison record would otherwise wait behind an ever longer backlog."""
        # Redis may be down, and a fault may close the connection under this thread.
        with suppress(Exception):
            self.saved = sum(self.service.hash("offsets").values())
        return self.sent - self.saved > MOST_BACKLOG

    def await_flow(self, seconds=150):
        """Until some partition moves. Others may still be recovering when the next fault comes."""
        before = self.service.hash("offsets")
        wait_for(lambda: self.service.hash("offsets") != before and self.service.metric("records"), seconds)
        assert self.supervisor.poll() is None, self.service.log.read_text()[-3000:]

    def stop(self):
        self.supervisor.terminate()
        assert self.supervisor.wait(10) == 0

    def any_worker(self):
        return self.chance.choice(wait_for(lambda: workers_of(self.supervisor)))

    def is_serving(self, process):
        return any(
            name.endswith(b":%d" % process.pid) for name in self.service.redis.hkeys(self.service.key("workers"))
        )

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self.any_worker().kill()

    def kill_at(self, step):
        rigged = self.service.start(step, "rigged", command=RIGGED)
        wait_for(lambda: rigged.poll() is not None)
        assert rigged.returncode == -signal.SIGKILL, self.service.log.read_text()[-3000:]

    def freeze(self):
        worker = self.any_worker()
        worker.suspend()
        time.sleep(self.session_seconds * self.chance.uniform(1.4, 1.9))
        worker.resume()

    def freeze_in_replay(self):
        rigged = self.service.start("frozen-in-replay", "rigged", command=RIGGED)
        process = psutil.Process(rigged.pid)

        def is_frozen():
            return process.status() == psutil.STATUS_STOPPED

        wait_for(lambda: is_frozen() or self.is_serving(rigged))
        while not is_frozen():
            self.roll_redis_back()
            time.sleep(2)
        time.sleep(1.4 * self.session_seconds)
        process.resume()
        time.sleep(1)
        rigged.terminate()
        assert rigged.wait(60) == 0

    def join_and_leave(self):
        extra = self.start()
        wait_for(lambda: any(self.is_serving(worker) for worker in workers_of(extra)))
        time.sleep(self.chance.uniform(0, 1))
        extra.terminate()
        assert extra.wait(10) == 0

    def add_partition(self):
        if self.partitions == MOST_PARTITIONS:
            return self.kill()
        self.partitions += 1
        self.service.admin.create_partitions({self.service.topic("events"): self.partitions})
        self.service.producer._metadata.request_update()
        return None

    def roll_redis_back(self):
        self.service.redis.save()
        self.await_flow()
        time.sleep(self.chance.uniform(0.3, 1.5))
        self.redis.stop(0)
        self.redis.start()
        self.service.redis.connection_pool.disconnect()

    def lose_reply(self):
        self.proxy.is_armed = True
        wait_for(lambda: not self.proxy.is_armed)

    def fill_redis(self):
        logged = self.service.log.stat().st_size
        self.service.redis.config_set("maxmemory", 1)
        time.sleep(self.chance.uniform(0.5, 2))
        wait_for(lambda: b"is full" in self.service.log.read_bytes()[logged:])
        self.service.redis.config_set("maxmemory", 0)

    def restart_kafka(self):
        self.kafka.stop(0)
        self.kafka.start()

    def poison(self, how):
        """Every worker that takes the partition over fails on it too, until one is on probation."""
        rejected = self.service.producer.send(self.service.topic("events"), self.workload.poison(how)).get(60)
        wait_for(lambda: self.service.hash("offsets").get(str(rejected.partition), 0) > rejected.offset, 200)

    def expire_group(self):
        kill_tree(self.supervisor)
        expire_group(self.service)
        self.supervisor = self.start("--workers", 2)

    def cut_log(self):
        service, topic = self.service, self.service.topic("events")
        with self.feeding, closing(KafkaProducer(**service.servers.kafka_python())) as producer:
            doomed = list(islice(self.workload.plain_events(), 30))
            receipts = [producer.send(topic, value, key, headers, 0) for value, headers, key in doomed]
            offsets = [receipt.get(60).offset for receipt in receipts]
            self.lost += [
                Message(topic, 0, at, key, value, headers)
                for at, (value, headers, key) in zip(offsets, doomed, strict=True)
            ]
            wait_for(lambda: service.hash("offsets")["0"] > offsets[-1])
            service.redis.save()
            producer.close()
            self.kafka.stop(0)
            cut_log(self.kafka, topic, 0, offsets[0])
            self.kafka.start()

    def start_without(self, name):
        server = getattr(self, name)
        self.stop()
        self.service.redis.save()
        server.stop(0)
        self.supervisor = self.start("--workers", 2)
        time.sleep(1)
        logged = self.service.log.stat().st_size
        wait_for(lambda: b"cannot reach" in self.service.log.read_bytes()[logged:])
        server.start()
        self.service.redis.connection_pool.disconnect()


class FailoverChaos(Chaos):
    """On a master and its replica, behind Sentinel."""

    def __init__(self, servers, sentinels, *arguments, **options):
        super().__init__(servers, None, sentinels.nodes[0], *arguments, **options)
        self.sentinels, self.service.environment["BAYESTREAM_REDIS"] = sentinels, sentinels.url

    def fail_over(self):
        self.sentinels.fail_over()
        self.service.redis = self.sentinels.master()


QUICK_FAULTS = ("kill", "roll_redis_back", "lose_reply", "fill_redis", "join_and_leave", "add_partition")
DEATHS = tuple(f"kill_at:{step}" for step in STEPS)
STANDSTILLS = ("freeze", "freeze_in_replay", "start_without:redis")
KAFKA_FAULTS = ("restart_kafka", "start_without:kafka", "cut_log")
STOPPAGES = ("poison:crash", "poison:raise", "poison:bomb", "expire_group")
SLOW_FAULTS = (*DEATHS, *STANDSTILLS, *KAFKA_FAULTS, *STOPPAGES, "poison:hang")
