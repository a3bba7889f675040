"""Tells ids, codes and lists of codes from quantities and text."""

import re
from collections import Counter
from itertools import combinations, groupby

import numpy as np

from bayestream.offline.drafting.sample import Column

ID_NAMES = r"(?:id|uuid|guid|key|no|nr|num|nbr|number|ref|reference|index|serial|folio|objectid|fid|rowid|pk)$|unnamed"
CODE_NAMES = (
    r"\w*code|cd|id|no|zip\w*|postal|postcode|plz|ward|precinct|pct|district|dist|beat|sector|zone|tract|block|fips"
    r"|borough|boro|division|type|category|class|community area|reporting area|post|psa|pra|region"
    r"|código|codigo|distrito|bezirk"
)
COUNT_NAMES = r"(?:no|num|number|nr|count|total|sum) \w+|count|age|price|amount|cost|salary|income|value|total|size"
SEPARATORS, CODE = re.compile(r"[\s,;|]+"), re.compile(r"[A-Z]{0,3}\d\w{0,7}")
FEW_VALUES = 20


def is_id(column: Column) -> bool:
    present, known = len(column.present), column.known
    share, is_named = column.distinct / present, column.is_named(ID_NAMES)
    if column.distinct <= FEW_VALUES and not (is_named and share == 1):
        return False
    # The rows of one incident share its id, and come together.
    is_grouped = sum(1 for _ in groupby(column.present)) < 1.1 * column.distinct
    if column.is_continuous or share <= (0.8 if not is_named else 0.1 if is_grouped or column.words == "id" else 0.5):
        return False
    if not len(known):
        shapes = Counter(re.sub(r"\d+", "0", text) for text in column.some).most_common(1)
        return column.word_count < (5 if is_named or shapes[0][1] > 0.9 * len(column.some) else 2)
    if is_named or column.is_named(COUNT_NAMES) or (np.mean(known % 50 == 0) > 0.5 and share < 1):
        return is_named
    rises = np.mean(np.diff(known) > 0)
    # Measurements this close together would sometimes be equal.
    is_dense = share == 1 and len(known) ** 2 > 20 * np.ptp(np.quantile(known, [0.1, 0.9]))
    is_lucky = share == 1 and len(known) ** 2 > 4 * np.ptp(known)
    is_long = _has_one_width(column) and (np.median(known) >= 1e6 or _has_leading_zeros(column) or is_lucky)
    return bool(max(rises, 1 - rises) > 0.9 or is_dense or is_long or np.median(known) > 1e11)


def is_code(column: Column) -> bool:
    """Whole numbers that name something, and have no order to go by."""
    is_named = column.is_named(CODE_NAMES) and not column.is_named(COUNT_NAMES)
    repeats = column.distinct < len(column.present) / 3
    if not column.is_whole:
        return is_named and repeats and column.is_named("tract|code")
    # "District population" is no district.
    return _has_leading_zeros(column) or (is_named and (repeats or column.is_named(f"(?:{CODE_NAMES})$")))


def has_names(column: Column, others: list[Column]) -> bool:
    """Whether another column has one word for each of its numbers."""
    alike = (own for own in others if own.distinct == column.distinct < len(column.present) / 2 and not len(own.known))
    pairs = ({*filter(all, zip(column.texts, own.texts, strict=True))} for own in alike)
    return column.is_whole and any(len(own) == column.distinct for own in pairs)


def is_list_of_codes(column: Column) -> bool:
    """Several short values from a small stock, as in "0444 0913"."""
    lists = [SEPARATORS.split(text) for text in column.some]
    if max(map(len, lists), default=0) < 2 or not all(CODE.fullmatch(code) for own in lists for code in own):
        return False
    marks = {mark for text in column.some for mark in re.findall(r"[,;|]", text)}
    if marks == {","} and not any(", " in text or text.count(",") > 1 for text in column.some):
        # It may be a decimal comma.
        return False
    groups = [code for own in lists for code in own[1:]]
    is_grouped = all(len(code) == 3 and code.isdigit() for code in groups) and all(len(own[0]) <= 3 for own in lists)
    if not is_grouped:
        return not (marks == {","} and column.numbers is not None)
    # A number's first group varies in length, and the others in value.
    return all(len(own[0]) == 3 for own in lists) and len({*groups}) < len(groups) / 2


def unique_id(ids: list[Column], size: int) -> list[str]:
    """One of these that every row has to itself, or else two that do so together. A plain count comes last."""
    ordered = sorted(ids, key=lambda own: (bool(len(own.known)) and own.known.min() <= 1, not own.is_named(ID_NAMES)))
    usable = [own for own in ordered if len(own.present) == size and max(map(len, own.counts)) <= 100]
    for some in (*combinations(usable, 1), *combinations(usable[:6], 2)):
        if len({*zip(*(own.texts for own in some), strict=True)}) == size:
            return [own.name for own in some]
    return []


def _has_leading_zeros(column: Column) -> bool:
    return any(re.fullmatch(r"0\d+", text) for text in column.some)


def _has_one_width(column: Column) -> bool:
    """Numbers drawn at random below a power of ten have, nine times in ten."""
    return Counter(map(len, column.some)).most_common(1)[0][1] > 0.85 * len(column.some)
