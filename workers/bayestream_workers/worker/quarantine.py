"""Finds a record that makes the model raise, so that it can be rejected and the stream can go on."""

from collections.abc import Iterator, Sequence

from bayestream import limits
from bayestream.engine import Outcome
from bayestream.errors import BayestreamError, StaleError
from bayestream.records.messages import Partition


class Quarantine:
    """An exception may leave the model half changed, so each one costs a reload and narrows the search."""

    def __init__(self) -> None:
        self._suspects: dict[Partition, range] = {}
        self._guilty: dict[Partition, dict[int, str]] = {}

    def parts(self, partition: Partition, offsets: Sequence[int], stretch: slice) -> list[slice]:
        """Suspect records go one at a time."""
        suspects = self._suspects.get(partition, range(0))
        if offsets[stretch.start] >= suspects.stop or offsets[stretch.stop - 1] < suspects.start:
            return [stretch]
        return [slice(index, index + 1) for index in range(stretch.start, stretch.stop)]

    def refused(self, partition: Partition, offsets: Sequence[int], keys: Sequence[bytes | None]) -> dict[int, str]:
        """The guilty, and those whose key is too large to publish under."""
        refused = dict(self._guilty.get(partition, {}))
        if max(map(len, filter(None, keys)), default=0) > limits.KEY_BYTES:
            reason = f"too large: a key may have {limits.KEY_BYTES} bytes"
            refused |= {
                at: reason for at, key in zip(offsets, keys, strict=True) if key and len(key) > limits.KEY_BYTES
            }
        return refused

    def watch(self, partition: Partition, offsets: Sequence[int], outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
        try:
            yield from outcomes
        except (BayestreamError, MemoryError):
            raise
        except Exception as error:
            # The exception's text could hold part of the record, so only its type is logged.
            name, guilty = type(error).__name__, self._guilty.setdefault(partition, {})
            if offsets[0] in guilty and len(offsets) == 1:
                raise
            if len(offsets) == 1:
                guilty[offsets[0]] = f"internal error: {name}: {error}"
            else:
                self._suspects[partition] = range(offsets[0], offsets[-1] + 1)
            raise StaleError(f"{name} at offsets {offsets[0]} to {offsets[-1]} of {partition}") from None
