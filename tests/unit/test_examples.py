"""The worked examples of docs/examples.md."""

import csv
import math
import tomllib

import pytest
from PIL import Image
from sklearn.datasets import load_iris

from support.offline import Stream
from support.service import EXAMPLES, evaluate


def example(name):
    stream = Stream(tomllib.loads((EXAMPLES / f"{name}.toml").read_text()))
    if (EXAMPLES / f"{name}.csv").exists():
        stream.feed(csv.DictReader((EXAMPLES / f"{name}.csv").read_text().splitlines()))
    return stream


def test_sports():
    stream = example("sports")
    counts = stream.tables()["counts:text:sports"]
    assert (counts["game"] + 1, sum(counts.values()) + 14) == (3, 25)
    tables, words = stream.tables(), ["a", "very", "close", "game"]
    vocabulary = {word for name, cells in tables.items() if name != "classes" for word in cells}
    joints = []
    for label in ("sports", "not sports"):
        own, prior = tables[f"counts:text:{label}"], tables["classes"][label] / sum(tables["classes"].values())
        joints.append(
            prior * math.prod((own.get(word, 0) + 1) / (sum(own.values()) + len(vocabulary)) for word in words)
        )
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
