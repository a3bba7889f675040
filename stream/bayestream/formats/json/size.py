"""Finds JSON that is too deep or has too many values, before any parser builds it."""

from collections.abc import Sequence

import numpy as np

from bayestream import limits
from bayestream.kernels.jit import Array, kernel, kernel_step

TOO_DEEP, TOO_MANY = 1, 2
REASONS = {
    TOO_DEEP: f"too deep: JSON may nest {limits.JSON_DEPTH} levels",
    TOO_MANY: f"too large: JSON may hold {limits.JSON_VALUES} values",
}


def excesses(values: Sequence[bytes]) -> dict[int, str]:
    """The index of each value that passes a limit, with the reason."""
    ends, found = np.fromiter(map(len, values), np.int64, len(values)).cumsum(), np.zeros(len(values), np.uint8)
    _measure_all(np.frombuffer(b"".join(values), np.uint8), ends, found)
    return {index: REASONS[found[index]] for index in np.flatnonzero(found).tolist()}


@kernel
def _measure_all(data: Array, ends: Array, found: Array) -> None:
    start = 0
    for index, end in enumerate(ends):
        value, start = data[start:end], end
        brackets = 0
        for position in range(len(value)):
            # "[" and "{" differ only in this bit.
            brackets += (value[position] | 32) == ord("{")
        if brackets > limits.JSON_DEPTH or len(value) > limits.JSON_VALUES:
            found[index] = _measure(value)


@kernel_step
def _measure(value: Array) -> int:
    depth, count, in_string, escaped = 0, 0, False, False
    for byte in value:
        if in_string:
            in_string = escaped or byte != ord('"')
            escaped = not escaped and byte == ord("\\")
        elif byte == ord('"'):
            in_string = True
        else:
            opens = (byte | 32) == ord("{")
            depth += int(opens) - int((byte | 32) == ord("}"))
            count += opens or byte == ord(",")
            if depth > limits.JSON_DEPTH:
                return TOO_DEEP
    return TOO_MANY if count > limits.JSON_VALUES else 0
