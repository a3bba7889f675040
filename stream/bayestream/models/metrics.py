"""Figures that are derived from the running sums in `metrics`."""

from collections.abc import Mapping


def f1_of(metrics: Mapping[str, float]) -> float | None:
    """For the segmenter, which scores each true word and also counts the words that it proposed."""
    if not metrics.get("proposed"):
        return None
    return 2 * (metrics["scored"] - metrics.get("errors", 0)) / (metrics["scored"] + metrics["proposed"])
