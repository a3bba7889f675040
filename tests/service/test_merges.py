"""The Lua that applies a checkpoint, and the Python that applies it in the other workers, end with the same tables."""

import math
import random
import uuid
from contextlib import closing

import msgspec
import numpy as np
import pytest

from bayestream.store.connection import Connection
from bayestream.store.feed import FeedReader
from bayestream.store.head import Head, Meta, describe_config
from bayestream.store.model_store import Checkpoint, Lease, ModelStore
from bayestream.tables.changes import Change, Patch
from support.configs import textbook
from support.offline import Stream

FIELDS = {"word": {"likelihood": "categorical"}, "size": {"likelihood": "gaussian"}}
HALF_LIFE = 100


def some_changes(chance, as_of, observed):
    """One of each merge. `observed` are the moments added so far, any of which may be taken back."""

    def cells(names, values):
        names = chance.sample(names, chance.randint(1, len(names)))
        return names, [chance.choice(values) for _ in names]

    label, sequence = chance.choice("ab"), chance.choice("st")
    yield Change(f"counts:word:{label}", "add", *cells("uvwxyz", [1, 2, 0.1, 1e9, -1, -0.1, -1e9]), as_of)
    if observed and not as_of and chance.random() < 0.4:
        table, (n, mean, m2) = observed.pop(chance.randrange(len(observed)))
        yield Change(table, "moments", ["n", "mean", "m2"], [-n, mean, -m2])
    else:
        observed.append((f"counts:size:{label}", [chance.randint(2, 9), chance.gauss(100, 3), chance.uniform(1, 9)]))
        yield Change(observed[-1][0], "moments", ["n", "mean", "m2"], [*observed[-1][1], 0, 0, 0], as_of)
    yield Change("calibration", "sum", *cells("pqr", [1, -1, 0.3, 0]))
    yield Change("recent", "set", *cells("pqr", [0.0, -2.5, 1e-300]))
    names, moments = cells("pqr", [1, 2])
    yield Change(
        "sequences", *(("set", names, moments) if chance.random() < 0.5 else ("remove", names, [0] * len(names)))
    )
    # A sequence may be dropped and return within one checkpoint.
    if is_dropped := chance.random() < 0.3:
        yield Change(f"evidence:{sequence}", "drop")
    if not is_dropped or chance.random() < 0.5:
        yield Change(
            f"evidence:{sequence}", "sum", ["a", "b"], chance.choices([0.0, -0.7, 3.0, -math.inf], [5, 5, 5, 1], k=2)
        )
        yield Change("posterior:latest", "softmax", ["a", "b"], [math.log(0.25), math.log(0.75)])
    entries = b"".join(bytes(32) + chance.randbytes(44) + b"\x00" for _ in range(chance.randint(1, 3)))
    page = f"ledger:0:{chance.randrange(2)}"
    yield (
        Change(page, "drop")
        if chance.random() < 0.1
        else Change(page, "patch", patches=[Patch.of(77 * chance.randrange(9), entries)])
    )


def contents(stream):
    ledger = stream.kind.ledger
    pages = {
        page: ledger.index.entries[slot * ledger.index.page_size :][:12].tobytes()
        for page, slot in ledger.pages.items()
    }
    tables = stream.tables("counts:", "calibration", "recent", "sequences", "evidence:")
    return {(name, cell): value for name, cells in tables.items() for cell, value in cells.items()}, pages


@pytest.mark.parametrize("fades", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_lua_and_python_merge_alike(servers, seed, fades):
    config = textbook(FIELDS, input={"sequence": "who"}, learning={"half_life": f"{HALF_LIFE}s"} if fades else {})
    chance, in_python, observed = random.Random(seed), Stream(config), []
    with closing(Connection(servers)) as connection:
        store = ModelStore(connection, f"m{uuid.uuid4().hex}")
        meta = Meta(
            **describe_config(in_python.engine.config), epoch="e", identity="i", cluster_id="", events_topic_id=""
        )
        store.create(Head(meta, {}))
        for turn in range(40):
            changes = list(some_changes(chance, [10.0 * (turn + chance.randrange(9))] if fades else [], observed))
            checkpoint = Checkpoint.of([], changes)
            store.save(Lease("e", "test", HALF_LIFE * fades), checkpoint)
            in_python.kind.merge(*msgspec.msgpack.decode(checkpoint.packed_changes, type=list[Change]))

            from_redis = Stream(config)
            from_redis.kind.merge(*FeedReader(store, store.existing_head()).load())
            if fades:
                from_redis.kind.forgetting.advance(in_python.kind.forgetting.now)
            (ours, our_pages), (theirs, their_pages) = contents(in_python), contents(from_redis)
            assert theirs == pytest.approx(ours, rel=1e-7, abs=1e-6)
            assert their_pages == our_pages
            if changes[-2].merge == "softmax":
                sequence, priors = changes[-3].table.partition(":")[2], np.array([changes[-2].values])
                (expected,) = in_python.kind.running.advance(
                    [sequence], *in_columns(in_python, priors), np.zeros(1, bool), True
                )
                (stored,) = store.read_hashes("posterior:latest")
                assert [float(stored[name]) for name in in_python.kind.labels.names] == pytest.approx(expected.tolist())
        with connection.client() as client:
            client.delete(*client.scan_iter(f"{store.prefix}*"))


def in_columns(stream, priors):
    """Priors for a and b in the model's own order, and no evidence."""
    return np.ascontiguousarray(priors[:, ["ab".index(name) for name in stream.kind.labels.names]]), np.zeros((1, 2))
