"""Every model's figures, read from Redis and Kafka at each scrape."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bayestream.errors import BayestreamError

ModelState = dict[str, Any]
COUNTERS = {
    "records": ("records", "Records accepted."),
    "rejects": ("rejected", "Records and labels rejected."),
    "repeats": ("repeats", "Records seen before."),
    "late_labels": ("late_labels", "Late labels applied."),
    "pruned_cells": ("pruned", "Counts dropped to keep within limits.cells."),
    "drift_alarms": ("drift_alarms", "Times that the predictions got markedly worse."),
}
GAUGES: dict[str, tuple[Callable[[ModelState], float | None], str]] = {
    "accuracy_ratio": (lambda state: state["metrics"]["accuracy"], "Over the labelled records that were answered."),
    "coverage_ratio": (lambda state: state["metrics"]["coverage"], "The share of labelled records that were answered."),
    "unsure_ratio": (lambda state: state["unsure_rate"], "The share of all records with a posterior and no answer."),
    "baseline_accuracy_ratio": (lambda state: state["metrics"]["baseline_accuracy"], "Of always giving the prior."),
    "baseline_log_loss": (lambda state: state["metrics"]["baseline_log_loss"], "Of always giving the prior."),
    "recent_accuracy_ratio": (lambda state: state["metrics"]["recent_accuracy"], "Over about the last 1,000."),
    "log_loss": (lambda state: state["metrics"]["log_loss"], "Over all labelled records."),
    "recent_log_loss": (lambda state: state["metrics"]["recent_log_loss"], "Over about the last 1,000."),
    "checkpoint_age_seconds": (lambda state: state["checkpoint_age"], "Since the model last changed."),
    "model_cells": (lambda state: state["cells"], "Counts held."),
    "workers": (lambda state: len(state["workers"]), "Live workers."),
    "waiting_labels": (lambda state: state["waiting_labels"], "Late labels not yet learned."),
    "batch_duration_seconds": (
        lambda state: max((worker["batch_seconds"] for worker in state["workers"].values()), default=None),
        "The latest batch of the slowest worker.",
    ),
}
# Gauges with a second label: its name, and each of its values with the gauge's.
BREAKDOWNS: dict[str, tuple[str, Callable[[ModelState], dict[str, float | None]], str]] = {
    "precision_ratio": (
        "class",
        lambda state: _each(state["per_class"], "precision"),
        "Of its predictions, those right.",
    ),
    "recall_ratio": ("class", lambda state: _each(state["per_class"], "recall"), "Of its records, those found."),
    "f1_ratio": ("class", lambda state: _each(state["per_class"], "f1"), "The harmonic mean of precision and recall."),
    "predicted_ratio": ("class", lambda state: state["predicted_shares"], "Its share of all answers."),
    "missing_ratio": (
        "field",
        lambda state: _each(state["fields"], "missing_rate"),
        "Of recent records, those without it.",
    ),
}


def _each(figures: dict[str, dict[str, Any]], key: str) -> dict[str, float | None]:
    return {name: own[key] for name, own in figures.items()}


class ModelCollector(Collector):
    def __init__(self, read_states: Callable[[], list[ModelState]]) -> None:
        self.read_states = read_states

    def collect(self) -> Iterator[Metric]:
        try:
            states, is_up = self.read_states(), True
        except BayestreamError:
            states, is_up = [], False
        yield GaugeMetricFamily("bayestream_redis_up", "Whether Redis answered.", is_up)
        for name, (key, text) in COUNTERS.items():
            counter = CounterMetricFamily(f"bayestream_{name}", text, labels=["model"])
            for state in states:
                counter.add_metric([state["name"]], state["metrics"][key])
            yield counter
        for name, (read, text) in GAUGES.items():
            gauge = GaugeMetricFamily(f"bayestream_{name}", text, labels=["model"])
            for state in states:
                if (value := read(state)) is not None:
                    gauge.add_metric([state["name"]], value)
            yield gauge
        for name, (label, read_all, text) in BREAKDOWNS.items():
            gauge = GaugeMetricFamily(f"bayestream_{name}", text, labels=["model", label])
            for state in states:
                for part, value in read_all(state).items():
                    if value is not None:
                        gauge.add_metric([state["name"], part], value)
            yield gauge
        lag = GaugeMetricFamily("bayestream_lag_offsets", "Not yet in Redis.", labels=["model", "stream", "partition"])
        for state in states:
            for partition, offsets in (state["lag"] or {}).items():
                lag.add_metric([state["name"], *partition.split(":")], offsets)
        yield lag
