"""The worked examples of docs/examples.md, and the accuracy of the shipped configs on public data."""

import csv
import json
import tarfile
import tomllib
from pathlib import Path

import pytest
from PIL import Image
from sklearn.datasets import load_iris

from offline import Stream
from service import bayestream

EXAMPLES = Path(__file__).parents[1] / "examples"


def evaluate(*arguments):
    return json.loads(bayestream("evaluate", *arguments, "--json").stdout)


def example(name):
    stream = Stream(tomllib.loads((EXAMPLES / f"{name}.toml").read_text()))
    if (EXAMPLES / f"{name}.csv").exists():
        stream.feed(csv.DictReader((EXAMPLES / f"{name}.csv").read_text().splitlines()))
    return stream


def test_sports():
    stream = example("sports")
    counts = stream.tables()["counts:text:sports"]
    assert (counts["game"] + 1, sum(counts.values()) + 14) == (3, 25)
    likelihoods = {"sports": 3 * 2 * 1 * 3 / 25**4, "not sports": 2 * 1 * 2 * 1 / 23**4}
    joints = [0.6 * likelihoods["sports"], 0.4 * likelihoods["not sports"]]
    assert joints == pytest.approx([2.76e-5, 0.572e-5], rel=2e-3)
    assert stream.posterior({"text": "A very close game"})["sports"] == pytest.approx(
        joints[0] / sum(joints), abs=1e-12
    )


def test_patients():
    stream = example("patients")
    tables = stream.tables()
    colds = tables["classes"]["cold"]
    joint = colds / 6 * tables["counts:symptom:cold"]["sneezing"] / colds * tables["counts:job:cold"]["builder"] / colds
    assert joint / (3 / 6 * 2 / 6) == pytest.approx(2 / 3)
    assert stream.posterior({"symptom": "sneezing", "job": "builder"})["cold"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "outcome", "hypothesis", "chance"),
    [
        ("bowls", "fruit", "first", 0.6),
        ("monty-hall", "opens-3", "door-2", 2 / 3),
        ("two-children", "yes", "two-boys", 1 / 3),
    ],
)
def test_puzzles(name, outcome, hypothesis, chance):
    assert example(name).posterior({"outcome": outcome})[hypothesis] == pytest.approx(chance)


def test_iris_and_its_pictures(tmp_path):
    iris, path = load_iris(), tmp_path / "iris.csv"
    rows = [
        ",".join(map(str, [*row, iris.target_names[label]])) for row, label in zip(iris.data, iris.target, strict=True)
    ]
    path.write_text("\n".join(["sepal_length,sepal_width,petal_length,petal_width,species", *rows]))
    assert evaluate("iris", path, "--folds", 10, "--plot", tmp_path / "a.png")["accuracy"] == pytest.approx(
        0.953, abs=5e-4
    )
    evaluate(EXAMPLES / "petals.toml", path, "--plot", tmp_path / "b.png")
    (wide, _), (square, _) = (Image.open(tmp_path / name).size for name in ("a.png", "b.png"))
    assert wide > 2 * square


def test_fifty_emails_lists_the_misfiled(data):
    arguments = [EXAMPLES / "set-of-words.toml", data / "fifty-emails.tar.xz", "--label-from-folder", "--folds", 5]
    report = evaluate(*arguments, "--show-errors")
    assert (report["records"], report["rejected"]) == (50, 0)
    assert 0 < len(report["misfiled"]) == report["errors"] <= 4


@pytest.fixture(scope="module")
def crime_csv(data):
    return data / "sf-crime.csv.xz"


def test_one_hot_crime(crime_csv):
    report = evaluate(EXAMPLES / "one-hot-crime.toml", crime_csv, "--holdout", 0.4)
    assert report["log_loss"] == pytest.approx(2.582, abs=0.005)


def test_crime(crime_csv):
    report = evaluate("crime", crime_csv)
    assert (report["log_loss"] <= 2.27, report["calibration_error"] <= 0.02) == (True, True), report


def test_spam(data):
    report = evaluate("spam", data / "spamassassin.tar.xz", "--label-from-folder")
    assert report["errors"] <= 60
    assert 1 - report["roc_auc"] <= 0.0007
    assert max(report["log_loss"] / 0.04, report["calibration_error"] / 0.02) <= 1


def test_news(data, tmp_path):
    with tarfile.open(data / "20news.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert (
        evaluate("news", tmp_path / "20news/train", "--test", tmp_path / "20news/test", "--label-from-folder")[
            "accuracy"
        ]
        >= 0.86
    )


def test_sentiment(data, tmp_path):
    header, *rows = (data / "takeaway-reviews.csv").read_text().splitlines()
    for name, part in (("train.csv", rows[:9000]), ("test.csv", rows[9000:])):
        (tmp_path / name).write_text("\n".join([header, *part]))
    assert evaluate("sentiment", tmp_path / "train.csv", "--test", tmp_path / "test.csv")["accuracy"] >= 0.9


def test_sentiment_handles_negation():
    stream = Stream("sentiment")
    reviews = {
        "it is good": "positive",
        "it is bad": "negative",
        "this isn't good": "negative",
        "this isn't bad": "positive",
    }
    stream.feed([{"text": text, "label": label} for text, label in reviews.items()] * 20)
    assert stream.posterior({"text": "never very good"})["negative"] > 0.6
