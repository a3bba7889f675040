"""What bad luck and bad data cost, beside Vowpal Wabbit.

It uses only the manual's `Model` and command line, so it also runs under an earlier release.
"""

import csv
import json
import lzma
import os
import random
import string
import subprocess
import sys
import tarfile
import tomllib
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score
from vowpalwabbit import Workspace

import peers
from bayestream import Model

DATA = Path(os.environ.get("BAYESTREAM_DATA", "data"))
BAYESTREAM = [sys.executable, "-m", "bayestream_workers"]
HISTORY, SHUFFLES = 4000, 5


class Ours:
    name = "bayestream"

    def __init__(self):
        self.model = Model("spam")

    def learn(self, mail, label):
        self.model.learn_one(mail, label)

    def score(self, mail):
        """In log odds, which tell apart probabilities that round to 1."""
        chances = self.model.predict_proba_one(mail)
        return np.log(chances["spam"] + 1e-300) - np.log(chances["ham"] + 1e-300) if len(chances) == 2 else 0.0


class VowpalWabbit:
    name = "Vowpal Wabbit"

    def __init__(self):
        self.model = Workspace("--loss_function logistic -b 22 --quiet")

    def learn(self, mail, label):
        self.model.learn("{} |h {} |b {}".format(1 if label == "spam" else -1, *peers.mail_words(mail)))

    def score(self, mail):
        return self.model.predict("|h {} |b {}".format(*peers.mail_words(mail)))


def spam_figures(kind, history, test, taught=None):
    """Errors, 1-ROCA, and the spam caught at one false alarm in 1,000. `taught` are labels to learn as it goes."""
    model, scores = kind(), []
    for mail, label in history:
        model.learn(mail, label)
    for number, (mail, _) in enumerate(test):
        scores.append(model.score(mail))
        if taught:
            model.learn(mail, taught[number])
    return figures_of(np.array(scores), np.array([label == "spam" for _, label in test]))


def figures_of(scores, is_spam):
    threshold = np.quantile(scores[~is_spam], 0.999, method="higher")
    caught = 100 * (scores[is_spam] >= threshold).mean()
    return np.array([((scores > 0) != is_spam).sum(), 100 - 100 * roc_auc_score(is_spam, scores), caught])


def show(case, figures):
    print(f"  {case:48}", "   ".join(f"{name} {own}" for name, own in figures.items()), flush=True)


def floods(mails):
    print("Errors on the other mails after a burst of spam, without and with further learning")
    chance, history, test = random.Random(0), mails[:HISTORY], mails[HISTORY:]
    dictionary = [row[0] for row in islice(csv.reader((DATA / "word-counts.csv").open()), 1, None)]
    words = {
        "random": lambda: "".join(chance.choices(string.ascii_lowercase, k=chance.randint(4, 9))),
        "dictionary": lambda: chance.choice(dictionary),
    }
    for name, size in (("random", 0), ("random", 500), ("random", 5000), ("dictionary", 500), ("dictionary", 5000)):
        texts = (" ".join(words[name]() for _ in range(220)) for _ in range(size))
        flooded = history + [(f"Subject: {text[:30]}\n\n{text}".encode(), "spam") for text in texts]
        labels = None, [label for _, label in test]
        show(
            f"{size} mails of {name} words" if size else "no burst",
            {kind.name: [int(spam_figures(kind, flooded, test, own)[0]) for own in labels] for kind in KINDS},
        )


def orders(mails, folder):
    print("Errors, 1-ROCA in % and spam caught in %, as means over the shuffles")
    results = {}
    for seed in range(SHUFFLES):
        shuffled = random.Random(seed).sample(mails, len(mails))
        history, test = shuffled[:HISTORY], shuffled[HISTORY:]
        for name, own in (
            ("a mixed stream", history),
            ("a stream with ham first", sorted(history, key=lambda mail: mail[1])),
            ("a stream with spam first", sorted(history, key=lambda mail: mail[1], reverse=True)),
        ):
            for kind in KINDS:
                results.setdefault(name, {}).setdefault(kind.name, []).append(spam_figures(kind, own, test))
        for part, own in (("train", history), ("test", test)):
            for number, (mail, label) in enumerate(own):
                (box := folder / f"{seed}" / part / label).mkdir(parents=True, exist_ok=True)
                (box / f"{number:05}.eml").write_bytes(mail)
        for first, second in (("ham", "spam"), ("spam", "ham")):
            paths = (folder / f"{seed}/train" / label for label in (first, second))
            said = predictions(folder, "spam", *paths, "--test", folder / f"{seed}/test", "--label-from-folder")
            scores = np.log([[own["posterior"][label] + 1e-300 for label in ("ham", "spam")] for own in said])
            figures = figures_of(scores[:, 1] - scores[:, 0], np.array([own["label"] == "spam" for own in said]))
            results.setdefault(f"folders with {first} first", {}).setdefault(Ours.name, []).append(figures)
        chance, other = random.Random(seed), {"ham": "spam", "spam": "ham"}
        noisy = [other[label] if chance.random() < 0.05 else label for _, label in shuffled]
        for kind in KINDS:
            figures = spam_figures(kind, [], shuffled, noisy)
            results.setdefault("all mails, 5 % of labels flipped", {}).setdefault(kind.name, []).append(figures)
    for case, own in results.items():
        show(case, {name: np.mean(runs, axis=0).round(3).tolist() for name, runs in own.items()})


def predictions(folder, *arguments):
    subprocess.run(
        [*BAYESTREAM, "evaluate", *arguments, "--predictions", folder / "said"], check=True, capture_output=True
    )
    return list(map(json.loads, (folder / "said").read_text().splitlines()))


def shipped(name):
    return tomllib.loads(subprocess.check_output([*BAYESTREAM, "init", name], text=True))


def table_figures(config, history, test):
    """Accuracy and log loss. With no history, each record of the test is learned once it has been scored."""
    model, chances, right = Model(config), [], []
    for record, label in history:
        model.learn_one(record, label)
    for record, label in test:
        posterior = model.predict_proba_one(record)
        chances.append(posterior.get(label, 1e-3))
        right.append(max(posterior, key=posterior.get, default=None) == label)
        if not history:
            model.learn_one(record, label)
    return [round(100 * float(np.mean(right)), 1), round(-float(np.log(np.maximum(chances, 1e-15)).mean()), 3)]


def peer_figures(numbers, categories, history, test):
    classes = sorted({label for _, label in history + test})
    model = Workspace(f"--oaa {len(classes)} --probabilities --loss_function logistic -b 22 --quiet")

    def line(record):
        named = (f"{name}={record[name]}".replace(" ", "_").replace(":", "_") for name in categories)
        return " ".join(["|", *named, *(f"{name}:{record[name]}" for name in numbers)])

    chances, right = [], []
    for record, label in history:
        model.learn(f"{classes.index(label) + 1} {line(record)}")
    for record, label in test:
        posterior = model.predict(line(record))
        chances.append(posterior[classes.index(label)])
        right.append(classes[np.argmax(posterior)] == label)
        if not history:
            model.learn(f"{classes.index(label) + 1} {line(record)}")
    return [round(100 * float(np.mean(right)), 1), round(-float(np.log(np.maximum(chances, 1e-15)).mean()), 3)]


def tables():
    print("Accuracy in % and log loss")
    chance = random.Random(0)
    flowers = [(row, row.pop("species")) for row in csv.DictReader((DATA / "iris.csv").open())]
    chance.shuffle(flowers)
    points = [({name: chance.gauss(1.8 * own, 1) for name in "abcd"}, own) for own in chance.choices((0, 1), k=6000)]
    numbers = {"name": "numbers", "fields": {name: {"likelihood": "gaussian"} for name in "abcd"}}
    for name, config, history, test, odd in (
        ("iris", "iris", flowers, flowers, {"petal_width": 1.7e9}),
        ("3,000 rows of numbers", numbers, points[:3000], points[3000:], dict.fromkeys("abcd", 9999)),
    ):
        # In the second class, which overlaps the others.
        at = next(at for at in range(75, 150) if history[at][1] == sorted({label for _, label in history})[1])
        spoilt = [*history[:at], (history[at][0] | odd, history[at][1]), *history[at + 1 :]]
        for case, own in ((name, history), (f"{name} with an outlier", spoilt)):
            peer = peer_figures([*own[0][0]], [], own, test)
            show(case, {Ours.name: table_figures(config, own, test), VowpalWabbit.name: peer})

    with lzma.open(DATA / "sf-crime.csv.xz", "rt") as file:
        reports = [(row, row.pop("Category")) for row in islice(csv.DictReader(file), 40_000)]
    crime, columns = shipped("crime"), ["PdDistrict", "Address", "DayOfWeek"]
    placed = crime | {"fields": crime["fields"] | {name: {"likelihood": "gaussian"} for name in "XY"}}
    for case, config, own in (("40,000 reports", crime, []), ("with Gaussian X and Y", placed, ["X", "Y"])):
        peer = peer_figures(own, columns, [], reports)
        show(case, {Ours.name: table_figures(config, [], reports), VowpalWabbit.name: peer})
    fading = crime | {"input": crime["input"] | {"time": "Dates"}, "learning": crime["learning"] | {"half_life": "1y"}}
    misdated = [
        *reports[:1000],
        (reports[1000][0] | {"Dates": "2023-01-01 00:00:00"}, reports[1000][1]),
        *reports[1001:],
    ]
    for case, own in (("10,000 reports, with a half-life of a year", reports), ("with one dated 2023", misdated)):
        show(case, {Ours.name: table_figures(fading, [], own[:10_000])})


KINDS = Ours, VowpalWabbit

if __name__ == "__main__":
    with tarfile.open(DATA / "spamassassin.tar.xz") as archive:
        found = {Path(own.name): archive.extractfile(own).read() for own in archive if own.isfile()}
    in_order = [(found[path], path.parent.name) for path in sorted(found, key=lambda path: path.name)]
    floods(in_order)
    with TemporaryDirectory() as scratch:
        orders(in_order, Path(scratch))
    tables()
