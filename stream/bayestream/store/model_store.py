"""One model's keys, and the operations that change them."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from bayestream import limits
from bayestream.errors import BayestreamError
from bayestream.records.messages import LastRead, Partition
from bayestream.store.connection import Connection
from bayestream.store.head import OFFSET_HASHES, Head, read_meta
from bayestream.tables.changes import PAGE_BYTES, Change

pack = msgspec.msgpack.Encoder().encode
# All of a model's keys but its meta and its tables.
BOOKKEEPING = (
    *OFFSET_HASHES.values(),
    "starts",
    "marks",
    "published",
    "last-read",
    "claims",
    "holders",
    "feed",
    "workers",
    "history",
)


def new_token() -> str:
    return secrets.token_hex(8)


class Move(NamedTuple):
    partition: Partition
    start: int
    next_offset: int
    mark: int
    last_read: LastRead | None = None


class Checkpoint(NamedTuple):
    """Changes to the tables, and the offsets that they take the model from and to."""

    moves: list[Move]
    tables: list[str]
    packed_changes: bytes

    @classmethod
    def of(cls, moves: list[Move], changes: Sequence[Change]) -> "Checkpoint":
        return cls(moves, [change.table for change in changes], pack(changes))

    @property
    def is_empty(self) -> bool:
        return not self.tables and all(move.start == move.next_offset for move in self.moves)


class FeedEnd(NamedTuple):
    length: int
    stamp: str


class Lease:
    """A worker's claim on its partitions. The token changes with each checkpoint, so none applies twice."""

    def __init__(self, epoch: str, worker: str, half_life: float) -> None:
        self.epoch = epoch
        self.worker = worker
        self.half_life = half_life
        self.token = new_token()


class ModelStore:
    def __init__(self, connection: Connection, name: str) -> None:
        self.connection = connection
        self.name = name
        self.prefix = f"bayestream:{{{name}}}:"

    def keys(self, *names: str) -> list[str]:
        return [self.prefix + name for name in names]

    def read_hashes(self, *names: str) -> list[dict[str, str]]:
        """At one instant. They must be small."""
        flat = self.connection.run("head", self.keys(*names))
        return [dict(zip(map(bytes.decode, pairs[::2]), map(bytes.decode, pairs[1::2]), strict=True)) for pairs in flat]

    def head(self) -> Head | None:
        while True:
            names = "meta", "starts", "marks", "published", "last-read", *OFFSET_HASHES.values()
            meta, starts, marks, published, last_read, *by_stream = self.read_hashes(*names)
            if not meta:
                return None
            if not read_meta(meta, self.name).swapping:
                break
            self._swap("continue")
        offsets = {
            f"{stream}:{number}": offset
            for stream, own in zip(OFFSET_HASHES, by_stream, strict=True)
            for number, offset in own.items()
        }
        parts = {"offsets": offsets, "starts": starts, "marks": marks, "published": published}
        numbers: dict[str, Any] = {name: {at: int(value) for at, value in own.items()} for name, own in parts.items()}
        return Head(
            read_meta(meta, self.name),
            **numbers,
            last_read={at: _last_read(own) for at, own in last_read.items() if own},
        )

    def existing_head(self) -> Head:
        head = self.head()
        if head is None:
            where = self.connection.servers.redis_address
            raise BayestreamError(
                f"there is no model {self.name} in Redis at {where} yet. Start it with `bayestream run`."
            )
        return head

    def create(self, head: Head) -> None:
        """Does nothing if there is a model."""
        self._swap("create", head)

    def replace(self, head: Head, changes: Iterable[Change]) -> None:
        """Stages the tables in pages, then swaps them in. Until then the old model stands."""
        while not self._swap("prepare", head):
            pass
        page: list[Change] = []
        cells = 0
        for change in changes:
            size = len(change.cells) + 10 + 200 * len(change.patches)
            # Within one call a table may not be both dropped and written.
            if cells + size > limits.CHECKPOINT_CELLS // 2 or change.merge == "drop":
                self._stage(head, page)
                page, cells = [], 0
            page.append(change)
            cells += size
        self._stage(head, page)
        self._swap("swap", head)
        self.head()

    def claim(
        self, lease: Lease, claims: Sequence[Move], facts: Mapping[str, str], process: str
    ) -> tuple[list[Move], bool]:
        """Each claim gives the offset and mark to store if there are none.

        Returns the stored ones, and whether another process was holding any of the partitions when it ended.
        """
        packed = pack([[*_place(claim.partition), str(claim.start), str(claim.mark)] for claim in claims])
        keys = self.keys("meta", "claims", "marks", "holders", *OFFSET_HASHES.values())
        stored = self.connection.run("claim", keys, self.prefix, lease.epoch, lease.token, process, packed, pack(facts))
        moves = [
            Move(claim.partition, int(offset), int(offset), int(mark))
            for claim, (offset, mark, _) in zip(claims, stored, strict=True)
        ]
        return moves, any(holder.decode() != process for _, _, holder in stored)

    def release(self, process: str) -> None:
        """Says that this process gave its partitions up alive."""
        self.connection.run("release", self.keys("holders"), process)

    def fence_all(self, with_feed: bool) -> None:
        """Makes every worker load the model again. `with_feed` also drops the record of the latest changes."""
        with self.connection.client() as client:
            client.unlink(*self.keys("claims", *["feed"] * with_feed))

    def save(self, lease: Lease, checkpoint: Checkpoint, status: str = "") -> tuple[FeedEnd, str]:
        """Returns the feed's end and, if this checkpoint is its last entry, the stamp before.

        An empty checkpoint only proves the claims and reports the worker's status.
        """
        next_token = lease.token if checkpoint.is_empty else new_token()
        moves = pack(
            [[*_place(move.partition), *map(str, move[1:4]), _text_of(move.last_read)] for move in checkpoint.moves]
        )
        fixed = "meta", "claims", "marks", "feed", "tables", "workers", "history", "metrics", "last-read", "classes"
        # Naming every key lets a cluster refuse the whole call while the slot is being moved.
        keys = self.keys(*fixed, *OFFSET_HASHES.values(), *checkpoint.tables)
        length, stamp, before = self.connection.run(
            "checkpoint",
            keys,
            *(self.prefix, lease.epoch, lease.token, next_token, lease.half_life, PAGE_BYTES),
            *(lease.worker, status, moves, checkpoint.packed_changes),
        )
        lease.token = next_token
        return FeedEnd(int(length), stamp.decode()), before.decode()

    def sign_off(self, worker: str) -> None:
        with self.connection.client() as client:
            client.hdel(self.prefix + "workers", worker)

    def _stage(self, head: Head, changes: list[Change]) -> None:
        keys = self.keys("staging", "staged-tables", *(f"staged:{change.table}" for change in changes))
        self.connection.run("stage", keys, f"{self.prefix}staged:", head.meta.epoch, PAGE_BYTES, pack(changes))

    def _swap(self, action: str, head: Head | None = None) -> bool:
        keys = self.keys("meta", "staging", "tables", "staged-tables", *BOOKKEEPING)
        epoch, hashes = (head.meta.epoch, _hashes(head)) if head else ("", {})
        return bool(
            self.connection.run("swap", keys, self.prefix, f"{self.prefix}staged:", action, epoch, pack(hashes))
        )


def _place(partition: Partition) -> tuple[str, str, str]:
    return str(partition), OFFSET_HASHES[partition.stream], str(partition.number)


def _text_of(last_read: LastRead | None) -> str:
    return " ".join(map(str, last_read or ()))


def _last_read(text: str) -> LastRead:
    return LastRead(*map(int, text.split()))


def _hashes(head: Head) -> dict[str, dict[str, str]]:
    meta = msgspec.structs.asdict(head.meta) | {"feed_end": 0, "feed_stamp": head.meta.epoch}
    hashes: dict[str, dict[str, Any]] = {"meta": meta, "starts": head.starts, "marks": head.marks}
    hashes |= {"published": head.published, "last-read": {at: _text_of(own) for at, own in head.last_read.items()}}
    for stream, name in OFFSET_HASHES.items():
        hashes[name] = {key.partition(":")[2]: at for key, at in head.offsets.items() if key.startswith(stream)}
    return {name: {cell: str(value) for cell, value in cells.items()} for name, cells in hashes.items()}
