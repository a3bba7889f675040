"""Accuracy and speed of the language kinds, beside NLTK's TnT, jieba and symspellpy.

bayestream is timed from JSON bytes to published bytes, and each peer from Python strings to Python strings.
Each is timed on text that is new to it, and then on the same text again, which favours any that caches its answers.
"""

import csv
import gc
import logging
import statistics
import time
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import msgspec

import data
from bayestream.engine import Engine
from bayestream.files.configs import load_config
from bayestream.files.reader import FileReader
from bayestream.files.sources import Options
from bayestream.formats.encoder import ProducerRecord
from bayestream.models.kind import Mode, Role
from bayestream.offline.evaluation import batches
from bayestream.records.messages import Messages

WARM_UP, REPEATS = 200, 5
Record = dict[str, Any]


class Result(NamedTuple):
    predictions: list[Any]
    seconds: float
    seconds_again: float


def read(model: str, *names: str) -> list[ProducerRecord]:
    return list(FileReader(load_config(model), Options(learn_only=True), print).read(list(map(data.path, names))))


def records_of(messages: Iterable[ProducerRecord]) -> list[Record]:
    return [msgspec.json.decode(message.value) for message in messages]


def timed(predict: Callable[[list[Any]], list[Any]], warm_up: list[Any], test: list[Any]) -> Result:
    predict(warm_up)
    # Otherwise one contestant pays for the collector's walk over another's model.
    gc.collect()
    gc.freeze()
    rounds = []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        predictions = predict(test)
        rounds.append(time.perf_counter() - started)
    return Result(predictions, rounds[0], statistics.median(rounds[1:]))


def ours(model: str, training: list[ProducerRecord], test: list[Record]) -> Result:
    engine = Engine(load_config(model), Role())
    for batch in batches(enumerate(training)):
        list(engine.process(batch, Mode(answer=False)))

    def publish(questions: list[Messages]) -> list[bytes]:
        outcomes = (outcome for batch in questions for outcome in engine.process(batch, Mode(learn=False)))
        return [value for outcome in outcomes for value in outcome.predictions]

    result = timed(publish, unlabelled(records_of(training[-WARM_UP:])), unlabelled(test))
    return result._replace(predictions=[msgspec.json.decode(value)["prediction"] for value in result.predictions])


def theirs(predict: Callable[[Record], Any], training: list[ProducerRecord], test: list[Record]) -> Result:
    return timed(lambda records: list(map(predict, records)), records_of(training[-WARM_UP:]), test)


def unlabelled(records: list[Record]) -> list[Messages]:
    return list(batches(enumerate(ProducerRecord(msgspec.json.encode(record | {"label": None})) for record in records)))


def report(results: dict[str, Result], measure: str, score: Callable[[list[Any]], float], size: int, unit: str) -> None:
    peer = list(results.values())[-1]
    for name, own in results.items():
        new = f"{size / own.seconds:11,.0f} {unit + '/s':12} {peer.seconds / own.seconds:5.1f} x"
        again = f"{size / own.seconds_again:11,.0f} {peer.seconds_again / own.seconds_again:5.1f} x"
        print(f"{name:11} {measure:8} {score(own.predictions):.4f}   new text {new}   again {again}", flush=True)


def share_right(predictions: Iterable[Any], truths: Iterable[Any]) -> float:
    return statistics.mean(said == truth for said, truth in zip(predictions, truths, strict=True))


def tagging() -> None:
    from nltk.tag.tnt import TnT

    training, test = read("tagger", "ewt-train.conllu.xz"), records_of(read("tagger", "ewt-dev.conllu.xz"))
    peer = TnT()
    peer.train([list(zip(record["words"], record["label"], strict=True)) for record in records_of(training)])
    results = {
        "tagger": ours("tagger", training, test),
        "NLTK TnT": theirs(lambda record: [tag for _, tag in peer.tag(record["words"])], training, test),
    }
    truths = [tag for record in test for tag in record["label"]]
    report(
        results, "accuracy", lambda said: share_right((t for own in said for t in own), truths), len(truths), "words"
    )


def spans(sentences: Iterable[list[str]]) -> set[tuple[int, int]]:
    return set(pairwise(accumulate((len(word) for words in sentences for word in words), initial=0)))


def segmenting() -> None:
    import jieba

    jieba.setLogLevel(logging.WARNING)
    training, test = read("segmenter", "peoples-daily.txt.xz"), records_of(read("segmenter", "pku-gold.txt"))
    results = {
        "segmenter": ours("segmenter", training, test),
        "jieba": theirs(lambda record: jieba.lcut(record["text"]), training, test),
    }
    truths = spans(record["label"] or [record["text"]] for record in test)

    def f1(sentences: list[list[str]]) -> float:
        proposed = spans(sentences)
        return 2 * len(proposed & truths) / (len(proposed) + len(truths))

    report(results, "F1", f1, sum(len(record["text"]) for record in test), "characters")


def spelling() -> None:
    from symspellpy import SymSpell, Verbosity

    training = read("speller", "word-counts.csv", "typos-train.csv")
    peer, test = SymSpell(max_dictionary_edit_distance=2), records_of(read("speller", "typos-dev.csv"))
    with data.path("word-counts.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            peer.create_dictionary_entry(row["word"], int(row["count"]))
    results = {
        "speller": ours("speller", training, test),
        "symspellpy": theirs(
            lambda r: peer.lookup(r["word"], Verbosity.TOP, include_unknown=True)[0].term, training, test
        ),
    }
    report(results, "accuracy", lambda said: share_right(said, (r["label"] for r in test)), len(test), "words")


if __name__ == "__main__":
    tagging()
    segmenting()
    spelling()
