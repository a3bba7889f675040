"""Topic to topic: one worker drains a backlog, beside the peers on the same topic in the same run."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import data
from harness import bench, cpu_seconds, peak_megabytes

STREAMS = {
    "crime": ("crime", data.crime),
    "mail": ("spam", data.mail),
    # With unique ids, and more records than the ledger's window holds.
    "crime-ids": ("crime", lambda: data.crime(with_ids=True)),
}
FULL_LEDGER_PASSES = 3


def time_peer(on, peer, stream, topic, records):
    arguments = [peer, stream.partition("-")[0], on.servers.kafka, on.servers.redis, topic, str(records)]
    done, seconds, cpu = json.loads(
        subprocess.check_output([sys.executable, Path(__file__).with_name("peers.py"), *arguments])
    )
    return {"rate": done / seconds, "cpu": cpu / done * 1e6}


def time_bayestream(on, shipped, topic, records, skip=0, extra="", workers=1):
    """The clock stops when the last record is in Redis, which is after its transaction."""
    name, path = on.model(shipped, topic, extra)
    with on.service(path, workers) as processes:
        on.wait(lambda: on.learned(name) >= skip)
        first, began, cpu, redis_cpu = (on.learned(name), time.perf_counter(), cpu_seconds(processes), on.redis_cpu())
        on.wait(lambda: on.learned(name) >= records)
        seconds, done = time.perf_counter() - began, records - first
        result = {
            "rate": done / seconds,
            "cpu": (cpu_seconds(processes) - cpu) / done * 1e6,
            "redis": (on.redis_cpu() - redis_cpu) / done * 1e6,
            "memory": max(map(peak_megabytes, processes)),
        }
    on.redis.flushall()
    return result


def compare(on, stream, peers, repeats):
    shipped, load = STREAMS[stream]
    messages, skip = load(), 0
    if stream == "crime-ids":
        passes = range(FULL_LEDGER_PASSES)
        messages = [
            m._replace(value=m.value.replace(b'"id":"r', b'"id":"%d' % turn)) for turn in passes for m in messages
        ]
        skip = 2_000_000
    topic, records = on.topic(messages), len(messages)
    del messages
    runs = {name: [] for name in [*peers, "bayestream", "bayestream, no ledger"]}
    for _ in range(repeats):
        for peer in peers:
            runs[peer].append(time_peer(on, peer, stream, topic, records))
        runs["bayestream"].append(time_bayestream(on, shipped, topic, records, skip))
        runs["bayestream, no ledger"].append(
            time_bayestream(on, shipped, topic, records, skip, "[labels]\nwindow_records = 0")
        )
    medians = {name: {key: median(run[key] for run in own) for key in own[0]} for name, own in runs.items()}
    print(f"\n{stream}: {records - skip:,} records, median of {repeats}")
    for name, own in medians.items():
        line = f"  {name:22} {own['rate']:9,.0f} a second {own['cpu']:7.1f} µs CPU a record"
        if name in peers:
            print(f"{line}   bayestream is {medians['bayestream']['rate'] / own['rate']:.2f} times this")
        else:
            print(f"{line}   Redis {own['redis']:.1f} µs, peak {own['memory']:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", nargs="+", choices=STREAMS, default=["crime", "mail"])
    parser.add_argument("--peers", nargs="*", default=["plain", "vowpal-wabbit", "ceiling"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with bench() as servers:
        for name in options.streams:
            compare(servers, name, options.peers, options.repeats)
