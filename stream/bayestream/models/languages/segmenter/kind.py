"""The segmenter's tables, and how it reads and answers records."""

from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bayestream.config import Config
from bayestream.features.secrets import concealed
from bayestream.kernels.framing import STRING_HEADER
from bayestream.kernels.jit import Array, kernel
from bayestream.kernels.packing import pack_strings, string_at, unpack_strings
from bayestream.kernels.tokens import bounds_of
from bayestream.models.kind import Mode, Role
from bayestream.models.languages.base import LanguageKind, WalkPlan, by_record, read_text, read_words, require_evidence
from bayestream.models.languages.counting import opened
from bayestream.models.languages.segmenter import splitting
from bayestream.models.languages.segmenter.vocabulary import Vocabulary
from bayestream.records.answers import Column
from bayestream.records.batch import Records

# A word adds two cells at most, so a text fits a checkpoint.
TEXT_CHARACTERS = 9000


class SegmenterInput(NamedTuple):
    texts: splitting.Texts
    labels: list[list[str]]
    # Where each record's characters begin, counting through the batch.
    characters: Array


class Segmenter(LanguageKind[SegmenterInput]):
    def __init__(self, config: Config, role: Role) -> None:
        super().__init__(config, role)
        self.words = Vocabulary("counts:words", config.limits.cells)
        self.pairs = splitting.Pairs("counts:pairs", config.limits.cells)
        self.keep(self.words, self.pairs)
        self._scratch = splitting.SplitScratch.of_length(TEXT_CHARACTERS)

    def examples(self) -> list[dict[str, Any]]:
        return [{"text": "你好吗", self.config.input.label: ["你好", "吗"]}] * 2

    def read(self, records: Records, mode: Mode) -> tuple[SegmenterInput, Array]:
        texts = records.each("text", partial(read_text, most=TEXT_CHARACTERS))
        labels = records.each(self.config.input.label, partial(read_words, most=TEXT_CHARACTERS))
        require_evidence(records, "text", texts)
        for index, (text, words) in enumerate(zip(texts, labels, strict=True)):
            if words and "".join(words) != text:
                records.reject(index, "the words of the label do not join to the text")
        for index in records.problems:
            texts[index], labels[index] = "", []

        # A secret may be split anywhere, so a text that holds one teaches nothing.
        taught = [
            words if text == shape else [] for words, text, shape in zip(labels, texts, concealed(texts), strict=True)
        ]
        sizes, characters = np.fromiter(map(len, taught), np.int64), bounds_of(list(map(len, texts)))
        packed_texts, packed_labels = pack_strings(texts), pack_strings(list(chain.from_iterable(taught)))
        text_starts, label_starts, predicted_starts = np.zeros((3, records.size + 1), np.int64)
        _find_starts(packed_texts, np.ones(records.size, np.int64), text_starts)
        _find_starts(packed_labels, sizes, label_starts)
        predicted = np.empty(len(packed_texts) + STRING_HEADER * characters[-1], np.uint8)
        arrays = splitting.Texts(
            packed_texts, text_starts, packed_labels, label_starts, predicted, predicted_starts, np.zeros_like(sizes)
        )
        return SegmenterInput(arrays, labels, characters), sizes

    def walk(self, batch: SegmenterInput, plan: WalkPlan, start: int, stop: int, cells: int) -> None:
        characters = int(np.diff(batch.characters[start : stop + 1])[plan.is_learned[start:stop]].sum())
        tables = splitting.SegmenterArrays(
            opened(self.words, cells, 4 * characters),
            opened(self.pairs, cells, 8 * characters + cells),
            self.words.character_model.reserve(2 * characters, 0),
            self.pairs.company.reserve(3 * cells, 0),
        )
        splitting.split_and_learn(tables, batch.texts, plan, self._scratch, start, stop)

    def columns(self, batch: SegmenterInput, start: int, stop: int) -> dict[str, Column]:
        texts, bounds = batch.texts, bounds_of(batch.texts.predicted_sizes[start:stop])
        words = unpack_strings(
            texts.predicted[texts.predicted_starts[start] : texts.predicted_starts[stop]], int(bounds[-1])
        )
        predictions = [own or None for own in by_record(words, bounds)]
        return {"prediction": predictions, "posterior": [{}] * (stop - start), "label": batch.labels[start:stop]}


@kernel
def _find_starts(packed: Array, sizes: Array, starts: Array) -> None:
    """Where each record's strings begin, given how many each has."""
    end = 0
    for record, size in enumerate(sizes):
        for _string in range(size):
            _, end = string_at(packed, end)
        starts[record + 1] = end


KIND = Segmenter
