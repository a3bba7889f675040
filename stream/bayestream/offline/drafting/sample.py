"""A sample of a table, as columns."""

import logging
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bayestream.config import Config, Field, Input
from bayestream.config.names import folded, text_of
from bayestream.errors import BayestreamError, ConfigError, RecordError
from bayestream.files.dialect import Dialect, decimal_mark
from bayestream.files.mixing import is_sorted
from bayestream.files.reader import FileReader
from bayestream.files.rows import Row, loosely
from bayestream.files.sources import Options
from bayestream.formats.json import encode_object
from bayestream.kernels.jit import Array
from bayestream.records.blanks import BLANKS, TRUTHS, blank_labels, is_blank
from bayestream.records.columns import WHOLE_RECORD
from bayestream.records.numbers import number_of
from bayestream.records.points import point_of

log = logging.getLogger(__name__)

SAMPLE_ROWS, SAMPLE_CELLS = 30_000, 1_000_000
NUMERAL = re.compile(r"[$€£¥\s+−.,-]*\d[\d\s.,'’eE+−-]*[$€£¥%]?")
# So many different words among numbers are taken to mean "no value".
ODD_WORDS = 2
# A column of numbers may have this share of cells that are none.
MALFORMED = 0.01
# If the first rows are sorted by label, the sample is drawn from so many cells.
SEARCHED_CELLS = 15_000_000


class Column:
    def __init__(self, name: str, values: list[Any], blanks: frozenset[str], decimal: str | None) -> None:
        self.name, self.decimal = name, decimal
        self.values = [None if type(value) is str and value.strip() in blanks else value for value in values]
        self.texts = [TRUTHS.get(text := _text(value), text) for value in self.values]
        self.present = list(filter(None, self.texts))
        self.counts = Counter(self.present)
        # The texts that are no number, if the others are.
        self.malformed = set[str]()
        # As in "incidentID" and "DR_NO".
        self.words = folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.rpartition(".")[2])).replace("_", " ")

    def is_named(self, pattern: str) -> bool:
        return bool(re.search(rf"(?<![a-z])(?:{pattern})(?![a-z])", self.words))

    @property
    def distinct(self) -> int:
        return len(self.counts)

    @cached_property
    def some(self) -> list[str]:
        """A few hundred of its texts, from all over, that are no word for "no value"."""
        filled = [text for text in self.present if not is_blank(text)]
        return filled[:: len(filled) // 300 + 1]

    @cached_property
    def word_count(self) -> float:
        return mean(len(text.split()) + len(re.findall(r"[\u3040-\ud7af]", text)) for text in self.some or [""])

    @cached_property
    def odd_words(self) -> list[str]:
        return [text for text in self.counts if not NUMERAL.fullmatch(text) and not is_blank(text)]

    @property
    def own_blanks(self) -> list[str]:
        """If it holds numbers, times or places, the table's own words for "no value"."""
        words = [text for text in self.odd_words if not re.search(r"\d", text) and text[0] not in "{["]
        return words if len(words) <= ODD_WORDS else []

    @cached_property
    def numbers(self) -> Array | None:
        """With NaN for what is missing, if numbers are what it holds."""
        words, most_odd = self.own_blanks if self.distinct >= 20 else [], MALFORMED * len(self.present)
        if sum(self.counts[text] for text in self.odd_words if text not in words) > most_odd:
            return None
        rows = {text: {self.name: text} for text in self.counts if text not in words}
        as_number = Config(name="draft", fields={"it": Field(likelihood="gaussian", column=self.name)})
        try:
            Dialect(as_number, self.decimal, {}).even_out([*rows.values()])
        except BayestreamError:
            # With no decimal mark settled, only the user can say what a comma means.
            if self.decimal:
                return None
            raise
        by_text = dict.fromkeys(["", *words], np.nan)
        for text, row in rows.items():
            with suppress(RecordError):
                by_text[text] = number_of(row[self.name])
        self.malformed = rows.keys() - by_text.keys()
        numbers = np.array([by_text.get(text, np.nan) for text in self.texts])
        is_sound = sum(map(self.counts.__getitem__, self.malformed)) <= most_odd
        return numbers if is_sound and np.count_nonzero(~np.isnan(numbers)) > 1 else None

    @cached_property
    def known(self) -> Array:
        """Its numbers that are not missing. Empty if it holds something else."""
        return np.empty(0) if self.numbers is None else self.numbers[~np.isnan(self.numbers)]

    @property
    def is_whole(self) -> bool:
        return bool(len(self.known) and (self.known % 1 == 0).all())

    @property
    def is_continuous(self) -> bool:
        return bool(len(self.known)) and not self.is_whole


class Sample(NamedTuple):
    label: str
    # In one letter case, and empty where there is none.
    labels: list[str]
    columns: list[Column]
    # For input.missing, if the usual words will not do.
    missing: list[str] | None


def read_sample(path: Path, label: str, options: Options, on_skip: Callable[[str], None]) -> Sample:
    reader = FileReader(Config(name="draft", input=Input(label=label, id=label)), options, on_skip)
    values = _as_columns(_sampled_rows(reader, path, label))
    found = [name for name in values if name == label] or [name for name in values if loosely(name) == loosely(label)]
    if not found:
        has = f"It has: {', '.join(list(values)[:30])}." if values else "No table in it has rows with that column."
        raise ConfigError(f"{path} has no column {label}. {has}")
    decimal = options.decimal or decimal_mark({own for column in values.values() for own in column if type(own) is str})
    missing = [own for own in BLANKS if own != "NA"] if any(map(_has_na_as_a_code, values.values())) else None
    blanks = blank_labels(Input(missing=missing))
    labels = ["" if (text := _text(value)) in blanks else folded(text) for value in values.pop(found[0])]
    if not 2 <= (classes := len({*labels} - {""})) <= Config(name="draft").limits.classes:
        raise ConfigError(f"{found[0]} has {classes} different values in the sample, so it is no label.")
    columns = [Column(name, own, frozenset(missing or BLANKS), decimal) for name, own in values.items()]
    return Sample(found[0], labels, columns, missing)


def _has_na_as_a_code(values: list[Any]) -> bool:
    """As for Namibia or North America, among other codes of a few capitals."""
    texts = {value for value in values if type(value) is str and value}
    are_codes = "NA" in texts and all(map(re.compile("[A-Z]{2,5}").fullmatch, texts))
    return are_codes and sum(len(text) == 2 for text in texts - {"NO"}) > 1


def _sampled_rows(reader: FileReader, path: Path, label: str) -> list[dict[str, Any]]:
    """The first rows. If those are sorted by label, rows from all over, since the first may have one class only."""
    rows = ((reader.source_name, row) for table in reader.tables(path) for row in _flat_rows(table))
    first, cells = [], 0
    for pair in islice(rows, SAMPLE_ROWS):
        first.append(pair)
        if (cells := cells + len(pair[1])) > SAMPLE_CELLS:
            break
    key = next((name for _, row in first for name in row if loosely(name) == loosely(label)), label)
    names, classes = np.unique(np.array([_text(row.get(key)) for _, row in first], object), return_inverse=True)
    chance, numbered = random.Random(0), list(enumerate(first))
    if len(names) == 1 or is_sorted(classes):
        for number, pair in enumerate(islice(rows, SEARCHED_CELLS * len(first) // max(cells, 1)), len(first)):
            if (place := chance.randrange(number + 1)) < len(first):
                numbered[place] = number, pair
    return _of_the_main_table([pair for _, pair in sorted(numbered, key=itemgetter(0))])


def _of_the_main_table(rows: list[tuple[str, dict[str, Any]]]) -> list[dict[str, Any]]:
    """Of several files, those that are like the one with the most cells. The others are lists of codes or notes."""
    tables = defaultdict[str, list[dict[str, Any]]](list)
    for source, row in rows:
        tables[source].append(row)
    main: list[dict[str, Any]] = max(tables.values(), key=lambda own: sum(map(len, own)), default=[])
    names = set(map(loosely, set().union(*main)))
    for source, own in tables.items():
        if 2 * len(names.intersection(map(loosely, set().union(*own)))) < len(names):
            log.warning("%s: passed over this file, whose columns are not those of the main table", source)
            own.clear()
    return list(chain.from_iterable(tables.values()))


def _flat_rows(rows: Iterator[Row]) -> Iterator[dict[str, Any]]:
    """As the service would get them."""
    for row in rows:
        if isinstance(row, dict):
            is_text = {str}.issuperset(map(type, row.values()))
            yield row if is_text else dict(_flattened(msgspec.json.decode(encode_object(row)), ""))


def _flattened(row: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        is_nested = isinstance(value, dict) and not _is_point(value)
        yield from _flattened(value, f"{prefix}{key}.") if is_nested else [(prefix + key, value)]


def _is_point(value: dict[str, Any]) -> bool:
    with suppress(RecordError):
        return len(value) <= 5 and bool(point_of(value))
    return False


def _as_columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(key for row in rows for key in row if key not in ("", WHOLE_RECORD))
    return {name: [row.get(name) for row in rows] for name in names}


def _text(value: Any) -> str:
    return (str(value or "") if isinstance(value, list | dict) else text_of(value)).strip()
