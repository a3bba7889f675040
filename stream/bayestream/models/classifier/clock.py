"""The time that each record counts as, so that a wrong date cannot make a model forget all else."""

import math
import time
from typing import NamedTuple

import numpy as np

from bayestream.kernels.jit import Array, kernel
from bayestream.tables.tallies import Gauges

# The clock moves in steps, and at each the whole model in memory is scaled once.
STEPS_PER_HALF_LIFE = 16
# A model whose records together weigh less than this has little to lose, and believes any date.
LITTLE = 10.0
# A leap of over a half-life needs two witnesses in a row, one more for each so much weight, and this many at most.
WEIGHT_PER_WITNESS, MOST_WITNESSES = 20.0, 30.0
# So many records in a row, all so many half-lives behind a model with little in it, show that its clock is wrong.
STRAGGLERS, FAR_BEHIND = 10, 4.0


class Doubt(NamedTuple):
    # What is added to each date. Stored counts bear their times, so the clock is put right by this and never goes back.
    shift: float = 0.0
    # The latest records in a row that were ahead of the clock or, if negative, behind it, and the span of their times.
    run: float = 0.0
    earliest: float = 0.0
    latest: float = 0.0


class Clock(Gauges):
    def __init__(self, half_life: float) -> None:
        super().__init__("clock")
        self.half_life, self.step = half_life, half_life / STEPS_PER_HALF_LIFE

    def is_routine(self, date: float, now: float) -> bool:
        """Whether the date lies in the clock's present step, and nothing is in doubt."""
        return math.floor(date / self.step) * self.step == now <= time.time() and not any(self.totals.values())

    def believed(self, dates: Array, now: float, weight: float) -> Array:
        """For records that are to be learned in this order, by a model whose records so far have this weight."""
        before = Doubt(*(float(self.totals.get(cell, 0.0)) for cell in Doubt._fields))
        horizon = math.floor((time.time() + self.half_life) / self.step) * self.step
        times, doubt = (
            np.floor(np.minimum(dates, horizon + self.step / 2) / self.step) * self.step,
            before._replace(shift=max(before.shift, now - horizon)),
        )
        for cell, old, new in zip(
            Doubt._fields, before, _believe(times, doubt, now, weight, self.half_life), strict=True
        ):
            if new != old:
                self.set(cell, new)
        return times


@kernel
def _believe(times: Array, doubt: Doubt, now: float, weight: float, half_life: float) -> Doubt:
    shift, run, earliest, latest = doubt
    for record in range(len(times)):
        own = times[record] + shift
        side = 1.0 if own > now + half_life else -1.0 if own < now - half_life else 0.0
        if side * run > 0:
            run, earliest, latest = run + side, min(earliest, own), max(latest, own)
        else:
            run, earliest, latest = side, own if side else 0.0, own if side else 0.0
        if side > 0 and weight >= LITTLE:
            own = earliest if run >= min(2 + weight // WEIGHT_PER_WITNESS, MOST_WITNESSES) else now
        elif run <= -STRAGGLERS and weight < LITTLE and now - latest > latest - earliest + FAR_BEHIND * half_life:
            shift, own, run = shift + now - latest, own + now - latest, 0.0
        if own > now:
            now, weight, run = own, weight * math.pow(0.5, (own - now) / half_life), 0.0
        times[record], weight = own, weight + math.pow(0.5, (now - own) / half_life)
    return Doubt(shift, run, earliest, latest)
