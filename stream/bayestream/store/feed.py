"""Copies a model out of Redis while workers go on changing it, and then follows their changes."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any

import msgspec

from bayestream.errors import BayestreamError, StaleError
from bayestream.store.head import Head
from bayestream.store.model_store import FeedEnd, ModelStore
from bayestream.tables.changes import Change, Patch

TABLES_AT_ONCE = 200
FIRST_PAGE_CELLS, PAGE_CELLS = 500, 5000
ENTRIES_AT_ONCE = 8
_decode_changes = msgspec.msgpack.Decoder(list[Change]).decode


class FeedReader:
    """A place in the feed. Each entry names the stamp of the one before, so a gap or a fork shows."""

    def __init__(self, store: ModelStore, head: Head) -> None:
        self.store = store
        self.head = head
        self.end = FeedEnd(head.meta.feed_end, head.meta.feed_stamp)

    def load(self, wanted: Callable[[str], object] = lambda _: True) -> Iterator[Change]:
        """Changes that overwrite. Applied in order, they give the model exactly as of `head`, which moves on.

        The scan may see a cell at any moment, but the feed then brings the last value of each that changed.
        """
        for changes in self._scan(wanted):
            yield from changes
            yield from self._catch_up(wanted)
        yield from self._catch_up(wanted)

    def follow(self, end: FeedEnd, own_worker: str) -> list[Change]:
        """What other workers added, up to `end`."""
        entries = (entry for entry in self._entries(end) if entry[b"worker"].decode() != own_worker)
        return [change for entry in entries for change in _decode_changes(entry[b"changes"])]

    def pass_own(self, end: FeedEnd, stamp_before: str) -> None:
        """Steps over the worker's own entry without reading it, if no other came between."""
        if stamp_before == self.end.stamp:
            self.end = end

    def _catch_up(self, wanted: Callable[[str], object]) -> Iterator[Change]:
        head = self.store.head()
        if head is None or head.meta.epoch != self.head.meta.epoch:
            raise StaleError("the model was reset, imported or removed while it was being read")
        self.head = head
        for entry in self._entries(FeedEnd(head.meta.feed_end, head.meta.feed_stamp)):
            results = msgspec.msgpack.decode(entry[b"results"])
            for change, stored in zip(_decode_changes(entry[b"changes"]), results, strict=True):
                if wanted(change.table):
                    yield from _outcome_of(change, stored)

    def _entries(self, end: FeedEnd) -> Iterator[dict[bytes, bytes]]:
        while self.end != end:
            with self.store.connection.client() as client:
                feed = self.store.prefix + "feed"
                entries = client.xrange(feed, self.end.length + 1, end.length, count=ENTRIES_AT_ONCE)
            for id_, entry in entries or [(b"", {b"after": b""})]:
                if entry[b"after"].decode() != self.end.stamp:
                    raise StaleError("the feed of changes has a gap, or Redis went back in time")
                self.end = FeedEnd(int(id_.partition(b"-")[0]), entry[b"stamp"].decode())
                yield entry

    def _scan(self, wanted: Callable[[str], object]) -> Iterator[list[Change]]:
        connection, prefix = self.store.connection, self.store.prefix
        with connection.client() as client:
            listed = {name.decode(): shape for name, shape in client.hscan_iter(prefix + "tables", count=PAGE_CELLS)}
        names = sorted(filter(wanted, listed))
        for start in range(0, len(names), TABLES_AT_ONCE):
            some = names[start : start + TABLES_AT_ONCE]
            with connection.client() as client:
                pipeline = client.pipeline(transaction=False)
                for name in some:
                    if listed[name] == b"page":
                        pipeline.get(prefix + name)
                    else:
                        pipeline.hscan(prefix + name, 0, count=FIRST_PAGE_CELLS)
                replies = dict(zip(some, pipeline.execute(), strict=True))
            pages = {name: replies.pop(name) for name in some if listed[name] == b"page"}
            yield [
                *(Change(name, "patch", patches=[Patch.of(0, page)]) for name, page in pages.items() if page),
                *(_scanned(name, cells) for name, (_, cells) in replies.items() if cells),
            ]
            for name, (cursor, _) in replies.items():
                while cursor:
                    with connection.client() as client:
                        cursor, cells = client.hscan(prefix + name, cursor, count=PAGE_CELLS)
                    yield [_scanned(name, cells)] if cells else []


def _scanned(table: str, cells: dict[bytes, bytes]) -> Change:
    return stored_values(table, list(map(bytes.decode, cells)), list(cells.values()))


def _outcome_of(change: Change, stored: list[Any]) -> Iterator[Change]:
    if change.merge in ("drop", "patch"):
        yield Change(change.table, change.merge, patches=[Patch.of(patch.start, patch.new) for patch in change.patches])
        return
    is_kept = [value is not False for value in stored]
    if any(is_kept):
        yield stored_values(change.table, list(compress(change.cells, is_kept)), list(compress(stored, is_kept)))
    if removed := [cell for cell, kept in zip(change.cells, is_kept, strict=True) if not kept]:
        yield Change(change.table, "remove", removed, [0] * len(removed))


def stored_values(table: str, cells: list[str], stored: Sequence[Any]) -> Change:
    """A value is a number or, in a model that forgets, "count@time"."""
    try:
        return Change(table, "set", cells, list(map(float, stored)))
    except ValueError:
        parts = [
            (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).partition("@")
            for value in stored
        ]
    try:
        times = [float(time) if time else math.nan for _, _, time in parts]
        return Change(table, "set", cells, [float(count) for count, _, _ in parts], times)
    except ValueError:
        raise BayestreamError(
            f"{table} in Redis holds a value that is not a number. Mend it, or import or reset."
        ) from None
