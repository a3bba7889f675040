"""Raises an alarm when the model's predictions get worse."""

import logging
import time
from collections import deque
from statistics import fmean

import numpy as np

from bayestream.models.scorecard import Judged, Scorecard

log = logging.getLogger(__name__)

# ADWIN is given the means of blocks of records, which keeps it off the hot path.
BLOCK = 20
LEAST_RISE = 0.05
# One change makes ADWIN cut its window several times.
QUIET_BLOCKS = 200


class DriftWatch:
    """Watches 1 - P(true class): unlike the log loss it is bounded, as ADWIN needs."""

    def __init__(self) -> None:
        from river.drift import ADWIN

        self.detector = ADWIN(clock=4)
        self._rest = np.empty(0)
        self._latest = deque[float](maxlen=5)
        self._quiet = 0

    def __call__(self, judged: Judged, scorecard: Scorecard) -> None:
        losses = np.concatenate([self._rest, judged.losses])
        whole = len(losses) - len(losses) % BLOCK
        self._rest = losses[whole:]
        for doubt in (1 - np.exp(-losses[:whole]).reshape(-1, BLOCK).mean(axis=1)).tolist():
            before = self.detector.estimation
            self.detector.update(doubt)
            self._latest.append(doubt)
            self._quiet -= 1
            if self.detector.drift_detected and self._quiet < 0 and fmean(self._latest) > before + LEAST_RISE:
                self._alarm(scorecard, before, fmean(self._latest))

    def _alarm(self, scorecard: Scorecard, before: float, now: float) -> None:
        log.warning("drift: the true class's mean probability fell from %.2f to %.2f", 1 - before, 1 - now)
        self._quiet = QUIET_BLOCKS
        scorecard.metrics.add("drift_alarms", 1)
        scorecard.recent.set("drift_at", time.time())
