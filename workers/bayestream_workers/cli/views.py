"""Results as lines of text. Everything passes through `printable`, and nothing is read as markup."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from bayestream.config import Config
from bayestream_workers.terminal import printable

BAR = 24
WIDEST = 44
CLASSES_SHOWN = 40


def bar(share: float, width: int = BAR) -> str:
    eighths = round(max(0.0, min(share, 1.0)) * width * 8)
    return ("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()).ljust(width)


def shorten(text: str, width: int = WIDEST) -> str:
    text = printable(text)
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numbers: Sequence[int] = ()) -> Iterator[str]:
    """The columns in `numbers` are aligned right."""
    cells = [[shorten(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    yield ""
    for row in cells:
        padded = (
            cell.rjust(width) if at in numbers else set_cell_size(cell, width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(padded).rstrip()


def figure(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def belief(posterior: Mapping[str, float], most: int = 3) -> str:
    return "  ".join(f"{shorten(label, 24)} {chance:.6f}" for label, chance in list(posterior.items())[:most])


def _spelled(answer: Any) -> str:
    return shorten(" ".join(answer), 100) if isinstance(answer, list) else shorten(answer)


def prediction_line(message: Mapping[str, Any]) -> str:
    said, label = message["prediction"], message.get("label")
    parts = [shorten(str(message["id"]), 40)]
    if "outcome" in message:
        parts.append(f"{shorten(message['sequence'], 24)}: {shorten(message['outcome'], 24)}")
    parts.append(
        "-> " + (_spelled(said) if said is not None else "unsure" if message["posterior"] else "no prediction yet")
    )
    if isinstance(message["posterior"], dict) and message["posterior"]:
        parts.append(f"[{belief(message['posterior'])}]")
    if message.get("running"):
        parts.append(f"{shorten(message['sequence'], 24)} so far [{belief(message['running'], 2)}]")
    if label is not None:
        parts.append("right" if label == said else f"was {_spelled(label)}")
    return "  ".join(parts)


def reject_line(message: Mapping[str, Any]) -> str:
    source = message["source"]
    place = f"{message['topic']} {source['partition']}-{source['offset']}"
    return f"{printable(place)}  {shorten(message['reason'], 200)}  | {shorten(message['value'] or '', 60)}"


def state_lines(state: Mapping[str, Any]) -> Iterator[str]:
    metrics, lag, age = state["metrics"], state["lag"], state["checkpoint_age"]
    title = f"{state['name']} ({state['kind']})"
    yield f"{title}: {state['records']:,} records, {state['rejected']:,} rejected, {state['cells']:,} cells"
    yield (
        f"{len(state['workers'])} live worker(s), lag {'unknown' if lag is None else format(sum(lag.values()), ',')}, "
        f"last checkpoint {'never' if age is None else f'{age} s ago'}"
    )
    if metrics["scored"]:
        yield (
            f"accuracy {figure(metrics['accuracy'])} (recent {figure(metrics['recent_accuracy'])}), "
            f"log loss {figure(metrics['log_loss'])} (recent {figure(metrics['recent_log_loss'])})"
            + (f", F1 {figure(metrics['f1'])}" if "f1" in metrics else "")
        )
        yield f"{metrics['coverage']:.1%} of the labelled records were answered" + (
            f"; always giving the prior has accuracy {figure(metrics['baseline_accuracy'])} "
            f"and log loss {figure(metrics['baseline_log_loss'])}"
            if state["per_class"]
            else ""
        )
    if state["kind"] == "classifier":
        yield (
            f"{metrics['repeats']:,} repeats, {metrics['late_labels']:,} late labels "
            f"({state['waiting_labels']:,} waiting), {metrics['drift_alarms']:,} drift alarms, "
            f"{metrics['pruned']:,} cells pruned, {figure(state['unsure_rate'], '.1%')} unsure"
        )
    yield from (f"warning: {printable(warning)}" for warning in state["warnings"])
    if shares := list(state["shares"].items()):
        largest = shares[0][1]["share"]
        rows = [
            [
                label,
                f"{state['classes'][label]:,}",
                f"{own['share']:.1%}",
                f"{own['low']:.1%} to {own['high']:.1%}",
                bar(own["share"] / largest),
            ]
            for label, own in shares[:CLASSES_SHOWN]
        ]
        yield from table(["class", "count", "share", "95 % interval", ""], rows, (1, 2, 3))
        yield from [f"and {len(shares) - CLASSES_SHOWN} more"] if len(shares) > CLASSES_SHOWN else []
    yield from _class_lines(state)
    if state["fields"]:
        rows = [
            [
                name,
                own["likelihood"],
                f"{own['weight']:.2f}",
                f"{own['cells']:,}",
                figure(own["missing_rate"], ".1%"),
                figure(own["unseen_rate"], ".1%"),
            ]
            for name, own in state["fields"].items()
        ]
        yield from table(["field", "likelihood", "weight", "cells", "missing", "never seen"], rows, (2, 3, 4, 5))
    if state["posteriors"]:
        rows = [
            [sequence if not place else "", label, f"{chance:.6f}", bar(chance)]
            for sequence, posterior in state["posteriors"].items()
            for place, (label, chance) in enumerate(list(posterior.items())[:3])
        ]
        yield from table([f"sequence (of {state['live_sequences']:,})", "belief", "probability", ""], rows, (2,))


def explanation_lines(explained: Mapping[str, Any], most: int) -> Iterator[str]:
    yield prediction_line(explained | {"id": explained["id"] or "record"})  # type: ignore[operator]
    steps = explained.get("steps")
    if not steps or not explained["posterior"]:
        return
    if most and len(steps) > most + 2:
        rest = {
            "field": "",
            "token": f"({len(steps) - most - 1} weaker pieces)",
            "strength": sum(step["strength"] for step in steps[most + 1 :]),
        }
        steps = [*steps[: most + 1], steps[-1] | rest]
    labels = list(explained["posterior"])[:2]
    rows = [
        [
            step["field"],
            step["token"],
            f"{step['strength']:+.2f}" if step["strength"] else "",
            *(figure(step["posterior"].get(label), ".6f") for label in labels),
            bar(step["posterior"].get(labels[0], 0)),
        ]
        for step in steps
    ]
    yield from table(["field", "evidence", "log odds", *labels, ""], rows, range(2, 3 + len(labels)))


def report_lines(report: Mapping[str, Any]) -> Iterator[str]:
    for key, value in report.items():
        if not isinstance(value, dict | list):
            yield f"{key.replace('_', ' '):18} {format(value, ',') if isinstance(value, int) else figure(value, '.6f')}"
    yield from (f"warning: {printable(warning)}" for warning in report.get("warnings", ()))
    yield from _class_lines(report)
    yield from _field_lines(report)
    yield from _threshold_lines(report.get("thresholds", {}))
    confusion = report.get("confusion", {})
    wrong = [
        (count, truth, said)
        for truth, row in confusion.items()
        for said, count in row.items()
        if said not in (truth, "")
    ]
    if wrong:
        rows = [[truth or "(new class)", said, f"{count:,}"] for count, truth, said in sorted(wrong, reverse=True)[:10]]
        yield from table(["true label", "misfiled as", "records"], rows, (2,))
    for reason, count in report.get("reject_reasons", {}).items():
        yield f"rejected {count:,}: {shorten(reason, 200)}"
    for number, message in enumerate(report.get("misfiled", ())):
        yield from [""] if not number else []
        yield f"{prediction_line(message)}  | {shorten(message['start'], 60)}"


def _class_lines(report: Mapping[str, Any]) -> Iterator[str]:
    rows = [
        [
            label,
            *(figure(own[key]) for key in ("precision", "recall", "f1")),
            f"{own['support']:,}",
            figure(report.get("predicted_shares", {}).get(label, 0), ".1%"),
        ]
        for label, own in list(report.get("per_class", {}).items())[:CLASSES_SHOWN]
    ]
    yield from table(["class", "precision", "recall", "F1", "scored", "predicted"], rows, range(1, 6)) if rows else ()


def _field_lines(report: Mapping[str, Any]) -> Iterator[str]:
    rates, worth = report.get("missing_rates", {}), report.get("field_worth")
    if worth or any(rates.values()):
        rows = [
            [name, f"{rate:.1%}", *([figure(worth[name], "+.4f")] if worth else [])] for name, rate in rates.items()
        ]
        yield from table(["field", "missing", "log loss without it"][: len(rows[0])], rows, (1, 2))


def _threshold_lines(thresholds: Mapping[str, Any]) -> Iterator[str]:
    """Thresholds are given in full, since rounding one could let a false alarm through."""
    rows = [
        [
            label,
            str(own["threshold"] or "none will do"),
            f"{own['caught']:.2%}",
            "{:.3%} ({:.3%} to {:.3%})".format(own["false_alarms"], *own["false_alarms_interval"]),
            str(own["safe_threshold"] or "too few records"),
            figure(own["safe_caught"], ".2%"),
        ]
        for label, own in thresholds.items()
    ]
    yield from (
        table(["class", "threshold", "caught", "false alarms (95 %)", "safe threshold", "caught"], rows) if rows else ()
    )


def comparison_lines(report: Mapping[str, Any]) -> Iterator[str]:
    (first, _), *others = models = list(report["models"].items())
    yield f"on the same {report['records']:,} labelled records"
    rows = [[name, *(figure(own[key]) for key in ("accuracy", "coverage", "log_loss"))] for name, own in models]
    yield from table(["model", "accuracy", "coverage", "log loss"], rows, (1, 2, 3))
    yield ""
    for name, own in others:
        for key, what, gain in (("log_loss_difference", "log loss", -1), ("right_difference", "share right", 1)):
            change = own[key]
            verdict = (
                "within noise" if not change["is_significant"] else "better" if gain * change["mean"] > 0 else "worse"
            )
            interval = f"{figure(change['low'], '+.4f')} to {figure(change['high'], '+.4f')}"
            yield printable(f"{name} against {first}: {what} {change['mean']:+.4f} (95 %: {interval}), {verdict}")


def erasure_lines(config: Config, done: Mapping[str, int]) -> list[str]:
    window = f"{config.labels.window_days:g} days or {config.labels.window_records:,} records"
    deleted = f", and of {done['left']:,} newer ones that Kafka has deleted" if done["left"] else ""
    return [
        f"The tenant is erased from {config.name}. {done['taken_back']:,} records were taken back from the shared "
        f"counts, and {done['entries']:,} ledger entries, {done['sequences']:,} sequences and {done['cells']:,} "
        "further cells were removed.",
        "What remains:",
        "- Its records, labels, predictions and rejects in Kafka, until their retention ends. This model will not "
        "learn them again, but another that reads them will.",
        "- With no name attached, its share in the learned weights and the metrics.",
        f"- In the shared counts and in sequences, the share of records older than the label window of {window}"
        f"{deleted}. `bayestream reset --relearn` removes that too.",
        "- Earlier exports, Redis's own backups, and its append-only file until that is rewritten. An export that "
        "is imported here is erased again when the workers start.",
        f"- A hash of the tenant's name in {config.bookmarks_topic}, which keeps the erasure in force.",
    ]
