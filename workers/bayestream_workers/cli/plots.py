"""The pictures of `evaluate --plot`."""

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from bayestream.config import Config
from bayestream.errors import ConfigError
from bayestream.formats.encoder import ProducerRecord
from bayestream.models.kind import Mode
from bayestream.offline.evaluation import Evaluation, batches, calibration
from bayestream.records.answers import values_of
from bayestream.records.batch import Records

GRID = 200
POINTS = 5000
CLASSES_SHOWN = 20


class Plotter:
    def __init__(self, config: Config) -> None:
        if config.kind not in ("classifier", "hypotheses"):
            raise ConfigError("--plot needs a classifier.")
        is_numeric = all(field.likelihood == "gaussian" or field.bins or field.cell for field in config.fields.values())
        self.axes = config.feature_columns if is_numeric and len(config.feature_columns) == 2 else None
        self._points: list[ProducerRecord] = []

    def sample(self, messages: Iterable[ProducerRecord]) -> Iterator[ProducerRecord]:
        for message in messages:
            if self.axes and len(self._points) < POINTS:
                self._points.append(message)
            yield message

    def draw(self, evaluation: Evaluation, path: Path) -> None:
        # Labels are the user's text, never TeX.
        with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure = Figure(figsize=(7, 6) if self.axes else (16, 5), layout="constrained")
            if self.axes:
                self._regions(figure.subplots(), evaluation, self.axes)
            else:
                for draw, panel in zip((_learning_curve, _calibration, _confusion), figure.subplots(1, 3), strict=True):
                    draw(panel, evaluation)
            figure.savefig(path, format="png", dpi=110)

    def _regions(self, panel: Any, evaluation: Evaluation, columns: list[str]) -> None:
        engine = evaluation.engine
        read = [engine.decode(batch) for batch in batches(enumerate(self._points))]
        x, y = (np.concatenate([records.numbers(column) for records in read]) for column in columns)
        labels = np.array([label for records in read for label in records.labels(engine.kind.labels.names)])
        xs, ys = np.meshgrid(_span(x), _span(y))
        grid = Records.from_objects(
            engine.config, [dict(zip(columns, at, strict=True)) for at in zip(xs.flat, ys.flat, strict=True)]
        )
        answers = engine.kind.score_and_learn(grid, Mode(learn=False))
        names = engine.kind.labels.names
        winners = [
            engine.kind.labels.columns.get(name, np.nan)
            for some in answers
            for name in values_of(some.columns["prediction"])
        ]
        palette = matplotlib.colormaps["tab10" if len(names) <= 10 else "tab20"]
        colours = [palette(number % palette.N) for number in range(len(names))]
        shading = {"cmap": ListedColormap(colours), "alpha": 0.25, "vmin": -0.5, "vmax": len(names) - 0.5}
        panel.pcolormesh(xs, ys, np.reshape(winners, xs.shape), **shading)
        dots = [
            panel.scatter(x[labels == name], y[labels == name], 16, [colour])
            for name, colour in zip(names, colours, strict=True)
        ]
        panel.legend(dots[:CLASSES_SHOWN], names[:CLASSES_SHOWN])
        panel.set(xlabel=columns[0], ylabel=columns[1], title="Decision regions")


def _span(values: Any) -> Any:
    low, high = np.nanquantile(values, [0.002, 0.998])
    margin = (high - low) * 0.1 or 1.0
    return np.linspace(low - margin, high + margin, GRID)


def _learning_curve(panel: Any, evaluation: Evaluation) -> None:
    judged = evaluation.judged
    is_right = judged.truths == judged.predicted
    stretches = [own for own in np.array_split(np.arange(len(is_right)), min(50, len(is_right) // 10 + 1)) if len(own)]
    ends = [own[-1] + 1 for own in stretches]
    panel.plot(ends, [is_right[own].mean() for own in stretches], ".-", alpha=0.5, label="each stretch")
    panel.plot(ends, is_right.cumsum()[np.array(ends) - 1] / ends, label="so far")
    panel.legend()
    panel.set(xlabel="records scored", ylabel="accuracy", title="Learning curve")


def _calibration(panel: Any, evaluation: Evaluation) -> None:
    bins = calibration(evaluation.judged)
    panel.plot([0, 1], [0, 1], ":", color="grey")
    panel.plot([said for _, said, _ in bins], [right for _, _, right in bins], "o-")
    panel.set(xlabel="probability of the prediction", ylabel="how often it was right", title="Calibration")


def _confusion(panel: Any, evaluation: Evaluation) -> None:
    rows = evaluation.report()["confusion"]
    names = sorted(rows, key=lambda name: -sum(rows[name].values()))[:CLASSES_SHOWN]
    shares = [[rows[truth].get(said, 0) / sum(rows[truth].values()) for said in names] for truth in names]
    panel.figure.colorbar(panel.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the true class")
    short = [name[:18] for name in names]
    panel.set_xticks(range(len(names)), short, rotation=90, fontsize=8)
    panel.set_yticks(range(len(names)), short, fontsize=8)
    panel.set(xlabel="predicted", ylabel="true", title="Confusion")
