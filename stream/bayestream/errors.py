"""Failures whose message is meant for the user: each names its cause and, if there is one, the remedy."""

from typing import Any


class BayestreamError(Exception):
    """Trying again will not help."""

    exit_code = 1


class ConfigError(BayestreamError):
    """A config, a setting or a command's arguments are wrong."""

    exit_code = 2


class RecordError(BayestreamError, ValueError):
    """A record that the service would send to the rejected topic."""


class TooLargeError(RecordError):
    """A request that is past a limit on size."""


class UnavailableError(BayestreamError):
    """A server is down, busy or full, and may come back."""


class StaleError(BayestreamError):
    """What this process holds in memory no longer matches Kafka or Redis."""


def describe(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return "null" if value is None else repr(value[:40]) if isinstance(value, str) else repr(value)[:40]
