"""A script changes all or nothing, and a model outlives the loss of a node."""

import re
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.resources import files

import pytest
import redis

from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError
from bayestream.records.messages import Partition
from bayestream.store.connection import Connection
from bayestream.store.head import Head, Meta, describe_config
from bayestream.store.model_store import BOOKKEEPING, Checkpoint, Lease, ModelStore, Move
from bayestream.tables.changes import Change, Patch
from bayestream_workers.local.servers import HOST, Redis, free_port
from support.offline import SAVING, Stream
from support.servers import Sentinels, started
from support.service import wait_for

LUA = "".join(path.read_text() for path in files("bayestream.store").iterdir() if path.name.endswith(".lua"))
COMMANDS = sorted({*re.findall(r"(?:call|in_chunks)\('([A-Z]+)'", LUA), "OBJECT"})
EVENTS = Partition("events", 0)
CHANGES = [
    Change("counts:a", "add", list(map(str, range(100))), [1] * 100),
    Change("counts:b", "add", ["gone"], [-1]),
    Change("evidence:x", "drop"),
    Change("ledger:0:0", "patch", patches=[Patch.of(0, b"entry")]),
    Change("metrics", "sum", ["scored", "loss"], [1, 0.5]),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ExitStack() as stack:
        port = started(stack, Redis(tmp_path_factory.mktemp("redis"), free_port())).port
        yield stack.enter_context(redis.Redis(HOST, port)), Servers(redis=f"redis://model:any@{HOST}:{port}")


def new_head(epoch):
    meta = Meta(
        **describe_config(Stream("urn").engine.config), epoch=epoch, identity="i", cluster_id="", events_topic_id=""
    )
    return Head(meta, {"events:0": 0})


def allow(admin, *rules):
    admin.execute_command("ACL", "SETUSER", "model", "reset", "on", "nopass", "~*", "+@all", *rules)


def is_all_or_nothing(server, sabotage):
    """Returns which of a claim, a checkpoint and an import were refused."""
    (admin, servers), refused = server, []
    with closing(Connection(servers)) as connection:
        store, lease = ModelStore(connection, "m"), Lease("e", "w", 0)
        steps = {
            "claim": lambda: store.claim(lease, [Move(EVENTS, 0, 0, 0)], {"config": "changed"}, "p"),
            "checkpoint": lambda: store.save(lease, Checkpoint.of([Move(EVENTS, 0, 5, 0)], CHANGES), "{}"),
            "import": lambda: store.replace(new_head("f"), [Change("counts:c", "set", ["x"], [1])]),
        }
        for name, step in steps.items():
            admin.flushall()
            allow(admin)
            store.create(new_head("e"))
            store.claim(lease, [Move(EVENTS, 0, 0, 0)], {}, "other")
            sabotage(admin, store)
            before = {key: admin.dump(key) for key in admin.scan_iter() if b"stag" not in key}
            try:
                step()
            except BayestreamError:
                refused.append(name)
                is_imported = name == "import" and admin.exists(store.prefix + "counts:c")
                assert (
                    is_imported or {key: admin.dump(key) for key in admin.scan_iter() if b"stag" not in key} == before
                ), name
    return refused


@pytest.mark.parametrize("command", COMMANDS)
def test_a_denied_command_changes_nothing(server, command):
    refused = is_all_or_nothing(server, lambda admin, _: allow(admin, f"-{command}"))
    assert {"OBJECT": [], "HSET": ["claim", "checkpoint", "import"]}.get(command, refused) == refused


@pytest.mark.parametrize("key", [*BOOKKEEPING, "tables", "metrics", "counts:b", "ledger:0:0"])
def test_a_key_of_the_wrong_type_changes_nothing(server, key):
    def sabotage(admin, store):
        admin.delete(store.prefix + key)
        admin.rpush(store.prefix + key, "stray")

    refused = is_all_or_nothing(server, sabotage)
    assert ("checkpoint" in refused) == (key not in ("label-offsets", "starts", "published", "holders"))


def test_a_sequence_that_is_dropped_and_returns_in_one_checkpoint_starts_afresh(server):
    (admin, servers), urn = server, Stream("urn", SAVING)
    admin.flushall()
    allow(admin)
    with closing(Connection(servers)) as connection:
        store, lease = ModelStore(connection, "m"), Lease("e", "w", 0)
        store.create(new_head("e"))
        urn.feed([{"ball": "red"}] * 8)
        store.save(lease, Checkpoint.of([], urn.kind.drain()))
        urn.kind.running.last_seen.totals["default"] = urn.kind.running._next_sweep = 0
        list(urn.kind.tidy())
        published = urn.feed([{"ball": "green"}] * 2)[-1]["posterior"]
        store.save(lease, Checkpoint.of([], urn.kind.drain()))
        (stored,) = store.read_hashes("posterior:default")
    assert float(stored["A"]) == pytest.approx(published["A"]) == pytest.approx(9 / 58)


def test_a_cluster_may_lose_the_node_that_was_named(service, servers, tmp_path):
    with ExitStack() as stack:
        buses = [free_port(), free_port()]
        options = (["--cluster-enabled", "yes", "--cluster-port", str(bus)] for bus in buses)
        named, holder = (started(stack, Redis(tmp_path / own[-1], free_port(), own)) for own in options)
        clients = [stack.enter_context(redis.Redis(HOST, node.port)) for node in (named, holder)]
        clients[1].execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        clients[0].execute_command("CLUSTER", "MEET", HOST, holder.port, buses[1])
        wait_for(lambda: all(b"cluster_state:ok" in client.execute_command("CLUSTER", "INFO") for client in clients))
        urn = service("urn", on=replace(servers, redis=f"redis://{HOST}:{named.port}"))
        urn.redis = clients[1]
        urn.produce([{"ball": "red"}])
        with urn.running():
            urn.await_metric("records", 1)
            named.stop(0)
            # The cluster is down for a moment, as it is in any failover, and the worker must connect again.
            clients[1].execute_command("CLUSTER", "DELSLOTSRANGE", 0, 16383)
            wait_for(lambda: "paused" in urn.log.read_text())
            clients[1].execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            wait_for(lambda: b"cluster_state:ok" in clients[1].execute_command("CLUSTER", "INFO"))
            urn.produce([{"ball": "red"}])
            urn.await_metric("records", 2)
        assert urn.state()["records"] == 2
        both = f"redis://{HOST}:{free_port()},{HOST}:{holder.port}"
        assert '"records": 2' in urn.cli("state", "--json", "--redis", both).stdout


def test_a_model_follows_sentinel_to_a_new_master(service, servers, tmp_path):
    with ExitStack() as stack:
        sentinels = Sentinels(stack, tmp_path)
        urn = service("urn", on=replace(servers, redis=sentinels.url))
        urn.redis = sentinels.master()
        with urn.running():
            for draws in (1, 2):
                urn.produce([{"ball": "red"}])
                urn.await_metric("records", draws)
                if draws == 1:
                    sentinels.fail_over()
                    urn.redis = sentinels.master()
        assert (urn.state()["outcomes"], len(urn.predictions())) == ({"red": 2}, 2)
