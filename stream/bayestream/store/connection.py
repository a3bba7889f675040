"""Reaches Redis, runs the store's scripts, and turns its failures into ours."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError, ConfigError, StaleError, UnavailableError

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5
PASSING_REFUSALS = ("BUSY", "MISCONF", "NOREPLICAS", "OOM")


@cache
def _script(name: str) -> tuple[str, str]:
    folder = files(__package__)
    source = (folder / f"{name}.lua").read_text()
    source = source.replace("--include changes.lua", (folder / "changes.lua").read_text())
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()


class Connection:
    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self._client: Any = None

    @contextmanager
    def client(self) -> Iterator[Any]:
        """A plain client or a cluster's, whichever the server needs."""
        where = f"Redis at {self.servers.redis_address}"
        try:
            self._client = self._client or self._connect()
            yield self._client
        except exceptions.AuthenticationError:
            raise BayestreamError(
                f"{where} refused the sign-in. Check BAYESTREAM_REDIS_USERNAME and BAYESTREAM_REDIS_PASSWORD."
            ) from None
        except exceptions.OutOfMemoryError:
            raise UnavailableError(f"{where} is full. Raise its maxmemory, or lower limits.cells.") from None
        except (exceptions.ReadOnlyError, exceptions.ClusterError, exceptions.TryAgainError) as error:
            self.close()
            raise UnavailableError(f"{where} cannot take writes now: {error}") from None
        except exceptions.ResponseError as error:
            if str(error).startswith("STALE "):
                raise StaleError(str(error).removeprefix("STALE ").partition(" script:")[0]) from None
            kind = UnavailableError if str(error).startswith(PASSING_REFUSALS) else BayestreamError
            raise kind(f"{where} refused a command: {error}") from None
        except (exceptions.RedisError, exceptions.RedisClusterException) as error:
            if "CERTIFICATE" in str(error).upper():
                raise BayestreamError(f"TLS with {where} failed. Check BAYESTREAM_REDIS_CA_FILE. {error}") from None
            raise UnavailableError(
                f"cannot reach {where}. Start it (`bayestream up` does), or give its address with --redis."
            ) from None

    def run(self, script: str, keys: Sequence[str], *arguments: Any) -> Any:
        source, digest = _script(script)
        with self.client() as client:
            try:
                return client.evalsha(digest, len(keys), *keys, *arguments)
            except exceptions.NoScriptError:
                return client.eval(source, len(keys), *keys, *arguments)

    def require_durable(self, key: str) -> None:
        """Refuses a server that could drop some of a model's keys and keep others."""
        with self.client() as client:
            server = client.get_node_from_key(key).redis_connection if hasattr(client, "get_node_from_key") else client
            try:
                info = server.info()
            except exceptions.NoPermissionError:
                log.warning("cannot check Redis's eviction policy: this user may not run INFO")
                return
        if int(str(info["redis_version"]).partition(".")[0]) < 7:
            raise BayestreamError(f"Redis {info['redis_version']} is too old. Use 7 or later.")
        if info.get("maxmemory_policy", "").startswith("allkeys"):
            raise BayestreamError(
                f"Redis's maxmemory-policy is {info['maxmemory_policy']}, which could evict part of a model. "
                "Run: redis-cli CONFIG SET maxmemory-policy noeviction"
            )

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _connect(self) -> Any:
        settings = {
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            # A command in doubt is settled by recovery, not by sending it again.
            "retry": Retry(NoBackoff(), 0),
            **self.servers.redis_py(),
        }
        try:
            client = redis.Redis.from_url(self.servers.redis, **settings)
            hello = client.execute_command("HELLO")  # type: ignore[no-untyped-call]
        except (ValueError, TypeError):
            raise ConfigError("Redis's address must look like redis://HOST:PORT or rediss://HOST:PORT.") from None
        if b"cluster" not in (hello.values() if isinstance(hello, dict) else hello):
            return client
        client.close()
        return redis.RedisCluster.from_url(self.servers.redis, **settings)
