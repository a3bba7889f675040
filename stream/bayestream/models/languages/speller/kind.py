"""Corrects the spelling of a word, from word counts and from earlier corrections."""

import math
import re
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestream import limits
from bayestream.config import Config
from bayestream.config.names import composed
from bayestream.features.secrets import concealed
from bayestream.kernels.jit import Array
from bayestream.kernels.tokens import bounds_of, counted_values, whole_values
from bayestream.models.kind import Mode, Role
from bayestream.models.languages.base import LanguageKind, WalkPlan, by_record, read_text
from bayestream.models.languages.counting import opened
from bayestream.models.languages.speller import correcting
from bayestream.models.languages.speller.edits import CELLS_PER_CHARACTER, NAME_BYTES, WORD_CHARACTERS, Editor
from bayestream.models.languages.speller.near_words import NearWords
from bayestream.records.answers import Column
from bayestream.records.batch import Records
from bayestream.tables.counts import CountTable
from bayestream.tables.labels import one_column

TEXT_CHARACTERS = 1_000_000
# Letters with their combining marks, and apostrophes between them.
LETTERS = r"[^\W\d_](?:[^\W\d_]|[\u0300-\u036f\u0900-\u0963\u0981-\u0dff])*"
WORD = re.compile(rf"{LETTERS}(?:'{LETTERS})*")


class SpellerInput(NamedTuple):
    typos: correcting.Typos
    words: list[str]
    labels: list[str]


class Speller(LanguageKind[SpellerInput]):
    def __init__(self, config: Config, role: Role) -> None:
        super().__init__(config, role)
        self.words, self.edits, self.chances = (
            CountTable(f"counts:{name}", one_column(), config.limits.cells) for name in ("words", "edits", "chances")
        )
        self.keep(self.words, self.edits, self.chances)
        self._indexed_rows, self._index = np.empty(0), NearWords.for_rows(0)

    def examples(self) -> list[dict[str, Any]]:
        return [{"word": "wrod", self.config.input.label: "word"}] * 2

    def read(self, records: Records, mode: Mode) -> tuple[SpellerInput, Array]:
        words, labels = (records.each(column, _read_word) for column in ("word", self.config.input.label))
        texts = concealed(records.each("text", partial(read_text, most=TEXT_CHARACTERS)))
        typed, meant = (list(map(_folded, concealed(column))) for column in (words, labels))
        taught: list[dict[str, float]] = []
        for index, (word, label, text, times) in enumerate(
            zip(typed, meant, texts, records.numbers("count").tolist(), strict=True)
        ):
            has_count = not math.isnan(times)
            if label or has_count:
                taught.append({label or word: times if has_count else 1.0})
            else:
                taught.append({} if word else _count_words(text))
            if problem := _problem(word, label, text, times, len(taught[index])):
                records.reject(index, problem)
            if index in records.problems:
                taught[index] = {}
            elif not label and (has_count or not word):
                records.learn_only[index] = True

        shape = records.size, correcting.CANDIDATES
        typos = correcting.Typos(
            whole_values(typed),
            whole_values(meant),
            counted_values(taught),
            np.array([not WORD.search(word) for word in typed], bool),
            np.zeros(records.size, bool),
            np.full(shape, -1, np.int32),
            np.zeros(shape),
        )
        lengths = np.fromiter(map(len, meant), np.int64, records.size)
        cells = np.where(lengths > 0, CELLS_PER_CHARACTER * (lengths + 2), np.diff(typos.taught.bounds))
        return SpellerInput(typos, words, labels), cells

    def walk(self, batch: SpellerInput, plan: WalkPlan, start: int, stop: int, cells: int) -> None:
        taught = batch.typos.taught
        new_words = int(taught.bounds[stop] - taught.bounds[start]) if cells else 0
        words = opened(self.words, new_words, len(taught.text) if cells else 0)
        # The table has grown or has closed up its pruned rows.
        if words.rows is not self._indexed_rows:
            self._indexed_rows, self._index = words.rows, NearWords.for_rows(len(words.rows))
        editor = Editor.over(*(opened(table, cells, cells * NAME_BYTES) for table in (self.edits, self.chances)))
        correcting.correct_and_learn(
            correcting.SpellerArrays.of(words, self._index, editor), batch.typos, plan, start, stop
        )

    def columns(self, batch: SpellerInput, start: int, stop: int) -> dict[str, Column]:
        typos, top = batch.typos, self.config.output.top or correcting.CANDIDATES
        rows, chances = typos.rows[start:stop, :top], typos.chances[start:stop, :top]
        bounds = bounds_of((rows >= 0).sum(axis=1))
        candidates = by_record(self.words.texts_of(rows[rows >= 0]), bounds)
        predictions: list[str | None] = []
        posteriors: list[dict[str, float]] = []
        for index, (own, own_chances) in enumerate(zip(candidates, chances.tolist(), strict=True), start):
            word, is_ready = batch.words[index], typos.is_ready[index]
            if is_ready and typos.is_left_alone[index]:
                posteriors.append({word: 1.0})
            else:
                posteriors.append(dict(zip(_in_case_of(word, own), own_chances, strict=False)))
            predictions.append(next(iter(posteriors[-1]), word) if is_ready else None)
        return {"prediction": predictions, "posterior": posteriors, "label": batch.labels[start:stop]}


def _read_word(value: Any) -> str:
    return read_text(value, WORD_CHARACTERS).strip()


def _folded(text: str) -> str:
    return composed(text.lower()).replace("’", "'")


def _count_words(text: str) -> dict[str, float]:
    return {word: times for word, times in Counter(WORD.findall(_folded(text))).items() if len(word) <= WORD_CHARACTERS}


def _problem(word: str, label: str, text: str, times: float, different_words: int) -> str | None:
    if not word and (label or not math.isnan(times) or not text):
        return "column word is empty"
    if times <= 0:
        return "column count: it must be above zero"
    if different_words > limits.TOKENS_PER_FIELD:
        return f"too large: {different_words} different words, and the limit is {limits.TOKENS_PER_FIELD}"
    return None


def _in_case_of(typed: str, words: list[str]) -> list[str]:
    if not typed[:1].isupper():
        return words
    return [word.upper() if len(typed) > 1 and typed.isupper() else word.capitalize() for word in words]


KIND = Speller
