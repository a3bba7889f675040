"""Marks each row that `send` takes from a file, so that a model can tell when it is sent again."""

from collections.abc import Iterable, Iterator
from hashlib import sha256

from kafka.partitioner import murmur2

from bayestream.formats.encoder import ProducerRecord
from bayestream.records.columns import ORIGIN

# Rows with no key go to one partition this many at a time.
ROWS_TOGETHER = 500


def with_origins(messages: Iterable[ProducerRecord], file_digest: bytes, partitions: int) -> Iterator[ProducerRecord]:
    """The same file gives each row the same partition and number every time. A key chooses as it would in Kafka."""
    digest, numbers = sha256(b"%b %d" % (file_digest, partitions)).hexdigest()[:15].encode(), [0] * partitions
    first = int(digest, 16)
    for row, (value, headers, key, id_, _) in enumerate(messages):
        at = (murmur2(key) & 0x7FFFFFFF if key and partitions > 1 else first + row // ROWS_TOGETHER) % partitions
        yield ProducerRecord(value, [*(headers or ()), (ORIGIN, b"%b:%d" % (digest, numbers[at]))], key, id_, at)
        numbers[at] += 1
