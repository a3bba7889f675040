"""One real worker, rigged to die or freeze at a step of the commit, or to break the protocol.

python rigged_worker.py MODEL RIG TRANSACTIONAL_ID
"""

import os
import signal
import sys
from dataclasses import replace
from itertools import count
from threading import Event

from bayestream.config.servers import Servers
from bayestream.engine import Engine
from bayestream.files.configs import load_config
from bayestream.store.model_store import ModelStore
from bayestream_workers.terminal import start_logging
from bayestream_workers.worker import publisher
from bayestream_workers.worker.cursor import Cursor
from bayestream_workers.worker.job import Job
from bayestream_workers.worker.loop import Worker
from bayestream_workers.worker.supervisor import StopSignal


class Producer(publisher.Producer):
    """Unlike the one written in C, its methods can be wrapped."""


def strike_after(owner, method, number=signal.SIGKILL, when=lambda *_: True, skip=0):
    original, calls = getattr(owner, method), []

    def rigged(*arguments, **options):
        result = original(*arguments, **options)
        if when(*arguments):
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


def raise_on_poison():
    decode = Engine._decode

    def rigged(self, messages, refused):
        records = decode(self, messages, refused)
        return 1 / 0 if any(b"poison" in (value or b"") for value in messages.values) else records

    Engine._decode = rigged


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
    "poisoned": raise_on_poison,
    "commit-hangs": hang_in_a_commit,
}

if __name__ == "__main__":
    model, rig, transactional_id = sys.argv[1:]
    publisher.Producer = Producer
    RIGS[rig]()
    start_logging(rig)
    Worker(
        Job(load_config(model), Servers.from_environment(), model, 0, 1, transactional_id, False, False), StopSignal()
    ).run()
