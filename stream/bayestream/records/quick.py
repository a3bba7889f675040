"""Readers of a whole column at once. Each returns None unless it is sure to agree with reading value by value."""

import re
from contextlib import suppress
from types import NoneType
from typing import Any

import numpy as np

from bayestream import limits
from bayestream.config.names import plain_names
from bayestream.kernels.jit import Array
from bayestream.kernels.tokens import Tokens, are_plain, whole_values

# numpy has a year 0, and Python does not.
PLAIN_MOMENTS = re.compile(r"(?:(?!0000)[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\n|\Z))*+")
MOMENT = "datetime64[s]"


def names(values: list[Any]) -> list[str] | None:
    """`name_of` each."""
    if values and values[0] is None and values.count(None) == len(values):
        return [""] * len(values)
    texts = _texts(values)
    return None if texts is None else plain_names(texts)


def tokens(values: list[Any]) -> Tokens | None:
    """The names as tokens, with no step in Python for each."""
    texts = _texts(values)
    if texts is None:
        return None
    found = whole_values(texts)
    return found if are_plain(found) or plain_names(texts) == texts else None


def numbers(values: list[Any]) -> Array | None:
    """`number_of` each."""
    with suppress(TypeError, ValueError, OverflowError):
        found = np.fromiter(map(float, values), float, len(values))
        if not (np.abs(found) > limits.NUMBER).any():
            return found
    return None


def moments(values: list[Any]) -> Array | None:
    """`moment_of` each, if all are as "2014-03-15 13:05:00"."""
    with suppress(TypeError, ValueError):
        if PLAIN_MOMENTS.fullmatch(together := "\n".join(values)):
            return np.frombuffer(together.encode() + b"\n", "S19,S1")["f0"].astype(MOMENT).reshape(len(values))
    return None


def _texts(values: list[Any]) -> list[str] | None:
    """`text_of` each, if all are text, whole numbers or null."""
    types = set(map(type, values))
    if types == {str}:
        return values
    return ["" if value is None else str(value) for value in values] if types <= {str, int, NoneType} else None
