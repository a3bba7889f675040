"""Late labels among tenants, junk classes, outliers and a long backlog."""

import time

import pytest

from bayestream.formats.encoder import id_of_document
from faults.chaos import RIGGED
from support.configs import textbook
from support.mails import REPORTS, mail
from support.service import wait_for

WORD = {"word": {"likelihood": "categorical"}}


def test_a_label_trains_the_tenant_that_it_names(service):
    model = service(textbook(WORD, input={"tenant": "box"}, labels={"wait_seconds": 0}))
    model.produce([{"id": id_, "word": "offer", "box": box} for id_, box in ("mx", "my", "mz", "nx")])
    model.cli("label", "m", "spam", "--tenant", "x")
    labels = [{"id": "m", "label": "ham", "box": "y"}, {"id": "n", "label": "spam"}, {"id": "m", "label": "spam"}]
    model.produce([*labels, {"id": "n", "label": "ham", "tenant": "z"}], "labels")
    model.drain()
    assert (model.hash("tenant-counts:word:spam"), model.hash("tenant-counts:word:ham")) == (
        {"x|offer": 2},
        {"y|offer": 1},
    )
    assert sorted(own["reason"][:15] for own in model.rejects()) == ["several tenants", "unknown or expi"]
    assert [own["tenant"] for own in model.predictions()] == [*"xyzx"]


@pytest.mark.parametrize("half_life", [{}, pytest.param({"half_life": "10y"}, marks=pytest.mark.long)])
@pytest.mark.long
def test_a_junk_class_and_an_outlier_leave_no_trace(service, half_life):
    fields = {"size": {"likelihood": "gaussian"}}
    model = service({"name": "test", "fields": fields, "limits": {"classes": 3}, "learning": half_life})

    def moments():
        return {
            cell: float(own.split(b"@")[0]) for cell, own in model.redis.hgetall(model.key("counts:size:a")).items()
        }

    with model.running():
        model.produce([{"size": 1 + at / 7, "label": "ab"[at % 2]} for at in range(40)])
        model.await_metric("records", 40)
        before = moments()
        model.produce([{"id": "odd", "size": 1.7e9, "label": "a"}, {"id": "slip", "size": 1, "label": "junk"}])
        model.await_metric("records", 42)
        model.produce([{"id": id_, "label": None} for id_ in ("odd", "slip")], "labels")
        model.await_metric("late_labels", 2)
        assert moments() == pytest.approx(before, rel=1e-12)
        assert model.hash("weights:prior").keys() == {"a", "b"}
        model.produce([{"size": 1, "label": "c"}])
        model.await_metric("records", 43)
        model.cli("reset", "--relearn", "--yes")
        model.await_metric("late_labels", 2)
        assert (model.hash("classes"), model.rejects()) == ({"a": 20, "b": 20, "c": 1}, [])
        assert moments() == pytest.approx(before, rel=1e-12)


@pytest.mark.long
def test_workers_agree_on_the_spelling_of_a_class(service):
    model = service(textbook(WORD, input={"partitions": 2}))
    with model.running(2):
        wait_for(lambda: all(len(own["partitions"]) == 1 for own in model.state()["workers"].values()))
        for name in "abcde":
            for partition, label in enumerate([name, name.upper()]):
                model.producer.send(
                    model.topic("events"), b'{"word": 1, "label": "%b"}' % label.encode(), partition=partition
                )
            wait_for(lambda name=name: sum(n for own, n in model.hash("classes").items() if own.lower() == name) == 2)
    assert list(model.hash("classes").values()) == [2] * 5
    assert len(model.predictions()) == 10


def test_a_model_that_starts_late_learns_labels_from_beyond_its_window(service):
    model = service(textbook(WORD, labels={"window_records": 100, "wait_seconds": 0}))
    model.produce([{"id": at, "word": at % 7} for at in range(6000)])
    model.produce([{"id": at, "label": "ab"[at % 2]} for at in range(6000)], "labels")
    model.drain()
    assert (model.hash("classes"), model.rejects()) == ({"a": 3000, "b": 3000}, [])
    model.produce([{"id": 0, "label": "b"}], "labels")
    model.drain()
    assert "unknown or expired" in model.rejects()[0]["reason"]


@pytest.mark.long
def test_a_backlog_far_longer_than_any_window_is_learned_in_step(service):
    model = service(textbook(WORD, input={"partitions": 2}, labels={"window_records": 3000, "wait_seconds": 0.5}))
    start = 1000 * (int(time.time()) - 1000)
    # These are for records that Kafka no longer has, and they fill the room for labels that wait.
    model.produce([{"id": f"gone{at}", "label": "a"} for at in range(3000)], "labels", timestamp_ms=start)
    for turn in range(120):
        ids, moment = range(1000 * turn, 1000 * turn + 1000), start + 1000 * turn
        model.produce([{"id": at, "word": at % 7} for at in ids], timestamp_ms=moment)
        model.produce([{"id": at, "label": "ab"[at % 2]} for at in ids], "labels", timestamp_ms=moment + 1500)
    model.start("little-room", "rigged", command=RIGGED)
    wait_for(lambda: model.metric("late_labels") + model.metric("rejected") == 123_000, 200)
    assert model.hash("classes") == {"a": 60_000, "b": 60_000}


def test_a_mail_that_is_handed_over_corrects_its_tenants_record(service, tmp_path):
    model = service("spam", input={"tenant": "box", "partitions": 2}, learning={"train": "always"})
    model.produce([(mail(0), {"id": f"queue-{box}", "label": "ham", "box": box}) for box in "xy"])
    model.drain()
    (tmp_path / "report.eml").write_bytes(report := REPORTS["attached"](REPORTS["delivered"](mail(0))))
    for _ in range(2):
        sent = model.cli("send", tmp_path / "report.eml", "--label", "spam", "--header", "box=y", "--print-ids")
        assert sent.stdout == id_of_document(report) + "\n"
    model.drain()
    assert (model.hash("counts:tenant:ham"), model.hash("counts:tenant:spam")) == ({"x": 1}, {"y": 1})
    assert model.hash("counts:headers:spam") == model.hash("counts:headers:ham")
    assert (len(model.predictions()), model.rejects(), model.state()["waiting_labels"]) == (4, [], 0)
