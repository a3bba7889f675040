"""Where Kafka and Redis are and how to sign in: one settings object for all three clients."""

import os
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from bayestream.errors import ConfigError

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
# Longer ones would outlast a worker's own watchdog.
LONGEST_TIMEOUT = 15
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")


@dataclass(frozen=True, kw_only=True)
class Servers:
    """Each setting has an environment variable: its name in capitals, after `BAYESTREAM_`."""

    kafka: str = "localhost:9092"
    kafka_security_protocol: str = "PLAINTEXT"
    kafka_sasl_mechanism: str = "PLAIN"
    kafka_username: str | None = None
    kafka_password: str | None = field(default=None, repr=False)
    kafka_ca_file: str | None = None
    kafka_cert_file: str | None = None
    kafka_key_file: str | None = None
    kafka_key_password: str | None = field(default=None, repr=False)
    # A dead worker's partitions stand still for this long. Brokers allow no less than 6 by default.
    kafka_session_seconds: float = 6.0
    # A worker that dies and is not restarted holds up read_committed readers for this long.
    kafka_transaction_seconds: float = 10.0
    redis: str = field(default="redis://localhost:6379", repr=False)
    redis_username: str | None = None
    redis_password: str | None = field(default=None, repr=False)
    redis_sentinel_username: str | None = None
    redis_sentinel_password: str | None = field(default=None, repr=False)
    redis_ca_file: str | None = None
    redis_cert_file: str | None = None
    redis_key_file: str | None = None

    @classmethod
    def from_environment(cls, kafka: str | None = None, redis: str | None = None) -> Self:
        settings = {setting.name: _from_environment(setting) for setting in fields(cls)}
        settings.update(kafka=kafka or settings["kafka"], redis=redis or settings["redis"])
        return cls(**{name: value for name, value in settings.items() if value})

    def __post_init__(self) -> None:
        for name, choices in (("kafka_security_protocol", PROTOCOLS), ("kafka_sasl_mechanism", MECHANISMS)):
            if getattr(self, name) not in choices:
                raise ConfigError(f"{_variable(name)} must be one of {', '.join(choices)}.")
        protocol = _variable("kafka_security_protocol")
        signs_in = self.kafka_security_protocol.startswith("SASL")
        if signs_in != bool(self.kafka_username) or signs_in != bool(self.kafka_password):
            raise ConfigError(
                f"to sign in to Kafka, set {_variable('kafka_username')} and {_variable('kafka_password')}, "
                f"and set {protocol} to SASL_SSL or SASL_PLAINTEXT."
            )
        # Certificates that go unused would leave the user thinking that the traffic is encrypted.
        if (self.kafka_ca_file or self.kafka_cert_file) and "SSL" not in self.kafka_security_protocol:
            raise ConfigError(f"Kafka certificates are set, so {protocol} must be SSL or SASL_SSL.")
        if (self.redis_ca_file or self.redis_cert_file) and not self.redis.startswith("rediss"):
            raise ConfigError("Redis certificates are set, so its address must start rediss://.")
        if "@" in self.kafka or "://" in self.kafka:
            raise ConfigError("Kafka's address is HOST:PORT, or several with commas between.")
        for name, path in vars(self).items():
            if name.endswith("_file") and path and not Path(path).is_file():
                raise ConfigError(f"{_variable(name)}: there is no file {path}.")

    @property
    def redis_address(self) -> str:
        """The address with no credentials, for messages."""
        return self.redis.partition("://")[2].partition("?")[0].rpartition("@")[2]

    def kafka_python(self) -> dict[str, Any]:
        return {ours: value for ours, _, value in self._kafka_settings() if value}

    def librdkafka(self) -> dict[str, Any]:
        return {theirs: value for _, theirs, value in self._kafka_settings() if value}

    def redis_py(self) -> dict[str, Any]:
        settings = {
            "username": self.redis_username,
            "password": self.redis_password,
            "ssl_ca_certs": self.redis_ca_file,
            "ssl_certfile": self.redis_cert_file,
            "ssl_keyfile": self.redis_key_file,
        }
        return {name: value for name, value in settings.items() if value}

    def _kafka_settings(self) -> list[tuple[str, str, str | None]]:
        return [
            ("bootstrap_servers", "bootstrap.servers", self.kafka),
            ("security_protocol", "security.protocol", self.kafka_security_protocol),
            ("sasl_mechanism", "sasl.mechanism", self.kafka_username and self.kafka_sasl_mechanism),
            ("sasl_plain_username", "sasl.username", self.kafka_username),
            ("sasl_plain_password", "sasl.password", self.kafka_password),
            ("ssl_cafile", "ssl.ca.location", self.kafka_ca_file),
            ("ssl_certfile", "ssl.certificate.location", self.kafka_cert_file),
            ("ssl_keyfile", "ssl.key.location", self.kafka_key_file),
            ("ssl_password", "ssl.key.password", self.kafka_key_password),
        ]


def _from_environment(setting: Field[Any]) -> Any:
    text = os.environ.get(_variable(setting.name))
    if not text or setting.type is not float:
        return text
    with suppress(ValueError):
        if 1 <= float(text) <= LONGEST_TIMEOUT:
            return float(text)
    raise ConfigError(f"{_variable(setting.name)} must be a number from 1 to {LONGEST_TIMEOUT}.")


def _variable(setting: str) -> str:
    return f"BAYESTREAM_{setting.upper()}"
