"""What the language kinds share: the walk through a batch, and reading text from records."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from bayestream.errors import RecordError, describe
from bayestream.kernels.jit import Array
from bayestream.kernels.tokens import bounds_of
from bayestream.models.bounds import run_end
from bayestream.models.kind import Answers, Kind, Mode
from bayestream.records.answers import Column
from bayestream.records.batch import Records

KindInput = TypeVar("KindInput")
# Room is made for the most that a run could count, so short runs keep the tables small.
RUN_CELLS = 20_000
MARKS = np.dtype([("scored", "f8"), ("errors", "f8"), ("loss", "f8"), ("blank", "f8"), ("proposed", "f8")])


class WalkPlan(NamedTuple):
    """What to do with each record of a batch."""

    is_predicted: Array
    is_learned: Array
    # To fill in for each record that is predicted and has a label.
    marks: Array


class LanguageKind(Kind, Generic[KindInput]):
    @abstractmethod
    def read(self, records: Records, mode: Mode) -> tuple[KindInput, Array]:
        """Rejects the records that it cannot read.

        Also returns the most cells that each record could add to any one table, which is 0 if it has no label.
        """

    @abstractmethod
    def walk(self, batch: KindInput, plan: WalkPlan, start: int, stop: int, cells: int) -> None:
        """Makes room for `cells` in each table, then predicts and learns these records in order."""

    @abstractmethod
    def columns(self, batch: KindInput, start: int, stop: int) -> dict[str, Column]:
        """The prediction, posterior and label of these records."""

    def settle(self, batch: KindInput, plan: WalkPlan, start: int, stop: int) -> None:
        """Adds these records to the tables that are not count tables."""

    def score_and_learn(self, records: Records, mode: Mode) -> Iterator[Answers]:
        batch, cells = self.read(records, mode)
        accepted = records.accepted()
        is_labelled = accepted & (cells > 0)
        is_predicted = accepted & ~records.learn_only & (is_labelled | mode.answer)
        plan = WalkPlan(is_predicted, is_labelled & mode.learn & ~records.is_resent, np.zeros(records.size, MARKS))
        bounds = bounds_of(cells * plan.is_learned)
        start = 0
        while start < records.size:
            room = min([RUN_CELLS, *(table.room for table in self.count_tables if self.role.leads)])
            stop = run_end(bounds, start, records.size, room)
            self.walk(batch, plan, start, stop, int(bounds[stop] - bounds[start]))
            for first, last in self.pieces(start, stop):
                self.settle(batch, plan, first, last)
                marks = plan.marks[first:last][~records.is_resent[first:last]]
                scored, errors, loss, blank, proposed = (float(marks[key].sum()) for key in MARKS.names or ())
                self.scorecard.count(scored, errors, loss, blank, blank)
                self.scorecard.metrics.add("proposed", proposed)
                yield Answers(first, last, self.columns(batch, first, last) if mode.answer else {})
            if mode.learn:
                yield from (Answers(stop, stop) for _ in self.tidy())
            start = stop


def by_record(flat: list[Any], bounds: Array) -> list[list[Any]]:
    """Cuts the values of consecutive records into a list for each."""
    ends = (bounds - bounds[0]).tolist()
    return [flat[start:end] for start, end in pairwise(ends)]


def read_text(value: Any, most: int) -> str:
    if not isinstance(value, str | None):
        raise RecordError(f"wrong type: expected text, got {describe(value)}")
    if value and len(value) > most:
        raise RecordError(f"too long: {len(value)} characters, and the limit is {most}")
    return value or ""


def read_words(value: Any, most: int) -> list[str]:
    if value is None or value == "":
        return []
    if not isinstance(value, list):
        raise RecordError(f"wrong type: expected a list of strings, got {describe(value)}")
    if len(value) > most:
        raise RecordError(f"too long: {len(value)} items, and the limit is {most}")
    # Joining is the quickest test that all are strings.
    with suppress(TypeError):
        if all(value) and len("".join(value)) >= len(value):
            return value
    raise RecordError("wrong type: each item must be a string that is not empty")


def require_evidence(records: Records, column: str, values: list[Any]) -> None:
    for index in () if all(values) else (index for index, value in enumerate(values) if not value):
        records.reject(index, f"column {column} is empty")
