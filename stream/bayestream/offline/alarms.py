"""How well a model of two classes tells them apart, and where to put a threshold."""

from typing import Any

import numpy as np

from bayestream.kernels.jit import Array
from bayestream.models.metrics import wilson_interval
from bayestream.models.scorecard import Judged

CONFIDENCE = 0.95


def roc_auc(judged: Judged, positive: int) -> float:
    """The chance that a positive record outscores a negative one, with ties as a half."""
    negatives, positives = _log_odds(judged, positive)
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.sum() / 2 / len(positives) / len(negatives))


def threshold_for(judged: Judged, positive: int, rate: float) -> dict[str, Any]:
    """The lowest probability of the class from which at most `rate` of the other's records were taken for it.

    `safe_threshold` keeps to the rate on further records too, with 95 % confidence. It is None if there are too few.
    """
    from scipy.special import bdtr

    negatives, positives = (_probabilities(own) for own in _log_odds(judged, positive))
    size = len(negatives)

    def allowing(alarms: int) -> float | None:
        """Never under a half, since a threshold only holds a likeliest class back."""
        threshold = max(float(np.nextafter(negatives[size - 1 - alarms], 2)), 0.5) if alarms >= 0 else 2
        return threshold if threshold <= 1 else None

    threshold = allowing(int(rate * size))
    safe = allowing(int((bdtr(np.arange(size), size, rate) <= 1 - CONFIDENCE).sum()) - 1)
    alarms, caught = (int((own >= (threshold or 2)).sum()) for own in (negatives, positives))
    return {
        "threshold": threshold,
        "caught": caught / len(positives),
        "false_alarms": alarms / size,
        "false_alarms_interval": wilson_interval(alarms, size),
        "safe_threshold": safe,
        "safe_caught": None if safe is None else float((positives >= safe).mean()),
    }


def _log_odds(judged: Judged, positive: int) -> tuple[Array, Array]:
    """For the positive class: of the negative records in order, and of the positive ones."""
    is_positive = judged.truths == positive
    with np.errstate(divide="ignore"):
        log_odds = -judged.losses - np.log(-np.expm1(-judged.losses) + 0.0)
    scores = np.where(is_positive, log_odds, -log_odds).round(12)
    return np.sort(scores[~is_positive]), scores[is_positive]


def _probabilities(log_odds: Array) -> Array:
    """A hair high, so that rounding cannot put a record over a threshold that it is under here."""
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds - 1e-9)))
