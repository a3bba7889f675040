"""Drafts a classifier's config from a sample of a table."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import mean, quantiles
from typing import Any, NamedTuple

from bayestream.config import Config, Field, Input
from bayestream.config.names import folded, text_of
from bayestream.errors import ConfigError, RecordError
from bayestream.files.configs import shipped_configs
from bayestream.files.dialect import Dialect
from bayestream.files.reader import FileReader
from bayestream.files.rows import loosely
from bayestream.files.sources import Options
from bayestream.records.moments import NUMERIC_DATE, date_order_of, moment_of
from bayestream.records.numbers import number_of

SAMPLE_ROWS, SAMPLE_CELLS = 30_000, 1_000_000
# With fewer rows than this, a normal curve beats bins, and a weight for each class would only add noise.
MANY_ROWS = 5000
FEW_VALUES, BINS = 20, 12
MOSTLY = 0.95
AXES = {"x": r"x|.*(lon|lng|long|longitude)", "y": r"y|.*(lat|latitude)"}
ID_NAME = re.compile(r"(^|[^a-z])(id|uuid|guid|key|no|num|number)$|[a-z](ID|Id|Num|Number)$")
LOOKS_LIKE_DATE = re.compile(
    r"\d{1,4}[/.-]\d\d?[/.-]\d|\d\d?[ -][A-Za-z]{3,9}\.?,?[ -]\d|[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
)


class Proposal(NamedTuple):
    name: str
    settings: dict[str, Any]
    # Why it is commented out, if it is.
    objection: str = ""


def draft_config(
    path: Path, label: str | None, name: str | None, options: Options, on_skip: Callable[[str], None]
) -> str:
    if not label:
        raise ConfigError("--from needs --label, the column to predict.")
    columns = _sample(FileReader(Config(name="draft", input=Input(label=label, id=label)), options, on_skip), path)
    found = [column for column in columns if column == label] or [c for c in columns if loosely(c) == loosely(label)]
    if not found:
        raise ConfigError(f"{path} has no column {label}. It has: {', '.join(list(columns)[:30])}.")
    labels = [folded(text) for text in _texts(columns.pop(found[0]))]
    if not 2 <= len({*labels} - {""}) <= Config(name="draft").limits.classes:
        raise ConfigError(f"{found[0]} has {len({*labels} - {''})} different values in the sample, so it is no label.")
    draft = Draft(columns, labels, options.decimal)
    proposals = list(draft.proposals())
    if all(proposal.objection for proposal in proposals):
        raise ConfigError(f"no column of {path} can serve to predict {label}.")

    model = re.sub(r"[^A-Za-z0-9_.-]+", "-", name or path.name.partition(".")[0]).strip("-_.")[:100] or "model"
    # Under a shipped model's name it would share that one's topics and keys.
    model = f"my-{model}" if not name and model in shipped_configs() else model
    lines = [f"# Drafted from {len(labels):,} rows. Take out any column that is not known when a prediction is needed."]
    lines += _section("", {"name": model, "kind": "classifier"})
    lines += _section("input", {"label": found[0], **draft.input})
    lines += _section("learning", {"weights": "per-class" if len(labels) >= MANY_ROWS else "learned"})
    taken = {"prior", "tenant"}
    for proposal in proposals:
        key = re.sub(r"\W+", "_", proposal.name.lower()).strip("_") or "field"
        while key in taken:
            key += "_"
        taken.add(key)
        blank, *section = _section(f"fields.{key if key.isascii() else _toml(key)}", proposal.settings)
        lines += (
            [blank, *(f"# {line}" for line in [proposal.objection, *section])]
            if proposal.objection
            else [blank, *section]
        )
    return "\n".join(lines)


class Draft:
    def __init__(self, columns: dict[str, list[Any]], labels: list[str], decimal: str | None) -> None:
        self.labels = labels
        self.input: dict[str, Any] = {}
        self.lists = {name for name, values in columns.items() if any(isinstance(value, list) for value in values)}
        self.texts = {name: _texts(values) for name, values in columns.items()}
        numbers = {name: _numbers(name, texts, decimal) for name, texts in self.texts.items()}
        self.numbers = {name: own for name, own in numbers.items() if own}

    def proposals(self) -> Iterator[Proposal]:
        place = self._coordinates()
        if place:
            yield from (_categorical(f"{size}_cell", place, cell=cell) for size, cell in self._cell_sizes(place))
        for column in self.texts:
            if column not in place:
                yield from self._for_column(column)

    def _for_column(self, column: str) -> Iterator[Proposal]:
        present = list(filter(None, self.texts[column]))
        distinct, numbers = len({*present}), self.numbers.get(column)
        is_unique = distinct > 0.8 * len(present)
        is_continuous = bool(numbers) and not all(map(float.is_integer, numbers or ()))
        words = mean(len(text.split()) + len(re.findall(r"[\u3040-\ud7af]", text)) for text in present[:2000] or [""])
        is_counter = bool(numbers) and distinct == len(present) > FEW_VALUES and numbers == sorted(numbers or ())
        is_named_id = ID_NAME.search(column) or ID_NAME.search(column.lower())
        plain = _categorical(column, column)
        if distinct < 2:
            yield plain._replace(objection="It is empty, or the same in every row.")
        elif column in self.lists:
            yield Proposal(column, {"column": column, "likelihood": "multinomial"})
        elif dates := self._date_fields(column, present):
            yield from dates
        elif is_unique and words < 2 and not is_continuous and (not numbers or is_counter or is_named_id):
            if is_named_id:
                self.input.setdefault("id", column)
            yield plain._replace(objection="An id: nearly every row has its own value.")
        elif not is_continuous and (right := self._gives_away(column)):
            yield plain._replace(objection=f"It gives the label away: by itself it is right {right:.1%} of the time.")
        elif numbers and (is_continuous or distinct > FEW_VALUES):
            edges = sorted({float(f"{edge:.4g}") for edge in quantiles(numbers, n=BINS)})
            gaussian = Proposal(column, {"column": column, "likelihood": "gaussian"})
            yield _categorical(column, column, bins=edges) if len(numbers) >= MANY_ROWS else gaussian
        elif max(map(len, present)) > 200 or (words >= 2 and (is_unique or words >= 8) and distinct > FEW_VALUES):
            yield Proposal(column, {"column": column, "likelihood": "multinomial", "ngrams": 2, "symbols": True})
        else:
            yield plain
            for mark in (" / ", " & "):
                if 0.05 < mean(mark in text for text in present) < 0.95 and distinct > 100:
                    yield _categorical(f"{column}_corner", column, contains=mark)

    def _date_fields(self, column: str, present: list[str]) -> list[Proposal]:
        some = present[:: len(present) // 300 + 1]
        if mean(bool(LOOKS_LIKE_DATE.search(text[:30])) for text in some) < MOSTLY:
            return []
        orders = {*map(date_order_of, present)} - {None}
        settings, moments = Input(date_order=orders.pop() if len(orders) == 1 else None), list[Any]()
        if any(map(NUMERIC_DATE.match, some)):
            if not settings.date_order:
                advice = 'Its dates are ambiguous. Set input.date_order to "day-first" or "month-first" to use it.'
                return [_categorical(f"{column}_weekday", column, part="weekday")._replace(objection=advice)]
            self.input["date_order"] = settings.date_order
        for text in some:
            with suppress(RecordError):
                moments += filter(None, [moment_of(text, settings)])
        if len(moments) < MOSTLY * len(some):
            return []
        parts = ["weekday", "month"]
        parts += ["hour"] if len({at.hour for at in moments}) > 1 else []
        parts += ["minute"] if len({at.minute for at in moments}) > 1 and len(present) >= MANY_ROWS else []
        return [_categorical(f"{column}_{part}", column, part=part) for part in parts]

    def _coordinates(self) -> list[str]:
        found = [
            next((name for name in self.numbers if re.fullmatch(pattern, loosely(name)) and self._is_degrees(name)), "")
            for pattern in AXES.values()
        ]
        return found if all(found) else []

    def _is_degrees(self, column: str) -> bool:
        """A place on Earth, and not any two numbers called x and y."""
        low, *_, high = quantiles(self.numbers[column], n=20)
        is_named = loosely(column) not in AXES
        return max(-low, high) <= 180 and high > low and (is_named or (high - low < 2 and min(abs(low), abs(high)) > 2))

    def _cell_sizes(self, place: list[str]) -> list[tuple[str, float]]:
        spread = mean(cuts[-1] - cuts[0] for cuts in (quantiles(self.numbers[name], n=20) for name in place))
        return [("small", float(f"{spread / 40:.1g}")), ("large", float(f"{spread / 10:.1g}"))]

    def _gives_away(self, column: str) -> float | None:
        """Looks each odd row's value up among the even rows."""
        pairs = [pair for pair in zip(self.texts[column], self.labels, strict=True) if all(pair)]
        seen: dict[str, Counter[str]] = defaultdict(Counter)
        for value, label in pairs[::2]:
            seen[value][label] += 1
        best = {value: counts.most_common(1)[0][0] for value, counts in seen.items()}
        tried = [(best[value], label) for value, label in pairs[1::2] if value in best]
        if len(tried) < max(len(pairs) / 4, 10):
            return None
        right = mean(guess == label for guess, label in tried)
        by_chance = Counter(label for _, label in tried).most_common(1)[0][1] / len(tried)
        return right if 1 - right < (1 - MOSTLY) * (1 - by_chance) else None


def _categorical(name: str, column: str | list[str], **settings: Any) -> Proposal:
    return Proposal(name, {"column": column, **settings, "likelihood": "categorical"})


def _sample(reader: FileReader, path: Path) -> dict[str, list[Any]]:
    rows, cells = [], 0
    for row in islice(reader.rows(path), SAMPLE_ROWS):
        if isinstance(row, dict):
            rows.append(dict(_flattened(row, "")))
            if (cells := cells + len(rows[-1])) > SAMPLE_CELLS:
                break
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(key for row in rows for key in row if key)}


def _flattened(row: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _texts(values: list[Any]) -> list[str]:
    return [(text_of(value) if isinstance(value, str | float | None) else str(value)).strip() for value in values]


def _numbers(column: str, texts: list[str], decimal: str | None) -> list[float] | None:
    """The column's numbers, if that is what it holds."""
    if mean(not re.search(r"[^\d\s.,'’eE+−-]", text) for text in [*filter(None, texts[:500]), "0"]) < 0.5:
        return None
    rows = [{column: text} for text in texts]
    Dialect(Config(name="draft", fields={"it": Field(likelihood="gaussian", column=column)}), decimal, {}).even_out(
        rows
    )
    try:
        numbers = [number for row in rows if not math.isnan(number := number_of(row[column]))]
    except RecordError:
        return None
    return numbers if len(numbers) > 1 else None


def _section(title: str, settings: Mapping[str, Any]) -> list[str]:
    return [*(["", f"[{title}]"] if title else []), *(f"{key} = {_toml(value)}" for key, value in settings.items())]


def _toml(value: Any) -> str:
    """These values are spelled the same in JSON."""
    return re.sub(r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))
