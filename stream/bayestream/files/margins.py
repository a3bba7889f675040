"""Rows of a table that are no records: the units under the header, and the totals at the foot."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from bayestream.records.blanks import is_blank

NUMERAL = re.compile(r"[-+−(]?[$€£¥]?\d[\d\s.,'’]*(?:[eE][-+]?\d+)?[%)]?|[-+]?\.\d+")
TOTAL = re.compile(
    r"(?:grand |sub)?(?:totals?|totale|totaal|totaux|sum|summe|gesamt\w*|suma|razem|"
    r"итого|всего|合计|总计|合計|總計)\b.{0,20}",
    re.IGNORECASE,
)
LOOKED_AT, FEWEST = 50, 5
Cells = dict[str, Any]


def without_margins(rows: Iterator[Cells], tell: Callable[[str], None]) -> Iterator[Cells]:
    top = list(islice(rows, LOOKED_AT))
    if len(top) > FEWEST and _is_units(top[0], top[1:]):
        tell(f"the row under the header, which holds units: {_shown(top.pop(0))}")
    everything = chain(top, rows)
    if (last := next(everything, None)) is None:
        return
    for row in everything:
        yield last
        last = row
    if len(top) > 2 and _is_totals(last, [row for row in top if row is not last]):
        tell(f"the last row, which holds totals: {_shown(last)}")
    else:
        yield last


def _filled(row: Cells) -> Cells:
    return {name: text for name, cell in row.items() if not is_blank(text := str(cell).strip())}


def _numeric_columns(rows: list[Cells]) -> set[str]:
    filled = list(map(_filled, rows))
    columns = {name: [row[name] for row in filled if name in row] for name in rows[0]}
    return {name for name, texts in columns.items() if texts and all(map(NUMERAL.fullmatch, texts))}


def _is_units(row: Cells, others: list[Cells]) -> bool:
    """It has words and no number where all the others have numbers, and shares no value with them."""
    filled = _filled(row)
    above_numbers = [filled[name] for name in _numeric_columns(others) if name in filled]
    is_alone = not any(other[name] == text for other in others for name, text in filled.items())
    return bool(above_numbers) and is_alone and not any(map(NUMERAL.fullmatch, filled.values()))


def _is_totals(row: Cells, others: list[Cells]) -> bool:
    """Its only word is one for a total, and no row at the top has that."""
    words = [(name, text) for name, text in _filled(row).items() if not NUMERAL.fullmatch(text)]
    if len(words) != 1 or not TOTAL.fullmatch(words[0][1]):
        return False
    # In a column of free text, only the bare word will do.
    texts = [str(other[words[0][0]]) for other in others]
    is_free_text = sum(text.count(" ") for text in texts) > 2 * len(texts)
    return words[0][1] not in texts and not (is_free_text and " " in words[0][1].lower().removeprefix("grand "))


def _shown(row: Cells) -> str:
    return ", ".join(islice(_filled(row).values(), 8))[:200]
