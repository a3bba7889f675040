import copy
import doctest
import pickle
import random
from enum import Enum

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets, evaluate, feature_extraction, metrics, preprocessing
from sklearn.datasets import load_wine
from sklearn.naive_bayes import GaussianNB

import bayestream.model
from bayestream import Model, RecordError
from support.configs import textbook


def test_it_passes_rivers_checks():
    checks.check_estimator(Model())


def test_its_docstring_runs():
    result = doctest.testmod(bayestream.model)
    assert (result.failed, result.attempted > 0) == (0, True)


def test_it_works_in_pipelines():
    accuracy = evaluate.progressive_val_score(
        datasets.Phishing(), preprocessing.StandardScaler() | Model(), metrics.Accuracy()
    )
    assert accuracy.get() > 0.85
    texts = feature_extraction.BagOfWords(ngram_range=(1, 2)) | Model(likelihood="multinomial")
    texts.learn_one("free cash now", True)
    texts.learn_one("lunch at noon", False)
    assert texts.predict_one("free cash") is True


def test_data_frames_equal_scikit_learn():
    X, y = load_wine(return_X_y=True, as_frame=True)
    X.index += 100
    model = Model()
    model.learn_many(X, y)
    chances = pickle.loads(pickle.dumps(model)).predict_proba_many(X)
    assert (list(chances.columns), chances.index[0]) == ([0, 1, 2], 100)
    np.testing.assert_allclose(chances, GaussianNB(var_smoothing=0).fit(X, y).predict_proba(X), atol=1e-9)


def test_one_at_a_time_equals_all_at_once_and_a_bad_row_is_named():
    config = textbook({"colour": {"likelihood": "categorical"}, "size": {"likelihood": "gaussian"}})
    frame, labels = pd.DataFrame({"colour": ["red", None, "blue", "red"], "size": [1, 2, np.nan, 5]}), list("abba")
    singly, together = Model(config), Model(config)
    for row, label in zip(frame.to_dict("records"), labels, strict=True):
        singly.predict_one(row)
        singly.learn_one(row, label)
        row["colour"] = "changed afterwards"
    together.learn_many(frame, labels)
    assert pickle.loads(pickle.dumps(singly)).predict_proba_many(frame).equals(together.predict_proba_many(frame))
    with pytest.raises(ValueError, match=r"row 1, .* wrong type"):
        together.learn_many([{"size": 1}, {"size": "tall"}], ["a", "b"])


TEXTS = {"likelihood": "multinomial", "column": "text"}
ONE_BY_ONE = {
    "on sight": {},
    **{name: {"likelihood": name} for name in ("multinomial", "complement", "bernoulli")},
    "pruned": {"config": textbook({"bag": {"likelihood": "multinomial", "column": "*", "max_cells": 60}})},
    "weighed": {
        "config": {
            "name": "model",
            "output": {"min_probability": 0.4},
            "fields": {"bag": {"likelihood": "complement", "column": "*", "tfidf": True, "normalize": True}},
        }
    },
    "mixed": {
        "config": {
            "name": "model",
            "learning": {"weights": "per-class"},
            "fields": {
                "text": TEXTS,
                "order": TEXTS | {"likelihood": "ngram"},
                "colour": {"likelihood": "categorical", "train": "near-error", "max_cells": 30},
                "flag": {"likelihood": "categorical"},
                "shade": {"likelihood": "categorical", "column": "colour", "given": ["flag"]},
                "fresh": {"likelihood": "categorical", "column": "colour", "max_cells": 10, "when_full": "clear"},
                "size": {"likelihood": "gaussian"},
            },
        }
    },
    "tenants": {"config": {"name": "model", "input": {"tenant": "flag"}, "fields": {"text": TEXTS}}},
}


def made_up_record(chance, is_bag):
    if is_bag:
        size = chance.choice([0, 1, 3, 8, 8, 8, 40]) if chance.random() < 0.99 else 4500
        return {f"wörd{chance.randrange(2 * size + 90)}": chance.choice([1, 2, 0.5]) for _ in range(size)}
    record = {
        "text": " ".join(chance.choices("abcdefgh", k=4)),
        "colour": chance.choice([None, " red", "é" * 200, f"shade {chance.randrange(40)}"]),
        "flag": chance.choice([True, "1", 1]),
        "size": chance.gauss(0, 1),
    }
    return {key: value for key, value in record.items() if key in ("text", "flag") or chance.random() < 0.8}


@pytest.mark.parametrize("name", ONE_BY_ONE)
def test_one_record_gets_the_answer_of_a_batch_of_one(name):
    chance, singly, in_batches = random.Random(0), Model(**ONE_BY_ONE[name]), Model(**ONE_BY_ONE[name])
    for number in range(400):
        record = made_up_record(chance, is_bag=name not in ("on sight", "mixed", "tenants"))
        label = chance.randrange(2 + number // 150)
        if number:
            expected = in_batches.predict_proba_many([record]).iloc[0].to_dict()
            assert singly.predict_proba_one(record) == pytest.approx(expected, abs=1e-12)
            assert singly.predict_one(record) == in_batches.predict_many([record])[0]
        if number % 7 == 0:
            record["flag" if "flag" in record else "changed"] = True
        singly.learn_many([record], [label]) if number % 50 == 9 else singly.learn_one(record, label)
        in_batches.learn_many([record], [label])


def test_a_refused_record_teaches_nothing():
    model = Model(textbook({"colour": {"likelihood": "categorical"}, "size": {"likelihood": "gaussian"}}))
    model.learn_many([{"colour": "red", "size": 1}, {"colour": "blue", "size": 2}], "ab")
    before = model.predict_proba_one({"colour": "red"})
    for record, reason in (({"colour": "blue", "size": "tall"}, "column size: wrong type"), ({}, "none of the")):
        with pytest.raises(ValueError, match=reason):
            model.learn_one(record, "a")
    assert model.predict_proba_one({"colour": "red"}) == before


def test_a_refused_record_leaves_its_other_features_usable():
    model = Model()
    with pytest.raises(ValueError, match="wrong type"):
        model.learn_one({"weight": 1.0, "note": [1]}, "a")
    for weight, label in zip((1.0, 2.0, 8.0, 9.0), "aabb", strict=True):
        model.learn_one({"weight": weight}, label)
    assert model.predict_one({"weight": 8.5}) == "b"


def test_true_is_not_one_in_any_order_of_the_keys():
    model = Model(textbook({name: {"likelihood": "categorical"} for name in "ab"}))
    model.learn_many([{"a": True, "b": 1}, {"a": 1, "b": True}], "xy")
    assert [model.predict_one(record) for record in ({"a": True, "b": 1}, {"b": True, "a": 1})] == ["x", "y"]


@pytest.mark.parametrize("spell", [np.str_, Enum("Label", {"ham": "ham", "spam": "spam"}, type=str)])
def test_labels_and_tokens_may_be_any_kind_of_str(spell):
    model = Model(textbook({"bag": {"likelihood": "multinomial", "column": "*"}}, input={"labels": ["ham", "spam"]}))
    model.learn_many([{spell("ham"): np.int64(2)}, {spell("spam"): 2}], [spell("ham"), spell("spam")])
    assert copy.deepcopy(model).predict_proba_one({"ham": 1}) == pytest.approx({"ham": 0.75, "spam": 0.25})


@pytest.mark.parametrize("count", [10**400, np.float32("inf"), -1])
def test_a_count_out_of_range_is_refused(count):
    with pytest.raises(ValueError, match=r"too large|negative"):
        Model(likelihood="multinomial").learn_one({"a": 0.5, "b": count}, "x")


def test_a_feature_may_be_called_id():
    model = Model(likelihood="multinomial")
    model.learn_many([{"id": 2}, {"ego": 2}], "ab")
    assert model.predict_proba_one({"id": 1}) == pytest.approx({"a": 0.75, "b": 0.25})


def test_mail_and_explanations():
    model = Model("spam")
    model.learn_many(["Subject: lunch\n\nsee you at noon", b"Subject: prize\n\nfree cash"], ["ham", "spam"])
    steps = model.explain("free lunch")
    assert [step["token"] for step in steps if step["field"] == "body"] == ["free"]
    assert steps[-1]["posterior"] == model.predict_proba_one("free lunch")


@pytest.mark.parametrize("name", ["", "*", "(label)", "(id)", "\ud800", None])
def test_any_key_names_a_feature(name):
    model = Model()
    for value, label in [("x", "a"), ("y", "b")] * 2:
        model.learn_one({name: value, "other": "same"}, label)
    assert [model.predict_one({name: value}) for value in "xy"] == ["a", "b"]


def test_a_record_with_too_many_features_spoils_nothing():
    model = Model()
    with pytest.raises(RecordError, match="from 1 to 1000"):
        model.learn_one({f"f{number}": 1.0 for number in range(1001)}, "a")
    model.learn_many([{"x": "p"}, {"x": "q"}], "ab")
    assert model.predict_one({"x": "q"}) == "b"


def test_with_no_config_labels_that_differ_in_case_stay_apart_as_in_river():
    model = Model()
    for value, label in [("p", "A"), ("q", "a")] * 2:
        model.learn_one({"x": value}, label)
    assert [model.predict_one({"x": value}) for value in "pq"] == ["A", "a"]
