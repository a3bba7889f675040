"""The figures of `evaluate` and `compare`, against scikit-learn's and against counting by hand."""

import json
import math
import random

import numpy as np
import pytest
import tomli_w
from sklearn import metrics

from bayestream.errors import ConfigError
from bayestream.files.configs import load_config
from bayestream.formats.encoder import ProducerRecord
from bayestream.offline.comparison import Verdicts, compare
from bayestream.offline.evaluation import Evaluation
from support.configs import merged, textbook
from support.offline import Stream
from support.service import bayestream, evaluate

FIELDS = {"clue": {"likelihood": "gaussian"}, "noise": {"likelihood": "categorical"}}
CONFIG = textbook(FIELDS)


def rows(count, labels="abc", seed=0):
    chance = random.Random(seed)
    chosen = chance.choices(labels, range(1, len(labels) + 1), k=count)
    return [
        {"clue": chance.gauss(labels.index(own), 0.6), "noise": chance.choice(["x", "y", "z", None]), "label": own}
        for own in chosen
    ]


def as_messages(records):
    return [ProducerRecord(json.dumps(record).encode()) for record in records]


def evaluation_of(config, records):
    evaluation = Evaluation(load_config(config), None, lambda _: None)
    evaluation.predict_then_learn(as_messages(records))
    return evaluation


def test_unsure_is_no_error_and_each_class_has_scikit_learns_figures():
    config, data = merged(CONFIG, {"output": {"min_probability": 0.7}}), rows(1500)
    report, published = evaluation_of(config, data).report(), Stream(config).feed(data)
    truths, said = [own["label"] for own in published], [own["prediction"] or "" for own in published]
    answered = [pair for pair in zip(truths, said, strict=True) if pair[1]]
    assert report["coverage"] == pytest.approx(len(answered) / 1500) and report["coverage"] < 0.9
    assert report["accuracy"] == pytest.approx(metrics.accuracy_score(*zip(*answered, strict=True)))
    assert report["errors"] == sum(truth != own for truth, own in answered)
    expected = np.transpose(metrics.precision_recall_fscore_support(truths, said, labels=list("cba")))
    np.testing.assert_allclose([list(own.values()) for own in report["per_class"].values()], expected)
    shares = [truths.count(label) / 1500 for label in "abc"]
    assert report["baseline_log_loss"] == pytest.approx(metrics.log_loss(truths, [shares] * 1500))
    with_posterior = [own["prediction"] for own in published if own["posterior"]]
    assert report["unsure_rate"] == pytest.approx(with_posterior.count(None) / len(with_posterior))
    assert report["predicted_shares"]["a"] == pytest.approx(with_posterior.count("a") / len(with_posterior))
    assert report["missing_rates"] == {"clue": 0, "noise": sum(own["noise"] is None for own in data) / 1500}


def test_no_prediction_costs_what_a_guess_among_all_classes_would():
    data = [{"clue": 1, "label": "a"}] * 100 + [{"clue": 1, "label": label} for label in "bcdefghij"]
    published = Stream(CONFIG).feed(data)
    losses = [
        -math.log(own["posterior"].get(own["label"], 1e-15)) if own["posterior"] else math.log(10) for own in published
    ]
    assert evaluation_of(CONFIG, data).report()["log_loss"] == pytest.approx(np.mean(losses))


def test_pruned_cells_are_counted():
    config = textbook({"noise": {"likelihood": "categorical", "max_cells": 100}})
    evaluation = evaluation_of(config, [{"noise": number, "label": "a"} for number in range(1000)])
    assert evaluation.report()["pruned"] == 1000 - evaluation.engine.kind.count_tables[0].cells


def test_a_threshold_passes_the_prediction_to_the_next_class_and_a_later_label_is_judged_by_that():
    stream = Stream(textbook({"x": {"likelihood": "categorical", "alpha": 0}}), output={"thresholds": {"SPAM": 0.9}})
    stream.feed(
        [({"x": x, "label": label}, {"learn-only": "1"}) for x, label in [(1, "spam")] * 3 + [(1, "ham"), (2, "spam")]]
    )
    doubtful, sure = stream.feed([{"id": "r", "x": 1}, {"x": 2}])
    assert (doubtful["prediction"], doubtful["posterior"]["spam"], sure["prediction"]) == (
        "ham",
        pytest.approx(0.75),
        "spam",
    )
    stream.feed([{"id": "r", "x": 1, "label": "ham"}])
    assert (stream.metrics["scored"], stream.metrics.get("errors", 0)) == (1, 0)
    with pytest.raises(ConfigError, match="'junk' is not one of"):
        Stream("spam", output={"thresholds": {"junk": 0.9}})


def test_the_threshold_that_is_found_keeps_false_alarms_under_the_rate():
    data = rows(6000, "ab")
    found = evaluation_of(CONFIG, data).thresholds(0.01)["b"]

    def rates(threshold):
        confusion = evaluation_of(merged(CONFIG, {"output": {"thresholds": {"b": threshold}}}), data).report()[
            "confusion"
        ]
        return [confusion[truth].get("b", 0) / sum(confusion[truth].values()) for truth in "ab"]

    assert rates(found["threshold"]) == pytest.approx([found["false_alarms"], found["caught"]])
    low, high = found["false_alarms_interval"]
    assert low < 0.009 < found["false_alarms"] <= 0.01 < high
    assert 0.004 < rates(found["safe_threshold"])[0] < 0.008
    assert evaluation_of(CONFIG, data[:100]).thresholds(0.01)["b"]["safe_threshold"] is None


def test_an_id_that_is_not_unique_is_named():
    data = [{"id": number // 2, "noise": "x", "label": "ab"[number % 2]} for number in range(100)]
    (warning,) = evaluation_of(CONFIG, data).report()["warnings"]
    assert warning.startswith("50 of 100 records") and "input.id (id)" in warning
    assert "warnings" not in evaluation_of(CONFIG, rows(100)).report()


def verdicts_of(config, data):
    verdicts = Verdicts(load_config(config))
    verdicts.read_files(as_messages(data), lambda _: None)
    return verdicts


def test_compare_tells_a_real_difference_from_none():
    data = rows(2000)
    configs = {"first": CONFIG, "same": CONFIG, "blind": textbook({"noise": FIELDS["noise"]})}
    first, same, blind = compare({name: verdicts_of(own, data) for name, own in configs.items()})["models"].values()
    assert first["log_loss"] == same["log_loss"] == pytest.approx(evaluation_of(CONFIG, data).report()["log_loss"])
    assert [own["log_loss_difference"]["is_significant"] for own in (same, blind)] == [False, True]
    assert blind["log_loss_difference"]["low"] > 0 > blind["right_difference"]["high"]


def test_compare_seldom_takes_noise_for_a_difference():
    def is_significant(seed):
        chance = random.Random(-seed)
        data = [own | {"twin": chance.gauss("abc".index(own["label"]), 0.6)} for own in rows(400, seed=seed)]
        models = {name: verdicts_of(textbook({name: FIELDS["clue"]}), data) for name in ("clue", "twin")}
        return compare(models)["models"]["twin"]["log_loss_difference"]["is_significant"]

    assert sum(map(is_significant, range(1, 41))) <= 5


def test_the_commands(tmp_path):
    (data := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows(500, "ab"))))
    (whole := tmp_path / "whole.toml").write_text(tomli_w.dumps(CONFIG))
    (blind := tmp_path / "blind.toml").write_text(tomli_w.dumps(textbook({"noise": FIELDS["noise"]})))
    worth = evaluate(whole, data, "--field-worth")["field_worth"]
    assert worth["clue"] > 0.1 > 0.03 > abs(worth["noise"])
    shown = bayestream("evaluate", whole, data, "--field-worth", "--false-alarms", 0.05).stdout
    assert [word in shown for word in ("precision", "log loss without it", "safe threshold")] == [True] * 3
    assert f"{blind} against {whole}: log loss +" in bayestream("compare", whole, blind, "--on", data, data).stdout
