"""The short form of the fault suite."""

import random
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice

import pytest

from bayestream_workers.local.servers import HOST
from faults.chaos import DEATHS, KAFKA_FAULTS, QUICK_FAULTS, RIGGED, STANDSTILLS, STOPPAGES, Chaos, breakable_redis
from faults.checker import check
from faults.workloads import Beliefs, Crime, Everything, Fading, Spam, Urn
from support.offline import Stream
from support.servers import new_kafka, started
from support.service import kill_tree, wait_for

pytestmark = pytest.mark.timeout(500)


@pytest.mark.parametrize(
    ("workload", "faults"),
    [
        *(
            pytest.param(Everything, faults, marks=pytest.mark.long)
            for faults in (KAFKA_FAULTS, STOPPAGES, STANDSTILLS, DEATHS, QUICK_FAULTS)
        ),
        (Fading, ["roll_redis_back", "lose_reply"]),
        (Spam, ["kill", "roll_redis_back"]),
        pytest.param(Crime, ["kill", "roll_redis_back"], marks=pytest.mark.long),
        pytest.param(Beliefs, ["kill", "roll_redis_back"], marks=pytest.mark.long),
        (Urn, ["roll_redis_back", "lose_reply"]),
    ],
    ids=lambda value: getattr(value, "__name__", None) or value[0],
)
def test_nothing_is_lost_or_doubled(servers, tmp_path, workload, faults):
    with ExitStack() as stack:
        kafka = started(stack, new_kafka(tmp_path)) if faults == KAFKA_FAULTS else None
        servers = replace(servers, kafka=f"{HOST}:{kafka.port}") if kafka else servers
        redis = started(stack, breakable_redis(tmp_path))
        events, _ = Chaos(servers, kafka, redis, tmp_path, workload, seed=7, per_second=500).run(faults)
    assert events > 500


@pytest.mark.parametrize(
    ("rig", "complaint"), [("publishes-replays", "doubled in predictions"), ("saves-no-offsets", "records miscounted")]
)
@pytest.mark.long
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


def test_nothing_is_saved_while_a_commit_hangs_and_the_worker_gets_past_it(service):
    workload = Crime(random.Random(1))
    model = service(workload.config)
    model.produce(value for value, _, _ in islice(workload.events(), 6000))
    model.start("commit-hangs", "rigged", command=RIGGED)
    wait_for(lambda: model.metric("records") or "did not commit in time" in model.log.read_text(), 200)
    assert "did not commit in time" in model.log.read_text()
    model.await_metric("records", 6000)
    check(model, workload)


def language_records(chance):
    words = ["".join(chance.choices("abcdefgh", k=chance.randint(3, 6))) for _ in range(300)]
    han = ["".join(chance.choices("天地人山水火木金土日月", k=chance.randint(1, 3))) for _ in range(100)]
    for _ in range(1500):
        sentence, pieces, word = chance.choices(words, k=5), chance.choices(han, k=5), chance.choice(words)
        yield {
            "tagger": {"words": sentence, "label": [own[0].upper() for own in sentence]},
            "segmenter": {"text": "".join(pieces), "label": pieces},
            "speller": {"word": word[1:], "label": word},
            "word-order": {"text": " ".join(sentence), "label": sentence[0][0]},
        }


@pytest.mark.long
def test_the_language_models_survive_a_kill_and_a_redis_that_went_back(service):
    records = list(language_records(random.Random(0)))
    models = {name: service(name) for name in records[0]}
    first, *others = models.values()

    def feed(start, stop):
        for name, model in models.items():
            model.produce(record[name] for record in records[start:stop])

    feed(0, 500)
    process = first.start(*(model.path for model in others))
    wait_for(lambda: all(model.metric("records") == 500 for model in models.values()), 400)
    snapshots = [model.snapshot() for model in models.values()]
    feed(500, 1500)
    wait_for(lambda: first.metric("records") > 500)
    kill_tree(process)
    for model, snapshot in zip(models.values(), snapshots, strict=True):
        model.go_back_to(snapshot)
    first.drain(*(model.path for model in others))

    for name, model in models.items():
        undisturbed = Stream(name)
        expected = undisturbed.feed([record[name] for record in records])
        assert [(own["id"], own["prediction"]) for own in model.predictions()] == [
            (own["id"], own["prediction"]) for own in expected
        ]
        assert {table: cells for table, cells in model.counts().items() if cells} == undisturbed.tables()
        assert model.state()["records"] == 1500
    assert models["tagger"].hash("classes") == Counter(tag for record in records for tag in record["tagger"]["label"])
