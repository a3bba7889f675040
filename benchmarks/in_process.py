"""`evaluate`, `Model` and each likelihood, with no servers, beside river and scikit-learn."""

import random
import time
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, run
from tempfile import TemporaryDirectory

import msgspec
import pandas as pd
from river import feature_extraction, naive_bayes
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import MultinomialNB

import data
from bayestream import Model
from bayestream.files.configs import load_config
from bayestream.formats.encoder import ProducerRecord
from bayestream.offline.evaluation import Evaluation
from harness import BAYESTREAM

RIVER = {
    "multinomial": naive_bayes.MultinomialNB,
    "complement": naive_bayes.ComplementNB,
    "bernoulli": naive_bayes.BernoulliNB,
}
SINGLE = ("categorical", "gaussian")
TEXTBOOK = {"name": "timed", "learning": {"train": "always", "weights": "fixed"}}


def seconds(action, repeats=2):
    """The best of a few, which leaves out loading the kernels."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def evaluate(*arguments):
    return seconds(lambda: run([*BAYESTREAM, "evaluate", *arguments], check=True, stdout=DEVNULL))


def formats(folder):
    print(f"--help: {seconds(lambda: run([*BAYESTREAM, 'send', '--help'], stdout=DEVNULL), 3):.2f} s")
    print(f"evaluate on 150 rows: {evaluate('iris', data.path('iris.csv')):.2f} s")
    for path, (model, records) in data.in_each_format(folder).items():
        label = ["--label", "spam"] * (model == "spam")
        print(f"evaluate {path.name}: {records / evaluate(model, path, *label):,.0f} a second")


def one_record(make, pairs):
    """Microseconds to predict and then learn, from an empty model."""

    def progress():
        model = make()
        for x, y in pairs:
            model.predict_proba_one(x)
            model.learn_one(x, y)

    return seconds(progress) / len(pairs) * 1e6


def one_at_a_time(name, ours, theirs, pairs):
    own, other = one_record(ours, pairs), one_record(theirs, pairs)
    print(f"Model one at a time, {name}: {own:.0f} µs, river {other:.0f} µs: {other / own:.2f} times its speed")


def models():
    mails = data.mail("spamassassin.tar.xz")
    texts = [mail.value.decode("latin-1").partition("\n\n")[2][:3000] for mail in mails]
    labels = list(map(data.label_of, mails))
    config = TEXTBOOK | {
        "input": {"format": "text"},
        "fields": {"text": {"likelihood": "multinomial", "min_length": 2}},
    }
    pairs = list(zip(texts, labels, strict=True))[:1500]
    one_at_a_time(
        "mail", lambda: Model(config), lambda: feature_extraction.BagOfWords() | naive_bayes.MultinomialNB(), pairs
    )
    words = feature_extraction.BagOfWords()
    bags = [(words.transform_one(text), label) for text, label in pairs]
    for likelihood, theirs in RIVER.items():
        one_at_a_time(f"{likelihood} on bags", partial(Model, likelihood=likelihood), theirs, bags[:400])
    pairs = [
        ({row["PdDistrict"]: 1, row["DayOfWeek"]: 1, row["Dates"][11:13]: 1}, row["Category"])
        for row in data.crime_rows(1500)
    ]
    one_at_a_time("crime", lambda: Model(likelihood="multinomial"), naive_bayes.MultinomialNB, pairs)
    pairs = [(row, row["Category"]) for row in data.crime_rows(1500)]
    print(f"Model one at a time, the shipped crime: {one_record(partial(Model, 'crime'), pairs):.0f} µs")
    warm, history = Model("crime"), data.crime_rows(30_000)[1500:]
    warm.learn_many(history, [row["Category"] for row in history])
    print(f"The same once it knows its classes: {one_record(lambda: warm, pairs):.0f} µs")
    iris = pd.read_csv(data.path("iris.csv")).sample(1500, replace=True, random_state=0)
    pairs = [(row, row.pop("species")) for row in iris.to_dict("records")]
    one_at_a_time("iris with no config", Model, naive_bayes.GaussianNB, pairs)
    one_at_a_time("iris", lambda: Model("iris"), naive_bayes.GaussianNB, pairs)

    def ours():
        model = Model(config)
        model.learn_many(pd.Series(texts), pd.Series(labels))
        model.predict_proba_many(pd.Series(texts))

    def theirs():
        vectoriser = HashingVectorizer(alternate_sign=False, norm=None, n_features=2**18)
        MultinomialNB().partial_fit(vectoriser.transform(texts), labels, ["ham", "spam"]).predict_proba(
            vectoriser.transform(texts)
        )

    print(f"Model by data frame, mail: {seconds(theirs) / seconds(ours):.2f} times scikit-learn's speed")


def growth(likelihood="multinomial", records=20_000, vocabulary=10_000, classes=4):
    """Microseconds a record, for texts of 30 words."""
    chance = random.Random(0)
    words = [f"w{number}" for number in range(vocabulary)]
    rows = ({"text": " ".join(chance.choices(words, k=30)), "label": chance.randrange(classes)} for _ in range(records))
    return each(TEXTBOOK | {"fields": {"text": {"likelihood": likelihood}}}, rows)


def each(model, rows):
    """Microseconds to score and learn a record."""
    config, messages = load_config(model), [ProducerRecord(msgspec.json.encode(row)) for row in rows]
    return seconds(lambda: Evaluation(config, None, lambda _: None).predict_then_learn(messages)) / len(messages) * 1e6


def single_values(records=200_000):
    chance = random.Random(0)
    rows = [{"value": str(chance.randrange(1000)), "label": chance.choice("abcd")} for _ in range(records)]
    times = {name: each(TEXTBOOK | {"fields": {"value": {"likelihood": name}}}, rows) for name in SINGLE}
    draws = [{"trial": f"t{chance.randrange(1000)}", "ball": chance.choice(["red", "green"])} for _ in range(records)]
    times["the urn"] = each("urn", draws)
    print("µs a value:", ", ".join(f"{name} {took:.1f}" for name, took in times.items()))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        formats(Path(scratch))
    models()
    single_values()
    print(
        "µs a text:",
        ", ".join(f"{name} {growth(name):.1f}" for name in ("multinomial", "complement", "bernoulli", "ngram")),
    )
    tenfold = {"records": 200_000, "vocabulary": 100_000, "classes": 40}
    print(
        "multinomial with ten times the",
        ", ".join(f"{name} {growth(**{name: size}):.1f}" for name, size in tenfold.items()),
    )
