"""A half-life on the records' own clock.

A record's weight follows from its time alone, so counts come out the same in any order of arrival, unless the
clock doubts a date.
"""

import math
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec.structs import replace

from bayestream.config import Config
from bayestream.errors import RecordError
from bayestream.kernels.jit import Array
from bayestream.models.classifier.clock import Clock
from bayestream.records.batch import Records
from bayestream.records.columns import Absent, look_up
from bayestream.records.moments import instant_of
from bayestream.tables.changes import Change
from bayestream.tables.sparse import FAINTEST
from bayestream.tables.table import Table
from bayestream.tables.tallies import ClassTally

# Time zones, and clocks that run fast.
FUTURE_SECONDS = 86_400


class Forgetting:
    def __init__(self, config: Config, tables: Iterable[Table], shares: ClassTally) -> None:
        self.settings, self.column = config.input, config.input.time
        self.half_life = config.learning.half_life_seconds
        self.tables = [table for table in tables if table.fades]
        self.clock, self.shares = Clock(self.half_life), shares
        # The time of the newest record learned, in seconds.
        self.now = -math.inf

    def dates(self, records: Records, is_labelled: Array) -> Array:
        """In seconds. A labelled record without a sound one is rejected."""
        if not self.column:
            return np.minimum(records.timestamps or np.full(records.size, np.inf), time.time())
        dates = records.instants(self.column)
        for index in np.flatnonzero(is_labelled & ~(dates < time.time() + FUTURE_SECONDS)).tolist():
            records.reject(index, f"column {self.column}: the time is missing or in the future")
        return dates

    def times(self, dates: Array) -> Array:
        """On the model's clock, for the records that are about to be learned."""
        return self.clock.believed(dates, self.now, float(self.shares.counts.sum()))

    def weight_of_one(self, record: Any) -> float | None:
        """For a record that is about to be learned by itself. None if its time is unsound."""
        date = time.time()
        if self.column:
            try:
                value = look_up(record, self.column)
                date = instant_of(None if value is Absent else value, self.settings)
            except RecordError:
                return None
        if not date < time.time() + FUTURE_SECONDS:
            return None
        if self.clock.is_routine(date, self.now):
            return 1.0
        self.advance(float((times := self.times(np.array([date])))[0]))
        return float(self.weights(times)[0])

    def advance(self, moment: float) -> None:
        if moment > self.now:
            factor = max(0.5 ** ((moment - self.now) / self.half_life), FAINTEST)
            for table in self.tables:
                table.fade(factor)
            self.now = float(moment)

    def weights(self, times: Array) -> Array:
        ages = np.maximum(self.now - times, 0)
        return np.maximum(np.exp2(-ages / self.half_life), FAINTEST)

    def stamp(self, changes: Iterable[Change]) -> list[Change]:
        return [replace(change, as_of=[self.now]) for change in changes]

    def bring_to_now(self, change: Change) -> Change:
        times = np.broadcast_to(change.as_of, len(change.values))
        self.advance(float(np.nanmax(times, initial=-np.inf)))
        weights = np.nan_to_num(self.weights(times), nan=1.0)
        if change.merge == "moments":
            weights[1::3] = 1
        values = np.array(change.values, float)
        faded = np.where(values == 0, 0, np.copysign(np.maximum(np.abs(values * weights), FAINTEST), values))
        return replace(change, values=faded.tolist(), as_of=[])
