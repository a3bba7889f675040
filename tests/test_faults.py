"""The short form of the fault suite."""

import random
from itertools import islice

import pytest
from faults.chaos import QUICK_FAULTS, RIGGED, SLOW_FAULTS, Chaos, breakable_servers
from faults.checker import check
from faults.workloads import Crime, Everything, Fading, Spam, Urn
from service import wait_for

pytestmark = pytest.mark.timeout(500)


@pytest.fixture(scope="module")
def breakable(tmp_path_factory):
    with breakable_servers(tmp_path_factory.mktemp("breakable")) as both:
        yield both


@pytest.mark.parametrize(
    ("workload", "faults"),
    [
        (Everything, [*QUICK_FAULTS, *SLOW_FAULTS]),
        (Fading, ["roll_redis_back", "lose_reply"]),
        (Spam, ["kill", "roll_redis_back"]),
        (Crime, ["kill", "roll_redis_back"]),
        (Urn, ["roll_redis_back", "lose_reply"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_nothing_is_lost_or_doubled(breakable, tmp_path, workload, faults):
    events, _ = Chaos(*breakable, tmp_path, workload, seed=7, per_second=500).run(faults)
    assert events > 500


@pytest.mark.parametrize(
    ("rig", "complaint"), [("publishes-replays", "doubled in predictions"), ("saves-no-offsets", "records miscounted")]
)
def test_the_checker_catches_a_broken_protocol(service, rig, complaint):
    workload = Crime(random.Random(1))
    model, events = service(workload.config), workload.events()
    model.produce(value for value, _, _ in islice(events, 300))
    if rig == "publishes-replays":
        model.drain()
        check(model, workload)
        model.cli("reset", "--relearn", "--yes")
    broken = model.start(rig, "rigged", command=RIGGED)
    model.await_metric("records", 300)
    model.produce(value for value, _, _ in islice(events, 1))
    wait_for(lambda: model.metric("records") > 300)
    broken.terminate()
    broken.wait()
    model.drain()
    with pytest.raises(AssertionError, match=complaint):
        check(model, workload)


def test_a_record_that_raises_is_rejected_alone(service):
    model = service("urn")
    model.produce([{"ball": "red", "note": "poison" if number == 7 else ""} for number in range(20)])
    model.start("poisoned", "rigged", command=RIGGED)
    model.await_metric("records", 19)
    (reject,) = model.rejects()
    assert (reject["source"]["offset"], reject["reason"]) == (7, "internal error: ZeroDivisionError: division by zero")
    assert len(model.predictions()) == 19
