"""Finds the Redis behind an address: one server, any node of a cluster, or the master that Sentinel names."""

import hashlib
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from platformdirs import user_cache_path
from redis import exceptions
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel

from bayestream.config.servers import Servers
from bayestream.errors import ConfigError

TIMEOUT_SECONDS = 5
SENTINEL_PORT = 26379
# A cluster's nodes are noted this often, and the note is trusted for this long.
NOTE_SECONDS, TRUST_SECONDS = 30, 86_400
SHAPES = "redis://HOST:PORT, rediss://HOST:PORT or redis+sentinel://HOST:PORT,HOST:PORT/MASTER"


class RedisFinder:
    """The node that was named may be the one that a cluster loses, so the others are noted in the user's cache."""

    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self.settings: dict[str, Any] = {
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            # A command in doubt is settled by recovery, not by sending it again.
            "retry": Retry(NoBackoff(), 0),
            **servers.redis_py(),
        }
        self._note = (
            user_cache_path("bayestream") / "clusters" / hashlib.sha256(servers.redis_address.encode()).hexdigest()[:16]
        )
        self._nodes: list[str] = []
        self._next_note = 0.0

    def connect(self) -> Any:
        try:
            url = urlsplit(self.servers.redis)
            hosts = url.netloc.rpartition("@")[2].split(",")
            return self._through_sentinel(hosts) if url.scheme.endswith("+sentinel") else self._through_any(hosts)
        except (ValueError, TypeError):
            raise ConfigError(f"Redis's address must look like {SHAPES}.") from None

    def remember(self, client: Any) -> None:
        if hasattr(client, "get_nodes") and time.monotonic() >= self._next_note:
            self._next_note = time.monotonic() + NOTE_SECONDS
            self._nodes = [
                f"[{node.host}]:{node.port}" if ":" in node.host else node.name for node in client.get_nodes()
            ]
            with suppress(OSError):
                self._note.parent.mkdir(parents=True, exist_ok=True)
                self._note.write_text(" ".join(self._nodes))

    def _noted_nodes(self) -> list[str]:
        with suppress(OSError):
            if time.time() < self._note.stat().st_mtime + TRUST_SECONDS:
                return self._note.read_text().split()
        return []

    def _through_any(self, hosts: list[str]) -> Any:
        failures = []
        for host in dict.fromkeys([*hosts, *self._nodes, *self._noted_nodes()]):
            try:
                client = redis.Redis.from_url(self._url_of(host), **self.settings)
                hello = client.execute_command("HELLO")  # type: ignore[no-untyped-call]
                if b"cluster" in (hello.values() if isinstance(hello, dict) else hello):
                    client.close()
                    return redis.RedisCluster.from_url(self._url_of(host), **self.settings)
            except exceptions.AuthenticationError:
                raise
            except (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.RedisClusterException) as error:
                failures.append(error)
                continue
            if [host] == hosts:
                return client
            client.close()
            if host in hosts:
                raise ConfigError(f"Redis at {host} is no cluster, so its address can name only one server.")
        raise failures[0]

    def _through_sentinel(self, hosts: list[str]) -> Any:
        master, _, database = urlsplit(self.servers.redis).path.strip("/").partition("/")
        if not master:
            raise ValueError
        given = parse_url(self._url_of(hosts[0], f"/{database or 0}"))  # type: ignore[no-untyped-call]
        own = {key: value for key, value in given.items() if key not in ("host", "port", "connection_class")}
        settings: dict[str, Any] = (
            self.settings | own | ({"ssl": True} if self.servers.redis.startswith("rediss") else {})
        )
        # A sentinel has its own sign-in, and no databases.
        theirs = {key: value for key, value in settings.items() if key not in ("username", "password", "db")}
        theirs |= {"username": self.servers.redis_sentinel_username, "password": self.servers.redis_sentinel_password}
        places = [(url.hostname or "", url.port or SENTINEL_PORT) for url in (urlsplit(f"//{host}") for host in hosts)]
        return Sentinel(places, sentinel_kwargs=theirs, **settings).master_for(master, retry=settings["retry"])

    def _url_of(self, host: str, path: str | None = None) -> str:
        url = urlsplit(self.servers.redis)
        sign_in, at, _ = url.netloc.rpartition("@")
        return f"{url.scheme.removesuffix('+sentinel')}://{sign_in}{at}{host}{path or url.path}?{url.query}"
