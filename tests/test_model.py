import doctest
import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets, evaluate, feature_extraction, metrics, preprocessing
from sklearn.datasets import load_wine
from sklearn.naive_bayes import GaussianNB

import bayestream.model
from bayestream import Model
from offline import textbook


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


def test_mail_and_explanations():
    model = Model("spam")
    model.learn_many(["Subject: lunch\n\nsee you at noon", b"Subject: prize\n\nfree cash"], ["ham", "spam"])
    steps = model.explain("free lunch")
    assert [step["token"] for step in steps] == ["", "free"]
    assert steps[-1]["posterior"] == model.predict_proba_one("free lunch")
