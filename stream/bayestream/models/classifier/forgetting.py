"""A half-life on the records' own clock.

A record's weight follows from its time alone, so counts come out the same in any order of arrival.
"""

import math
import time
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from bayestream.config import Config
from bayestream.kernels.jit import Array
from bayestream.records.batch import Records
from bayestream.tables.changes import Change
from bayestream.tables.sparse import FAINTEST
from bayestream.tables.table import Table

# The clock moves in steps, and at each the whole model in memory is scaled once.
STEPS_PER_HALF_LIFE = 16
# Time zones, and clocks that run fast.
FUTURE_SECONDS = 86_400


class Forgetting:
    def __init__(self, config: Config, tables: Iterable[Table]) -> None:
        self.column = config.input.time
        self.half_life = config.learning.half_life_seconds
        self.tables = [table for table in tables if table.fades]
        # The time of the newest record learned, in seconds.
        self.now = -math.inf

    def times(self, records: Records, is_labelled: Array) -> Array:
        """Each record's time, rounded down to a step. A labelled record without a sound one is rejected."""
        if self.column:
            moments = records.moments(self.column)
            times = np.where(np.isnat(moments), np.nan, moments.astype(np.int64))
            for index in np.flatnonzero(is_labelled & ~(times < time.time() + FUTURE_SECONDS)).tolist():
                records.reject(index, f"column {self.column}: the time is missing or in the future")
        else:
            times = np.minimum(records.timestamps or np.full(records.size, np.inf), time.time())
        step = self.half_life / STEPS_PER_HALF_LIFE
        return np.asarray(np.floor(np.nan_to_num(times) / step) * step)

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
