"""Each module here is one likelihood, named as in the config, with its class as `LIKELIHOOD`."""

from importlib import import_module

from bayestream.config import Config
from bayestream.models.classifier.likelihoods.base import Likelihood
from bayestream.tables.labels import Labels


def build_likelihood(name: str, config: Config, labels: Labels) -> Likelihood:
    likelihood: type[Likelihood] = import_module(f"{__name__}.{config.fields[name].likelihood}").LIKELIHOOD
    return likelihood(name, config, labels)
