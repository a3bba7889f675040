"""Why a classifier said what it said: each token's share of the score."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from bayestream.kernels.jit import Array
from bayestream.models.classifier.fields import Fields, Scored
from bayestream.models.classifier.weights import Combined
from bayestream.models.posteriors import BeliefStep, Ranking

NEGLIGIBLE = 1e-9


class Reason(Struct):
    field: str
    token: str
    strength: float


class Explanations:
    """For the records of one piece of a run."""

    def __init__(self, fields: Fields, scored: Scored, part: slice, combined: Combined, ranking: Ranking) -> None:
        self.fields, self.scored, self.combined, self.ranking = fields, scored, combined, ranking
        is_known = np.isfinite(combined.priors)
        known = np.maximum(is_known.sum(axis=1, keepdims=True), 1)
        size, records = len(is_known), np.arange(len(is_known))
        owners, shares, origins = [], [], []
        for number, (tokens, run) in enumerate(zip(scored.tokens, scored.runs, strict=True)):
            bounds = tokens.bounds[part.start : part.stop + 1]
            owner, pieces = np.repeat(records, np.diff(bounds)), run.pieces[bounds[0] : bounds[-1]]
            sums = np.array([np.bincount(owner, column, size) for column in pieces.T]).T.reshape(is_known.shape)
            # Each token's evidence, then what is left of each record's.
            owner, pieces = np.append(owner, records), np.concatenate([pieces, run.evidence[part] - sums])
            pieces -= (pieces * is_known[owner]).sum(axis=1, keepdims=True) / known[owner]
            owners.append(owner)
            shares.append(pieces * combined.weights[owner, number])
            positions = np.append(np.arange(bounds[0], bounds[-1]), np.full(size, -1))
            origins.append(np.stack([np.full(len(owner), number), positions], axis=1))
        self.owners, self.shares, self.origins = map(np.concatenate, (owners, shares, origins))
        self.has_posterior = ranking.columns[:, 1] >= 0
        rivals = ranking.columns[self.owners, :2]
        both = np.take_along_axis(self.shares, rivals, axis=1) if self.shares.size else np.zeros(rivals.shape)
        self.strengths = both[:, 0] - both[:, 1]

    def reasons(self, most: int) -> list[list[Reason]]:
        """The strongest evidence for each record's likeliest class."""
        best = self._best(self.strengths, self.strengths > NEGLIGIBLE)
        return [[Reason(*self._name(at), float(self.strengths[at])) for at in own[:most]] for own in best]

    def steps(self, published: Sequence[dict[str, float]]) -> list[list[BeliefStep]]:
        """The prior, then all the evidence, strongest first."""
        matters = np.abs(self.shares).max(axis=1, initial=0) > NEGLIGIBLE
        everyone = []
        for record, own in enumerate(self._best(np.abs(self.strengths), matters)):
            scores = np.vstack([np.zeros(self.shares.shape[1]), self.shares[own]]).cumsum(axis=0)
            posteriors = self._posteriors(scores + self.combined.priors[record], record)
            # The sums differ from the published ones in their last digits only.
            posteriors[-1] = published[record]
            steps = [
                BeliefStep(*self._name(at), after, float(self.strengths[at]))
                for at, after in zip(own, posteriors[1:], strict=True)
            ]
            everyone.append([BeliefStep("prior", "", posteriors[0]), *steps])
        return everyone

    def _posteriors(self, scores: Array, record: int) -> list[dict[str, float]]:
        """Of the classes that were published, so that each can be followed from step to step."""
        if not self.has_posterior[record]:
            return [{}]
        chances = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
        columns = [column for column in self.ranking.columns[record, : self.ranking.top] if column >= 0]
        names = [self.ranking.labels.names[column] for column in columns]
        return [dict(zip(names, row, strict=True)) for row in chances[:, columns].tolist()]

    def _best(self, ranks: Array, is_wanted: Array) -> list[Array]:
        wanted = np.flatnonzero(is_wanted & self.has_posterior[self.owners])
        ordered = wanted[np.lexsort((-ranks[wanted], self.owners[wanted]))]
        return np.split(ordered, np.searchsorted(self.owners[ordered], np.arange(1, len(self.has_posterior))))

    def _name(self, at: int) -> tuple[str, str]:
        number, position = self.origins[at]
        likelihood = self.fields.likelihoods[number]
        if position < 0:
            return likelihood.name, f"({likelihood.remainder})"
        return likelihood.name, likelihood.token_text(self.scored.tokens[number], position)
