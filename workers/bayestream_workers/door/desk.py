"""One model's answers and labels, whichever door they come through."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from bayestream.config import Config
from bayestream.errors import RecordError, UnavailableError
from bayestream.formats.encoder import ProducerRecord
from bayestream.formats.json import encode_object
from bayestream.records.columns import LEARN_ONLY
from bayestream.service.waiting_labels import label_message, read_label
from bayestream_workers.door.follower import Follower
from bayestream_workers.door.keeper import DELIVERY_SECONDS, Keeper, Receipt
from bayestream_workers.door.scorer import Scorer

# How long an answer waits for Kafka to confirm its record, and a second more for each megabyte.
KEEP_SECONDS = 1.0
STALE_SECONDS = 2.0
UNCONFIRMED = "Kafka did not confirm it in time"

METRICS = CollectorRegistry()
RECORDS = Counter("bayestream_door_records", "By what became of them.", ["model", "outcome"], registry=METRICS)
LABELS = Counter("bayestream_door_labels", "By what became of them.", ["model", "outcome"], registry=METRICS)
BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2)
SECONDS = Histogram("bayestream_door_answer_seconds", "Of a request.", ["model"], buckets=BUCKETS, registry=METRICS)
AGE = Gauge("bayestream_door_copy_age_seconds", "Since Redis was last followed.", ["model"], registry=METRICS)
KAFKA_UP = Gauge("bayestream_door_kafka_up", "Whether Kafka answers.", ["model"], registry=METRICS)


class Desk:
    def __init__(self, follower: Follower, keeper: Keeper, keeps: bool) -> None:
        self.follower, self.keeper, self.keeps, self.scorer = follower, keeper, keeps, Scorer(follower)
        self.name = name = follower.written.name
        self._records = {own: RECORDS.labels(name, own) for own in ("kept", "declined", "not_kept", "rejected")}
        self._seconds = SECONDS.labels(name)
        # While Kafka is slow, only one request at a time waits to see whether it has recovered.
        self._slow_until = 0.0
        AGE.labels(name).set_function(lambda: time.monotonic() - follower.followed_at)
        KAFKA_UP.labels(name).set_function(lambda: "kafka" not in follower.problems)

    @property
    def config(self) -> Config:
        return self.follower.config

    async def predict(self, records: Sequence[ProducerRecord], keep: bool, reasons: int = 0) -> list[dict[str, Any]]:
        """For each record its prediction, or an object with an `error`."""
        began, keep = time.monotonic(), keep and self.keeps
        scored = await self.scorer.score(records, reasons)
        answers = [{"error": own.problem} if own.problem else own.prediction for own in scored]
        accepted = [pair for pair in zip(records, answers, strict=True) if "error" not in pair[1]]
        receipts = await self._keep(accepted) if keep else ["declined"] * len(accepted)
        for (_, answer), receipt in zip(accepted, receipts, strict=True):
            self._complete(answer, receipt, began - self.follower.followed_at)
            self._records["kept" if answer["kept"] else "not_kept" if keep else "declined"].inc()
        if len(accepted) < len(records):
            self._records["rejected"].inc(len(records) - len(accepted))
        self._seconds.observe(time.monotonic() - began)
        return answers

    async def label(self, message: bytes, unnamed_tenant: str = "") -> None:
        """As on the labels topic. It returns once Kafka has it."""
        if not self.config.has_ledger:
            raise RecordError(f"{self.name} takes no labels by id: that needs a classifier with a label window.")
        id_, label, tenant = read_label(self.config, message)
        value = encode_object(label_message(id_, label, tenant or unnamed_tenant))
        await self._hand_in(self.config.labels_topic, [ProducerRecord(value, key=id_.encode())])

    async def learn(self, records: Sequence[ProducerRecord]) -> None:
        """Labelled records, which correct themselves if they came before. If one is refused, none is sent."""
        scored = await self.scorer.score(records)
        for number, own in enumerate(scored, 1):
            if own.problem or own.prediction.get("label", "") is None:
                problem = own.problem or "it has no label"
                raise RecordError(problem if len(records) == 1 else f"record {number}: {problem}")
        keyed = (_keyed(record, own.prediction) for record, own in zip(records, scored, strict=True))
        marked = [own._replace(headers=[*(own.headers or ()), (LEARN_ONLY, b"1")]) for own in keyed]
        await self._hand_in(self.config.events_topic, marked)

    async def _hand_in(self, topic: str, records: list[ProducerRecord]) -> None:
        problem = self.follower.problems.get("kafka")
        if self.config.input.start == "latest" and not self.follower.has_run:
            problem = problem or "the model starts from the latest record, and has not run yet"
        receipts = [problem] if problem else await self._send(topic, records, DELIVERY_SECONDS + 2)
        problem = next((own for own in receipts if isinstance(own, str)), None)
        LABELS.labels(self.name, "refused" if problem else "accepted").inc(len(records))
        if problem:
            raise UnavailableError(f"the label was not accepted, so send it again later: {problem}")

    async def _keep(self, accepted: list[tuple[ProducerRecord, dict[str, Any]]]) -> Sequence[Receipt]:
        problem = self.follower.problems.get("kafka")
        if problem or time.monotonic() < self._slow_until:
            return [problem or "Kafka is not answering"] * len(accepted)
        records = [_keyed(*pair) for pair in accepted]
        seconds = KEEP_SECONDS + sum(len(own.value) for own in records) / 1e6
        if self._slow_until:
            self._slow_until = time.monotonic() + seconds
        receipts = await self._send(self.config.events_topic, records, seconds)
        self._slow_until = time.monotonic() + KEEP_SECONDS if UNCONFIRMED in receipts else 0.0
        return receipts

    async def _send(self, topic: str, records: list[ProducerRecord], seconds: float) -> list[Receipt]:
        futures = [self.keeper.send(topic, own) for own in records]
        timer = asyncio.get_running_loop().call_later(seconds, _give_up, futures)
        receipts = [await future for future in futures]
        timer.cancel()
        return receipts

    def _complete(self, answer: dict[str, Any], receipt: Receipt, age: float) -> None:
        if answer["model"] != self.name:
            answer["in_place_of"] = self.name
        answer["kept"] = not isinstance(receipt, str)
        if isinstance(receipt, str):
            answer["not_kept"] = receipt
        else:
            answer["source"] = {"partition": receipt[0], "offset": receipt[1]}
            answer["id"] = answer["id"] or f"{receipt[0]}-{receipt[1]}"
        if age > STALE_SECONDS:
            answer["stale_seconds"] = round(age, 1)


def _give_up(futures: list[asyncio.Future[Receipt]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(UNCONFIRMED)


def _keyed(record: ProducerRecord, prediction: dict[str, Any]) -> ProducerRecord:
    """As `send` keys it."""
    key = prediction.get("sequence") or prediction["id"]
    return record._replace(key=key.encode() if key else None)
