"""Finds the columns that give the label away, being a finer or a coarser form of it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayestream.config.names import folded
from bayestream.kernels.jit import Array
from bayestream.offline.drafting.identifiers import is_code
from bayestream.offline.drafting.sample import Column

# Of the errors that always guessing the commonest value would make, the share that a lookup saves.
STRONG, NEARLY_ALL, ALL = 0.75, 0.9, 0.98
# With this many classes, no honest column is strong by itself.
MANY_CLASSES = 6
FEWEST_ROWS = 10
UNLESS = "Put it back if it is known before the label is."


class Suspicion(NamedTuple):
    evidence: str
    is_leak: bool


class Lookup(NamedTuple):
    """How well each row's answer is told by the other rows that have its key."""

    right: float
    saved: float
    # The share of rows whose key has only one answer.
    pure: float


def suspicion_of(column: Column, labels: list[str], is_bag: bool) -> Suspicion | None:
    pairs = [pair for pair in zip(column.texts, labels, strict=True) if all(pair)]
    if column.is_continuous or len(pairs) < FEWEST_ROWS:
        return None
    values, classes = _numbered(pairs)
    if (quoting := _share_that_quotes(pairs)) > STRONG:
        return Suspicion(f"It gives the label away: in {quoting:.0%} of rows it holds the label's own words.", True)
    # The same words or codes may well come with the same label. Only a short list of stock phrases is a form of it.
    if is_bag and column.distinct > len(pairs) / 10:
        return None
    finer, coarser = _look_up(values, classes), _look_up(classes, values)
    # A measurement in whole units can part the classes well, but blurs where they meet.
    is_quantity = column.is_whole and not is_code(column)
    if finer and finer.saved > STRONG:
        is_plain = finer.pure > STRONG or classes.max() + 1 >= MANY_CLASSES or finer.saved > ALL
        if finer.saved > ALL if is_quantity else is_plain:
            evidence = f"by itself it is right {finer.right:.1%} of the time"
            return Suspicion(f"It gives the label away: {evidence}. {UNLESS}", True)
    if coarser and values.max() < classes.max() and coarser.saved > (ALL if is_quantity else NEARLY_ALL):
        evidence = f"the label tells its value {coarser.right:.1%} of the time"
        return Suspicion(f"It gives part of the label away, as a coarser form of it: {evidence}.", True)
    if finer and finer.saved > STRONG and not is_quantity:
        advice = "Take it out if it is filled in only once the label is known."
        return Suspicion(f"In doubt: by itself it is right {finer.right:.1%} of the time. {advice}", False)
    return None


def presence_leak(column: Column, labels: list[str]) -> str:
    """The evidence, if it is filled in for some classes and empty for the others."""
    pairs = [(label, bool(text)) for text, label in zip(column.texts, labels, strict=True) if label]
    classes, is_filled = _numbered(pairs)
    lookup = _look_up(classes, is_filled) if FEWEST_ROWS <= is_filled.sum() <= len(pairs) - FEWEST_ROWS else None
    if not lookup or lookup.saved <= ALL:
        return ""
    evidence = f"the label tells which {lookup.right:.1%} of the time"
    return f"It gives the label away by being empty or not: {evidence}. {UNLESS}"


def _numbered(pairs: Sequence[tuple[object, object]]) -> list[Array]:
    return [np.unique(np.array(side, object), return_inverse=True)[1] for side in zip(*pairs, strict=True)]


def _share_that_quotes(pairs: list[tuple[str, str]]) -> float:
    """Beyond the share that hold another row's label. Sentences may well name their topic, so they do not count."""

    def words(text: str) -> str:
        return " ".join(re.findall(r"[^\W_]+", folded(text)))

    some = [(f" {words(text)} ", words(label)) for text, label in pairs[:: len(pairs) // 500 + 1]]
    if sum(text.count(" ") for text, _ in some) > 10 * len(some):
        return 0.0
    names = {label for _, label in some if len(label) > 2 and not label.isdigit()}
    quoted = [max((name for name in names if f" {name} " in text), key=len, default=None) for text, _ in some]
    return sum(found == label for found, (_, label) in zip(quoted, some, strict=True)) / len(some)


def _look_up(keys: Array, answers: Array) -> Lookup | None:
    """None unless most rows share their key with another."""
    pairs, counts = np.unique(np.column_stack([keys, answers]), axis=0, return_counts=True)
    order = np.lexsort((-counts, pairs[:, 0]))
    own_keys, counts = pairs[order, 0], counts[order]
    starts, sizes = np.flatnonzero(np.diff(own_keys, prepend=-1)), np.bincount(keys)
    best = counts[starts]
    second = np.where(best < sizes, counts[np.minimum(starts + 1, len(counts) - 1)], 0)
    is_tried = sizes[keys] > 1
    if (tried := int(is_tried.sum())) < max(len(keys) / 2, FEWEST_ROWS):
        return None
    # With its own row left out, an answer must still be ahead.
    right, by_chance = best[best - 1 > second].sum() / tried, np.bincount(answers[is_tried]).max() / tried
    pure = best[(best == sizes) & (sizes > 1)].sum() / tried
    return Lookup(right, (right - by_chance) / max(1 - by_chance, 1e-9), pure)
