"""Each kind of model is a set of tables and a way to score from them. None knows Kafka or Redis."""

from importlib import import_module

from bayestream.config import LANGUAGES, Config
from bayestream.models.kind import Kind


def build_kind(config: Config) -> Kind:
    if config.kind == "hypotheses":
        from bayestream.models.hypotheses import Hypotheses

        return Hypotheses(config)

    if config.kind in LANGUAGES:
        kind: type[Kind] = import_module(f"{__name__}.languages.{config.kind}").KIND
        return kind(config)

    from bayestream.models.classifier import Classifier

    return Classifier(config)
