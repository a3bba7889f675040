"""Viterbi and forward-backward for a second-order chain, over a few candidates at each position."""

from typing import NamedTuple

import numpy as np

from bayestream.kernels.jit import Array, kernel, kernel_step

CANDIDATES = 6
# Two positions of one candidate each come before the first word.
LEAD = 2


class Trellis(NamedTuple):
    # To fill in: how many candidates each position has, which they are, and
    # weights[i, a, b, c] for candidate c at position i after a and b.
    sizes: Array
    candidates: Array
    weights: Array
    # [position, candidate before, candidate]
    forward: Array
    backward: Array
    best: Array
    came_from: Array
    # Results: the candidate on the likeliest path, and each candidate's probability over all paths.
    path: Array
    marginals: Array

    @classmethod
    def of_length(cls, words: int) -> "Trellis":
        single, pair, triple = ((words + LEAD, *[CANDIDATES] * order) for order in (1, 2, 3))
        return cls(
            np.ones(words + LEAD, np.int64),
            np.zeros(single, np.int64),
            np.empty(triple),
            np.ones(pair),
            np.ones(pair),
            np.ones(pair),
            np.zeros(pair, np.int64),
            np.zeros(words + LEAD, np.int64),
            np.empty(single),
        )


@kernel_step
def advance(trellis: Trellis, i: int) -> None:
    """Takes in the weights of position i. Its forward sums are scaled to add up to 1, so that none underflows."""
    sizes, forward, best = trellis.sizes, trellis.forward, trellis.best
    forward_sum = best_sum = 0.0
    for b in range(sizes[i - 1]):
        for c in range(sizes[i]):
            total, most, origin = 0.0, 0.0, 0
            for a in range(sizes[i - 2]):
                weight = trellis.weights[i, a, b, c]
                total += forward[i - 1, a, b] * weight
                if best[i - 1, a, b] * weight > most:
                    most, origin = best[i - 1, a, b] * weight, a
            forward[i, b, c], best[i, b, c], trellis.came_from[i, b, c] = total, most, origin
            forward_sum, best_sum = forward_sum + total, best_sum + most
    forward_scale, best_scale = 1 / forward_sum, 1 / best_sum
    for b in range(sizes[i - 1]):
        for c in range(sizes[i]):
            forward[i, b, c] *= forward_scale
            best[i, b, c] *= best_scale


@kernel
def finish(trellis: Trellis, end: int) -> None:
    """Fills in `path` and `marginals` from LEAD up to `end`."""
    _trace_back(trellis, end)
    _go_backward(trellis, end)


@kernel
def _trace_back(trellis: Trellis, end: int) -> None:
    path, most = trellis.path, -1.0
    for b in range(trellis.sizes[end - 2]):
        for c in range(trellis.sizes[end - 1]):
            if trellis.best[end - 1, b, c] > most:
                most, path[end - 2], path[end - 1] = trellis.best[end - 1, b, c], b, c
    for i in range(end - 1, LEAD, -1):
        path[i - 2] = trellis.came_from[i, path[i - 1], path[i]]


@kernel
def _go_backward(trellis: Trellis, end: int) -> None:
    sizes, backward, scale = trellis.sizes, trellis.backward, 1.0
    for i in range(end - 1, LEAD - 1, -1):
        total = 0.0
        for b in range(sizes[i]):
            marginal = 0.0
            for a in range(sizes[i - 1]):
                ahead = 1.0 if i == end - 1 else 0.0
                for c in range(sizes[i + 1] if i < end - 1 else 0):
                    ahead += trellis.weights[i + 1, a, b, c] * backward[i + 1, b, c]
                backward[i, a, b] = ahead * scale
                marginal += trellis.forward[i, a, b] * backward[i, a, b]
            trellis.marginals[i, b] = marginal
            total += marginal
        scale = 1 / total
        for b in range(sizes[i]):
            trellis.marginals[i, b] *= scale
