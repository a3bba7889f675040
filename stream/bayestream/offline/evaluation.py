"""Measures a model on files, with no servers, by the same engine that the service runs."""

import itertools
import random
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from msgspec.structs import replace

from bayestream.config import Config
from bayestream.config.names import folded
from bayestream.engine import SLICE_BYTES, SLICE_RECORDS, Engine, Outcome
from bayestream.errors import ConfigError
from bayestream.files.mixing import minds_order, mixed
from bayestream.files.spool import Spool
from bayestream.formats.decoder import Decoder
from bayestream.formats.encoder import ProducerRecord
from bayestream.models.classifier.kind import Classifier
from bayestream.models.classifier.reports import position_of
from bayestream.models.kind import Mode, Role
from bayestream.models.metrics import answer_mix, baseline, per_class, quality, warnings_for
from bayestream.models.scorecard import Judged, Scorecard
from bayestream.offline.alarms import roc_auc, threshold_for
from bayestream.records.messages import Messages
from bayestream.tables.labels import Labels

CALIBRATION_BINS = 15
# Is shown each scored outcome, with the messages that its indexes refer to.
Observer = Callable[[Outcome, Messages], None]


class Evaluation:
    def __init__(self, config: Config, observer: Observer | None, on_progress: Callable[[int], None]) -> None:
        if config.learning.half_life and not config.input.time:
            raise ConfigError("files have no Kafka timestamps, so a half-life needs input.time here.")
        self.config, self.observer, self.on_progress = config, observer, on_progress
        self.engine = self._new_engine()
        self.sums, self.answers, self.missing = Counter[str](), Counter[str](), Counter[str]()
        self.reasons = Counter[str]()
        # Columns that hold across the engines of several folds.
        self.labels = Labels()
        self._judged: list[Judged] = []
        self._is_scoring = False

    def predict_then_learn(self, messages: Iterable[ProducerRecord], label_delay: int = 0) -> None:
        """Each label is learned once `label_delay` more records have been scored."""
        if label_delay and not self.config.has_ledger:
            raise ConfigError("--label-delay needs a classifier, with labels.window_records above 0.")
        self._score(delayed(messages, label_delay) if label_delay else batches(enumerate(messages)), learn=True)

    def hold_out(self, training: Iterable[ProducerRecord], test: Iterable[ProducerRecord]) -> None:
        self._learn(training)
        self._score(batches(enumerate(test)), learn=False)

    def split(self, messages: Sequence[ProducerRecord], folds: Sequence[int], tested: Iterable[int]) -> None:
        """For each tested fold, learns the others and scores that one."""
        for fold in tested:
            self.engine = self._new_engine()
            self._learn(message for at, message in enumerate(messages) if folds[at] != fold)
            self._score(batches((at, message) for at, message in enumerate(messages) if folds[at] == fold), learn=False)

    @property
    def judged(self) -> Judged:
        nothing = Judged(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0))
        return Judged(*map(np.concatenate, zip(nothing, *self._judged, strict=True)))

    def report(self) -> dict[str, Any]:
        sums, judged = self.sums, self.judged
        report: dict[str, Any] = {key: int(sums[key]) for key in ("records", "rejected")}
        report |= {key: int(sums[key]) for key in ("learned", "repeats", "pruned") if sums[key]}
        report |= quality(sums, len(self.engine.kind.labels))
        if len(judged.truths):
            confusion = self._confusion(judged)
            report |= baseline(confusion)
            if len(classes := np.unique(judged.truths)) == 2 == len(self.labels):
                report["roc_auc"] = roc_auc(judged, int(classes[1]))
            bins = calibration(judged)
            report["calibration_error"] = float(
                sum(size * abs(said - right) for size, said, right in bins) / max(sum(size for size, _, _ in bins), 1)
            )
            report |= {"per_class": per_class(confusion), "confusion": confusion}
        if self.answers:
            report |= answer_mix(self.answers)
        if self.config.fields and sums["records"]:
            report["missing_rates"] = {name: self.missing[name] / sums["records"] for name in self.config.fields}
        if warnings := warnings_for(self.config, sums):
            report["warnings"] = warnings
        if self.reasons:
            report["reject_reasons"] = dict(self.reasons.most_common(5))
        return report

    def thresholds(self, false_alarms: float) -> dict[str, dict[str, Any]]:
        judged = self.judged
        if not len(np.unique(judged.truths)) == 2 == len(self.labels):
            raise ConfigError("--false-alarms needs a model of two classes, and labelled records of both.")
        return {name: threshold_for(judged, column, false_alarms) for name, column in self.labels.columns.items()}

    def _new_engine(self) -> Engine:
        return Engine(self.config, Role(watcher=self._watch))

    def _learn(self, messages: Iterable[ProducerRecord]) -> None:
        self._is_scoring = False
        totals = self._run(
            batches(enumerate(mixed(self.config, messages) if minds_order(self.config) else messages)),
            Mode(answer=False),
            None,
        )
        self.sums.update(
            learned=int(totals.get("records", 0)), **{key: int(totals.get(key, 0)) for key in ("rejected", "pruned")}
        )

    def _score(self, messages: Iterable[Messages], learn: bool) -> None:
        self._is_scoring = True
        totals = self._run(messages, Mode(learn=learn, answer=self.observer is not None), self.observer)
        self.sums.update(totals)
        self.answers.update(self.engine.kind.scorecard.answers.totals)
        self.missing.update(self.engine.kind.scorecard.missing.totals)

    def _run(self, messages: Iterable[Messages], mode: Mode, observer: Observer | None) -> dict[str, Any]:
        scorecard = self.engine.kind.scorecard
        for tally in (scorecard.metrics, scorecard.answers, scorecard.missing):
            tally.totals.clear()
        with closing(Spool()) as spool:
            for batch in messages:
                for outcome in self.engine.process(batch, mode):
                    self.reasons.update(own.reason for own in outcome.rejects.values() if len(self.reasons) < 1000)
                    if observer:
                        observer(outcome, batch)
                if mode.learn and self.engine.format.is_mail and self.config.has_ledger:
                    for record in zip(batch.values, batch.headers, strict=True):
                        spool.append(record)
                    self._learn_reports(spool)
                self.on_progress(len(batch.values) // (2 if batch.first_offsets else 1))
        return scorecard.metrics.totals

    def _learn_reports(self, spool: Spool) -> None:
        """The spool stands in for Kafka."""
        classifier = self.engine.kind
        assert isinstance(classifier, Classifier) and classifier.ledger
        reports, classifier.reports = classifier.reports, []
        for report in reports:
            if (position := position_of(classifier.ledger, report.id, report.identity)) >= 0:
                offset = classifier.ledger.source(position)[1]
                value, headers = spool[offset]
                deque(self.engine.relabel(Messages([value], [headers], [offset]), [report.label], [position], [""]), 0)

    def _watch(self, judged: Judged, scorecard: Scorecard) -> None:
        if not self._is_scoring:
            return
        columns = np.array([*map(self.labels.column, scorecard.labels.names), -1], np.int16)
        self._judged.append(judged._replace(truths=columns[judged.truths], predicted=columns[judged.predicted]))

    def _confusion(self, judged: Judged) -> dict[str, dict[str, int]]:
        """True label -> predicted label -> records. A missing one is spelled as the empty string."""
        names, confusion = [*self.labels.names, ""], dict[str, dict[str, int]]()
        pairs, counts = np.unique((judged.truths + 1) << 16 | (judged.predicted + 1), return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            confusion.setdefault(names[(pair >> 16) - 1], {})[names[(pair & 0xFFFF) - 1]] = count
        return confusion


def batches(numbered: Iterable[tuple[int, ProducerRecord]]) -> Iterator[Messages]:
    offsets: list[int] = []
    batch, size = Messages([], [], offsets), 0
    for offset, message in numbered:
        batch.values.append(message.value)
        batch.headers.append(message.headers)
        offsets.append(offset)
        size += len(message.value)
        if len(offsets) >= SLICE_RECORDS or size >= 4 * SLICE_BYTES:
            yield batch
            offsets = []
            batch, size = Messages([], [], offsets), 0
    if offsets:
        yield batch


def delayed(messages: Iterable[ProducerRecord], delay: int) -> Iterator[Messages]:
    """Each record, and `delay` records later the same again, for its label."""

    def twice() -> Iterator[tuple[int, ProducerRecord]]:
        offsets, waiting = itertools.count(), deque[tuple[int, ProducerRecord]]()
        for message in messages:
            waiting.append((next(offsets), message))
            yield waiting[-1]
            if len(waiting) > delay:
                next(offsets)
                yield waiting.popleft()

    start = 0
    for batch in batches(twice()):
        yield Messages(
            batch.values, batch.headers, range(start, start := start + len(batch.values)), first_offsets=batch.offsets
        )


def stratified_folds(config: Config, messages: Sequence[ProducerRecord], count: int, seed: int | None) -> list[int]:
    """Cuts each class into equal stretches: in file order, or shuffled if there is a seed."""
    if count > len(messages):
        raise ConfigError(f"{count} folds need at least {count} records.")
    decode, members = Decoder(config), dict[str, list[int]]()
    for batch in batches(enumerate(messages)):
        records = decode(batch)
        labels = records.labels() if config.kind == "classifier" else [""] * records.size
        for offset, label in zip(batch.offsets, labels, strict=True):
            members.setdefault(folded(label), []).append(offset)
    folds, shuffler = [0] * len(messages), random.Random(seed)
    for offsets in members.values():
        if seed is not None:
            shuffler.shuffle(offsets)
        for rank, offset in enumerate(offsets):
            folds[offset] = rank * count // len(offsets)
    return folds


def random_holdout(size: int, fraction: float, seed: int | None) -> list[int]:
    """Fold 1 is held out."""
    held = set(random.Random(seed or 0).sample(range(size), round(size * fraction)))
    return [int(offset in held) for offset in range(size)]


def calibration(judged: Judged) -> list[tuple[int, float, float]]:
    """Size, mean top probability and accuracy, for bins of equal size."""
    made = np.flatnonzero(judged.predicted >= 0)
    bins = np.array_split(made[np.argsort(judged.confidence[made], kind="stable")], CALIBRATION_BINS)
    is_right = judged.truths == judged.predicted
    return [(len(own), float(judged.confidence[own].mean()), float(is_right[own].mean())) for own in bins if len(own)]


def without_field(config: Config, name: str) -> Config:
    """The fields that were given it no longer are."""
    others = ((other, field) for other, field in config.fields.items() if other != name)
    return replace(
        config,
        fields={other: replace(field, given=[own for own in field.given if own != name]) for other, field in others},
    )
