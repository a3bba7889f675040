"""Bad luck and bad data, in small. benchmarks/robustness.py measures the same on public data."""

import math
import random
import string
import time
from datetime import UTC, datetime, timedelta, timezone
from functools import cache
from itertools import islice

import numpy as np
import pytest

from bayestream import Model
from bayestream.engine import load_kernels
from bayestream.files.configs import load_config
from bayestream.files.mixing import mixed
from bayestream.formats.encoder import Encoder
from bayestream.offline.evaluation import Evaluation
from bayestream_workers.cli.demo import streams
from support.configs import merged, textbook
from support.offline import SAVING, Stream
from support.service import evaluate


def mails(count, seed=0):
    return [(mail, {"label": label}) for mail, label in islice(streams.mails(random.Random(seed)), count)]


def errors(stream, labelled, learn=False):
    return sum(own["prediction"] != own["label"] for own in stream.feed(labelled, learn=learn))


def log_loss(config, records, label_delay=0):
    config = load_config(config)
    evaluation = Evaluation(config, None, lambda _: None)
    evaluation.predict_then_learn(map(Encoder(config).record, records), label_delay)
    return evaluation.report()["log_loss"], evaluation


@pytest.mark.parametrize("learn", [False, True])
@pytest.mark.parametrize("vocabulary", [3000, 300_000])
def test_a_flood_of_made_up_words_does_no_harm(vocabulary, learn):
    chance, calm, flooded = random.Random(0), Stream("spam"), Stream("spam")
    words = ["".join(chance.choices(string.ascii_lowercase, k=7)) for _ in range(vocabulary)]
    flood = [(" ".join(chance.choices(words, k=220)).encode(), {"label": "spam"}) for _ in range(1500)]
    calm.feed(mails(1500))
    flooded.feed(mails(1500) + flood)
    assert errors(flooded, mails(1000, 1), learn) <= 1.3 * errors(calm, mails(1000, 1), learn)


def test_flipped_labels_cost_little():
    chance, clean, noisy, other = random.Random(0), Stream("spam"), Stream("spam"), {"ham": "spam", "spam": "ham"}
    clean.feed(mails(3000))
    noisy.feed([(mail, {"label": other[own["label"]]} if chance.random() < 0.05 else own) for mail, own in mails(3000)])
    assert errors(noisy, mails(2000, 1)) < errors(clean, mails(2000, 1)) + 30


def test_folders_give_one_model_in_any_order(tmp_path):
    for name, own in (("train", mails(600)), ("test", mails(300, 1))):
        for number, (mail, headers) in enumerate(own):
            (folder := tmp_path / name / headers["label"]).mkdir(parents=True, exist_ok=True)
            (folder / f"{number:04}.eml").write_bytes(mail)
    ham, spam = tmp_path / "train/ham", tmp_path / "train/spam"
    ham_first, spam_first, as_they_came = (
        evaluate("spam", *paths, "--test", tmp_path / "test", "--label-from-folder")
        for paths in ([ham, spam], [spam, ham], [ham.parent])
    )
    assert ham_first == spam_first
    assert ham_first["log_loss"] == pytest.approx(as_they_came["log_loss"], rel=0.15)


@pytest.mark.parametrize("sizes", [[25_000, 300], [100] * 30, [15, 15]])
def test_only_sorted_history_is_mixed_and_each_class_keeps_its_order(sizes):
    config = load_config({"name": "test", "fields": {"x": {"likelihood": "categorical"}}})
    rows = [
        {"id": f"{label}-{at:05}", "x": 1, "label": label} for label, size in enumerate(sizes) for at in range(size)
    ]
    ids = [own.id for own in mixed(config, map(Encoder(config).record, rows))]
    assert sorted(ids, key=lambda own: int(own.partition("-")[0])) == [row["id"] for row in rows]
    assert sum(own.startswith("1-") for own in ids[: len(ids) // 2]) == pytest.approx(sizes[1] / 2, abs=1)
    random.Random(0).shuffle(rows)
    assert [own.id for own in mixed(config, map(Encoder(config).record, rows))] == [row["id"] for row in rows]


NUMBERS = {"name": "test", "fields": {name: {"likelihood": "gaussian"} for name in "xy"}}
GUARDED = [NUMBERS, merged(NUMBERS, {"learning": {"weights": "fixed", "outliers": "ignore"}})]


def points(count, seed=0, centre=20.0):
    chance = random.Random(seed)
    labels = chance.choices(range(3), k=count)
    return [{"x": chance.gauss(centre + 3 * own, 1), "y": chance.gauss(own, 1), "label": own} for own in labels]


@pytest.mark.parametrize("config", GUARDED)
@pytest.mark.parametrize("places", [[0], [150], [299], range(5, 300, 20)])
@pytest.mark.parametrize("absurd", [1.7e9, 9999, -999, 230, 0, 1e99])
def test_an_outlier_costs_under_a_point(config, absurd, places):
    clean, spoilt, history = Stream(config), Stream(config), points(300)
    clean.feed(history)
    spoilt.feed([own | {"x": absurd} if at in places else own for at, own in enumerate(history)])
    assert errors(spoilt, points(2000, 1)) < errors(clean, points(2000, 1)) + 20


def test_a_long_tail_and_a_rare_class_far_away_are_no_outliers():
    chance = random.Random(0)
    history = [{"x": chance.lognormvariate(3, 1), "label": "usual"} for _ in range(3000)]
    history += [{"x": chance.gauss(1e6, 1e5), "label": "rare"} for _ in range(10)]
    guarded, plain = Stream(GUARDED[1]), Stream(textbook(NUMBERS["fields"]))
    for stream in (guarded, plain):
        stream.feed(history)
    for x in (1, 500, 9e5):
        assert guarded.posterior({"x": x}) == pytest.approx(plain.posterior({"x": x}))


def test_the_textbook_keeps_every_value_and_a_model_with_no_config_does_not():
    history = [{"x": 1e6, "y": 0, "label": 0}, *points(300)]
    plain, on_sight = Stream(textbook(NUMBERS["fields"])), Model()
    plain.feed(history)
    for own in history:
        on_sight.learn_one({"x": own["x"]}, own["label"])
    assert (plain.predict({"x": 20}), on_sight.predict_one({"x": 20})) == ("1", 0)


@pytest.mark.parametrize("had_bands", [True, False])
@pytest.mark.parametrize("absurd", [1.7e9, -1e99])
def test_taking_an_outlier_back_restores_the_moments(absurd, had_bands):
    config = textbook(NUMBERS["fields"])
    first, stream, copy = Stream(config), Stream(config, SAVING), Stream(config)
    first.feed(points(100))
    for own in (stream, copy):
        own.kind.merge(*(change for change in first.kind.dump() if had_bands or not change.table.startswith("bands")))
    for label in (0, 1):
        stream.feed([{"id": "odd", "x": absurd, "label": label}])
        copy.kind.merge(*stream.drained())
    for own in (stream, copy):
        assert own.tables()["counts:x:0"] == pytest.approx(first.tables()["counts:x:0"], rel=1e-12)


def noise(chance):
    words = (f"w{int(2000 * chance.random() ** 3)}" for _ in range(chance.randrange(5, 60)))
    return {
        "text": " ".join(words),
        "code": chance.randrange(1000),
        "wild": chance.gauss(0, 1) / chance.gauss(0, 1),
        "spike": chance.gauss(0, 1) * (chance.random() < 0.05),
        "placeholder": 90 if chance.random() < 0.01 else chance.gauss(37.7, 0.02),
    }


@cache
def many_classes():
    chance = random.Random(0)
    labels = chance.choices(range(12), [0.6**rank for rank in range(12)], k=4000)
    return [{"clue": chance.choice([own, chance.randrange(12)]), "label": own} | noise(chance) for own in labels]


@pytest.mark.parametrize("weights", ["learned", "per-class"])
@pytest.mark.parametrize(
    ("likelihood", "column"),
    [
        *((likelihood, "text") for likelihood in ("multinomial", "complement", "bernoulli", "ngram")),
        *(("gaussian", column) for column in ("wild", "spike", "placeholder")),
        ("categorical", "code"),
        ("recent", "code"),
        ("categorical", "clue"),
    ],
)
def test_a_useless_field_costs_under_one_per_cent(likelihood, column, weights):
    config = {"name": "test", "learning": {"weights": weights}, "fields": {"clue": {"likelihood": "categorical"}}}
    padded = merged(config, {"fields": {"useless": {"likelihood": likelihood, "column": column}}})
    load_kernels(load_config(padded))
    assert log_loss(padded, many_classes())[0] < 1.01 * log_loss(config, many_classes())[0]


def fading(half_life="1h", **settings):
    fields = {"x": {"likelihood": "categorical"}}
    return Stream(textbook(fields, input={"time": "at", **settings}, learning={"half_life": half_life}))


def each_minute(count, start=1_600_000_000):
    return [{"x": at % 2, "label": "ab"[at % 2], "at": start + 60 * at} for at in range(count)]


def weight(stream):
    return sum(stream.tables("shares")["shares"].values())


@pytest.mark.parametrize("start", [1_600_000_000, int(time.time()) - 600 * 60], ids=["long ago", "until now"])
@pytest.mark.parametrize("places", [[0], [3], [500], range(500, 505), range(100, 600, 4)])
def test_wrong_dates_do_not_wipe_the_model(places, start):
    right, wrong, history = fading(), fading(), each_minute(600, start)
    right.feed(history)
    wrong.feed([own | {"at": own["at"] + 20 * 3600} if at in places else own for at, own in enumerate(history)])
    assert weight(wrong) == pytest.approx(weight(right), rel=0.1)


def test_a_fast_clock_that_sends_alone_cannot_run_ahead_of_the_real_one():
    stream, now = fading(), int(time.time())
    stream.feed([*each_minute(200, now - 200 * 60), *each_minute(100, now + 20 * 3600)])
    before = weight(stream)
    stream.feed([own | {"at": now} for own in each_minute(100)])
    assert weight(stream) > before + 45


def test_a_real_gap_moves_the_clock_and_batches_change_nothing():
    history, whole, singly = [*each_minute(300), *each_minute(60, 1_700_000_000)], fading(), fading()
    whole.feed(history)
    for record in history:
        singly.feed([record])
    assert 35 < weight(whole) == pytest.approx(weight(singly))
    assert weight(whole) < 45


@pytest.mark.parametrize("zone", [{}, {"time_zone": "Asia/Tokyo"}])
def test_one_instant_has_one_weight(zone):
    stream, noon = fading(**zone), datetime(2020, 1, 1, 12, tzinfo=UTC)
    spellings = [noon.astimezone(timezone(timedelta(hours=hours))).isoformat() for hours in (0, -5, 9)]
    spellings += [noon.timestamp(), "2020-01-01 21:00:00" if zone else "2020-01-01 12:00:00"]
    stream.feed([{"x": at, "label": "a", "at": own} for at, own in enumerate(spellings)])
    assert list(stream.tables()["counts:x:a"].values()) == [1] * 5


def incidents(count):
    """Each has three reports in a row, and nothing else tells their label."""
    chance = random.Random(0)
    labels = chance.choices("abc", k=count)
    return [{"id": f"r{at}-{each}", "incident": at, "label": own} for at, own in enumerate(labels) for each in range(3)]


BY_INCIDENT = {"name": "test", "fields": {"incident": {"likelihood": "categorical", "shrink": 1}}}


def test_a_label_is_learned_only_after_the_delay():
    losses = [log_loss(BY_INCIDENT, incidents(2000), delay)[0] for delay in (0, 1, 2)]
    assert losses == pytest.approx([math.log(3) * share for share in (1 / 3, 2 / 3, 1)], abs=0.05)
    report = log_loss(BY_INCIDENT, [*incidents(500), {"other": 1}], 7)[1].report()
    assert (report["records"], report["scored"], report["rejected"], "repeats" in report) == (1500, 1500, 1, False)


def test_weights_learn_from_what_was_known_at_the_prediction_even_in_another_process():
    reports, first, second = incidents(400), Stream(BY_INCIDENT, SAVING), Stream(BY_INCIDENT)
    first.feed([{"incident": -1, "label": label} for label in "abc" * 20])
    before = first.kind.combiner.weights.shared.copy()
    first.feed([own | {"label": None} for own in reports])
    second.kind.merge(*first.drained())
    second.offset = first.offset
    for stream in (first, second):
        stream.feed(reports)
        assert stream.kind.combiner.weights.shared == pytest.approx(before)
    assert log_loss(BY_INCIDENT, reports)[1].engine.kind.combiner.weights.shared > before + 1


def test_snapshots_are_bounded_and_still_reach_far_back():
    stream = Stream(BY_INCIDENT)
    stream.feed([{"incident": 0, "label": label} for label in range(200)])
    for _ in range(40):
        stream.feed([{"incident": 0}] * 2500, answer=False)
    snapshots, offsets = stream.kind.snapshots, np.arange(200, 100_200)
    _, is_found = snapshots.recall(0 * offsets, offsets, 0 * offsets)
    assert len(snapshots.pages[0]) <= 256
    assert is_found[-10_000:].all() and 0.05 < is_found[:30_000].mean() < 0.5


def test_a_class_with_nothing_left_frees_its_slot():
    config = {"name": "test", "fields": {"x": {"likelihood": "categorical"}}, "limits": {"classes": 3}}
    stream, copy = Stream(config, SAVING), Stream(config)
    stream.feed([{"id": label, "x": 1, "label": label} for label in ("a", "b", "JUNK")])
    assert "too many classes" in stream.reason({"x": 1, "label": "c"})
    stream.feed([{"id": "JUNK", "x": 1, "label": "a"}])
    stream.feed([{"x": 1, "label": "junk"}])
    assert "too many classes" in stream.reason({"x": 1, "label": "JUNK2"})
    copy.kind.merge(*stream.kind.dump())
    assert sorted(copy.kind.labels.names) == sorted(stream.posterior({"x": 1})) == ["a", "b", "junk"]
