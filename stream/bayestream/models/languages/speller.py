"""Corrects the spelling of a word, from word counts and from earlier corrections."""

import math
import re
import unicodedata
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestream import limits
from bayestream.config import Config
from bayestream.features.tokens import counted_values, whole_values
from bayestream.jit import Array
from bayestream.json_columns import Column
from bayestream.models.counts import CountTable, one_column
from bayestream.models.kind import Mode
from bayestream.models.languages import correcting
from bayestream.models.languages.base import LanguageKind, Plan, bounds_of, by_record, read_text
from bayestream.models.languages.counting import opened
from bayestream.models.languages.edits import CELLS_PER_CHARACTER, NAME_BYTES, WORD_CHARACTERS, Editor
from bayestream.models.languages.near_words import Index
from bayestream.records import Records

TEXT_CHARACTERS = 1_000_000
# Letters with their combining marks, and apostrophes between them.
LETTERS = r"[^\W\d_](?:[^\W\d_]|[\u0300-\u036f\u0900-\u0963\u0981-\u0dff])*"
WORD = re.compile(rf"{LETTERS}(?:'{LETTERS})*")


class Batch(NamedTuple):
    spellings: correcting.Spellings
    words: list[str]
    labels: list[str]


class Speller(LanguageKind[Batch]):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.words, self.edits, self.chances = (
            CountTable(f"counts:{name}", one_column(), config.limits.cells) for name in ("words", "edits", "chances")
        )
        self.keep(self.words, self.edits, self.chances)
        self._indexed_rows, self._index = np.empty(0), Index.for_rows(0)

    def examples(self) -> list[dict[str, Any]]:
        return [{"word": "wrod", self.config.input.label: "word"}] * 2

    def read(self, records: Records, mode: Mode) -> tuple[Batch, Array]:
        words, labels = (records.each(column, _read_word) for column in ("word", self.config.input.label))
        texts = records.each("text", partial(read_text, most=TEXT_CHARACTERS))
        typed, meant = list(map(_folded, words)), list(map(_folded, labels))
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
        spellings = correcting.Spellings(
            whole_values(typed),
            whole_values(meant),
            counted_values(taught),
            np.array([not WORD.search(word) for word in typed], bool),
            np.zeros(records.size, bool),
            np.full(shape, -1, np.int32),
            np.zeros(shape),
        )
        lengths = np.fromiter(map(len, meant), np.int64, records.size)
        cells = np.where(lengths > 0, CELLS_PER_CHARACTER * (lengths + 2), np.diff(spellings.taught.bounds))
        return Batch(spellings, words, labels), cells

    def walk(self, batch: Batch, plan: Plan, start: int, stop: int, cells: int) -> None:
        taught = batch.spellings.taught
        new_words = int(taught.bounds[stop] - taught.bounds[start]) if cells else 0
        words = opened(self.words, new_words, len(taught.text) if cells else 0)
        # The table has grown or has closed up its pruned rows.
        if words.rows is not self._indexed_rows:
            self._indexed_rows, self._index = words.rows, Index.for_rows(len(words.rows))
        editor = Editor.over(*(opened(table, cells, cells * NAME_BYTES) for table in (self.edits, self.chances)))
        correcting.walk(correcting.Tables.of(words, self._index, editor), batch.spellings, plan, start, stop)

    def columns(self, batch: Batch, start: int, stop: int) -> dict[str, Column]:
        spellings, top = batch.spellings, self.config.output.top or correcting.CANDIDATES
        rows, chances = spellings.rows[start:stop, :top], spellings.chances[start:stop, :top]
        bounds = bounds_of((rows >= 0).sum(axis=1))
        candidates = by_record(self.words.spell(rows[rows >= 0]), bounds)
        predictions: list[str | None] = []
        posteriors: list[dict[str, float]] = []
        for index, (own, own_chances) in enumerate(zip(candidates, chances.tolist(), strict=True), start):
            word, is_ready = batch.words[index], spellings.is_ready[index]
            if is_ready and spellings.is_left_alone[index]:
                posteriors.append({word: 1.0})
            else:
                posteriors.append(dict(zip(_in_case_of(word, own), own_chances, strict=False)))
            predictions.append(next(iter(posteriors[-1]), word) if is_ready else None)
        return {"prediction": predictions, "posterior": posteriors, "label": batch.labels[start:stop]}


def _read_word(value: Any) -> str:
    return read_text(value, WORD_CHARACTERS).strip()


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.lower()).replace("’", "'")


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
