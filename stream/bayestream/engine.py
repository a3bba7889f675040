"""Bytes in, bytes out: the one path that the worker, `evaluate` and `explain` all take."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate, chain, compress
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec
import numpy as np

from bayestream.config import Config
from bayestream.errors import describe
from bayestream.formats.decoder import Decoder
from bayestream.formats.json.writer import write_objects
from bayestream.kernels.jit import Array
from bayestream.models import build_kind
from bayestream.models.kind import Answers, Mode, Role
from bayestream.models.receipts import Receipts
from bayestream.records.batch import Records
from bayestream.records.messages import Headers, Messages

if TYPE_CHECKING:
    from bayestream.models.classifier.kind import Classifier

# Slices this small stay in the processor's cache.
SLICE_RECORDS = 2500
SLICE_BYTES = 1 << 20
# Fewer mails than this are parsed sooner than a thread starts to pay.
THREAD_RECORDS = 200
REJECT_SAMPLE_BYTES = 1000
REASON_CHARACTERS = 1000

Item = TypeVar("Item")
encode = msgspec.json.Encoder().encode


class Source(msgspec.Struct, gc=False):
    partition: int
    offset: int


class Reject(msgspec.Struct, omit_defaults=True):
    model: str
    reason: str
    topic: str
    source: Source
    # The start of it.
    value: str | None
    in_place_of: str | None = None


@dataclass
class Outcome:
    """What became of the messages from the last outcome's `stop` up to this one's."""

    stop: int
    # What to publish, and the index of the message that each is for.
    predictions: list[bytes] = field(default_factory=list)
    predicted: Sequence[int] = ()
    rejects: dict[int, Reject] = field(default_factory=dict)


class Engine:
    def __init__(self, config: Config, role: Role) -> None:
        self.config = config
        self.decode = Decoder(config)
        self.format = self.decode.format
        self.kind = build_kind(config, role)
        self.receipts = Receipts()
        self.kind.keep(self.receipts)

    def process(self, messages: Messages, mode: Mode, refused: Mapping[int, str] | None = None) -> Iterator[Outcome]:
        """A checkpoint may end after any outcome. `refused` maps offsets to be rejected to the reason."""
        decoded = ((start, self._decode(messages[start:stop], refused)) for start, stop in slices(messages.values))
        is_worth_a_thread = self.format.is_slow_to_parse and len(messages.values) >= THREAD_RECORDS
        for start, records in _ahead(decoded) if is_worth_a_thread else decoded:
            yield from self.answer(records, messages, mode, start)

    def answer(self, records: Records, messages: Messages, mode: Mode, start: int = 0) -> Iterator[Outcome]:
        """For records that were decoded from `messages`, from the one at `start` on."""
        is_new_row = None
        if mode.learn and records.origins.any():
            records.has_receipt = records.is_resent = self.receipts.find_resent(records)
            is_new_row = (records.origins[:, 0] > 0) & ~records.is_resent
        records.ids()
        for answers in self.kind.score_and_learn(records, mode):
            if is_new_row is not None:
                self._note_rows(records, is_new_row, slice(answers.start, answers.stop))
            yield self._outcome(records, answers, messages, start)
        if mode.learn:
            tidying = chain(self.kind.tidy(), self.receipts.sweep(self.kind.role.partitions))
            yield from (Outcome(start + records.size) for _ in tidying)

    def relabel(
        self, messages: Messages, labels: Sequence[str], entries: Sequence[int], tenants: Sequence[str]
    ) -> Iterator[tuple[slice, dict[int, str]]]:
        """Gives records that were read again a label each, or none. Yields which are done, and their problems.

        Each has its position in the ledger, and the tenant that it must be of if one is named.
        """
        settings = self.config.input
        for start, stop in slices(messages.values):
            records = self.decode(messages[start:stop])
            records.columns[settings.label] = list(labels[start:stop])
            for index, own in enumerate(records.names(settings.tenant) if settings.tenant else ()):
                if (wanted := tenants[start + index]) not in ("", own):
                    records.reject(index, f"the record with this id is not of the tenant {describe(wanted)}")
            classifier = cast("Classifier", self.kind)
            for done in classifier.score_and_learn(records, Mode(answer=False), np.array(entries[start:stop])):
                problems = {start + at: why for at, why in records.problems.items() if done.start <= at < done.stop}
                yield slice(start + done.start, start + done.stop), problems

    def rehearse(self) -> Iterator[Outcome]:
        """Learns a few harmless, made-up records, so it is only for a model that will be thrown away."""
        examples = self.kind.examples() if self.format.is_structured else [b"Content-Type: text/html\n\nb"] * 3
        values = list[bytes | None](map(self.format.write, examples))
        labels = [str(label).encode() for label in [*(self.config.input.labels or "ab")][:2] * 2]
        headers: list[Headers] = [[("label", label), ("id", label)] for label in labels[: len(values)]]
        return self.process(Messages(values, headers, list(range(len(values))), 0, [0.0] * len(values)), Mode())

    def reject(self, reason: str, topic: str, source: Source, value: bytes | None) -> Reject:
        self.kind.scorecard.metrics.add("rejected", 1)
        sample = None if value is None else value[:REJECT_SAMPLE_BYTES].decode(errors="backslashreplace")
        return Reject(self.config.name, reason[:REASON_CHARACTERS], topic, source, sample, self.kind.role.in_place_of)

    def _decode(self, messages: Messages, refused: Mapping[int, str] | None) -> Records:
        bad = (
            {at: refused[offset] for at, offset in enumerate(messages.offsets) if offset in refused} if refused else {}
        )
        for index in bad:
            messages.values[index], messages.headers[index] = None, None
        records = self.decode(messages)
        records.problems |= bad
        return records

    def _note_rows(self, records: Records, is_new_row: Array, part: slice) -> None:
        """A rejected row gets no receipt, so that it can be sent again under a mended config."""
        accepted = records.accepted()[part]
        self.receipts.add_learned(records, part.start + np.flatnonzero(is_new_row[part] & accepted))
        self.kind.scorecard.metrics.add("repeats", int((records.is_resent[part] & accepted).sum()))

    def _outcome(self, records: Records, answers: Answers, messages: Messages, shift: int) -> Outcome:
        start, stop = answers.start, answers.stop
        outcome = Outcome(shift + stop)
        is_published, is_late = ~records.learn_only[start:stop], records.is_late
        for index in sorted(at for at in records.problems if start <= at < stop and not is_late[at]):
            source, value = Source(records.partition, records.offsets[index]), messages.values[shift + index]
            outcome.rejects[shift + index] = self.reject(
                records.problems[index], self.config.events_topic, source, value
            )
            is_published[index - start] = False
        self.kind.scorecard.metrics.add(
            "records", stop - start - len(outcome.rejects) - int(np.count_nonzero(is_late[start:stop]))
        )
        if answers.columns:
            outcome.predictions = self._predictions(records, answers)
            outcome.predicted = range(shift + start, shift + stop)
            if not is_published.all():
                outcome.predictions = list(compress(outcome.predictions, is_published.tolist()))
                outcome.predicted = list(compress(outcome.predicted, is_published.tolist()))
        return outcome

    def _predictions(self, records: Records, answers: Answers) -> list[bytes]:
        part, partition, columns = slice(answers.start, answers.stop), records.partition, answers.columns
        ids, offsets = records.ids()[part], records.offsets[part]
        if isinstance(columns["label"], list) and not all(columns["label"]):
            columns["label"] = [label or None for label in columns["label"]]
        opening, closing, id_column = '{"id":', "", list[Any](ids)
        if not any(ids):
            opening, closing, id_column = f'{{"id":"{partition}-', '"', list(offsets)
        elif not all(ids):
            id_column = [own or f"{partition}-{offset}" for own, offset in zip(ids, offsets, strict=True)]
        keys = [f',"{key}":' for key in columns]
        in_place_of = f',"in_place_of":"{other}"' if (other := self.kind.role.in_place_of) else ""
        keys[0] = f'{closing},"model":"{self.config.name}"{in_place_of}{keys[0]}'
        template = [opening, *keys, f',"source":{{"partition":{partition},"offset":', "}}"]
        return write_objects(template, [id_column, *columns.values(), offsets], len(ids))


def load_kernels(config: Config) -> None:
    """Runs made-up records through a scratch model, so that no real one waits for the compiler."""
    scratch = Engine(config, Role(saves=True))
    for _ in scratch.rehearse():
        scratch.kind.drain()
    for change in scratch.kind.dump():
        scratch.kind.merge(change)


def _ahead(decoded: Iterator[Item]) -> Iterator[Item]:
    """Parses the next slice of mail, which needs Python, while kernels that do not work on this one."""
    with ThreadPoolExecutor(1, "decoder") as thread:
        coming = thread.submit(next, decoded, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, decoded, None)
            yield item


def slices(values: Sequence[bytes | None]) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(values):
        ahead = values[start : start + SLICE_RECORDS]
        size = len(ahead)
        if sum(map(len, filter(None, ahead))) > SLICE_BYTES:
            ends = accumulate(len(value or b"") for value in ahead)
            size = max(1, next(count for count, end in enumerate(ends) if end > SLICE_BYTES))
        yield start, start + size
        start += size
