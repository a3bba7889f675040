"""Combines the prior and the fields' evidence into a posterior, and learns how far to trust each field."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestream import limits
from bayestream.config import Config
from bayestream.kernels.jit import Array, Step, kernel_step, vector_kernel, vector_step
from bayestream.models.posteriors import softmax
from bayestream.tables.changes import Change
from bayestream.tables.labels import Labels
from bayestream.tables.sparse import FAINTEST
from bayestream.tables.table import Table, widen
from bayestream.tables.tallies import ClassTally

PRIOR = "prior"
LEAST_WEIGHT = 0.01
# One absurd record must not freeze the weights by swelling the sum of squared gradients.
STEEPEST = 20.0
# Per-class weights take steps of a fixed size, as a share of `rate`, so that they follow a changing world.
OFFSET_RATE = 0.03
BIAS_RATE = 2.0
LATELY, SIGMAS = 50, 4.0


class Parameters(Table):
    """A number for each field, and for some fields one for each class too."""

    def __init__(
        self, name: str, fields: list[str], labels: Labels, start: float, by_class: list[str], fill: float
    ) -> None:
        self.name = name
        self.fields = fields
        self.rows = {field: row for row, field in enumerate(by_class)}
        self.labels = labels
        self.shared = np.full(len(fields), start)
        self.fill = fill
        self._by_class = np.empty((len(by_class), 0))
        self.is_changed = False

    @property
    def by_class(self) -> Array:
        self._by_class = widen(self._by_class, len(self.labels), self.fill)
        return self._by_class

    @property
    def unsaved(self) -> int:
        """All are saved whenever any has changed, so ending a checkpoint early would only save them more often."""
        return min(self.shared.size + self._by_class.size, limits.CHECKPOINT_CELLS // 8) * self.is_changed

    def drain(self) -> Iterable[Change]:
        changes = list(self.dump()) if self.is_changed else []
        self.is_changed = False
        return changes

    def merge(self, part: str, change: Change) -> None:
        if not part:
            self.shared[list(map(self.fields.index, change.cells))] = change.values
        elif part in self.rows:
            columns = [self.labels.column(cell) for cell in change.cells]
            self.by_class[self.rows[part], columns] = change.values

    def dump(self) -> Iterator[Change]:
        if self.fields:
            yield Change(self.name, "set", self.fields, self.shared.tolist())
        for field, values in zip(self.rows, self.by_class.tolist(), strict=True):
            yield Change(f"{self.name}:{field}", "set", [*self.labels.names], values)


class CombinerState(NamedTuple):
    classes: Array
    # Like `classes`, but subject to the half-life.
    shares: Array
    # The prior is share * share_weight + fixed_prior.
    share_weight: float
    fixed_prior: Array
    weights: Array
    squares: Array
    offsets: Array
    bias_squares: Array
    # Each class's records, with the last few counting most.
    lately: Array
    rate: float


class Combined(NamedTuple):
    # [record, class]. Negative for a class not yet learned, and for all until two are.
    probabilities: Array
    # The rest are empty unless asked for. [record, class] log prior and log score:
    priors: Array
    scores: Array
    # [record, field, class]: what each field's centred evidence was multiplied by.
    weights: Array


class Combiner:
    def __init__(self, config: Config, fields: list[str], labels: Labels) -> None:
        self.learning = learning = config.learning
        self.labels = labels
        self.classes = ClassTally("classes", labels, fades=False)
        self.shares = ClassTally("shares", labels)
        # Many fields overlap, so together they start with the weight of three.
        start = 1.0 if learning.weights == "fixed" else min(1.0, 3 / len(fields))
        by_class = [*fields, PRIOR] if learning.weights == "per-class" else [PRIOR]
        self.weights = Parameters("weights", fields, labels, start, by_class, 0.0)
        self.squares = Parameters("gradients", fields, labels, 1.0, [PRIOR], 1.0)
        self.lately = Parameters("lately", [], labels, 0.0, ["classes"], 0.0)
        self.tables: list[Table] = [self.classes, self.shares]
        if learning.weights != "fixed":
            self.tables += [self.weights, self.squares, self.lately]

    def combine(self, evidence: Array, part: slice, labels: Array, amounts: Array, in_detail: bool) -> Combined:
        """Scores `part` of [field, record, class] evidence in order, learning each label after its score."""
        step, combined = self.step(evidence, part.start, labels, amounts, in_detail)
        step()
        if labels.max() >= 0:
            self.classes.note(labels, np.ones(len(labels)))
            self.shares.note(labels, amounts)
            self.weights.is_changed = self.squares.is_changed = self.lately.is_changed = True
        return combined

    def step(
        self, evidence: Array, first: int, labels: Array, amounts: Array, in_detail: bool
    ) -> tuple[Step, Combined]:
        """The kernel's call, and the arrays that it fills."""
        size, width = len(labels), len(self.labels)
        detailed = size * in_detail
        shapes = (size, width), (detailed, width), (detailed, width), (detailed, len(evidence), width)
        out = Combined(*map(np.empty, shapes))
        return partial(_combine, self._state(), evidence, first, labels, amounts, out, np.empty((3, width))), out

    def take_back(self, labels: Array, amounts: Array) -> None:
        self.classes.add(labels, np.sign(amounts))
        self.shares.add(labels, amounts)

    def _state(self) -> CombinerState:
        prior = self.learning.prior
        if isinstance(prior, dict):
            fixed = np.array([prior.get(label, 0.0) for label in self.labels.names])
        else:
            fixed = np.full(len(self.labels), 0.0 if prior == "learned" else 1.0)
        share_weight = float(prior in ("learned", "smoothed"))
        weights, squares = self.weights, self.squares
        rate = 0.0 if self.learning.weights == "fixed" else self.learning.rate
        learned = (weights.shared, squares.shared, weights.by_class, squares.by_class[0], self.lately.by_class[0], rate)
        return CombinerState(self.classes.counts, self.shares.counts, share_weight, fixed, *learned)


@vector_kernel
def _combine(
    state: CombinerState, evidence: Array, first: int, labels: Array, amounts: Array, out: Combined, scratch: Array
) -> None:
    """score = log prior + the sum over fields of weight * evidence, centred on the classes learned so far."""
    log_prior, is_known, errors = scratch[0], scratch[1], scratch[2]
    width, by_class = len(log_prior), len(state.offsets) > 1
    for column in range(width):
        _refresh(state, column, log_prior, is_known)
    for record, label in enumerate(labels):
        scores, known = out.probabilities[record], 0.0
        for column in range(width):
            scores[column] = log_prior[column] + state.offsets[-1, column]
            known += is_known[column]
        share = 1 / max(known, 1.0)
        _copy_if_wanted(scores, out.priors, record)
        for field in range(len(evidence)):
            own, weight, mean = evidence[field, first + record], state.weights[field], 0.0
            if by_class:
                for column in range(width):
                    mean += own[column] * is_known[column]
                mean *= share
                for column in range(width):
                    own[column] -= mean
                    scores[column] += (weight + state.offsets[field, column]) * own[column]
            else:
                for column in range(width):
                    scores[column] += weight * own[column]
            for column in range(width if len(out.weights) else 0):
                out.weights[record, field, column] = weight + (state.offsets[field, column] if by_class else 0.0)
        _copy_if_wanted(scores, out.scores, record)
        softmax(scores)

        if state.rate and label >= 0 and not _is_sorted(state, label) and known >= 2 and is_known[label]:
            for column in range(width):
                errors[column] = scores[column]
            errors[label] -= 1
            _descend(state, evidence, first + record, errors)
        for column in range(width):
            scores[column] = scores[column] if is_known[column] and known >= 2 else -1.0
        if label >= 0:
            state.classes[label] += 1
            state.shares[label] += amounts[record]
            _refresh(state, label, log_prior, is_known)


@vector_kernel
def _descend(state: CombinerState, evidence: Array, record: int, errors: Array) -> None:
    """One step down the log loss, by AdaGrad for the weights and biases. `errors` is the posterior less the truth."""
    width, offset_rate = len(errors), state.rate * OFFSET_RATE
    for field in range(len(evidence)):
        own, gradient = evidence[field, record], 0.0
        if len(state.offsets) > 1:
            offsets = state.offsets[field]
            for column in range(width):
                gradient += errors[column] * own[column]
                offsets[column] -= offset_rate * _clip(errors[column] * own[column])
        else:
            for column in range(width):
                gradient += errors[column] * own[column]
        gradient = _clip(gradient)
        state.squares[field] += gradient * gradient
        step = state.rate * gradient / np.sqrt(state.squares[field])
        state.weights[field] = max(state.weights[field] - step, LEAST_WEIGHT)
    biases, squares = state.offsets[-1], state.bias_squares
    for column in range(width):
        squares[column] += errors[column] * errors[column]
        biases[column] -= state.rate * BIAS_RATE * errors[column] / np.sqrt(squares[column])


@vector_step
def _is_sorted(state: CombinerState, label: int) -> bool:
    """Whether some class has lately been far commoner than overall, as when history is loaded class by class.

    Weights fitted to such a stretch would learn to say that class whatever the evidence.
    """
    lately, shares, recent, overall, outliers = state.lately, state.shares, 1.0, FAINTEST, 0
    for column in range(len(lately)):
        lately[column] = max(lately[column] * (1 - 1 / LATELY), FAINTEST)
        recent, overall = recent + lately[column], overall + shares[column]
    lately[label] += 1
    for column in range(len(lately)):
        share = shares[column] * (1 / overall)
        excess = lately[column] * (1 / recent) - share
        # The floor keeps one record of a rare class from counting as a flood.
        outliers += excess * abs(excess) * 2 * recent > SIGMAS**2 * (share * (1 - share) + 0.02)
    return outliers > 0


@kernel_step
def _clip(gradient: float) -> float:
    return STEEPEST if gradient > STEEPEST else -STEEPEST if gradient < -STEEPEST else gradient


@kernel_step
def _refresh(state: CombinerState, column: int, log_prior: Array, is_known: Array) -> None:
    is_known[column] = state.classes[column] > 0
    prior = max(state.shares[column] * state.share_weight + state.fixed_prior[column], FAINTEST)
    log_prior[column] = np.log(prior) if is_known[column] else -np.inf


@kernel_step
def _copy_if_wanted(row: Array, rows: Array, record: int) -> None:
    for column in range(len(row) if len(rows) else 0):
        rows[record, column] = row[column]
