"""The limits that the doors share."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager

from bayestream.errors import UnavailableError

CONNECTIONS, HEAD_SECONDS, REQUEST_SECONDS = 1000, 10, 30
# A request of more than the first is large. All large ones together must fit in the second.
SMALL_BYTES, HELD_BYTES = 128 << 10, 256 << 20


class Room:
    """The bytes of the large requests that are being read or answered."""

    def __init__(self) -> None:
        self.held = 0

    @contextmanager
    def taken(self, size: int) -> Iterator[None]:
        if self.held + size > HELD_BYTES:
            raise UnavailableError("too many large requests are being served. Try again.")
        self.held += size
        try:
            yield
        finally:
            self.held -= size


def allow_many_files() -> None:
    """The usual limit of 1,024 open files is less than both doors' connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 8 * CONNECTIONS if hard == resource.RLIM_INFINITY else min(8 * CONNECTIONS, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
