"""The service from outside, on real Kafka and Redis."""

import json
import math
import random
import signal
import time
from collections import Counter
from itertools import islice

import pytest
from kafka import TopicPartition

from bayestream import Client, Model, RecordError
from bayestream_workers.cli.demo import streams
from bayestream_workers.local.servers import free_port
from faults.chaos import RIGGED
from support.configs import textbook
from support.service import BAYESTREAM, bayestream, wait_for, workers_of

COLOURS = textbook(
    {"colour": {"likelihood": "categorical"}, "size": {"likelihood": "gaussian"}}, labels={"wait_seconds": 2}
)


def reports(count):
    return list(islice(streams.crime_reports(random.Random(0)), count))


def assert_same_predictions(published, expected):
    assert len(published) == len(expected)
    for ours, theirs in zip(published, expected, strict=True):
        assert ours | {"posterior": None} == theirs | {"posterior": None}
        assert ours["posterior"].keys() == theirs["posterior"].keys()
        assert all(abs(chance - theirs["posterior"][label]) < 1e-9 for label, chance in ours["posterior"].items())


def evaluated(model, *arguments):
    model.cli("evaluate", *arguments, "--predictions", model.folder / "expected.jsonl")
    return list(map(json.loads, (model.folder / "expected.jsonl").read_text().splitlines()))


def test_kill_and_restart_publish_what_evaluate_does(service, tmp_path):
    crime, data = service("crime"), reports(60_000)
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, data)))
    crime.cli("send", tmp_path / "in.jsonl")
    assert crime.start("dies-halfway", "rigged", command=RIGGED).wait(200) == -signal.SIGKILL
    assert 0 < crime.metric("records") < len(data)
    crime.drain()
    assert_same_predictions(crime.predictions(), evaluated(crime, tmp_path / "in.jsonl"))
    assert crime.hash("classes") == Counter(report["Category"] for report in data)
    assert crime.hash("offsets") == {"0": len(data)}


@pytest.mark.long
def test_spamassassin_through_the_service_equals_evaluate(service, data):
    spam, files = service("spam"), [data / "spamassassin.tar.xz", "--label-from-folder"]
    spam.cli("send", *files)
    spam.drain()
    assert_same_predictions(spam.predictions(), evaluated(spam, *files))


def test_one_run_serves_two_models_and_bad_input_stops_neither(service, tmp_path):
    colours, spam = service(COLOURS), service("spam")
    learn_only = {"colour": "red", "label": "a"}, {"learn-only": "1"}
    colours.produce(
        [learn_only, b"{oops", None, {"colour": "blue", "label": "b"}, {"id": 7, "colour": "red", "label": "a"}]
    )
    colours.produce([{"colour": "red"}], key=b"k" * 70_000)
    (tmp_path / "big.eml").write_bytes(b"Subject: big\n\n" + b"many words here\n" * 1_600_000)
    spam.cli("send", tmp_path / "big.eml", "--label", "ham")
    colours.drain(spam.path)

    assert colours.predictions()[-1] == {
        "id": "7",
        "model": colours.name,
        "prediction": "a",
        "posterior": pytest.approx({"a": 2 / 3, "b": 1 / 3}),
        "label": "a",
        "source": {"partition": 0, "offset": 4},
    }
    rejects = [(own["source"]["offset"], own["reason"].partition(":")[0], own["value"]) for own in colours.rejects()]
    assert rejects == [(1, "not JSON", "{oops"), (2, "tombstone", None), (5, "too large", '{"colour": "red"}')]
    assert colours.hash("counts:colour:a") == {"red": 2}
    state = colours.state()
    assert (state["records"], state["rejected"], state["classes"], state["lag"]["events:0"]) == (
        3,
        3,
        {"a": 2, "b": 1},
        0,
    )
    assert (state["metrics"]["coverage"], state["fields"]["size"]["missing_rate"]) == (0.5, 1)
    assert state["per_class"]["b"] == {"precision": None, "recall": 0, "f1": 0, "support": 1}
    assert (len(spam.predictions()), spam.hash("classes")) == (1, {"ham": 1})
    assert "not JSON" in colours.cli("tail", "--rejected", "--from-start", "--count", 1).stdout
    assert json.loads(colours.cli("tail", "--from-start", "--count", 1, "--json").stdout)["id"] == "0-3"


@pytest.mark.long
def test_workers_share_one_model_and_a_dead_one_is_restarted(service):
    model, chance = service(COLOURS, input={"partitions": 2}), random.Random(0)
    data = [
        {"colour": chance.choice("xyz"), "size": chance.gauss(1e6, 5), "label": chance.choice("ab")}
        for _ in range(4000)
    ]
    with model.running(workers=2) as supervisor:
        wait_for(lambda: [own["partitions"] for own in model.state()["workers"].values()] in ([[0], [1]], [[1], [0]]))
        model.produce(data[:2000], partition=0)
        model.produce(data[2000:], partition=1)
        model.produce([{"colour": "new", "label": "c"}] * 2000, partition=0)
        model.await_metric("records", 6000)
        time.sleep(1)
        model.produce([{"id": "probe", "colour": "new"}], partition=1)
        model.await_metric("records", 6001)
        assert {own["id"]: own["prediction"] for own in model.predictions()}["probe"] == "c"
        assert model.cli("health").stdout == "healthy\n"

        stuck = workers_of(supervisor)[0]
        stuck.suspend()
        time.sleep(4)
        assert "stuck" in model.cli("health", "--seconds", 2, code=1).stderr
        stuck.kill()
        wait_for(lambda: len(workers_of(supervisor)) == 2 and stuck not in workers_of(supervisor))
    sizes = [record["size"] for record in data if record["label"] == "a"]
    mean = sum(sizes) / len(sizes)
    moments = {"n": len(sizes), "mean": mean, "m2": sum((size - mean) ** 2 for size in sizes)}
    assert model.hash("counts:size:a") == pytest.approx(moments, rel=1e-9)


def test_late_labels(service):
    model = service(COLOURS, input={"labels": ["a", "b"]})
    model.produce(
        [
            {"colour": "red", "label": "a"},
            {"colour": "blue", "label": "b"},
            {"colour": "red"},
            {"id": "r", "colour": "red"},
        ]
    )
    with model.running(), Client(model.path, servers=model.servers) as client:
        model.await_metric("records", 4)
        base, published = model.hash("metrics"), model.predictions()[-1]["posterior"]
        for label in ("b", "b", "a", "b"):
            client.label("r", label)
        client.flush()
        model.await_metric("late_labels", 4)
        assert model.counts() == {
            "classes": {"a": 1, "b": 2},
            "counts:colour:a": {"red": 1},
            "counts:colour:b": {"blue": 1, "red": 1},
        }
        assert (model.metric("scored"), model.metric("errors")) == (base["scored"] + 1, base["errors"] + 1)
        assert math.exp(base["loss"] - model.metric("loss")) == pytest.approx(published["b"], rel=1e-5)

        model.cli("label", "r", "--forget")
        model.cli("label", "0-2", "a")
        model.await_metric("late_labels", 6)
        assert model.counts() == {
            "classes": {"a": 2, "b": 1},
            "counts:colour:a": {"red": 2},
            "counts:colour:b": {"blue": 1},
        }

        model.produce(
            [{"id": "early", "label": "b"}, {"id": "unknown", "label": "b"}, {"id": "r", "label": "c"}, {"id": "r"}],
            "labels",
        )
        model.await_metric("rejected", 2)
        model.produce([{"id": "early", "colour": "green"}])
        model.await_metric("late_labels", 7)
        model.await_metric("rejected", 3)

        model.admin.delete_records({TopicPartition(model.topic("events"), 0): 4})
        before = model.counts()
        model.produce([{"id": "r", "label": "a"}], "labels")
        model.await_metric("rejected", 4)
        assert model.counts() == before
    causes = ["not one of a, b", "with null to take it back", "unknown or expired id 'unknown'", "Kafka has deleted"]
    assert [cause in own["reason"] for cause, own in zip(causes, model.rejects(), strict=True)] == [True] * 4


def test_the_ledger_is_small_and_bounded(service):
    model = service(COLOURS, labels={"window_records": 5000, "wait_seconds": 0})
    model.produce({"id": f"record-{number}", "colour": "red"} for number in range(20_000))
    model.drain()
    model.produce([{"id": "record-0", "label": "a"}, {"id": "record-15500", "label": "a"}], "labels")
    model.drain()
    assert (model.hash("classes"), len(model.rejects())) == ({"a": 1}, 1)
    assert sum(model.redis.memory_usage(model.key(page)) for page in model.tables("ledger:*")) < 150 * 5000


def test_what_was_rejected_stays_rejected_in_a_replay(service):
    model = service(COLOURS, limits={"classes": 2})
    model.produce([{"colour": "red", "label": "a"}])
    model.drain()
    snapshot = model.snapshot()
    model.produce([{"colour": "red", "label": label} for label in "bca"])
    model.drain()
    model.go_back_to(snapshot)
    model.configure(limits={"classes": 9})
    model.drain()
    assert (model.hash("classes"), model.metric("rejected"), len(model.rejects())) == ({"a": 2, "b": 1}, 1, 1)


def test_drift_alarms_on_a_swap_and_not_before(service):
    model, chance = service(COLOURS), random.Random(0)

    def stream(size, rule):
        return [
            {"colour": (x := chance.choice("xy")), "label": rule[x] if chance.random() < 0.9 else chance.choice("ab")}
            for _ in range(size)
        ]

    with model.running():
        model.produce(stream(15_000, {"x": "a", "y": "b"}))
        model.await_metric("records", 15_000)
        assert model.metric("drift_alarms") == 0
        model.produce(stream(1500, {"x": "b", "y": "a"}))
        model.await_metric("records", 16_500)
    assert model.state()["metrics"]["drift_alarms"] == 1
    assert "drift:" in model.log.read_text()


def test_client_explain_and_a_model_from_redis(service, tmp_path):
    crime, (*history, new) = service("crime"), reports(500)
    del new["Category"]
    with crime.running(), Client(crime.path, servers=crime.servers) as client:
        following = client.predictions(timeout=30)
        for report in history:
            client.send(report)
        assert [own["id"] for own in islice(following, 2)] == ["r0", "r1"]
        answer = client.ask(new)
        with pytest.raises(RecordError, match="none of the configured columns"):
            client.ask({"other": 1})
    (tmp_path / "one.json").write_text(json.dumps(new, indent=2))
    explained = json.loads(crime.cli("explain", tmp_path / "one.json", "--json").stdout)
    assert explained["steps"][-1]["posterior"] == pytest.approx(answer["posterior"], abs=1e-12)
    assert new["PdDistrict"] in crime.cli("explain", tmp_path / "one.json").stdout
    copy = Model.from_redis(crime.name, crime.servers.redis).predict_proba_one(new)
    assert copy[answer["prediction"]] == pytest.approx(answer["posterior"][answer["prediction"]])


def test_send_asks_before_another_topic_and_says_what_it_sent(service, tmp_path):
    model = service(COLOURS)
    model.configure(input={"topic": model.topic("theirs")})
    (tmp_path / "a.csv").write_text("colour,label\nred,a\nblue,b\n")
    (tmp_path / "b.csv").write_bytes(b"colour,label\nr\xe9d,a\n")
    assert "--yes" in model.cli("send", tmp_path / "a.csv", code=2).stderr
    failed = model.cli("send", tmp_path / "a.csv", tmp_path / "b.csv", "--yes", code=1).stderr
    assert "--encoding" in failed
    assert "The first 2 records were sent" in failed
    assert "have no id" in model.cli("send", "-", "--yes", stdin=b'{"colour": "red"}\n').stderr
    assert len(list(model.messages("theirs"))) == 3


@pytest.mark.parametrize(
    ("arguments", "code", "advice"),
    [
        (["state", "urn", "--redis", "redis://127.0.0.1:{port}"], 1, "bayestream up"),
        (["tail", "urn", "--kafka", "127.0.0.1:{port}"], 1, "bayestream up"),
        (["state", "never-run", "--redis", "{redis}"], 1, "bayestream run"),
        (["run", "nonesuch"], 2, "Shipped: "),
        (["evaluate", "urn", "missing.csv"], 2, "no file or folder"),
    ],
)
def test_a_mistake_gets_one_line_that_says_what_to_do(servers, arguments, code, advice):
    done = bayestream(*(argument.format(port=free_port(), redis=servers.redis) for argument in arguments), code=code)
    (line,) = (line for line in done.stderr.splitlines() if "compiling" not in line)
    assert advice in line


TWELVE_DRAWS = ["red"] * 8 + ["green"] * 4


BELIEFS = [
    0.7,
    0.844828,
    0.927027,
    0.967365,
    0.985748,
    0.993842,
    0.997351,
    0.998863,
    0.997351,
    0.993842,
    0.985748,
    0.967365,
]


def test_the_urn_through_kafka_and_redis(service):
    urn = service("urn")
    urn.produce([{"ball": ball, "trial": "short"} for ball in TWELVE_DRAWS], key=b"short")
    urn.produce([{"ball": "red"}] * 5000)
    urn.drain()
    assert urn.hash("posterior:default") == {"A": 1, "B": 0}
    urn.produce([{"ball": "green"}] * 5000)
    urn.drain()
    published = urn.predictions()
    assert [own["posterior"]["A"] for own in published[:12]] == pytest.approx(BELIEFS, abs=5e-7)
    assert urn.hash("posterior:short") == pytest.approx(published[11]["posterior"])
    assert urn.hash("posterior:default")["A"] == pytest.approx(0.5, abs=1e-6) == published[-1]["posterior"]["A"]
    assert next(urn.messages("predictions")).key == b"short"


@pytest.mark.long
def test_a_send_that_is_interrupted_and_run_again_counts_each_row_once(service, tmp_path):
    model, urn = service(COLOURS, input={"partitions": 3}), service("urn")
    (tmp_path / "rows.csv").write_text("colour,label\n" + "red,a\nred,a\nblue,b\nred,b\n" * 20_000)
    (tmp_path / "draws.csv").write_text("ball\nred\nred\n")
    model.create("events", 3)
    sending = model.start(tmp_path / "rows.csv", command=(*BAYESTREAM, "send"))
    wait_for(lambda: next(model.messages("events"), None))
    sending.kill()
    model.cli("send", tmp_path / "rows.csv")
    urn.cli("send", tmp_path / "draws.csv", tmp_path / "draws.csv")
    model.drain(urn.path)
    assert (model.hash("classes"), model.metric("repeats") > 0) == ({"a": 40_000, "b": 40_000}, True)
    assert (urn.hash("outcomes"), len(urn.predictions())) == ({"red": 2}, 4)


def test_a_table_of_texts_that_is_sent_twice_counts_once_and_a_mail_sent_again_takes_its_new_label(service, tmp_path):
    model, mail = service("spam"), tmp_path / "one.eml"
    (tmp_path / "rows.csv").write_text("label,text\nham,see you\nham,see you\nspam,win now\n")
    mail.write_text("Subject: hello\n\nlunch")
    model.cli("send", tmp_path / "rows.csv", tmp_path / "rows.csv")
    for label in ("ham", "spam", "ham"):
        model.cli("send", mail, "--label", label)
    model.drain()
    assert model.hash("classes") == {"ham": 3, "spam": 1}


@pytest.mark.long
def test_redis_state_evaluate_and_compare_agree_on_the_figures(service, tmp_path):
    changes = {"output": {"min_probability": 0.5}, "input": {"id": ["PdDistrict"]}}
    crime, data = service("crime", **changes), reports(1000)
    data += data[:100]
    twin = service("crime", **changes)
    twin.configure(input={"topic": crime.topic("events")}, labels={"topic": crime.topic("labels")})
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, data)))
    crime.produce(data)
    assert "input.id (PdDistrict) is not unique" in crime.drain(twin.path).stderr
    state, report = crime.state(), json.loads(crime.cli("evaluate", tmp_path / "in.jsonl", "--json").stdout)
    for key in ("accuracy", "coverage", "log_loss"):
        assert crime.metric(key) == pytest.approx(state["metrics"][key]) == pytest.approx(report[key])
    for key in ("per_class", "unsure_rate", "predicted_shares", "warnings"):
        assert state[key] == report[key]
    assert "not unique" in crime.cli("state").stdout

    crime.produce([data[0] | {"PdDistrict": "late", "Category": None}])
    crime.cli("label", "late", "THEFT")
    crime.drain(twin.path)
    compared = json.loads(crime.cli("compare", twin.path, "--json").stdout)
    assert (compared["records"], compared["models"][str(twin.path)]["log_loss_difference"]["mean"]) == (
        1101,
        pytest.approx(0),
    )
