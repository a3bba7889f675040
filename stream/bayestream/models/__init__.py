"""Each kind of model is a set of tables and a way to score from them. None knows Kafka or Redis."""

from bayestream.config import Config
from bayestream.models.kind import Kind


def build_kind(config: Config) -> Kind:
    if config.kind == "hypotheses":
        from bayestream.models.hypotheses import Hypotheses

        return Hypotheses(config)

    from bayestream.models.classifier import Classifier

    return Classifier(config)
