"""What `init --from` drafts, beside river's adaptive random forest and Vowpal Wabbit, on tables of several kinds.

river's own data sets show that the drafting is not fitted to the others.
"""

import csv
import json
import lzma
import subprocess
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from river import datasets, forest
from vowpalwabbit import Workspace

import data
import peers
from bayestream.files.configs import load_config
from bayestream.files.reader import FileReader
from bayestream.files.sources import Options
from bayestream.offline.evaluation import Evaluation
from harness import BAYESTREAM

SYNTHETIC_ROWS = 10_000


def tables():
    """Each as a list of records and their labels."""
    for name in ("banking", "weather", "elec"):
        with lzma.open(data.path(f"{name}.csv.xz"), "rt", newline="") as file:
            rows = [(row, row.pop("label")) for row in csv.DictReader(file)]
        yield name, rows if name == "banking" else [({k: float(v) for k, v in x.items()}, y) for x, y in rows]
    for own in (datasets.Phishing(), datasets.Bananas(), datasets.ImageSegments()):
        yield type(own).__name__, list(own)
    for own in (datasets.synth.Agrawal(classification_function=2, seed=0), datasets.synth.RandomRBFDrift(0, 0)):
        yield type(own).__name__, list(islice(own, SYNTHETIC_ROWS))


def drafted(rows, folder):
    table, config = folder / "table.jsonl", folder / "draft.toml"
    table.write_text("".join(json.dumps(x | {"label": y}) + "\n" for x, y in rows))
    began = time.perf_counter()
    command = [*BAYESTREAM, "init", "--from", table, "--label", "label"]
    config.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    drafting, config = time.perf_counter() - began, load_config(config)
    messages, seconds = list(FileReader(config, Options(), print).read([table])), []
    for _ in range(3):
        began, evaluation = time.perf_counter(), Evaluation(config, None, lambda _: None)
        evaluation.predict_then_learn(messages)
        seconds.append(time.perf_counter() - began)
    report = evaluation.report()
    figures = report["accuracy"] * report["coverage"], report["log_loss"], len(rows) / np.median(seconds)
    return figures, f"{len(config.fields)} fields, drafted in {drafting:.1f} s"


def figures_of(rows, predict_then_learn):
    """As in `evaluate`, a class that has no probability has 1e-15, and no answer at all costs an even guess."""
    began, even = time.perf_counter(), 1 / len({label for _, label in rows})
    said = [(predict_then_learn(record, label), label) for record, label in rows]
    seconds = time.perf_counter() - began
    right = np.mean([max(own, key=own.get, default=None) == label for own, label in said])
    chances = [max(own.get(label, 0), 1e-15) if len(own) > 1 else even for own, label in said]
    return right, -np.log(chances).mean(), len(rows) / seconds


def random_forest(rows):
    model = forest.ARFClassifier(seed=0)

    def step(record, label):
        chances = model.predict_proba_one(record)
        model.learn_one(record, label)
        return chances

    return figures_of(rows, step)


def vowpal_wabbit(rows):
    classes = sorted({label for _, label in rows})
    model = Workspace(f"--oaa {len(classes)} --probabilities --loss_function logistic --ngram 2 -b 24 --quiet")

    def step(record, label):
        words = " ".join(peers.WORDS.findall(record["text"].lower()))
        chances = dict(zip(classes, model.predict(f"| {words}"), strict=True))
        model.learn(f"{classes.index(label) + 1} | {words}")
        return chances

    return figures_of(rows, step)


if __name__ == "__main__":
    print("Accuracy, log loss and records a second")
    with TemporaryDirectory() as scratch:
        for name, rows in tables():
            peer = vowpal_wabbit if "text" in rows[0][0] else random_forest
            (ours, about), theirs = drafted(rows, Path(scratch)), peer(rows)
            for side, own in ((f"{name}, {about}", ours), (f"  {peer.__name__}", theirs)):
                print(f"{side:50} {own[0]:.3f} {own[1]:.3f} {own[2]:9,.0f}", flush=True)
