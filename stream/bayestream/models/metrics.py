"""Figures that are derived from a model's running sums, the same for `evaluate`, `state` and Prometheus."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from bayestream.config import Config, column_names

# True label -> predicted label -> records. The empty string stands for no prediction.
Confusion = Mapping[str, Mapping[str, float]]
# Of the standard normal distribution, for a 95 % interval.
Z = 1.959964
# More repeats than these are seldom a producer's retries.
SUSPECT_REPEATS, SUSPECT_SHARE = 20, 0.01


def quality(sums: Mapping[str, float], classes: int) -> dict[str, Any]:
    """The stored `errors` include the unanswered, and the stored `loss` has log 2 for each blank posterior.

    Here errors and accuracy are of the answers alone, and a blank costs what a guess among all classes would.
    checkpoint.lua derives the same accuracy and log loss.
    """
    scored, unanswered = sums.get("scored", 0), sums.get("unanswered", 0)
    errors, answered = sums.get("errors", 0) - unanswered, scored - unanswered
    loss = sums.get("loss", 0) + sums.get("blank", 0) * math.log(max(classes, 2) / 2)
    figures = {"scored": int(scored), "unanswered": int(unanswered), "errors": int(errors)}
    ratios = {"coverage": (answered, scored), "accuracy": (answered - errors, answered), "log_loss": (loss, scored)}
    f1 = f1_of(sums)
    return figures | {name: _ratio(*parts) for name, parts in ratios.items()} | ({} if f1 is None else {"f1": f1})


def f1_of(sums: Mapping[str, float]) -> float | None:
    """For the segmenter, which scores each true word and also counts the words that it proposed."""
    if not sums.get("proposed"):
        return None
    return 2 * (sums["scored"] - sums.get("errors", 0)) / (sums["scored"] + sums["proposed"])


def per_class(confusion: Confusion) -> dict[str, dict[str, Any]]:
    """The commonest class first. A record with no prediction lowers its class's recall."""
    support, predicted = _supports(confusion), Counter[str]()
    for row in confusion.values():
        predicted.update({said: int(count) for said, count in row.items() if said})
    figures = {}
    for label in sorted({*support, *+predicted}, key=lambda label: (-support[label], label)):
        right = confusion.get(label, {}).get(label, 0)
        figures[label] = {
            "precision": _ratio(right, predicted[label]),
            "recall": _ratio(right, support[label]),
            "f1": 2 * right / (support[label] + predicted[label]),
            "support": support[label],
        }
    return figures


def baseline(confusion: Confusion) -> dict[str, float | None]:
    """What always giving each class's share as its probability would score."""
    support = _supports(confusion)
    total = support.total()
    entropy = sum(count * math.log(total / count) for count in support.values())
    return {
        "baseline_accuracy": _ratio(max(support.values(), default=0), total),
        "baseline_log_loss": _ratio(entropy, total),
    }


def answer_mix(answers: Mapping[str, float]) -> dict[str, Any]:
    """Of all records that had a posterior, labelled or not. `answers` has the empty string for the unsure."""
    total, ordered = sum(answers.values()), Counter(answers).most_common()
    shares = {label: count / total for label, count in ordered if label}
    return {"unsure_rate": _ratio(answers.get("", 0), total), "predicted_shares": shares}


def wilson_interval(count: float, total: float) -> tuple[float, float]:
    """The 95 % interval of a share. It is close to the Jeffreys interval."""
    middle = (count + Z * Z / 2) / (total + Z * Z)
    half = Z * math.sqrt(count * (total - count) / total + Z * Z / 4) / (total + Z * Z)
    return max(middle - half, 0.0), min(middle + half, 1.0)


def warnings_for(config: Config, sums: Mapping[str, float]) -> list[str]:
    repeats, records = int(sums.get("id_repeats", 0)), int(sums.get("records", 0))
    if repeats < max(SUSPECT_REPEATS, SUSPECT_SHARE * records):
        return []
    return [
        f"{repeats:,} of {records:,} records had the id and the features of an earlier one, and so were not learned as "
        f"new. If they are not copies, input.id ({', '.join(column_names(config.input.id))}) is not unique: name "
        "columns that are, or one that does not exist."
    ]


def _supports(confusion: Confusion) -> Counter[str]:
    return +Counter({truth: int(sum(row.values())) for truth, row in confusion.items() if truth})


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None
