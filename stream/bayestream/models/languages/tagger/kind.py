"""Tags each word of a sentence, by a second-order hidden Markov model."""

from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from bayestream import limits
from bayestream.config import Config
from bayestream.errors import describe
from bayestream.features.secrets import concealed_words
from bayestream.kernels.jit import Array
from bayestream.kernels.tokens import bounds_of, whole_values
from bayestream.models.bounds import admit_classes
from bayestream.models.kind import Mode, Role
from bayestream.models.languages.base import LanguageKind, WalkPlan, by_record, read_words, require_evidence
from bayestream.models.languages.counting import opened
from bayestream.models.languages.tagger import tagging
from bayestream.models.languages.tagger.lexicon import Words, WordTable
from bayestream.models.languages.tagger.trellis import Trellis
from bayestream.records.answers import Column
from bayestream.records.batch import Records
from bayestream.tables.counts import CountTable
from bayestream.tables.tallies import ClassTally

# A word adds five cells at most, so a sentence fits a checkpoint.
SENTENCE_WORDS = 3000
START = "(start)"
DECIMALS = 6


class TaggerInput(NamedTuple):
    sentences: tagging.Sentences
    labels: list[list[str]]


class Tagger(LanguageKind[TaggerInput]):
    def __init__(self, config: Config, role: Role) -> None:
        super().__init__(config, role)
        self.classes = ClassTally("classes", self.labels, fades=False)
        self.words = WordTable("counts:words", self.labels, config.limits.cells)
        self.transitions, self.before, self.after = (
            CountTable(f"counts:{name}", self.labels, config.limits.cells)
            for name in ("transitions", "before", "after")
        )
        self.keep(self.classes, self.words, self.transitions, self.before, self.after)
        self._trellis = Trellis.of_length(SENTENCE_WORDS)

    def examples(self) -> list[dict[str, Any]]:
        settings = self.config.input
        return [{"words": ["a", "b"], settings.label: [*(settings.labels or "ab")][:2]}] * 2

    def read(self, records: Records, mode: Mode) -> tuple[TaggerInput, Array]:
        read = partial(read_words, most=SENTENCE_WORDS)
        sentences, labels = records.each("words", read), records.each(self.config.input.label, read)
        require_evidence(records, "words", sentences)
        for index, (words, tags) in enumerate(zip(sentences, labels, strict=True)):
            if tags and len(tags) != len(words):
                records.reject(index, f"the label has {len(tags)} tags for {len(words)} words")
        self._admit_tags(records, labels, mode)
        for index in records.problems:
            sentences[index] = labels[index] = []

        if max(map(len, chain.from_iterable(sentences)), default=0) > limits.NAME_CHARS:
            sentences = [[word[: limits.NAME_CHARS] for word in words] for words in sentences]
        flat = concealed_words(sentences)
        sizes, tagged = (np.fromiter(map(len, lists), np.int64, records.size) for lists in (sentences, labels))
        truths, predicted = np.full((2, len(flat)), -1)
        columns = map(self.labels.columns.get, chain.from_iterable(labels), repeat(-1))
        truths[np.repeat(tagged > 0, sizes)] = np.fromiter(columns, np.int64)
        arrays = tagging.Sentences(Words.of(flat), bounds_of(sizes), tagged > 0, truths, predicted, np.zeros(len(flat)))
        return TaggerInput(arrays, labels), 2 * tagged

    def _admit_tags(self, records: Records, labels: list[list[str]], mode: Mode) -> None:
        allowed, known = self.config.input.labels, set(self.labels.names)
        for index, tags in enumerate(labels):
            for tag in () if known.issuperset(tags) else sorted({*tags} - known):
                if len(tag) > limits.NAME_CHARS:
                    records.reject(index, f"too long: a tag may have {limits.NAME_CHARS} characters")
                elif allowed and tag not in allowed:
                    records.reject(index, f"tag {describe(tag)} is not one of {', '.join(map(str, allowed[:20]))}")
        most = np.inf if mode.accepted else self.config.limits.classes
        for tag in admit_classes(records, self.labels.names, labels, most, "tags") if mode.learn else ():
            self.labels.column(tag)

    def walk(self, batch: TaggerInput, plan: WalkPlan, start: int, stop: int, cells: int) -> None:
        sentences, tags = batch.sentences, whole_values([*self.labels.names, START])
        tag_bytes = cells * (int((tags.items["end"] - tags.items["start"]).max()) + 1)
        exact_bytes, folded_bytes = (len(tokens.text) if cells else 0 for tokens in sentences.words)
        tables = tagging.TaggerArrays(
            self.words.lexicon(cells // 2, exact_bytes),
            opened(self.transitions, cells, 2 * tag_bytes),
            opened(self.before, cells // 2, folded_bytes + tag_bytes),
            opened(self.after, cells // 2, folded_bytes + tag_bytes),
            tags,
            self.labels.alphabetical,
        )
        scratch = tagging.TagScratch.for_tags(self._trellis, len(self.labels))
        tagging.tag_and_learn(tables, sentences, plan, scratch, start, stop)

    def settle(self, batch: TaggerInput, plan: WalkPlan, start: int, stop: int) -> None:
        bounds = batch.sentences.bounds[start : stop + 1]
        tags = batch.sentences.truths[bounds[0] : bounds[-1]][np.repeat(plan.is_learned[start:stop], np.diff(bounds))]
        if len(tags):
            self.classes.add(tags, np.ones(len(tags)))

    def columns(self, batch: TaggerInput, start: int, stop: int) -> dict[str, Column]:
        sentences, bounds = batch.sentences, batch.sentences.bounds[start : stop + 1]
        part = slice(bounds[0], bounds[-1])
        tags = by_record(np.array([*self.labels.names, None], object)[sentences.predicted[part]].tolist(), bounds)
        chances = by_record(sentences.confidence[part].round(DECIMALS).tolist(), bounds)
        predictions = [own if own and own[0] else None for own in tags]
        posteriors = [own if prediction else [] for own, prediction in zip(chances, predictions, strict=True)]
        return {"prediction": predictions, "posterior": posteriors, "label": batch.labels[start:stop]}


KIND = Tagger
