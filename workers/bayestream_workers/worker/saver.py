"""Sends checkpoints to Redis and fetches other workers' changes, beside the consume loop."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from bayestream.store.feed import FeedReader
from bayestream.store.model_store import Checkpoint, Lease
from bayestream.tables.changes import Change


class Saver:
    """One exchange is in flight at most. A failure shows when it is collected, and nothing is sent after it."""

    def __init__(self, feed: FeedReader, lease: Lease) -> None:
        self.feed = feed
        self.lease = lease
        self._thread = ThreadPoolExecutor(1, "saver")
        self._exchange: Future[list[Change]] | None = None

    def send(self, checkpoints: Sequence[Checkpoint], status: str, confirm: Callable[[], None]) -> None:
        """R must never pass G, so nothing goes until `confirm` has seen the transaction commit."""
        assert self._exchange is None
        self._exchange = self._thread.submit(self._exchange_with_redis, checkpoints, status, confirm)

    def collect(self, wait: bool) -> list[Change]:
        """The other workers' changes that the last exchange brought."""
        if self._exchange is None or not (wait or self._exchange.done()):
            return []
        exchange, self._exchange = self._exchange, None
        return exchange.result()

    def close(self) -> None:
        self._thread.shutdown()

    def _exchange_with_redis(
        self, checkpoints: Sequence[Checkpoint], status: str, confirm: Callable[[], None]
    ) -> list[Change]:
        confirm()
        for checkpoint in checkpoints:
            end, stamp_before = self.feed.store.save(self.lease, checkpoint, status)
            self.feed.pass_own(end, stamp_before)
        return self.feed.follow(end, self.lease.worker)
