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
    "drift_alarms": ("drift_alarms", "Times that the predictions got markedly worse."),
}
GAUGES: dict[str, tuple[Callable[[ModelState], float | None], str]] = {
    "accuracy_ratio": (lambda state: state["metrics"]["accuracy"], "Over all labelled records."),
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
        lag = GaugeMetricFamily("bayestream_lag_offsets", "Not yet in Redis.", labels=["model", "stream", "partition"])
        for state in states:
            for partition, offsets in (state["lag"] or {}).items():
                lag.add_metric([state["name"], *partition.split(":")], offsets)
        yield lag
