"""One real worker, rigged to die or freeze at a step of the commit, or to break the protocol.

python rigged_worker.py MODEL RIG TRANSACTIONAL_ID
"""

import math
import os
import signal
import sys
import time
from dataclasses import replace
from itertools import count
from threading import Event

from bayestream import engine, limits
from bayestream.config.servers import Servers
from bayestream.engine import Engine
from bayestream.files.configs import load_config
from bayestream.service import log_reader
from bayestream.store.model_store import ModelStore
from bayestream_workers.terminal import start_logging
from bayestream_workers.worker import assignment, catch_up, publisher
from bayestream_workers.worker.assignment import Assignment
from bayestream_workers.worker.cursor import Cursor
from bayestream_workers.worker.job import Job
from bayestream_workers.worker.loop import Worker
from bayestream_workers.worker.supervisor import StopSignal


class Producer(publisher.Producer):
    """Unlike the one written in C, its methods can be wrapped."""


def strike_after(owner, method, number=signal.SIGKILL, when=lambda *_: True, skip=0):
    original, calls, worker = getattr(owner, method), [], os.getpid()

    def rigged(*arguments, **options):
        result = original(*arguments, **options)
        # Not in the copy that a worker on probation forks.
        if os.getpid() == worker and when(*arguments):
            calls.append(None)
            if len(calls) == skip + 1:
                os.kill(os.getpid(), number)
        return result

    setattr(owner, method, rigged)


def strike_with_predictions_sent():
    strike_after(publisher.Publisher, "predict", when=lambda self, *_: self.producer.flush(5) == 0, skip=1)


def is_counting(_store, _lease, checkpoint, _status):
    return bool(checkpoint.tables)


def publish_replays():
    stretches = Cursor.stretches
    Cursor.stretches = lambda *arguments: ((part, replace(mode, answer=True)) for part, mode in stretches(*arguments))


def save_counts_without_offsets():
    Cursor.seal = lambda self, seal=Cursor.seal: seal(replace(self, next_offset=self.saved))


def hang_in_a_commit():
    """As librdkafka can. The first commit only proves membership."""
    send, calls = Producer.send_offsets_to_transaction, count()
    Producer.send_offsets_to_transaction = lambda *arguments: Event().wait() if next(calls) == 1 else send(*arguments)


def break_the_model():
    """Once the worker has warmed up, every record fails."""
    init = Assignment.__init__

    def rigged(self, *arguments):
        init(self, *arguments)
        self.engine.decode = lambda _: 1 / 0

    Assignment.__init__ = rigged


def store_old_records_slowly():
    """As tiered storage before Kafka 3.8: a read takes three seconds, and is cancelled if its fetch is shorter."""
    new_consumer = log_reader.new_consumer

    class Slow:
        def __init__(self, servers, group, settings):
            self.consumer, self.fetch_ms, self.ready = (
                new_consumer(servers, group, settings),
                settings["fetch.wait.max.ms"],
                0,
            )

        def __getattr__(self, name):
            return getattr(self.consumer, name)

        def assign(self, places):
            is_old = places[0].topic.endswith(".events") and places[0].offset == 0
            self.ready = time.monotonic() + (3 if self.fetch_ms >= 3000 else math.inf) if is_old else 0
            self.consumer.assign(places)

        def poll(self, seconds):
            return self.consumer.poll(seconds) if time.monotonic() > self.ready else time.sleep(seconds)

    log_reader.new_consumer = Slow


def work_slowly():
    """A batch then outlasts the transaction's timeout."""
    process = Engine.process
    engine.SLICE_RECORDS = 10
    Engine.process = lambda *arguments: (time.sleep(0.1) or outcome for outcome in process(*arguments))


def leave_little_room():
    catch_up.LEAST_WINDOW, limits.WAITING_LABELS = 60_000, 2000
    # A real window holds many rounds.
    assignment.ROUND_SECONDS = 0.01


# The first commit of each assignment only proves membership, so these strike at a later one.
DEATHS = {
    "claimed": lambda: strike_after(ModelStore, "claim"),
    "produced": strike_with_predictions_sent,
    "offsets-sent": lambda: strike_after(Producer, "send_offsets_to_transaction", skip=2),
    "committed": lambda: strike_after(Producer, "commit_transaction", skip=2),
    "checkpointed": lambda: strike_after(ModelStore, "save", when=is_counting, skip=1),
}
RIGS = DEATHS | {
    "frozen-in-replay": lambda: strike_after(
        Engine, "process", signal.SIGSTOP, lambda _, __, mode, *___: not mode.answer
    ),
    "dies-halfway": lambda: strike_after(ModelStore, "save", when=is_counting),
    "publishes-replays": publish_replays,
    "saves-no-offsets": save_counts_without_offsets,
    "broken": break_the_model,
    "slow-storage": store_old_records_slowly,
    "little-room": leave_little_room,
    "slow-work": work_slowly,
    "commit-hangs": hang_in_a_commit,
}

if __name__ == "__main__":
    model, rig, transactional_id = sys.argv[1:]
    publisher.Producer = Producer
    RIGS[rig]()
    start_logging(rig)
    config = load_config(model)
    # Tests share a broker, where two workers with one id would fence each other.
    own_id = f"{config.name}.{transactional_id}"
    Worker(Job(config, Servers.from_environment(), model, 0, 1, own_id, False, False), StopSignal()).run()
