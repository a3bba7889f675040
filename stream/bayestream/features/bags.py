"""A field's tokens for each record, whatever its columns hold."""

import math
from collections import Counter
from typing import Any

import numpy as np

from bayestream import limits
from bayestream.config import Field
from bayestream.config.names import name_of, plain_names, text_of
from bayestream.errors import RecordError
from bayestream.features.categories import Categories
from bayestream.features.secrets import concealed
from bayestream.features.text import Tokeniser
from bayestream.kernels.tokens import Tokens, counted_values
from bayestream.records.batch import Records
from bayestream.records.numbers import number_of


class Bags:
    """Text is split. A list holds ready-made tokens, and an object maps them to their counts."""

    def __init__(self, field: Field, named_lines: bool) -> None:
        self.field = field
        self.categories = Categories(field)
        self.tokeniser = None if field.split == "none" else Tokeniser(field, named_lines)

    def __call__(self, records: Records) -> Tokens:
        if self.tokeniser is None:
            return self.categories(records)
        columns = [records.columns[column] for column in self.field.columns]
        if all({str}.issuperset(map(type, values)) for values in columns):
            return self.tokeniser(columns[0] if len(columns) == 1 else list(map("\n".join, zip(*columns, strict=True))))

        rows = list(zip(*(records.each(column, text_or_bag) for column in self.field.columns), strict=True))
        texts = ["\n".join([part for part in row if isinstance(part, str) and part]) for row in rows]
        bags = [_sum_bags([part for part in row if isinstance(part, dict)]) for row in rows]
        if not any(texts):
            return counted_values(bags)
        split = self.tokeniser(texts)
        if not any(bags):
            return split
        for index, bag in enumerate(bags):
            positions = range(split.bounds[index], split.bounds[index + 1])
            bags[index] = _sum_bags([{split.text_at(at): split.items["times"][at] for at in positions}, bag])
        return counted_values(bags)


def _sum_bags(bags: list[dict[str, float]]) -> dict[str, float]:
    total = bags[0] if bags else {}
    for bag in bags[1:]:
        for name, times in bag.items():
            total[name] = total.get(name, 0) + times
    return total


def _needs_no_reading(bag: dict[Any, Any]) -> bool:
    """A stream of bags takes 1.6 times as long without this test."""
    counts = bag.values()
    if not (bag and {str}.issuperset(map(type, bag)) and {int, float}.issuperset(map(type, counts))):
        return False
    # A sum is NaN if any count is, which min and max may miss.
    are_sound = min(counts) > 0 and max(counts) <= limits.NUMBER and sum(counts) > 0
    return are_sound and all(bag) and plain_names(bag) == [*bag]


def text_or_bag(value: Any) -> str | dict[str, float]:
    if isinstance(value, list | tuple | np.ndarray):
        value = Counter(map(text_of, value))
    if not isinstance(value, dict):
        return text_of(value)
    if len(value) > limits.TOKENS_PER_FIELD:
        raise RecordError(f"too large: {len(value)} tokens, and the limit is {limits.TOKENS_PER_FIELD}")
    bag = dict(value) if _needs_no_reading(value) else _read_bag(value)
    names = [*bag]
    if (shapes := concealed(names)) is names:
        return bag
    return _sum_bags([{shape: times} for shape, times in zip(shapes, bag.values(), strict=True)])


def _read_bag(value: dict[Any, Any]) -> dict[str, float]:
    bag: dict[str, float] = {}
    for key, count in value.items():
        name, times = (name_of(" ".join(map(text_of, key)) if isinstance(key, tuple) else key), number_of(count))
        if times < 0:
            raise RecordError(f"the count of {name!r} is negative")
        if name and times and not math.isnan(times):
            bag[name] = bag.get(name, 0) + times
    return bag
