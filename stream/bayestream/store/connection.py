"""Reaches Redis, runs the store's scripts, and turns its failures into ours."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any

from redis import exceptions

from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError, StaleError, UnavailableError
from bayestream.store.finder import RedisFinder

log = logging.getLogger(__name__)

PASSING_REFUSALS = ("BUSY", "MISCONF", "NOREPLICAS", "OOM")


@cache
def _script(name: str) -> tuple[str, str]:
    folder = files(__package__)
    source = re.sub(
        r"--include (\S+)", lambda found: (folder / found[1]).read_text(), (folder / f"{name}.lua").read_text()
    )
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()


class Connection:
    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self._finder = RedisFinder(servers)
        self._client: Any = None

    @contextmanager
    def client(self) -> Iterator[Any]:
        """A plain client, a cluster's or Sentinel's, whichever the server needs."""
        where = f"Redis at {self.servers.redis_address}"
        try:
            self._client = self._client or self._finder.connect()
            self._finder.remember(self._client)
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
