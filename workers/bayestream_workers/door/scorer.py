"""Scores the records of many requests together, without letting a large one hold up the others."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import msgspec

from bayestream.engine import Engine
from bayestream.formats.decoder import Decoder
from bayestream.formats.encoder import ProducerRecord
from bayestream.models.kind import Mode
from bayestream.records.messages import Messages
from bayestream_workers.door.follower import Follower
from bayestream_workers.door.limits import SMALL_BYTES
from bayestream_workers.door.lone import LoneScorer

log = logging.getLogger(__name__)

# So many records of a large request hold the model at a time.
SMALL_RECORDS = 200
# So few are scored sooner one by one.
FEW_RECORDS = 3
THREADS = 4
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class Scored(NamedTuple):
    """Either a prediction, or why the service would reject the record."""

    prediction: dict[str, Any]
    problem: str = ""


class Scorer:
    def __init__(self, follower: Follower) -> None:
        self.follower = follower
        # By how many reasons they want.
        self._waiting: dict[int, list[tuple[ProducerRecord, asyncio.Future[Scored]]]] = {}
        self._lone: tuple[object, LoneScorer] | None = None
        self._threads = ThreadPoolExecutor(THREADS, "scorer")

    async def score(self, records: Sequence[ProducerRecord], reasons: int = 0) -> list[Scored]:
        loop, engine = asyncio.get_running_loop(), self.follower.engine
        # A small record is scored on the event loop, which is quicker than handing it to a thread.
        if len(records) == 1 and len(records[0].value) <= SMALL_BYTES:
            if not self._waiting:
                loop.call_soon(self._score_waiting)
            self._waiting.setdefault(reasons, []).append((records[0], future := loop.create_future()))
            return [await future]
        scored = list[Scored]()
        for start in range(0, len(records), SMALL_RECORDS):
            some = records[start : start + SMALL_RECORDS]
            scored += await loop.run_in_executor(
                self._threads, self._score, engine, Decoder(engine.config), some, reasons
            )
        return scored

    def _score_waiting(self, sizes: tuple[int, ...] = ()) -> None:
        """A batch costs far more than a record in it, so this waits while the loop's turns bring more."""
        loop, size = asyncio.get_running_loop(), sum(map(len, self._waiting.values()))
        if size < SMALL_RECORDS and sizes != (size, size):
            loop.call_soon(self._score_waiting, (*sizes[-1:], size))
            return
        if self.follower.lock.locked():
            loop.call_later(0.001, self._score_waiting)
            return
        waiting, self._waiting, engine = self._waiting, {}, self.follower.engine
        for reasons, own in waiting.items():
            records, futures = zip(*own, strict=True)
            groups = [records] if len(records) > FEW_RECORDS or reasons else [[record] for record in records]
            answers = (scored for some in groups for scored in self._score(engine, engine.decode, some, reasons))
            for future, scored in zip(futures, answers, strict=True):
                if not future.done():
                    future.set_result(scored)

    def _lone_for(self, engine: Engine) -> LoneScorer:
        state = engine, self.follower.changes
        if self._lone is None or self._lone[0] != state:
            self._lone = state, LoneScorer(engine)
        return self._lone[1]

    def _score(self, engine: Engine, decode: Decoder, records: Sequence[ProducerRecord], reasons: int) -> list[Scored]:
        messages = Messages([own.value for own in records], [own.headers for own in records], range(len(records)))
        try:
            # Parsing is what can be slow, and it needs no model.
            decoded = decode(messages)
            with self.follower.lock:
                if len(records) == 1 and not reasons and (lone := self._lone_for(engine).prediction(decoded)):
                    return [Scored(lone)]
                outcomes = list(engine.answer(decoded, messages, Mode(learn=False, reasons=reasons)))
        except Exception as error:
            if len(records) > 1:
                return [scored for own in records for scored in self._score(engine, decode, [own], reasons)]
            log.error("a record could not be scored: %s", type(error).__name__)
            return [Scored({}, f"internal error: {type(error).__name__}")]
        scored, ids = [Scored({})] * len(records), decoded.ids()
        for outcome in outcomes:
            for index, reject in outcome.rejects.items():
                scored[index] = Scored({}, reject.reason)
            for index, prediction in zip(outcome.predicted, outcome.predictions, strict=True):
                scored[index] = Scored(_decode(prediction) | {"id": ids[index] or None, "source": None})
        return scored
