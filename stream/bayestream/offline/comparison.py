"""Judges models on the same records, by their predictions, and weighs the difference against noise."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from bayestream.config import Config
from bayestream.config.names import folded
from bayestream.engine import Outcome, Source
from bayestream.errors import BayestreamError, ConfigError
from bayestream.formats.encoder import ProducerRecord
from bayestream.kernels.jit import Array
from bayestream.models.posteriors import LEAST_PROBABILITY
from bayestream.offline.evaluation import Evaluation
from bayestream.records.messages import Messages

# Neighbouring records are alike, so the noise is judged by the means of this many stretches.
STRETCHES = 30


class Published(msgspec.Struct, gc=False):
    id: str
    model: str
    prediction: str | None
    posterior: dict[str, float]
    label: str | None
    source: Source
    tenant: str | None = None


class Verdict(NamedTuple):
    """What a model said of one labelled record."""

    is_answered: bool
    is_right: bool
    # Of the true class. If that was not among those published, of all such together, and `listed` counts the others.
    chance: float
    listed: int | None


class Verdicts:
    """One model's, by each record's offset and partition."""

    def __init__(self, config: Config) -> None:
        if config.kind not in ("classifier", "hypotheses"):
            raise ConfigError(f"compare takes classifiers and hypotheses, and {config.name} is a {config.kind}.")
        self.config = config
        self.by_source: dict[tuple[int, int], Verdict] = {}
        self.classes: set[str] = set()
        self._decode = msgspec.json.Decoder(Published).decode

    def read(self, predictions: Iterable[bytes], late_labels: Mapping[tuple[str, str], str]) -> None:
        """`late_labels` are by id and tenant. The tenant is empty where a label named none."""
        for value in predictions:
            try:
                said = self._decode(value)
            except ValueError:
                # Output topics may be shared.
                continue
            label = late_labels.get((said.id, said.tenant or ""), late_labels.get((said.id, ""), said.label))
            if label and said.model == self.config.name:
                self.by_source[said.source.offset, said.source.partition] = self._verdict(said, label)

    def read_files(self, messages: Iterable[ProducerRecord], on_progress: Callable[[int], None]) -> None:
        def observe(outcome: Outcome, _: Messages) -> None:
            self.read(outcome.predictions, {})

        whole = replace(self.config, output=replace(self.config.output, top=0, reasons=0))
        Evaluation(whole, observe, on_progress).predict_then_learn(messages)

    def _verdict(self, said: Published, label: str) -> Verdict:
        if label not in said.posterior:
            label = next((name for name in said.posterior if folded(name) == folded(label)), label)
        self.classes.update(said.posterior, [label])
        answer = said.prediction is not None, said.prediction == label
        if label in said.posterior:
            return Verdict(*answer, said.posterior[label], None)
        return Verdict(*answer, 1 - sum(said.posterior.values()), len(said.posterior))


def compare(models: Mapping[str, Verdicts]) -> dict[str, Any]:
    """Each model's figures, and how each differs from the first."""
    first, *others = models.values()
    sources = sorted(set(first.by_source).intersection(*(own.by_source for own in others)))
    if not sources:
        raise BayestreamError("no labelled record has a prediction from all of these models.")
    classes = len(set().union(*(own.classes for own in models.values())))
    columns = {name: _columns([own.by_source[at] for at in sources], classes) for name, own in models.items()}
    (_, first_right, first_losses), report = next(iter(columns.values())), {}
    for name, (answered, right, losses) in columns.items():
        report[name] = {
            "coverage": float(answered.mean()),
            "accuracy": float(right.sum() / answered.sum()) if answered.any() else None,
            "log_loss": float(losses.mean()),
            "log_loss_difference": _difference(losses - first_losses),
            "right_difference": _difference(right - first_right),
        }
    return {"records": len(sources), "models": report}


def _columns(verdicts: list[Verdict], classes: int) -> tuple[Array, Array, Array]:
    """Classes that were not published share the remaining probability evenly."""
    chances = [own.chance / (1 if own.listed is None else max(classes - own.listed, 1)) for own in verdicts]
    answered, right = np.array([own[:2] for own in verdicts], float).T
    return answered, right, -np.log(np.maximum(chances, LEAST_PROBABILITY))


def _difference(each: Array) -> dict[str, Any]:
    """The mean, with its 95 % interval by Student's t."""
    from scipy.special import stdtrit

    mean, count = float(each.mean()), min(STRETCHES, len(each))
    if count < 2:
        return {"mean": mean, "low": None, "high": None, "is_significant": False}
    spread = np.std([stretch.mean() for stretch in np.array_split(each, count)], ddof=1)
    half = float(stdtrit(count - 1, 0.975) * spread / math.sqrt(count))
    return {"mean": mean, "low": mean - half, "high": mean + half, "is_significant": abs(mean) > max(half, 1e-9)}
