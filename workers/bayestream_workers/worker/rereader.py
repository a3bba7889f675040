"""Goes back to Kafka for what it already holds: records that get a late label, published rejects, and the last read."""

import time
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from confluent_kafka import Message

from bayestream.config import Config
from bayestream.config.servers import Servers
from bayestream.engine import Reject
from bayestream.records.messages import LastRead, Messages
from bayestream.service.log_reader import LogReader, NoAnswerError
from bayestream_workers.worker.cursor import Cursor
from bayestream_workers.worker.publisher import REJECTS_PARTITION
from bayestream_workers.worker.reader import as_messages

TURN_SECONDS = 0.25
TURN_BYTES = 32 << 20


class Rereader(LogReader):
    def __init__(self, config: Config, servers: Servers) -> None:
        super().__init__(servers, config.group)
        self.config = config

    def records(self, partition: int, offsets: Sequence[int]) -> tuple[Messages, int]:
        """Those of the sorted `offsets` that Kafka still has, and how many of them one turn dealt with.

        That may be none, so that slow storage holds up no other record.
        """
        found: list[Message] = []
        done, size, deadline = 0, 0, time.monotonic() + TURN_SECONDS
        with suppress(NoAnswerError):
            while done < len(offsets) and time.monotonic() < deadline and size <= TURN_BYTES:
                fetched, end = self.fetch_from((self.config.events_topic, partition), offsets[done], TURN_SECONDS)
                stop = bisect_left(offsets, end) if fetched else len(offsets)
                for offset in dict.fromkeys(offsets[done:stop] if fetched else ()):
                    message = fetched[bisect_left(fetched, offset, key=Message.offset)]  # type: ignore[arg-type]
                    if message.offset() == offset:
                        found.append(message)
                        size += len(message)
                done = stop
        return as_messages(found, partition, with_timestamps=True)[0], done

    def rejects(self, cursor: Cursor, first: int) -> dict[int, str]:
        """Offset -> reason, for the partition's rejects that were published after its last checkpoint.

        `first` is the oldest offset of the rejected topic, and no open transaction may hide any of them.
        """
        refused, place, (cut, cut_at) = {}, (self.config.rejected_topic, REJECTS_PARTITION), cursor.note.cut
        own = self.config.name, cursor.topic, cursor.partition.number
        for message in self.messages(place, max(cursor.mark, first), cursor.note.rejects_end):
            with suppress(ValueError):
                reject = msgspec.json.decode(message.value() or b"", type=Reject)
                is_gone = reject.source.offset >= cut and (message.offset() or 0) < cut_at
                if (reject.model, reject.topic, reject.source.partition) == own and not is_gone:
                    refused[reject.source.offset] = reject.reason
        return refused

    def contradicts(self, topic: str, partition: int, last: LastRead) -> bool:
        """Whether another record now has that offset, as after a broker's disk is restored from a backup."""
        with suppress(NoAnswerError):
            fetched, _ = self.fetch_from((topic, partition), last.offset)
            return bool(fetched) and fetched[0].offset() == last.offset and fetched[0].timestamp()[1] != last.timestamp
        return False
