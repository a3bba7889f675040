"""Scores a record that comes by itself, without setting up a batch."""

from itertools import compress
from typing import Any

from bayestream.engine import Engine
from bayestream.models.classifier.kind import Classifier
from bayestream.models.classifier.one_by_one import OneByOne
from bayestream.records.batch import Records
from bayestream.records.columns import WHOLE_RECORD


class LoneScorer:
    """It is good until the model changes."""

    def __init__(self, engine: Engine) -> None:
        kind, config = engine.kind, engine.config
        self._records, self._quick = Records(config, 0, {}), None
        is_plain = not (config.input.sequence or config.output.reasons or WHOLE_RECORD in config.columns)
        if isinstance(kind, Classifier) and is_plain and OneByOne.suits(kind):
            self._quick = OneByOne(kind, lambda _: self._records)

    def prediction(self, records: Records) -> dict[str, Any] | None:
        """None if the record must go as a batch of one."""
        if self._quick is None:
            return None
        quick, config, self._records = self._quick, records.config, records
        classes = compress(quick.kind.labels.names, (quick.kind.combiner.classes.counts > 0).tolist())
        (label,), (id_,) = records.labels(classes), records.ids()
        tenant = {"tenant": records.names(config.input.tenant)[0] or None} if config.input.tenant else {}
        if records.problems or not quick.read({name: values[0] for name, values in records.columns.items()}):
            return None
        quick.score()
        said = {"prediction": quick.ranking.predictions().tolist()[0], "posterior": quick.posteriors.tolist()[0]}
        return {"id": id_ or None, "model": config.name, **said, "label": label or None, **tenant, "source": None}
