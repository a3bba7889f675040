"""The classifier in your own process, as a river estimator."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import closing
from numbers import Real
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace
from river import base

from bayestream.changes import Change
from bayestream.config import Config
from bayestream.config_file import load_config
from bayestream.engine import SLICE_RECORDS, Engine
from bayestream.errors import ConfigError, RecordError
from bayestream.formats import Messages
from bayestream.json_columns import as_list
from bayestream.models.kind import Mode
from bayestream.records import Records
from bayestream.values import name_of

Record = Mapping[Any, Any] | bytes | str
# Where the label goes when the fields are added on sight, so that it clashes with no feature.
OWN_LABEL = "(label)"


class Model(base.Classifier):  # type: ignore[misc]
    """Naive Bayes that learns one record, or one data frame, at a time.

    `config` is a shipped model's name, a TOML file or a dict. A record is a dict, or the bytes or text of a
    document. With no config, each feature becomes a field when it is first learned: Gaussian if it is a
    number, and categorical if not. `likelihood` instead takes the whole dict as tokens with their counts.

    >>> model = Model()
    >>> for weight, animal in [(4.1, "cat"), (30.0, "dog"), (3.6, "cat"), (24.5, "dog")]:
    ...     model.learn_one({"weight": weight}, animal)
    >>> model.predict_one({"weight": 5.0})
    'cat'
    """

    def __init__(
        self, config: str | Path | Mapping[str, Any] | Config | None = None, likelihood: str | None = None
    ) -> None:
        self.config = config
        self.likelihood = likelihood
        if config is not None and likelihood:
            raise ConfigError("give a config or a likelihood, not both.")
        self._fields: dict[str, Any] = {"tokens": {"column": "*", "likelihood": likelihood}} if likelihood else {}
        # Labels as the caller spells them, by their names in the tables.
        self._originals: dict[str, Hashable] = {}
        self._engine: Engine | None = None
        # The record that was scored last, and one that waits to be learned, with its label.
        self._scored: Record | None = None
        self._deferred: tuple[Record, Any] | None = None
        if config is not None or likelihood:
            self._start([])

    @classmethod
    def from_export(cls, path: str | Path) -> Self:
        from bayestream.store.export_file import Export

        export = Export(Path(path))
        model = cls(export.head.meta.stored_config())
        model._start(export.changes())
        return model

    @classmethod
    def from_redis(cls, name: str, redis: str | None = None) -> Self:
        """A copy of the model as it stands. What it goes on to learn stays in this process."""
        from bayestream.live import LiveModel
        from bayestream.servers import Servers
        from bayestream.store.connection import Connection
        from bayestream.store.model_store import ModelStore

        with closing(Connection(Servers.from_environment(redis=redis))) as connection:
            live = LiveModel(ModelStore(connection, name)).engine
        model = cls(live.config)
        model._start(live.kind.dump())
        return model

    def learn_one(self, x: Record, y: Any) -> None:
        engine, self._scored, scored = self._engine, None, self._scored
        self._add_fields([x])
        # Just scored, and of a known class, it cannot be refused. Learning it with the next call halves the overhead.
        is_sound = engine and engine is self._engine and not engine.config.learning.half_life
        if is_sound and scored is not None and scored == x and self._is_known(y):
            self._deferred = scored, y
        else:
            self._learn([x], [y])

    def learn_many(self, X: Any, y: Any) -> None:
        """Learns the rows in order. If one is refused, the others are still learned."""
        self._learn(_rows(X), list(y))

    def predict_proba_one(self, x: Record, **_: Any) -> dict[Hashable, float]:
        """As river expects, a sole class has probability 1. `predict_one` gives None until there are two."""
        posterior = self._posteriors([x])[0]
        self._scored = _unchanging_copy(x)
        return posterior

    def predict_one(self, x: Record, **_: Any) -> Hashable | None:
        prediction = self._predictions([x])[0]
        self._scored = _unchanging_copy(x)
        return prediction

    def predict_proba_many(self, X: Any) -> Any:
        import pandas as pd

        classes = (
            [self._originals.get(name, name) for name in sorted(self._engine.kind.labels.names)] if self._engine else []
        )
        return pd.DataFrame(
            self._posteriors(_rows(X)), getattr(X, "index", None) if hasattr(X, "iloc") else None, classes
        ).dropna(axis=1, how="all")

    def predict_many(self, X: Any) -> Any:
        import pandas as pd

        return pd.Series(self._predictions(_rows(X)), X.index if hasattr(X, "iloc") else None)

    def explain(self, x: Record) -> list[dict[str, Any]]:
        """The prior, then the posterior after each piece of evidence, strongest first."""
        steps = self._answer([x], "steps", Mode(learn=False, explain=True))
        return msgspec.to_builtins(steps[0] or [])  # type: ignore[no-any-return]

    @property
    def _multiclass(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        tables = msgspec.msgpack.encode(self._engine.kind.dump()) if self._engine else None
        return {**vars(self), "_engine": (self._engine.config, tables) if self._engine else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if state["_engine"]:
            config, tables = state["_engine"]
            self._start(msgspec.msgpack.decode(tables, type=list[Change]), config)

    def _start(self, tables: Iterable[Change], config: Config | None = None) -> None:
        textbook = {"train": "always", "weights": "fixed"}
        on_sight = {"name": "model", "input": {"label": OWN_LABEL}, "learning": textbook, "fields": self._fields}
        config = config or load_config(on_sight if self.config is None else self.config)
        if config.kind != "classifier":
            raise ConfigError(f'Model needs kind = "classifier", not "{config.kind}".')
        everything = replace(config.output, top=0, reasons=0)
        no_ledger, no_sequences = (replace(config.labels, window_records=0), replace(config.input, sequence=None))
        self._engine = Engine(replace(config, input=no_sequences, output=everything, labels=no_ledger))
        self._engine.kind.keeps_score = False
        for change in tables:
            self._engine.kind.merge(change)

    def _add_fields(self, rows: Sequence[Any]) -> None:
        added = {}
        for row in rows if self.config is None and not self.likelihood else ():
            for key, value in _as_dict(row).items():
                name = _key(key).replace("%", "%25").replace(":", "%3A") + "."
                if name not in self._fields and name not in added and name_of(value):
                    is_number = isinstance(value, Real) and not isinstance(value, bool)
                    added[name] = {"column": _key(key), "likelihood": "gaussian" if is_number else "categorical"}
        if added:
            self._fields = self._fields | added
            self._start(self._engine.kind.dump() if self._engine else [])

    def _is_known(self, label: Any) -> bool:
        return self._engine is not None and name_of(label) in self._originals.keys() & self._engine.kind.labels.columns

    def _learn(self, rows: Sequence[Any], labels: list[Any]) -> None:
        if len(rows) != len(labels):
            raise RecordError(f"{len(rows)} records came with {len(labels)} labels")
        self._add_fields(rows)
        for label in labels:
            self._originals.setdefault(name_of(label), label)
        self._answer(rows, "", Mode(answer=False), labels)

    def _posteriors(self, rows: Sequence[Any]) -> list[dict[Hashable, float]]:
        originals, posteriors = self._originals, self._answer(rows, "posterior", Mode(learn=False))
        sole = dict.fromkeys(self._engine.kind.labels.names[:1] if self._engine else (), 1.0)
        return [{originals.get(name, name): chance for name, chance in (own or sole).items()} for own in posteriors]

    def _predictions(self, rows: Sequence[Any]) -> list[Hashable | None]:
        return [self._originals.get(name, name) for name in self._answer(rows, "prediction", Mode(learn=False))]

    def _answer(self, rows: Sequence[Any], column: str, mode: Mode, labels: list[Any] | None = None) -> list[Any]:
        if self._engine is None:
            return [None] * len(rows)
        if not rows:
            return []
        if self._engine.config.input.format == "json":
            rows = list(map(_as_dict, rows))
        elif not all(isinstance(row, bytes | str) for row in rows):
            raise RecordError("this model takes each document as bytes or str")
        results, problems, asked = list[Any](), dict[int, str](), len(rows)
        if self._deferred:
            (row, label), self._deferred = self._deferred, None
            rows, labels = [row, *rows], [label, *(labels or [None] * asked)]
            mode = Mode(answer=mode.answer, explain=mode.explain)
        self._scored, ahead = None, len(rows) - asked
        for start in range(0, len(rows), SLICE_RECORDS):
            records = self._records(self._engine, rows[start : start + SLICE_RECORDS])
            label_column = self._engine.config.input.label
            records.columns[label_column] = labels[start : start + records.size] if labels else [None] * records.size
            for answers in self._engine.kind.score_and_learn(records, mode):
                results += as_list(answers.columns.get(column, ()))
            problems |= {start + index - ahead: problem for index, problem in records.problems.items()}
        if problems:
            first = min(problems)
            raise RecordError(
                problems[first] if asked == 1 else f"row {first}, of {len(problems)} refused: {problems[first]}"
            )
        return results[ahead:]

    def _records(self, engine: Engine, rows: Sequence[Any]) -> Records:
        if engine.config.input.format != "json":
            values = [row.encode() if isinstance(row, str) else row for row in rows]
            return engine.decode(Messages(values, [None] * len(rows), range(len(rows))))
        if self.config is not None:
            return Records.from_objects(engine.config, rows)
        records = Records.from_objects(
            engine.config, [{_key(key): value for key, value in _as_dict(row).items()} for row in rows]
        )
        # With no config, no column is expected.
        records.problems.clear()
        return records


def _unchanging_copy(record: Record) -> Record | None:
    if isinstance(record, bytes | str):
        return record
    return dict(record) if {str, int, float, bool}.issuperset(map(type, record.values())) else None


def _key(key: Any) -> str:
    return " ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _as_dict(row: Any) -> Mapping[Any, Any]:
    if not isinstance(row, Mapping):
        raise RecordError(f"not an object: this model takes dicts, not {type(row).__name__}")
    return row


def _rows(frame: Any) -> list[Any]:
    """Of a pandas or polars frame, a series of documents, or any sequence of records."""
    if hasattr(frame, "to_dicts"):
        return list(frame.to_dicts())
    if not hasattr(frame, "columns"):
        return list(frame)
    columns = [column.astype(object).where(column.notna(), None).tolist() for _, column in frame.items()]
    return [dict(zip(frame.columns, values, strict=True)) for values in zip(*columns, strict=True)]
