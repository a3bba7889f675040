"""Scores sets of fields on a sample, predict-then-learn, by the service's own likelihoods and weights.

A field learns from the labels alone, so its evidence is worked out once and then combined with any others.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestream.config import Config
from bayestream.config.loading import build_config
from bayestream.files.mixing import is_sorted
from bayestream.kernels.jit import Array
from bayestream.models.classifier.fields import NO_TENANTS
from bayestream.models.classifier.likelihoods import build_likelihood
from bayestream.models.classifier.likelihoods.base import Run
from bayestream.models.classifier.weights import Combiner
from bayestream.models.ledger.snapshots import NOTHING_RECALLED
from bayestream.models.posteriors import LEAST_PROBABILITY
from bayestream.offline.drafting.proposals import Proposal
from bayestream.offline.drafting.survey import Survey
from bayestream.records.batch import Records
from bayestream.tables.labels import Labels

# Of [field, row, class] evidence.
MOST_CELLS = 40_000_000
# Of any one column.
MOST_CHARACTERS = 5_000_000
ANY_FIELD = {"it": {"likelihood": "gaussian", "column": "(any)"}}


class Trial:
    def __init__(self, survey: Survey, most_fields: int) -> None:
        self.input, self.labels = survey.input, Labels()
        rows = [row for row, label in enumerate(survey.sample.labels) if label]
        truths = np.array([self.labels.column(survey.sample.labels[row]) for row in rows])
        self.was_sorted = is_sorted(truths)
        order = np.random.default_rng(0).permutation(len(rows)) if self.was_sorted else np.arange(len(rows))
        longest = max((sum(map(len, own.present)) for own in survey.sample.columns), default=0)
        characters = longest // len(survey.sample.labels) + 1
        order = order[: min(MOST_CELLS // (most_fields * len(self.labels)), MOST_CHARACTERS // characters + 2)]
        self.truths, self.size = truths[order], len(order)
        chosen = np.array(rows)[order].tolist()
        columns = {name: [values[row] for row in chosen] for name, values in survey.values.items()}
        config = self._config(ANY_FIELD, {})
        self.records = Records(config, self.size, columns)
        # By column, why each record that it would reject is rejected.
        self.problems: dict[str, list[str]] = {}
        self.evidence = np.empty((most_fields, self.size, len(self.labels)))

    def place(self, row: int, field: Proposal) -> None:
        """Puts the field's evidence in that row."""
        fields = {"it": field.settings}
        if field.parent:
            fields = {"it": field.settings | {"given": ["parent"]}, "parent": field.parent.settings}
        likelihood = build_likelihood("it", self._config(fields, {}), self.labels)
        features, width = likelihood.read(self.records), len(self.labels)
        outputs = np.zeros(self.size, np.uint8), self.evidence[row], np.empty((0, width)), np.zeros(self.size, np.int64)
        likelihood.score_and_learn(*features, NO_TENANTS, Run(0, self.truths, np.ones(self.size), *outputs, True))
        # A column is read only once, so what is wrong with it shows only the first time.
        self.problems.setdefault(field.columns[0], []).extend(self.records.problems.values())
        self.records.problems.clear()

    def chances(self, rows: slice, learning: Mapping[str, Any]) -> Array:
        """[record, class], by the evidence in these rows."""
        evidence = self.evidence[rows]
        config = self._config(ANY_FIELD, learning)
        combiner = Combiner(config, list(map(str, range(len(evidence)))), self.labels)
        whole = slice(0, self.size)
        return combiner.combine(evidence, whole, self.truths, np.ones(self.size), False, NOTHING_RECALLED).probabilities

    def losses(self, rows: slice, learning: Mapping[str, Any]) -> Array:
        """A record whose class is new costs what an even guess would."""
        own = self.chances(rows, learning)[np.arange(self.size), self.truths]
        return np.asarray(-np.log(np.where(own < 0, 1 / len(self.labels), np.maximum(own, LEAST_PROBABILITY))))

    def _config(self, fields: Mapping[str, Any], learning: Mapping[str, Any]) -> Config:
        return build_config({"name": "draft", "input": self.input, "learning": learning, "fields": fields})
