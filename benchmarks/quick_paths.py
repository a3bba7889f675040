"""What each hand-written quick path gains: `python quick_paths.py [NAME...]`.

Each figure is the CPU time of a whole workload with the path replaced by its plain form, over the time with it.
"""

import random
import subprocess
import sys
import time
from pkgutil import resolve_name

import msgspec

import data
from bayestream import Model
from bayestream.engine import Engine, encode
from bayestream.features.disguises import plain
from bayestream.features.secrets import conceal
from bayestream.files.configs import load_config
from bayestream.formats.encoder import ProducerRecord
from bayestream.kernels.jit import kernel_step
from bayestream.models.kind import Mode, Role
from bayestream.offline.evaluation import batches
from bayestream.records.answers import values_of

TEXTBOOK = {"name": "timed", "learning": {"train": "always", "weights": "fixed"}}
REPEATS = 7


def serving(config, messages):
    """As a worker does it, less Kafka and Redis."""
    ready = list(batches(enumerate(messages)))

    def work():
        engine = Engine(load_config(config), Role(saves=True))
        for batch in ready:
            for _ in engine.process(batch, Mode()):
                msgspec.msgpack.encode(engine.kind.drain())

    return work


def rows_of(fields, make, count=50_000):
    chance = random.Random(0)
    rows = [ProducerRecord(encode(make(chance) | {"label": chance.choice("ab")})) for _ in range(count)]
    return serving(TEXTBOOK | {"fields": fields}, rows)


def single_records():
    chance = random.Random(0)
    pairs = [({name: chance.random() for name in "abcd"}, chance.choice("xyz")) for _ in range(3000)]

    def work():
        model = Model()
        for x, y in pairs:
            model.predict_proba_one(x)
            model.learn_one(x, y)

    return work


def slashed_date(chance):
    return {"at": f"03/{chance.randint(13, 28)}/{chance.randint(1900, 2020)} 1:{chance.randrange(60):02}:00 PM"}


WORKLOADS = {
    "crime": lambda: serving("crime", data.crime(150_000)),
    "mail": lambda: serving("spam", data.mail()),
    "single records": single_records,
    "draws": lambda: serving(
        "urn", [ProducerRecord(b'{"ball": "red", "trial": "t%d"}' % (at % 99)) for at in range(100_000)]
    ),
    "numbers": lambda: rows_of(
        {name: {"likelihood": "gaussian"} for name in "wxyz"}, lambda c: {name: c.random() for name in "wxyz"}
    ),
    "bags": lambda: rows_of(
        {"bag": {"likelihood": "multinomial"}},
        lambda c: {"bag": {f"w{c.randrange(999)}": 2 for _ in range(30)}},
        10_000,
    ),
    "slashed dates": lambda: rows_of({"at": {"likelihood": "categorical", "part": "hour"}}, slashed_date, 10_000),
    "map cells": lambda: rows_of(
        {"at": {"likelihood": "categorical", "column": ["x", "y"], "cell": 0.02}},
        lambda c: {"x": c.random(), "y": c.random()},
    ),
}


def nothing(*_):
    return None


@kernel_step
def no_prefetch(array, index):
    pass


@kernel_step
def copy_by_loop(target, at, source, start, size):
    for offset in range(size):
        target[at + offset] = source[start + offset]


@kernel_step
def find_by_loop(data, start, byte):
    while start < len(data) and data[start] != byte:
        start += 1
    return start


def write_one_by_one(template, columns, size):
    pieces = [piece.encode() for piece in template]
    rows = zip(*map(values_of, columns), strict=True)
    return [
        b"".join([*(piece + encode(value) for piece, value in zip(pieces, row, strict=False)), pieces[-1]])
        for row in rows
    ]


def call_only(step):
    step()
    return step


# A quick path -> its plain form, and the workload that leans on it.
PLAIN_FORMS = {
    "records.quick:names": (nothing, "draws"),
    "records.quick:numbers": (nothing, "numbers"),
    "records.quick:moments": (nothing, "crime"),
    "records.moments:_numeric_moment": (nothing, "slashed dates"),
    "features.bags:_needs_no_reading": (nothing, "bags"),
    "features.categories:REMEMBERED_NAMES": (0, "map cells"),
    "formats.json.reader:_is_plain_key": (nothing, "crime"),
    "formats.json.writer:write_objects": (write_one_by_one, "crime"),
    "features.secrets:concealed": (lambda texts: list(map(conceal, texts)), "mail"),
    "features.disguises:plain_texts": (lambda texts: [own if own.isascii() else plain(own) for own in texts], "mail"),
    "kernels.intrinsics:prefetch": (no_prefetch, "mail"),
    "kernels.intrinsics:copy_bytes": (copy_by_loop, "crime"),
    "kernels.intrinsics:find_byte": (find_by_loop, "mail"),
    "kernels.jit:call_and_bind": (call_only, "single records"),
    "tables.counts:_left_packed": (resolve_name("bayestream.kernels.packing:unpack_strings"), "mail"),
    "models.classifier.one_by_one:OneByOne.suits": (nothing, "single records"),
}


def replace_everywhere(path, plain_form):
    """Also in the modules that have imported it by name."""
    place, _, name = f"bayestream.{path}".replace(":", ".").rpartition(".")
    owner = resolve_name(place)
    quick = getattr(owner, name)
    for holder in [owner, *(module for key, module in sys.modules.items() if key.startswith("bayestream."))]:
        if vars(holder).get(name) is quick or holder is owner:
            setattr(holder, name, plain_form)


def least_seconds(workload):
    work, times = WORKLOADS[workload](), []
    for _ in range(REPEATS):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def in_new_process(*arguments):
    """A kernel keeps what it was compiled with."""
    return float(subprocess.check_output([sys.executable, __file__, "--time", *arguments]))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--time"]:
        for path in sys.argv[3:]:
            replace_everywhere(path, PLAIN_FORMS[path][0])
        print(least_seconds(sys.argv[2]))
    else:
        for path, (_, workload) in PLAIN_FORMS.items():
            if not sys.argv[1:] or any(name in path for name in sys.argv[1:]):
                print(
                    f"{path}: {in_new_process(workload, path) / in_new_process(workload):.2f} on {workload}", flush=True
                )
