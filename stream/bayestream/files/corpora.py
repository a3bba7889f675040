"""Text with a record on each line, and the corpus formats of the language kinds."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from bayestream.config import LANGUAGES, Config
from bayestream.errors import BayestreamError
from bayestream.files.rows import Row
from bayestream.formats import format_of

KINDS = tuple(LANGUAGES)
ALIASES = {"speller": {"typed": "word", "typo": "word", "meant": "label", "correction": "label"}}
# People's Daily brackets a compound as "[中央/n 电视台/n]nt".
TAGGED = re.compile(r"(?:\[(?=[^/]))?(.+)/([A-Za-z$][\w$+*-]*|[^\w\s/]+)(?:\][a-z]+)?", re.ASCII)
CONLLU_COLUMNS = 10


def rows(config: Config, format_: str, lines: Iterable[str]) -> Iterator[Row]:
    label = config.input.label
    if config.kind not in ("tagger", "segmenter"):
        column = (
            "text" if not format_of(config).is_structured or config.kind == "speller" else config.feature_columns[0]
        )
        yield from ({column: line.strip()} for line in lines if line.strip())
        return
    for words, tags in _conllu(lines) if format_ == "conllu" else _spaced(lines):
        if config.kind == "tagger":
            yield {"words": words, label: tags}
        else:
            # A line with no spaces is text to split, not one long word.
            yield {"text": "".join(words), label: words if len(words) > 1 or tags else None}


def _spaced(lines: Iterable[str]) -> Iterator[tuple[list[str], list[str] | None]]:
    """A line is tagged if all its words are."""
    for words in filter(None, map(str.split, lines)):
        tagged = list(filter(None, map(TAGGED.fullmatch, words)))
        if len(tagged) == len(words):
            yield [found[1] for found in tagged], [found[2] for found in tagged]
        else:
            yield words, None


def _conllu(lines: Iterable[str]) -> Iterator[tuple[list[str], list[str] | None]]:
    words: list[str] = []
    tags: list[str] = []
    for number, line in enumerate(chain(lines, [""]), 1):
        cells = line.rstrip("\r\n").split("\t")
        if not line.strip():
            yield from [(words, None if "_" in tags else tags)] if words else []
            words, tags = [], []
        elif line.startswith("#"):
            continue
        elif len(cells) != CONLLU_COLUMNS:
            raise BayestreamError(f"line {number} has {len(cells)} tab-separated values, and CoNLL-U has 10")
        # The other lines are contractions and elided words.
        elif cells[0].isdigit():
            words.append(cells[1])
            tags.append(cells[3])
