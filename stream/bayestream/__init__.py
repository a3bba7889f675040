"""Streaming naive Bayes on Kafka and Redis, exactly once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayestream.errors import RecordError

if TYPE_CHECKING:
    from bayestream.client import Client
    from bayestream.model import Model

__all__ = ["Client", "Model", "RecordError"]


def __getattr__(name: str) -> Any:
    # Late, so that the command line starts without numba, river or Kafka.
    if name in __all__:
        return getattr(import_module(f"bayestream.{name.lower()}"), name)
    raise AttributeError(f"module 'bayestream' has no attribute {name!r}")
