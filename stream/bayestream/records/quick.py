"""Readers of a whole column at once. Each returns None unless it is sure to agree with reading value by value."""

import re
from contextlib import suppress
from types import NoneType
from typing import Any

import numpy as np

from bayestream import limits
from bayestream.config.names import plain_names
from bayestream.kernels.jit import Array

# numpy has a year 0, and Python does not.
PLAIN_MOMENTS = re.compile(r"(?:(?!0000)[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\n|\Z))*+")
MOMENT = "datetime64[s]"


def names(values: list[Any]) -> list[str] | None:
    """`name_of` each. A stream of draws takes 1.4 times as long without it."""
    if values and values[0] is None and values.count(None) == len(values):
        return [""] * len(values)
    types = set(map(type, values))
    if types == {str}:
        return plain_names(values)
    if types <= {str, int, NoneType}:
        return plain_names(["" if value is None else str(value) for value in values])
    return None


def numbers(values: list[Any]) -> Array | None:
    """`number_of` each. A stream of numbers takes 1.3 times as long without it."""
    with suppress(TypeError, ValueError, OverflowError):
        found = np.fromiter(map(float, values), float, len(values))
        if not (np.abs(found) > limits.NUMBER).any():
            return found
    return None


def moments(values: list[Any]) -> Array | None:
    """`moment_of` each, if all are as "2014-03-15 13:05:00". `crime` takes 1.6 times as long without it."""
    with suppress(TypeError, ValueError):
        if PLAIN_MOMENTS.fullmatch(together := "\n".join(values)):
            return np.frombuffer(together.encode() + b"\n", "S19,S1")["f0"].astype(MOMENT).reshape(len(values))
    return None
