"""Each kind of model is a set of tables and a way to score from them. None knows Kafka or Redis."""

from importlib import import_module
from typing import TYPE_CHECKING

from bayestream.config import LANGUAGES, Config

if TYPE_CHECKING:
    from bayestream.models.kind import Kind, Role

MODULES = {"classifier": "classifier.kind", "hypotheses": "hypotheses"}
MODULES |= {name: f"languages.{name}.kind" for name in LANGUAGES}


def build_kind(config: Config, role: "Role") -> "Kind":
    """Only the kind that is asked for is imported. Its class is its module's `KIND`."""
    kind: type[Kind] = import_module(f"{__name__}.{MODULES[config.kind]}").KIND
    return kind(config, role)
