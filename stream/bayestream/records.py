"""A batch of records, held as columns."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from types import NoneType
from typing import Any, Self, TypeVar

import numpy as np

from bayestream import limits
from bayestream.columns import Absent, join_ids, pick
from bayestream.config import Config, as_list
from bayestream.errors import RecordError
from bayestream.features.names import are_plain
from bayestream.features.tokens import Tokens, whole_values
from bayestream.jit import Array
from bayestream.values import describe, folded, moment_of, name_of, number_of, plain_names

Value = TypeVar("Value")
PLAIN_MOMENTS = re.compile(r"(?:[0-9]{4}-..-..[ T]..:..:[0-9]{2}(?:\n|\Z))*+")
SECONDS, SECOND, EPOCH = "datetime64[s]", timedelta(seconds=1), datetime(1970, 1, 1)


class Records:
    """Each reader tries the whole column at once, and goes value by value only if that fails.

    A value that cannot be read rejects its record and counts as missing.
    """

    def __init__(self, config: Config, size: int, columns: dict[str, list[Any]]) -> None:
        self.config = config
        self.size = size
        self.columns = columns
        self.problems: dict[int, str] = {}
        self.learn_only = np.zeros(size, bool)
        self.partition = 0
        self.offsets: Sequence[int] = range(size)
        # Kafka's, in seconds, where the model needs them.
        self.timestamps: Sequence[float] = ()
        self._ids: list[str] | None = None
        self._moments: dict[str, Array] = {}
        self._names: dict[str, list[str]] = {}
        self._tokens: dict[str, Tokens] = {}
        self._numbers: dict[str, Array] = {}

    @classmethod
    def from_objects(cls, config: Config, objects: Sequence[Mapping[Any, Any]]) -> Self:
        """Rejects each that has none of the configured columns."""
        named = dict.fromkeys(config.columns)
        found = {column: [pick(record, column, named) for record in objects] for column in named}
        columns = {name: [None if value is Absent else value for value in values] for name, values in found.items()}
        records, wanted = cls(config, len(objects), columns), config.feature_columns
        for index, first in enumerate(found[wanted[0]]):
            if first is Absent and all(found[name][index] is Absent for name in wanted):
                records.reject(index, f"none of the configured columns is present: {', '.join(wanted[:20])}")
        return records

    def reject(self, index: int, reason: str) -> None:
        self.problems.setdefault(index, reason)

    def each(self, column: str, read: Callable[[Any], Value]) -> list[Value]:
        results = []
        for index, value in enumerate(self.columns[column]):
            try:
                results.append(read(value))
            except RecordError as error:
                self.reject(index, f"column {column}: {error}")
                results.append(read(None))
        return results

    def names(self, column: str) -> list[str]:
        if column not in self._names:
            self._names[column] = self._read_names(column)
        return self._names[column]

    def tokens(self, column: str) -> Tokens:
        """The names, with no step in Python for each where they are plain."""
        if column not in self._tokens:
            texts = _texts(self.columns[column])
            if texts is None or not are_plain(tokens := whole_values(texts)):
                tokens = whole_values(self.names(column))
            self._tokens[column] = tokens
        return self._tokens[column]

    def _read_names(self, column: str) -> list[str]:
        values = self.columns[column]
        if values and values[0] is None and values.count(None) == self.size:
            return [""] * self.size
        texts = _texts(values)
        return (texts and plain_names(texts)) or self.each(column, name_of)

    def numbers(self, column: str) -> Array:
        if column not in self._numbers:
            self._numbers[column] = self._read_numbers(column)
        return self._numbers[column]

    def moments(self, column: str) -> Array:
        """As the clock on the wall reads, to the second."""
        if column not in self._moments:
            self._moments[column] = self._read_moments(column)
        return self._moments[column]

    def accepted(self) -> Array:
        accepted = np.ones(self.size, bool)
        if self.problems:
            accepted[[*self.problems]] = False
        return accepted

    def ids(self) -> list[str]:
        if self._ids is None:
            self._ids = join_ids([self.names(column) for column in as_list(self.config.input.id)])
        return self._ids

    def labels(self, known: Iterable[str] = ()) -> list[str]:
        """A label that differs from a class only in letter case is that class, unless input.labels lists both."""
        column, allowed = self.config.input.label, self.config.input.labels
        classes = {"", *map(str, allowed or known)}
        with suppress(TypeError):
            if classes.issuperset(self.columns[column]):
                return self.columns[column]
        labels = self._read_names(column)
        if classes.issuperset(labels):
            return labels
        spelling = {folded(name): name for name in sorted(classes)}
        for index, label in enumerate(labels):
            if label in classes or index in self.problems:
                continue
            if allowed and folded(label) not in spelling:
                self.reject(index, f"label {describe(label)} is not one of {', '.join(map(str, allowed[:20]))}")
            else:
                labels[index] = spelling.setdefault(folded(label), label)
        return labels

    def _read_numbers(self, column: str) -> Array:
        with suppress(TypeError, ValueError, OverflowError):
            numbers = np.fromiter(map(float, self.columns[column]), float, self.size)
            if not (np.abs(numbers) > limits.NUMBER).any():
                return numbers
        return np.array(self.each(column, number_of), float)

    def _read_moments(self, column: str) -> Array:
        settings, values = self.config.input, self.columns[column]
        with suppress(TypeError, ValueError):
            if not settings.date_format and PLAIN_MOMENTS.fullmatch(together := "\n".join(values)):
                return np.frombuffer(together.encode() + b"\n", "S19,S1")["f0"].astype(SECONDS).reshape(self.size)
        moments = self.each(column, lambda value: moment_of(value, settings))
        return np.array([(at.replace(tzinfo=None) - EPOCH) // SECOND if at else None for at in moments], SECONDS)


def _texts(values: list[Any]) -> list[str] | None:
    """`text_of` each, far quicker, if all are text, whole numbers or null."""
    types = set(map(type, values))
    if types == {str}:
        return values
    return ["" if value is None else str(value) for value in values] if types <= {str, int, NoneType} else None
