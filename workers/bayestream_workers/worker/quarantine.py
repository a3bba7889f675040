"""Finds a record that makes a worker raise, crash or hang, so that it can be rejected and the stream can go on.

After any such end the worker is on probation, and first tries each batch in a copy of itself. So a record is rejected
only on proof. An outage or a kill from outside leads to trials that pass.
"""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from bayestream.errors import BayestreamError, RecordError, StaleError
from bayestream_workers.worker.trial import Work, fails_again, try_in_a_copy

log = logging.getLogger(__name__)

# A probation that ends too soon is followed by another, from further on.
PROBATION_BATCHES = 100
Item = TypeVar("Item")


class Quarantine:
    """It lasts as long as the process. Redis tells the next one that this one died."""

    def __init__(self) -> None:
        self._batches_left = 0
        self._guilty: dict[Hashable, dict[Hashable, str]] = {}

    @property
    def is_on_probation(self) -> bool:
        return self._batches_left > 0

    def begin_probation(self) -> None:
        self._batches_left = PROBATION_BATCHES

    def end_probation(self) -> None:
        self._batches_left, self._guilty = 0, {}

    def pardon(self, scope: Hashable) -> None:
        self._guilty.pop(scope, None)

    def screen(
        self,
        control: Work,
        keep_alive: Callable[[], None],
        scope: Hashable,
        keys: Sequence[Hashable],
        work: Callable[[slice], Iterable[object]],
    ) -> Iterator[tuple[slice, str | None]]:
        """Cuts the records, named by `keys`, into parts that `work` is safe on, and single ones with why it is not.

        Do each part before asking for the next. `control` is work that is known to be harmless.
        """
        start, guilty = 0, self._guilty.get(scope, {})
        for stop in [*(at for at, key in enumerate(keys if guilty else ()) if key in guilty), len(keys)]:
            for part, cause in self._try(control, keep_alive, work, range(start, stop)):
                if cause:
                    self._guilty.setdefault(scope, {})[keys[part.start]] = cause
                    log.warning("a record of %s fails each time that it is tried, and is rejected", scope)
                yield part, cause
            if stop < len(keys):
                yield slice(stop, stop + 1), guilty[keys[stop]]
            start = stop + 1

    def watch(self, work: Iterable[Item]) -> Iterator[Item]:
        """An exception may leave the model half changed, so it costs a reload."""
        try:
            yield from work
        # A panic in a library written in Rust is no Exception.
        except BaseException as error:
            if isinstance(error, GeneratorExit | BayestreamError) and not isinstance(error, RecordError):
                raise
            self.begin_probation()
            # The exception's text could hold part of the record, so only its type is logged.
            raise StaleError(f"{type(error).__name__} while a batch was being worked on") from None

    def _try(
        self, control: Work, keep_alive: Callable[[], None], work: Callable[[slice], Iterable[object]], records: range
    ) -> Iterator[tuple[slice, str | None]]:
        if not records:
            return
        whole, was_on_probation = slice(records.start, records.stop), self.is_on_probation
        self._batches_left -= was_on_probation
        if not was_on_probation or not try_in_a_copy([partial(work, whole)], keep_alive):
            yield whole, None
            return
        self.begin_probation()
        singles = [slice(at, at + 1) for at in records]
        while singles:
            failure = try_in_a_copy([partial(work, single) for single in singles], keep_alive)
            passed = failure.step if failure else len(singles)
            yield from ((single, None) for single in singles[:passed])
            if failure:
                again = fails_again(partial(work, singles[passed]), failure, keep_alive)
                if again and try_in_a_copy([control], keep_alive):
                    raise StaleError("the model fails even on a harmless record, so none is rejected for it")
                yield singles[passed], again.cause if again else None
            del singles[: passed + 1]
