"""Combines the prior and the fields' evidence into a posterior, and learns how far to trust each field."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bayestream.config import Config
from bayestream.kernels.jit import Array, Step, kernel_step, vector_kernel, vector_step
from bayestream.models.ledger.snapshots import LOST, PRESENT, Recalled
from bayestream.models.posteriors import softmax
from bayestream.tables.labels import Labels
from bayestream.tables.parameters import Parameters
from bayestream.tables.sparse import FAINTEST
from bayestream.tables.table import Table
from bayestream.tables.tallies import ClassTally

PRIOR = "prior"
FIRST_WEIGHT, LEAST_WEIGHT = 0.5, 0.01
# One absurd record must not freeze the weights by swelling their curvature.
STEEPEST = 20.0
# A weight's curvature is summed over about this many records, and counts as this much more.
CURVATURE_RECORDS, LEAST_CURVATURE = 3000, 2.0
# These are times `rate`. Per-class weights take steps of a fixed size, so that they follow a changing world.
WEIGHT_RATE, OFFSET_RATE, BIAS_RATE = 10.0, 0.03, 2.0
# A field with less weight than this moves its per-class weights more slowly, as they would only fit its noise.
FULL_WEIGHT = 1 / 3
LATELY, SIGMAS = 50, 4.0
# Beside classes that are well known, a class's first records say nothing of what the fields are worth.
FIRST_RECORDS, WELL_KNOWN = 5, 15
# The squared errors from which a class's bias counts as fitted.
FITTED = 3.0


class CombinerState(NamedTuple):
    classes: Array
    # Like `classes`, but subject to the half-life.
    shares: Array
    # The prior is share * share_weight + fixed_prior.
    share_weight: float
    fixed_prior: Array
    weights: Array
    curvatures: Array
    offsets: Array
    bias_squares: Array
    # Each class's records, with the last few counting most.
    lately: Array
    rate: float
    # Whether a burst of one class leaves a fitted prior as it was.
    holds_prior: bool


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
        start = 1.0 if learning.weights == "fixed" else min(FIRST_WEIGHT, 3 / len(fields))
        by_class = [*fields, PRIOR] if learning.weights == "per-class" else [PRIOR]
        self.weights = Parameters("weights", fields, self.classes, start, by_class, 0.0)
        self.squares = Parameters("gradients", fields, self.classes, 1.0, [PRIOR], 1.0)
        self.lately = Parameters("lately", [], self.classes, 0.0, ["classes"], 0.0)
        self.tables: list[Table] = [self.classes, self.shares]
        if learning.weights != "fixed":
            self.tables += [self.weights, self.squares, self.lately]

    def combine(
        self, evidence: Array, part: slice, labels: Array, amounts: Array, in_detail: bool, recalled: Recalled
    ) -> Combined:
        """Scores `part` of [field, record, class] evidence in order, learning each label after its score."""
        step, combined = self.step(evidence, part.start, labels, amounts, in_detail, recalled)
        step()
        if labels.max() >= 0:
            self.classes.note(labels, np.ones(len(labels)))
            self.shares.note(labels, amounts)
            self.weights.is_changed = self.squares.is_changed = self.lately.is_changed = True
        return combined

    def step(
        self, evidence: Array, first: int, labels: Array, amounts: Array, in_detail: bool, recalled: Recalled
    ) -> tuple[Step, Combined]:
        """The kernel's call, and the arrays that it fills."""
        size, width = len(labels), len(self.labels)
        detailed = size * in_detail
        shapes = (size, width), (detailed, width), (detailed, width), (detailed, len(evidence), width)
        out = Combined(*map(np.empty, shapes))
        scratch = np.empty((4, max(width, len(evidence))))
        return partial(_combine, self._state(), evidence, first, recalled, labels, amounts, out, scratch), out

    def take_back(self, labels: Array, amounts: Array) -> None:
        self.classes.add(labels, np.sign(amounts))
        self.shares.add(labels, amounts)
        for table in (self.weights, self.squares, self.lately) if self.classes.counts[labels].min() <= 0 else ():
            table.reset(labels)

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
        return CombinerState(
            self.classes.counts, self.shares.counts, share_weight, fixed, *learned, not self.learning.half_life
        )


@vector_kernel
def _combine(
    state: CombinerState,
    evidence: Array,
    first: int,
    recalled: Recalled,
    labels: Array,
    amounts: Array,
    out: Combined,
    scratch: Array,
) -> None:
    width, by_class = len(state.classes), len(state.offsets) > 1
    log_prior, is_known, chances, steps = scratch[0, :width], scratch[1, :width], scratch[2, :width], scratch[3]
    for column in range(width):
        _refresh(state, column, log_prior, is_known)
    for record, label in enumerate(labels):
        scores = out.probabilities[record]
        for column in range(width if len(out.priors) else 0):
            out.priors[record, column] = log_prior[column] + state.offsets[-1, column]
            for field in range(len(evidence)):
                out.weights[record, field, column] = (
                    state.weights[field] + state.offsets[field * by_class, column] * by_class
                )
        known = _score(state, evidence, first + record, log_prior, is_known, scores)
        for column in range(width if len(out.scores) else 0):
            out.scores[record, column] = scores[column]
        softmax(scores)

        is_sorted = state.rate > 0 and label >= 0 and _is_sorted(state, label)
        if state.rate and label >= 0 and not is_sorted and known >= 2 and not _is_new(state.classes, label):
            row = recalled.rows[record] if len(recalled.rows) else PRESENT
            if row == PRESENT:
                _descend(state, evidence, first + record, label, scores, steps)
            elif row != LOST:
                _score(state, recalled.evidence, row, log_prior, is_known, chances)
                softmax(chances)
                _descend(state, recalled.evidence, row, label, chances, steps)
        for column in range(width):
            scores[column] = scores[column] if is_known[column] and known >= 2 else -1.0
        if label >= 0:
            before = log_prior[label]
            state.classes[label] += 1
            state.shares[label] += amounts[record]
            _refresh(state, label, log_prior, is_known)
            if is_sorted and state.holds_prior and state.bias_squares[label] > FITTED and before > -np.inf:
                state.offsets[-1, label] -= log_prior[label] - before


@vector_kernel
def _score(
    state: CombinerState, evidence: Array, record: int, log_prior: Array, is_known: Array, scores: Array
) -> float:
    """log prior + bias + the sum over fields of weight * evidence. Returns how many classes have been learned."""
    width, known = len(scores), 0.0
    for column in range(width):
        scores[column] = log_prior[column] + state.offsets[-1, column]
        known += is_known[column]
    share = 1 / max(known, 1.0)
    for field in range(len(evidence)):
        own, weight, mean = evidence[field, record], state.weights[field], 0.0
        if len(state.offsets) > 1:
            # A weight for each class needs the evidence centred.
            for column in range(width):
                mean += own[column] * is_known[column]
            mean *= share
            for column in range(width):
                own[column] -= mean
                scores[column] += (weight + state.offsets[field, column]) * own[column]
        else:
            for column in range(width):
                scores[column] += weight * own[column]
    return known


@vector_kernel
def _descend(state: CombinerState, evidence: Array, record: int, label: int, chances: Array, steps: Array) -> None:
    """One step down the log loss: by Newton's method for each weight alone, and by AdaGrad for the biases.

    Newton's step is the gradient over the curvature, so it suits evidence of any size.
    """
    width, overshoot = len(chances), 0.0
    for field in range(len(evidence)):
        own, gradient, squares = evidence[field, record], 0.0, 0.0
        truth = own[label]
        for column in range(width):
            gap = own[column] - truth
            gradient += chances[column] * gap
            squares += chances[column] * gap * gap
        if len(state.offsets) > 1:
            offsets, rate = state.offsets[field], state.rate * OFFSET_RATE * min(state.weights[field] / FULL_WEIGHT, 1)
            for column in range(width):
                offsets[column] -= rate * _clip((chances[column] - (column == label)) * own[column])
        curvature, gradient = min(max(squares - gradient * gradient, 0.0), STEEPEST**2), _clip(gradient)
        # A confident mistake has no curvature, and there the squared gradient keeps the step short.
        state.curvatures[field] += (curvature + gradient * gradient) / 2 - state.curvatures[field] / CURVATURE_RECORDS
        inverse = 1 / (state.curvatures[field] + LEAST_CURVATURE)
        steps[field], overshoot = gradient * inverse, overshoot + curvature * inverse
    # Fields that agree would each make up for the whole error.
    rate = state.rate * WEIGHT_RATE / max(overshoot, 1.0)
    for field in range(len(evidence)):
        state.weights[field] = max(state.weights[field] - rate * steps[field], LEAST_WEIGHT)
    biases, sums = state.offsets[-1], state.bias_squares
    for column in range(width):
        error = chances[column] - (column == label)
        sums[column] += error * error
        biases[column] -= state.rate * BIAS_RATE * error / np.sqrt(sums[column])


@kernel_step
def _is_new(classes: Array, label: int) -> bool:
    well_known = 0
    for column in range(len(classes) if classes[label] < FIRST_RECORDS else 0):
        well_known += classes[column] > WELL_KNOWN
    return bool(classes[label] <= 0 or well_known)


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
