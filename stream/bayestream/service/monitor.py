"""Reads a model's state from Redis and Kafka, for `state`, the dashboard and Prometheus."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from bayestream.config import Config
from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError
from bayestream.models.metrics import answer_mix, baseline, per_class, quality, warnings_for, wilson_interval
from bayestream.service.broker import Broker
from bayestream.service.continuity import surviving
from bayestream.store.connection import Connection
from bayestream.store.feed import stored_values
from bayestream.store.head import Head
from bayestream.store.model_store import ModelStore

LIVE_SECONDS = 10
KAFKA_PATIENCE_MS = 1000
SHOWN_SEQUENCES = 10
SEQUENCES_SCANNED = 2000
# Points that 0.2.0 wrote lack the last.
HISTORY_SUMS = ("records", "rejected", "scored", "errors", "loss", "unanswered")
COUNTERS = ("records", "rejected", "repeats", "pruned", "late_labels", "drift_alarms")


class Monitor:
    """Only reads, and in small calls, so it slows no worker."""

    def __init__(self, servers: Servers) -> None:
        self.connection = Connection(servers)
        self.broker = Broker(servers, KAFKA_PATIENCE_MS)

    def close(self) -> None:
        self.connection.close()
        self.broker.close()

    def models(self) -> list[str]:
        with self.connection.client() as client:
            keys = client.scan_iter("bayestream:{*}:meta", count=5000)
            return sorted({name for key in keys if "}" not in (name := key.decode()[12:-6])})

    def state(self, name: str, with_lag: bool = True) -> dict[str, Any]:
        store = ModelStore(self.connection, name)
        head = store.existing_head()
        config = head.meta.stored_config()
        *numbers, workers = store.read_hashes(
            "classes", "metrics", "recent", "weights", "outcomes", "answers", "workers"
        )
        classes, metrics, recent, weights, outcomes, answers = map(_numbers, numbers)
        counts = {key: int(metrics.get(key, 0)) for key in COUNTERS}
        with self.connection.client() as client:
            now = int(client.time()[0])
            waiting, sequences = (client.hlen(key) for key in store.keys("waiting:labels", "sequences"))
        sizes, confusion = self._sizes(store, config, classes), self._confusion(store, [*classes])
        state = {
            "name": name,
            "kind": head.meta.kind,
            "format": head.meta.format,
            "records": counts["records"],
            "rejected": counts["rejected"],
            "classes": {label: int(count) for label, count in Counter(classes).most_common()},
            "shares": credible_shares(classes),
            "metrics": {
                **counts,
                **quality(metrics, len(classes)),
                **baseline(confusion),
                **{f"recent_{key}": recent.get(key) for key in ("accuracy", "log_loss")},
                "last_drift_at": recent.get("drift_at"),
            },
            "per_class": per_class(confusion),
            **answer_mix(answers),
            "warnings": warnings_for(config, metrics),
            "fields": {
                field: {
                    "likelihood": settings.likelihood,
                    "weight": weights.get(field, 1.0),
                    "cells": sizes[field],
                    "missing_rate": recent.get(f"missing:{field}"),
                    "unseen_rate": recent.get(f"unseen:{field}"),
                }
                for field, settings in config.fields.items()
            },
            "cells": sum(sizes.values()),
            "outcomes": {outcome: int(count) for outcome, count in outcomes.items()},
            "live_sequences": sequences,
            "posteriors": self.posteriors(name, self._latest_sequences(store)),
            "waiting_labels": waiting,
            "offsets": head.offsets,
            "checkpoint_age": now - head.meta.saved_at if head.meta.saved_at else None,
            "workers": {
                worker: status
                for worker, text in workers.items()
                if (status := _status(text, now))["age"] <= LIVE_SECONDS
            },
        }
        if with_lag:
            try:
                state["lag"] = self.lag(head)
            except BayestreamError:
                state["lag"] = None
        return state

    def lag(self, head: Head) -> dict[str, int]:
        """Offsets, and so a little more than records, that the counts do not include yet."""
        topics = self.broker.input_topics(head.meta.stored_config())
        if "events" not in topics or topics["events"].id != head.meta.events_topic_id:
            raise BayestreamError("this Kafka does not have the model's topic. Check --kafka.")
        lag = {}
        for at, span in self.broker.spans(topics).items():
            stored, last = head.offsets.get(str(at), span.first), head.last_read.get(str(at))
            position = surviving(self.broker, topics[at.stream], at.number, span, stored, last)
            if position is None:
                raise BayestreamError(f"{topics[at.stream].name} has lost records that the model has read.")
            lag[str(at)] = max(span.end - position, 0)
        return lag

    def worker_ages(self, name: str) -> dict[str, int]:
        """Seconds since each worker last finished a round."""
        (workers,) = ModelStore(self.connection, name).read_hashes("workers")
        with self.connection.client() as client:
            now = int(client.time()[0])
        return {worker: _status(text, now)["age"] for worker, text in workers.items()}

    def posteriors(self, name: str, sequences: Sequence[str]) -> dict[str, dict[str, float]]:
        tables = [f"posterior:{sequence}" for sequence in sequences]
        found = ModelStore(self.connection, name).read_hashes(*tables) if tables else []
        return {
            sequence: dict(Counter(_numbers(own)).most_common())
            for sequence, own in zip(sequences, found, strict=True)
            if own
        }

    def charts(self, name: str, classes: Sequence[str]) -> dict[str, Any]:
        """The confusion among these classes, calibration, and the running sums as they grew."""
        store = ModelStore(self.connection, name)
        (sums,) = map(_numbers, store.read_hashes("calibration"))
        bins = sorted(
            key.partition(":")[2] for key, records in sums.items() if key.startswith("records") and records > 0
        )
        with self.connection.client() as client:
            history = client.xrange(store.prefix + "history")
        return {
            "confusion": self._confusion(store, classes),
            "calibration": [
                {"records": sums[f"records:{at}"]}
                | {key: sums.get(f"{key}:{at}", 0) / sums[f"records:{at}"] for key in ("confidence", "right")}
                for at in bins
            ],
            "history": [
                {
                    "time": int(id_.partition(b"-")[0]) / 1000,
                    **dict(zip(HISTORY_SUMS, [*msgspec.json.decode(entry[b"sums"]), 0], strict=False)),
                }
                for id_, entry in history
            ],
        }

    def look_up(self, name: str, token: str) -> list[dict[str, Any]]:
        """The token's counts in each field that has it, as typed or in lower case."""
        store = ModelStore(self.connection, name)
        config, (classes,) = store.existing_head().meta.stored_config(), store.read_hashes("classes")
        forms, tables = (list(dict.fromkeys([token, token.lower(), token.upper()])), _count_tables(config, classes))
        found: dict[tuple[str, str], dict[str, float]] = {}
        for (field, label, table), values in zip(tables, self._each(store, tables, "hmget", forms), strict=True):
            for form, value in zip(forms, values, strict=True):
                if value is not None:
                    found.setdefault((field, form), {})[label] = stored_values(table, [form], [value]).values[0]
        return [{"field": field, "token": form, "counts": counts} for (field, form), counts in found.items()]

    def _confusion(self, store: ModelStore, classes: Sequence[str]) -> dict[str, dict[str, float]]:
        with self.connection.client() as client:
            pipeline = client.pipeline(transaction=False)
            for label in classes:
                pipeline.hgetall(f"{store.prefix}confusion:{label}")
            rows = zip(classes, pipeline.execute(), strict=True)
        return {label: {said.decode(): float(count) for said, count in row.items()} for label, row in rows}

    def _sizes(self, store: ModelStore, config: Config, classes: dict[str, float]) -> Counter[str]:
        tables, sizes = _count_tables(config, classes), Counter[str]()
        for (field, _, _), size in zip(tables, self._each(store, tables, "hlen"), strict=True):
            sizes[field] += size
        return sizes

    def _each(self, store: ModelStore, tables: list[tuple[str, str, str]], command: str, *arguments: Any) -> Any:
        with self.connection.client() as client:
            pipeline = client.pipeline(transaction=False)
            for _, _, table in tables:
                getattr(pipeline, command)(store.prefix + table, *arguments)
            return pipeline.execute()

    def _latest_sequences(self, store: ModelStore) -> list[str]:
        """Of a sample, if there are very many."""
        with self.connection.client() as client:
            _, seen = client.hscan(store.prefix + "sequences", 0, count=SEQUENCES_SCANNED)
        return [name.decode() for name in sorted(seen, key=lambda name: (-float(seen[name]), name))[:SHOWN_SEQUENCES]]


def credible_shares(classes: dict[str, float]) -> dict[str, dict[str, float]]:
    """Each class's share with its 95 % interval."""
    total, shares = sum(classes.values()), {}
    for label, count in Counter(classes).most_common():
        low, high = wilson_interval(count, total)
        shares[label] = {"share": count / total, "low": low, "high": high}
    return shares


def _count_tables(config: Config, classes: Iterable[str]) -> list[tuple[str, str, str]]:
    by_class, plain = config.count_tables
    tables = [(field, label, f"counts:{field}:{label}") for field in by_class for label in classes]
    return tables + [(field, "", f"counts:{field}") for field in plain]


def _numbers(stored: dict[str, str]) -> dict[str, float]:
    return dict(zip(stored, stored_values("a table", [*stored], [*stored.values()]).values, strict=True))


def _status(text: str, now: int) -> dict[str, Any]:
    moment, _, status = text.partition(" ")
    return {"age": now - int(moment), **msgspec.json.decode(status)}
