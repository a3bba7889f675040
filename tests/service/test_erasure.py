"""`bayestream forget`."""

import pytest

from support.configs import textbook
from support.offline import Stream
from support.service import wait_for

CONFIG = textbook(
    {"words": {"likelihood": "multinomial"}, "colour": {"likelihood": "categorical"}},
    input={"tenant": "shop", "sequence": "visit", "partitions": 2},
    labels={"wait_seconds": 0.5},
)
GONE, KEPT = "zq|x%7", "other"


def records(shop, start, stop):
    own = {"shop": shop, "visit": f"{shop}-visit", "words": f"common {shop[:2]}word", "colour": "red"}
    return [own | {"id": at, "label": [None, "a", "b"][at % 3]} for at in range(start, stop)]


def assert_holds_only(model, sent):
    expected = Stream(model.config)
    expected.feed(sent)
    tables = expected.tables("counts:", "tenant-counts:", "classes")
    assert {name: model.hash(name) for name in ["classes", *model.tables("*counts:*")]} == tables
    for name in model.tables():
        key = model.key(name)
        kind = model.redis.type(key)
        held = model.redis.hgetall(key) if kind == b"hash" else model.redis.xrange(key) if kind == b"stream" else ""
        assert "zq" not in f"{name} {held}", name


@pytest.mark.long
def test_a_tenant_is_erased_with_its_backlog_and_stays_so(service, tmp_path):
    model, kept = service(CONFIG), records(KEPT, 0, 30)
    model.produce([*kept, *records(GONE, 0, 30)])
    model.drain()
    model.cli("export", tmp_path / "backup")
    model.produce(records(GONE, 30, 60))
    said = model.cli("forget", "--tenant", GONE).stdout
    assert "20 records were taken back" in said and "30 ledger entries, 1 sequences" in said and "exports" in said
    assert_holds_only(model, kept)
    for step in ((), ("reset", "--relearn", "--yes"), ("import", tmp_path / "backup")):
        if step:
            model.cli(*step)
        model.drain()
        assert_holds_only(model, kept)
    assert len(model.predictions()) == 90


@pytest.mark.long
@pytest.mark.parametrize("half_life", [None, "1000y"])
def test_it_works_under_workers_and_the_tenant_may_begin_anew(service, half_life):
    model = service(CONFIG, learning={"weights": "learned"} | ({"half_life": half_life} if half_life else {}))
    with model.running(workers=2):
        model.produce([*records(KEPT, 0, 3000), *records(GONE, 0, 9000)])
        model.await_metric("records", 12_000)
        before = model.snapshot()
        model.produce([*records(GONE, 9000, 30_000), *records(KEPT, 3000, 6000)])
        model.cli("forget", "--tenant", GONE)
        model.produce([{"id": 0, "label": "a", "tenant": KEPT}, {"id": 3, "label": "a", "tenant": GONE}], "labels")
        wait_for(lambda: model.metric("records") == 36_000 and model.metric("late_labels") and model.rejects())
        assert (model.hash("classes"), model.tables("*zq*")) == ({"a": 2001, "b": 2000}, [])
    model.go_back_to(before)
    model.drain()
    assert model.hash("classes") == {"a": 2001, "b": 2000}
    assert not [
        cell for name in model.tables("*counts:*") for cell in model.redis.hkeys(model.key(name)) if b"zq" in cell
    ]
    model.produce(records(GONE, 0, 3))
    model.drain()
    assert (model.hash("classes"), len(model.predictions())) == ({"a": 2002, "b": 2001}, 36_003)
