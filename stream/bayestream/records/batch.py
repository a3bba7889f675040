"""A batch of records, held as columns."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar

import numpy as np

from bayestream.config import Config, column_names
from bayestream.config.names import folded, name_of
from bayestream.errors import RecordError, describe
from bayestream.kernels.jit import Array
from bayestream.kernels.tokens import Tokens, whole_values
from bayestream.records import quick
from bayestream.records.blanks import blank_labels, is_blank, respellings
from bayestream.records.columns import Absent, join_ids, pick
from bayestream.records.moments import NO_DAY, instant_of, moment_of
from bayestream.records.numbers import number_of
from bayestream.records.points import point_or_number

Value = TypeVar("Value")
# The low bits of a mail's identity, in which its copies differ.
COPY_BITS = 16
SECOND, DAY, EPOCH = timedelta(seconds=1), timedelta(days=1), datetime(1970, 1, 1)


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
        # For each record that `send` read from a file: that file's digest and the row's number. Else zeros.
        self.origins = np.zeros((size, 2), np.int64)
        # Rows that were learned when their file was sent before, and those of them that are now to teach nothing.
        self.has_receipt = self.is_resent = np.zeros(size, bool)
        # Where labels are delayed, each record comes twice: to be judged, and later to be learned.
        self.is_withheld = self.is_late = np.zeros(size, bool)
        # Records of a tenant that has since been erased. They get a prediction, and leave no trace.
        self.is_erased = np.zeros(size, bool)
        self.first_offsets: Sequence[int] = ()
        # For mail: each one's bytes, what it is known by or zero, and the same for the mails attached to it.
        self.documents: Sequence[bytes] = ()
        self.identities = np.zeros(size, np.uint64)
        self.attached: dict[int, list[int]] = {}
        self.folds_labels = True
        self.partition = 0
        self.offsets: Sequence[int] = range(size)
        # Kafka's, in seconds, where the model needs them.
        self.timestamps: Sequence[float] = ()
        self._readings: dict[Hashable, Any] = {}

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

    def respell(self) -> None:
        """Takes the words for "no value" out of the features, and spells true and false one way."""
        settings = self.config.input
        table = respellings(settings)
        for column in {*self.config.feature_columns} - {settings.tenant, settings.sequence, *column_names(settings.id)}:
            values = self.columns[column]
            with suppress(TypeError):
                if table.keys().isdisjoint(values):
                    continue
            self.columns[column] = [table.get(value, value) if type(value) is str else value for value in values]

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

    def once(self, key: Hashable, read: Callable[[], Value]) -> Value:
        """Fields that read a column in the same way share the work."""
        if key not in self._readings:
            self._readings[key] = read()
        return self._readings[key]  # type: ignore[no-any-return]

    def names(self, column: str) -> list[str]:
        return self.once(("names", column), lambda: self._read_names(column))

    def tokens(self, column: str) -> Tokens:
        return self.once(("tokens", column), lambda: whole_values(self.names(column)))

    def numbers(self, column: str) -> Array:
        return self.once(("numbers", column), lambda: self._read_numbers(column))

    def points(self, column: str) -> Array:
        """[record, x or y]. A plain number has an infinite y."""
        return self.once(("points", column), lambda: self._read_points(column))

    def moments(self, columns: Sequence[str], date_format: str | None, needs_date: bool) -> Array:
        """As the clock on the wall reads, to the second. Several columns are read with spaces between."""
        moments = self.once(("moments", *columns, date_format), lambda: self._read_moments(columns, date_format))
        for index in np.flatnonzero(moments < np.datetime64(NO_DAY + DAY)).tolist() if needs_date else ():
            if moments[index] >= np.datetime64(NO_DAY):
                self.reject(index, f"column {columns[0]}: it is a time of day with no date")
        return moments

    def instants(self, column: str) -> Array:
        settings = self.config.input
        found = None if settings.date_format or settings.time_zone else quick.moments(self.columns[column])
        return np.array(self.each(column, lambda value: instant_of(value, settings)) if found is None else found, float)

    def accepted(self) -> Array:
        accepted = np.ones(self.size, bool)
        if self.problems:
            accepted[[*self.problems]] = False
        return accepted

    def ids(self) -> list[str]:
        return self.once("ids", self._read_ids)

    def labels(self, known: Iterable[str] = ()) -> list[str]:
        """A label that differs from a class only in letter case is that class, unless input.labels lists both."""
        column, allowed = self.config.input.label, self.config.input.labels
        classes = {"", *map(str, allowed or known)}
        labels = self._read_names(column)
        if classes.issuperset(labels) or not self.folds_labels:
            return labels
        blanks = blank_labels(self.config.input) - classes if self.config.kind == "classifier" else frozenset()
        labels = ["" if label in blanks else label for label in labels]
        by_folded = {folded(name): name for name in sorted(classes)}
        for index, label in enumerate(labels):
            if label in classes or index in self.problems:
                continue
            if allowed and folded(label) not in by_folded:
                self.reject(index, f"label {describe(label)} is not one of {', '.join(map(str, allowed[:20]))}")
            else:
                labels[index] = by_folded.setdefault(folded(label), label)
        return labels

    def _read_ids(self) -> list[str]:
        ids = join_ids(list(map(self.names, column_names(self.config.input.id))))
        if self.first_offsets:
            return [own or f"{self.partition}-{first}" for own, first in zip(ids, self.first_offsets, strict=True)]
        return ids

    def _read_names(self, column: str) -> list[str]:
        return quick.names(self.columns[column]) or self.each(column, name_of)

    def _read_numbers(self, column: str) -> Array:
        numbers = quick.numbers(self.columns[column])
        return np.array(self.each(column, number_of), float) if numbers is None else numbers

    def _read_points(self, column: str) -> Array:
        if (numbers := quick.numbers(self.columns[column])) is not None:
            return np.column_stack([numbers, np.full(self.size, np.inf)])
        return np.array(self.each(column, point_or_number), float).reshape(self.size, 2)

    def _read_moments(self, columns: Sequence[str], date_format: str | None) -> Array:
        settings, column = self.config.input, " + ".join(columns)
        if len(columns) > 1:
            rows = zip(*map(self.names, columns), strict=True)
            self.columns[column] = [
                None if any(map(is_blank, row)) else " ".join(own.removesuffix(".0") for own in row) for row in rows
            ]
        if not (date_format or settings.date_format) and (found := quick.moments(self.columns[column])) is not None:
            return found
        moments = self.each(column, lambda value: moment_of(value, settings, date_format))
        return np.array([(at.replace(tzinfo=None) - EPOCH) // SECOND if at else None for at in moments], quick.MOMENT)
