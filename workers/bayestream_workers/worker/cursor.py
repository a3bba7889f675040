"""How far a worker has got in one of its partitions."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from bayestream.models.kind import Mode
from bayestream.records.messages import LastRead, Partition
from bayestream.service.broker import Note
from bayestream.store.model_store import Move


@dataclass
class Cursor:
    partition: Partition
    topic: str
    bookmark_key: bytes
    # The next offset to read.
    next_offset: int
    # R: the next offset that the checkpoints sealed so far do not include.
    saved: int
    # G: the next offset that has not been published.
    published: int
    note: Note
    mark: int
    # Offset -> reason, of the rejects that were published but are not yet in a checkpoint.
    refused: dict[int, str] = field(default_factory=dict)
    is_at_end: bool = False
    last_read: LastRead | None = None

    def witness(self) -> LastRead | None:
        """Of the present position, which transaction markers may have moved on since."""
        return self.last_read and self.last_read._replace(position=self.next_offset)

    def stretches(self, offsets: Sequence[int]) -> Iterator[tuple[slice, Mode]]:
        """Learns from R on, and publishes from G on."""
        cuts = {bisect_left(offsets, offset) for offset in (self.saved, self.published, self.note.since)}
        for start, stop in pairwise(sorted({0, *cuts, len(offsets)})):
            offset, is_replay = offsets[start], offsets[start] < self.published
            mode = Mode(
                learn=offset >= self.saved, answer=not is_replay, accepted=is_replay and offset >= self.note.since
            )
            yield slice(start, stop), mode

    def advance_mark(self) -> None:
        """Call only when all that was read has been published."""
        if self.next_offset >= self.published:
            self.mark, self.refused = max(self.mark, self.note.rejects_end), {}

    def seal(self) -> Move:
        last_read = self.witness() if self.next_offset > self.saved else None
        move = Move(self.partition, self.saved, max(self.saved, self.next_offset), self.mark, last_read)
        self.saved = move.next_offset
        return move
