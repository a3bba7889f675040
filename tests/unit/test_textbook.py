"""With train = "always" and weights = "fixed", posteriors are scikit-learn's."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from river import naive_bayes as river_bayes
from sklearn import naive_bayes
from sklearn.feature_extraction.text import CountVectorizer

from support.configs import textbook
from support.offline import Stream

alphas = st.sampled_from([0.01, 0.5, 1.0, 3.0])


@st.composite
def tables(draw, elements, rows=(6, 25)):
    size = draw(st.integers(*rows))
    X = draw(arrays(np.int64, (size, draw(st.integers(2, 6))), elements=elements, fill=st.nothing()))
    y = draw(arrays(np.int64, size, elements=st.integers(0, 3), fill=st.nothing()))
    assume(len(set(y)) > 1)
    return X, y


def posteriors(config, records, y):
    stream = Stream(config)
    stream.feed([record | {"label": int(label)} for record, label in zip(records, y, strict=True)])
    return [[own["posterior"][str(label)] for label in sorted(set(y))] for own in stream.feed(records, learn=False)]


def as_bags(X):
    return [{"bag": {f"t{at}": int(count) for at, count in enumerate(row)}} for row in X]


def as_columns(X):
    return [{f"c{at}": value for at, value in enumerate(row)} for row in X.tolist()]


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("likelihood", "reference", "settings"),
    [
        ("multinomial", naive_bayes.MultinomialNB, {}),
        ("complement", naive_bayes.ComplementNB, {}),
        ("bernoulli", naive_bayes.BernoulliNB, {}),
        ("bernoulli", naive_bayes.BernoulliNB, {"binarize": 1.5}),
    ],
)
@given(tables(st.integers(0, 4)), alphas)
def test_bags(likelihood, reference, settings, table, alpha):
    X, y = table
    # A token that was never counted is not in the vocabulary.
    X = X[:, (settings.get("binarize", 0) < X).any(axis=0)]
    assume(X.size)
    config = textbook({"bag": {"likelihood": likelihood, "alpha": alpha, **settings}})
    assert_same(posteriors(config, as_bags(X), y), reference(alpha=alpha, **settings).fit(X, y).predict_proba(X))


@given(tables(st.integers(0, 3)), alphas)
def test_categorical(table, alpha):
    X, y = table
    X = np.transpose([np.unique(column, return_inverse=True)[1] for column in X.T])
    config = textbook({f"c{at}": {"likelihood": "categorical", "alpha": alpha} for at in range(X.shape[1])})
    assert_same(posteriors(config, as_columns(X), y), naive_bayes.CategoricalNB(alpha=alpha).fit(X, y).predict_proba(X))


@given(st.integers(0, 10_000))
def test_gaussian(seed):
    chance = np.random.default_rng(seed)
    y = chance.permutation(np.arange(30) % 3)
    X = chance.normal(y[:, None], [1, 20, 0.3], (30, 3))
    config = textbook({f"c{at}": {"likelihood": "gaussian"} for at in range(3)})
    assert_same(
        posteriors(config, as_columns(X), y), naive_bayes.GaussianNB(var_smoothing=0).fit(X, y).predict_proba(X)
    )


def test_a_mix_counts_the_prior_once():
    chance = np.random.default_rng(0)
    y = chance.choice(3, 60, p=[0.6, 0.3, 0.1])
    counts, numbers, colours = (
        chance.poisson(1 + y[:, None], (60, 4)),
        chance.normal(y[:, None]),
        chance.integers(0, 3, (60, 1)),
    )
    fields = {"bag": {"likelihood": "multinomial"}, "x": {"likelihood": "gaussian"}, "c": {"likelihood": "categorical"}}
    records = [bag | {"x": x[0], "c": int(c[0])} for bag, x, c in zip(as_bags(counts), numbers, colours, strict=True)]
    parts = (
        (naive_bayes.MultinomialNB(), counts),
        (naive_bayes.GaussianNB(var_smoothing=0), numbers),
        (naive_bayes.CategoricalNB(), colours),
    )
    joint = np.exp(
        sum(model.fit(X, y).predict_joint_log_proba(X) for model, X in parts) - 2 * np.log(np.bincount(y) / 60)
    )
    assert_same(posteriors(textbook(fields), records, y), joint / joint.sum(axis=1, keepdims=True))


@given(st.lists(st.text("abÉé c1_,.-\n", min_size=3, max_size=30), min_size=4, max_size=10), st.integers(1, 3))
def test_text_is_split_as_scikit_learn_splits_it(texts, ngrams):
    texts, y = [f"{text} aa" for text in texts], np.arange(len(texts)) % 2
    X = CountVectorizer(ngram_range=(1, ngrams), stop_words=["ab"]).fit_transform(texts)
    config = textbook({"text": {"likelihood": "multinomial", "ngrams": ngrams, "min_length": 2, "stop_words": ["ab"]}})
    assert_same(
        posteriors(config, [{"text": text} for text in texts], y),
        naive_bayes.MultinomialNB().fit(X, y).predict_proba(X),
    )


@given(tables(st.integers(1, 4)))
def test_multinomial_equals_river_at_every_step(table):
    X, y = table
    theirs, records = river_bayes.MultinomialNB(), as_bags(X)
    ours = Stream(textbook({"bag": {"likelihood": "multinomial"}})).feed(
        [r | {"label": int(c)} for r, c in zip(records, y, strict=True)]
    )
    for step, (record, label, own) in enumerate(zip(records, y, ours, strict=True)):
        expected = theirs.predict_proba_one(record["bag"]) if len(set(y[:step])) > 1 else {}
        assert own["posterior"] == pytest.approx(expected, abs=1e-9)
        theirs.learn_one(record["bag"], str(label))


@pytest.mark.parametrize(
    ("prior", "share"), [("learned", 3 / 4), ("smoothed", 4 / 6), ("uniform", 1 / 2), ({"a": 0.1, "b": 0.9}, 0.1)]
)
def test_priors(prior, share):
    stream = Stream(textbook({"x": {"likelihood": "categorical"}}, learning={"prior": prior}))
    stream.feed([{"x": 1, "label": label} for label in "aaab"])
    assert stream.posterior({"x": None})["a"] == pytest.approx(share)


def test_given_sees_what_naive_bayes_cannot():
    """Neither of two coins says whether they match."""
    records = [{"x": x, "y": y, "label": "same" if x == y else "other"} for x in "ht" for y in "ht"] * 50
    stream = Stream(textbook({"x": {"likelihood": "categorical"}, "y": {"likelihood": "categorical", "given": ["x"]}}))
    stream.feed(records)
    assert stream.posterior({"x": "h", "y": "h"})["same"] == pytest.approx((50 + 10 * 0.5) / (50 + 10))
    assert stream.posterior({"x": "edge", "y": "h"})["same"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("repeats", "learned", "scored"), [("always", 3, 2), ("once", 1, 1), ("once-when-scoring", 3, 1)]
)
def test_repeated_words(repeats, learned, scored):
    stream = Stream(textbook({"text": {"likelihood": "multinomial", "repeats": repeats}}))
    stream.feed([{"text": "x x x", "label": "a"}, {"text": "y y y", "label": "b"}])
    posterior = stream.posterior({"text": "x x"})
    assert stream.tables()["counts:text:a"] == {"x": learned}
    assert posterior["a"] / posterior["b"] == pytest.approx((learned + 1) ** scored)


def test_tfidf_weighs_by_the_documents_so_far():
    stream = Stream(textbook({"text": {"likelihood": "multinomial", "tfidf": True}}))
    stream.feed([{"text": "x z", "label": "a"}, {"text": "y z", "label": "b"}])
    posterior = stream.posterior({"text": "x z"})
    assert posterior["a"] / posterior["b"] == pytest.approx(2 ** (1 + np.log(3 / 2)))


def test_bins_cells_and_parts_of_dates():
    fields = {
        "age": {"bins": [18, 65]},
        "place": {"column": ["x", "y"], "cell": 0.1},
        "corner": {"column": "street", "contains": "/"},
        **{
            part: {"column": "at", "part": part}
            for part in ("minute", "hour", "time", "weekday", "day", "month", "year", "date")
        },
    }
    stream = Stream(textbook({name: own | {"likelihood": "categorical"} for name, own in fields.items()}))
    stream.feed([{"age": 18, "x": -0.01, "y": "0.3", "street": "A / B", "at": "1969-03-15 07:05:00", "label": "a"}])
    assert {name.split(":")[1]: next(iter(cells)) for name, cells in stream.tables("counts:").items()} == {
        **{"age": "18..65", "place": "-0.1|0.3", "corner": "yes", "minute": "5", "hour": "7", "time": "07:05"},
        **{"weekday": "Saturday", "day": "15", "month": "3", "year": "1969", "date": "1969-03-15"},
    }
