"""The service beyond its throughput: `python service.py [NAME...]` runs all of these, or some."""

import random
import sys
import time
from itertools import count, islice
from pathlib import Path
from statistics import median, quantiles
from subprocess import DEVNULL, Popen, run
from threading import Thread
from urllib.request import urlopen

import msgspec
from confluent_kafka import Consumer, Producer, TopicPartition

import data
from bayestream import Client
from bayestream.files.configs import shipped_config
from bayestream.formats.encoder import ProducerRecord
from bayestream.service.replica import ReadReplica
from bayestream.store.connection import Connection
from bayestream.store.model_store import ModelStore
from bayestream_workers.local.servers import free_port
from harness import BAYESTREAM, bench, cpu_seconds, peak_megabytes
from throughput import time_bayestream

PEERS = [sys.executable, str(Path(__file__).with_name("peers.py"))]
TOKENS = '[fields.text]\nlikelihood = "multinomial"\ntrain = "always"\n'


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def command(on, *arguments):
    return timed(
        lambda: run([*BAYESTREAM, *map(str, arguments), *on.flags], check=True, stdout=DEVNULL, stderr=DEVNULL)
    )


def delays(on, source, output, values, warm=4000):
    """Milliseconds from `produce` to a read_committed reader, at 1,000 records a second."""
    quick = {"bootstrap.servers": on.servers.kafka, "socket.nagle.disable": True, "log_level": 0}
    producer, consumer = (
        Producer({**quick, "linger.ms": 0}),
        Consumer({**quick, "group.id": output, "fetch.wait.max.ms": 100}),
    )
    producer.list_topics(source)
    consumer.assign([TopicPartition(output, 0, 0)])
    sent, taken = [], []

    def feed():
        began = time.perf_counter()
        for number, value in enumerate(values):
            time.sleep(max(began + number / 1000 - time.perf_counter(), 0))
            sent.append(time.perf_counter())
            producer.produce(source, value)
        producer.flush()

    Thread(target=feed).start()
    while len(taken) < len(values):
        if (message := consumer.poll(1)) is not None and not message.error():
            taken.append(1000 * (time.perf_counter() - sent[len(taken)]))
    consumer.close()
    return median(taken[warm:]), quantiles(taken[warm:], n=100)[-1]


def delays_with_no_model(on, values):
    topic = on.topic()
    with Popen([*PEERS, "ceiling", "crime", on.servers.kafka, "", topic, str(len(values))], stdout=DEVNULL):
        time.sleep(1.5)
        return delays(on, topic, f"{topic}.out", values)


def latency(on):
    values = [message.value for message in data.crime(8000)]
    # A new broker is several times slower until its transactions have been compiled.
    theirs = [delays_with_no_model(on, values) for _ in range(4)][-1]
    name, path = on.model("crime", topic := on.topic())
    with on.service(path) as workers:
        ours = delays(on, topic, f"{name}.predictions", values)
        idle, _ = cpu_seconds(workers), time.sleep(5)
        idle = (cpu_seconds(workers) - idle) / 5
        with Client(path, servers=on.servers) as client:
            asking = median(timed(lambda: client.ask({"PdDistrict": "MISSION"})) for _ in range(50))
    print(
        "latency, median and 99th percentile: {:.1f} and {:.1f} ms; with no model {:.1f} and {:.1f}".format(
            *ours, *theirs
        )
    )
    print(f"idle worker: {idle:.1%} of a core. Client.ask: {1000 * asking:.0f} ms")


def two_workers(on):
    messages = data.crime()
    topics = {workers: on.topic(messages, workers) for workers in (1, 2)}
    runs = [
        [time_bayestream(on, "crime", topics[n], len(messages), 50_000, workers=n) for n in topics] for _ in range(3)
    ]
    one, two = ({key: median(run[key] for run in own) for key in own[0]} for own in zip(*runs, strict=True))
    print(
        f"CPU a record: one worker {one['cpu']:.1f} µs, two {two['cpu']:.1f} µs. "
        f"Redis: {one['redis']:.1f}, {two['redis']:.1f}"
    )


def late_labels(on, labels=40_000):
    rows = data.crime_rows(400_000)
    messages = [ProducerRecord(msgspec.json.encode(row | {"id": at, "Category": None})) for at, row in enumerate(rows)]
    name, path = on.model("crime", on.topic(messages))
    with on.service(path):
        on.wait(lambda: on.learned(name) >= len(rows))
        size = sum(map(on.redis.memory_usage, on.redis.scan_iter(f"*{name}*ledger:*"))) / len(rows)
        chosen = random.Random(0).sample(range(len(rows)), labels)
        began = time.perf_counter()
        on.topic(
            [ProducerRecord(msgspec.json.encode({"id": at, "label": rows[at]["Category"]})) for at in chosen],
            name=f"{name}.labels",
        )
        on.wait(lambda: on.metric(name, "late_labels") >= labels)
    print(
        f"late labels in random order: {labels / (time.perf_counter() - began):,.0f} a second. "
        f"Ledger: {size:.0f} bytes a record"
    )


def unique_tokens(records, each=200):
    numbers = count()
    for record in range(records):
        yield ProducerRecord(
            msgspec.json.encode({"text": " ".join(map("t{:x}".format, islice(numbers, each))), "label": record % 2})
        )


def large_model(on):
    """Also shows that memory stays flat, and how long Redis is ever held."""
    name, path = on.model(f'name = ""\n{TOKENS}', on.topic(unique_tokens(100_000)))
    on.redis.slowlog_reset()
    with on.service(path) as (worker,):
        for records in (25_000, 50_000, 100_000):
            on.wait(lambda records=records: on.learned(name) >= records)
            keys = on.redis.scan_iter(f"*{name}*")
            redis = sum(on.redis.memory_usage(key) or 0 for key in keys) / 2**20
            print(
                f"{records // 5000} million new tokens: worker {peak_megabytes(worker):.0f} MB at peak, "
                f"Redis {redis:.0f} MB"
            )
    (on.folder / "record.json").write_text('{"text": "t1 t2"}')
    doors = {
        "state": [path],
        "explain": [path, on.folder / "record.json"],
        "export": [path, on.folder / "backup"],
        "import": [path, on.folder / "backup"],
    }
    print(", ".join(f"{door} {command(on, door, *arguments):.1f} s" for door, arguments in doors.items()))
    loading = timed(lambda: ReadReplica(ModelStore(Connection(on.servers), name)))
    print(f"loading {on.cells(name):,} tokens: {loading:.1f} s")
    with Popen([*BAYESTREAM, "dashboard", "--port", str(port := free_port()), *on.flags], stderr=DEVNULL) as dashboard:
        time.sleep(2)
        pages = [
            timed(lambda: urlopen(f"http://127.0.0.1:{port}/api/models/{name}").read()) + (time.sleep(0.1) or 0)
            for _ in range(50)
        ]
        dashboard.terminate()
    print(f"dashboard, from cold: median {1000 * median(pages):.0f} ms, slowest {1000 * max(pages):.0f} ms")
    calls = sorted(entry["duration"] / 1000 for entry in on.redis.slowlog_get(1000)) or [0]
    print(f"Redis calls over 10 ms: median {median(calls):.0f} ms, longest {calls[-1]:.0f} ms")


def restart(on):
    name, path = on.model("crime", topic := on.topic(messages := data.crime(1000)))
    with on.service(path) as (worker,):
        on.wait(lambda: on.learned(name) >= 1000)
        worker.kill()
        began = time.perf_counter()
        on.topic(messages, name=topic)
        on.wait(lambda: on.learned(name) > 1000)
        print(f"predictions flow again {time.perf_counter() - began:.1f} s after kill -9")


def tenants(on, count=10_000, each=20):
    """Real mail again and again, so the shared counts soon settle. One in fifty is labelled the other way."""
    mails, chance, other = data.mail(), random.Random(0), {"ham": b"spam", "spam": b"ham"}
    messages = []
    for number in range(count * each):
        mail = mails[number % len(mails)]
        label = other[data.label_of(mail)] if chance.random() < 0.02 else data.label_of(mail).encode()
        messages.append(ProducerRecord(mail.value[:6000], [("box", b"%d" % chance.randrange(count)), ("label", label)]))
    topic, spam = on.topic(messages), shipped_config("spam")
    plain = time_bayestream(on, spam, topic, len(messages) // 2)
    own = time_bayestream(on, spam.replace("[input]", '[input]\ntenant = "box"'), topic, len(messages))
    print(f"{count:,} tenants: {own['rate'] / plain['rate']:.2f} of the speed, {own['memory']:.0f} MB at peak")


def send(on):
    for path, (model, records) in data.in_each_format(on.folder).items():
        print(f"send {path.name}: {records / command(on, 'send', on.model(model)[1], path):,.0f} a second")


if __name__ == "__main__":
    with bench() as servers:
        for measure in (latency, two_workers, late_labels, large_model, restart, tenants, send):
            if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
                measure(servers)
                servers.redis.flushall()
                sys.stdout.flush()
