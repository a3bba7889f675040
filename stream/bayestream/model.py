"""The classifier in your own process, as a river estimator."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import closing
from numbers import Real
from pathlib import Path
from typing import Any, Self, cast

import msgspec
from msgspec.structs import replace
from river import base

from bayestream.config import Config
from bayestream.config.names import name_of
from bayestream.engine import SLICE_RECORDS, Engine
from bayestream.errors import ConfigError, RecordError
from bayestream.files.configs import load_config
from bayestream.formats import Record
from bayestream.models.classifier.kind import Classifier
from bayestream.models.classifier.one_by_one import OneByOne
from bayestream.models.kind import Mode, Role
from bayestream.records.answers import values_of
from bayestream.records.batch import Records
from bayestream.records.columns import WHOLE_RECORD
from bayestream.records.messages import Messages
from bayestream.tables.changes import Change

# Where the label and the id go when the fields are added on sight, so that they clash with no feature.
OWN_COLUMNS = {"label": "(label)", "id": "(id)"}


RESERVED_KEYS = {"", WHOLE_RECORD, *OWN_COLUMNS.values()}
SURROGATE = re.compile("[\ud800-\udfff]")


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

    _one_by_one: OneByOne | None = None
    # The keys that have been given a field.
    _keys = frozenset[str]()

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
        from bayestream.config.servers import Servers
        from bayestream.service.replica import ReadReplica
        from bayestream.store.connection import Connection
        from bayestream.store.model_store import ModelStore

        with closing(Connection(Servers.from_environment(redis=redis))) as connection:
            replica = ReadReplica(ModelStore(connection, name)).engine
        model = cls(replica.config)
        model._start(replica.kind.dump())
        return model

    def learn_one(self, x: Record, y: Any) -> None:
        self._add_fields([x])
        name = name_of(y)
        quick = self._read_one(x) if name in self._originals else None
        if not (quick and name in quick.kind.labels.columns and quick.learn(quick.kind.labels.columns[name], x)):
            self._learn([x], [y])

    def learn_many(self, X: Any, y: Any) -> None:
        """Learns the rows in order. If one is refused, the others are still learned."""
        self._learn(_rows(X), list(y))

    def predict_proba_one(self, x: Record, **_: Any) -> dict[Hashable, float]:
        """As river expects, a sole class has probability 1. `predict_one` gives None until there are two."""
        if not (quick := self._read_one(x)):
            return self._posteriors([x])[0]
        quick.score()
        return self._respelled(quick.posteriors.tolist()[0])

    def predict_one(self, x: Record, **_: Any) -> Hashable | None:
        if not (quick := self._read_one(x)):
            return self._predictions([x])[0]
        quick.score()
        name = quick.ranking.predictions().tolist()[0]
        return self._originals.get(name, name)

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
        engine = (self._engine.config, tables) if self._engine else None
        return {**vars(self), "_engine": engine, "_one_by_one": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if state["_engine"]:
            config, tables = state["_engine"]
            self._start(msgspec.msgpack.decode(tables, type=list[Change]), config)

    def _start(self, tables: Iterable[Change], config: Config | None = None) -> None:
        textbook = {"train": "always", "weights": "fixed", "outliers": "ignore"}
        on_sight = {
            "name": "model",
            "input": OWN_COLUMNS | {"missing": []},
            "learning": textbook,
            "fields": self._fields,
        }
        config = config or load_config(on_sight if self.config is None else self.config)
        if config.kind != "classifier":
            raise ConfigError(f'Model needs kind = "classifier", not "{config.kind}".')
        everything = replace(config.output, top=0, reasons=0)
        no_sequences = replace(config.input, sequence=None)
        self._engine = Engine(
            replace(config.without_ledger(), input=no_sequences, output=everything), Role(keeps_score=False)
        )
        self._one_by_one = None
        for change in tables:
            self._engine.kind.merge(change)

    def _add_fields(self, rows: Sequence[Any]) -> None:
        added = {}
        for row in rows if self.config is None and not self.likelihood else ():
            for key, value in () if self._keys.issuperset(_as_dict(row)) else row.items():
                name = _key(key).replace("%", "%25").replace(":", "%3A") + "."
                if name not in self._fields and name not in added and name_of(value):
                    is_number = isinstance(value, Real) and not isinstance(value, bool)
                    added[name] = {"column": _key(key), "likelihood": "gaussian" if is_number else "categorical"}
        if added:
            earlier, self._fields = self._fields, self._fields | added
            try:
                self._start(self._engine.kind.dump() if self._engine else [])
            except ConfigError as error:
                self._fields = earlier
                raise RecordError(f"a feature cannot become a field: {error}") from None
            self._keys = frozenset(field["column"] for field in self._fields.values())

    def _read_one(self, x: Record) -> OneByOne | None:
        """None if the record must go as a batch of one."""
        engine, quick = self._engine, self._one_by_one
        if engine is None:
            return None
        if quick is None or quick.width != len(engine.kind.labels.names):
            if not OneByOne.suits(kind := cast(Classifier, engine.kind)):
                return None
            quick = self._one_by_one = OneByOne(kind, lambda row: self._records(engine, [row]))
        return quick if quick.read(self._checked(engine, x)) else None

    def _learn(self, rows: Sequence[Any], labels: list[Any]) -> None:
        if len(rows) != len(labels):
            raise RecordError(f"{len(rows)} records came with {len(labels)} labels")
        self._add_fields(rows)
        names = list(map(name_of, labels))
        for name, label in zip(names, labels, strict=True):
            self._originals.setdefault(name, label)
        self._answer(rows, "", Mode(answer=False), names)

    def _posteriors(self, rows: Sequence[Any]) -> list[dict[Hashable, float]]:
        return list(map(self._respelled, self._answer(rows, "posterior", Mode(learn=False))))

    def _respelled(self, posterior: dict[str, float] | None) -> dict[Hashable, float]:
        posterior = posterior or dict.fromkeys(self._engine.kind.labels.names[:1] if self._engine else (), 1.0)
        return dict(zip(map(self._originals.get, posterior, posterior), posterior.values(), strict=True))

    def _predictions(self, rows: Sequence[Any]) -> list[Hashable | None]:
        return [self._originals.get(name, name) for name in self._answer(rows, "prediction", Mode(learn=False))]

    def _answer(self, rows: Sequence[Any], column: str, mode: Mode, labels: list[Any] | None = None) -> list[Any]:
        if self._engine is None:
            return [None] * len(rows)
        rows = [self._checked(self._engine, row) for row in rows]
        results, problems = list[Any](), dict[int, str]()
        for start in range(0, len(rows), SLICE_RECORDS):
            records = self._records(self._engine, rows[start : start + SLICE_RECORDS])
            label_column = self._engine.config.input.label
            records.columns[label_column] = labels[start : start + records.size] if labels else [None] * records.size
            for answers in self._engine.kind.score_and_learn(records, mode):
                results += values_of(answers.columns.get(column, ()))
            problems |= {start + index: problem for index, problem in records.problems.items()}
        if problems:
            first = min(problems)
            raise RecordError(
                problems[first] if len(rows) == 1 else f"row {first}, of {len(problems)} refused: {problems[first]}"
            )
        return results

    def _checked(self, engine: Engine, row: Any) -> Record:
        if not engine.format.is_structured:
            if not isinstance(row, bytes | str):
                raise RecordError("this model takes each document as bytes or str")
            return row
        row = _as_dict(row)
        if (
            self.config is None
            and not self._keys.issuperset(row)
            and not (self.likelihood and {str}.issuperset(map(type, row)))
        ):
            return {_key(key): value for key, value in row.items()}
        return row  # type: ignore[no-any-return]

    def _records(self, engine: Engine, rows: Sequence[Any]) -> Records:
        if not engine.format.is_structured:
            values = list[bytes | None](map(engine.format.write, rows))
            return engine.decode(Messages(values, [None] * len(rows), range(len(rows))))
        records = Records.from_objects(engine.config, rows)
        if self.config is None:
            # With no config, no column is expected.
            records.problems.clear()
            # river keeps labels apart that differ only in letter case.
            records.folds_labels = False
        return records


def _key(key: Any) -> str:
    """Any key names a column of its own, even one that a config could not have or would give another meaning."""
    name = " ".join(map(str, key)) if isinstance(key, tuple) else str(key)
    return f"({name!a})" if name in RESERVED_KEYS or SURROGATE.search(name) else name


def _as_dict(row: Any) -> Mapping[Any, Any]:
    if not isinstance(row, dict | Mapping):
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
