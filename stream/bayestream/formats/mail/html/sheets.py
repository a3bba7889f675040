"""The rules of a page's style sheets, and which of them an element matches.

A key stands for a tag, a class or an id. A selector is a few keys of the element's own and a few of its ancestors'.
One that asks for more, such as an attribute or a state, matches nothing.
"""

from typing import NamedTuple

import numpy as np

from bayestream.formats.mail.html.scanning import IS_IN_NAME, is_at, look_up, read_name, table_of
from bayestream.formats.mail.html.styles import (
    PROPERTIES,
    RANK,
    SHEET_RANK,
    VALUE,
    declare,
    past_comments,
    read_declarations,
)
from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.tokens import first_slot

KEYS, MOST_RULES, KEYS_IN_A_SELECTOR = 1 << 18, 5000, 6
# Of the rules that hang on one key, the latest are tried.
RULES_TRIED = 16
TAG, CLASS, ID = 0, ord("."), ord("#")
# The key of a selector that any element matches.
ANY = 0
# The rest of a row is its keys, the ancestors' first.
NEXT, HUNG_ON, ANCESTORS, SIZE, SPECIFICITY, FIRST_KEY = range(6)
RULES, ELEMENT = range(2)
MEDIA, OTHER_SCREEN = 1, 2
WORDS = table_of(
    {
        "media": MEDIA,
        "not print speech max-width max-device-width max-height prefers-color-scheme orientation": OTHER_SCREEN,
    }
)


class Sheet(NamedTuple):
    # Row 0 is for scratch, so that 0 can mean no rule.
    selectors: Array
    styles: Array
    # By key: the latest rule that hangs on it, the last element that had it, and how many open ones have.
    latest: Array
    last_element: Array
    open_elements: Array
    counters: Array


def new_sheet() -> Sheet:
    selectors = np.zeros((MOST_RULES + 2, FIRST_KEY + KEYS_IN_A_SELECTOR), np.int64)
    by_key = np.zeros(KEYS, np.int32), np.zeros(KEYS, np.int64), np.zeros(KEYS, np.int32)
    return Sheet(selectors, np.zeros((MOST_RULES + 2, 2, PROPERTIES)), *by_key, np.zeros(2, np.int64))


@kernel_step
def key_of(kind: int, hash_: np.uint64) -> int:
    return max(first_slot(hash_ + np.uint64(kind << 20), KEYS), ANY + 1)


@kernel
def clear_rules(sheet: Sheet) -> None:
    for rule in range(1, sheet.counters[RULES] + 1):
        sheet.latest[sheet.selectors[rule, HUNG_ON]] = 0
    sheet.counters[RULES] = 0


@kernel
def read_sheet(text: Array, at: int, end: int, sheet: Sheet) -> None:
    while at < end:
        at = past_comments(text, at, end)
        # An old page wraps its sheet in an HTML comment, and the rules of @media end in a brace.
        if at < end and text[at] in (ord("<"), ord("!"), ord("-"), ord(">"), ord("}"), ord(";")):
            at += 1
            continue
        start, is_at_rule = at, is_at(text, at, end, ord("@"))
        while at < end and text[at] != ord("{") and not (is_at_rule and text[at] == ord(";")):
            at += 1
        if not is_at(text, at, end, ord("{")) or (is_at_rule and _is_for_this_screen(text, start + 1, at)):
            at += 1
            continue
        opening, depth = at, 0
        while at < end and (depth or at == opening):
            depth, at = depth + (text[at] == ord("{")) - (text[at] == ord("}")), at + 1
        if not is_at_rule:
            sheet.styles[0] = 0.0
            read_declarations(text, opening + 1, at - (depth == 0), sheet.styles[0], SHEET_RANK)
            while start < opening and sheet.styles[0, RANK].sum():
                start = _add_rule(text, start, opening, sheet) + 1


@kernel
def _is_for_this_screen(text: Array, at: int, end: int) -> bool:
    name, at = read_name(text, at, end)
    is_wanted = look_up(WORDS, name) == MEDIA
    while at < end:
        name, at = read_name(text, at + 1, end)
        is_wanted &= look_up(WORDS, name) != OTHER_SCREEN
    return is_wanted


@kernel
def _add_rule(text: Array, at: int, end: int, sheet: Sheet) -> int:
    """For one selector and the style in row 0. Returns where the selector ends."""
    rule = sheet.counters[RULES] + 1
    row, is_understood, is_apart, has_star = sheet.selectors[rule], rule <= MOST_RULES, False, False
    row[:] = 0
    while at < end and text[at] != ord(","):
        byte, after = text[at], past_comments(text, at, end)
        if after > at or byte == ord(">"):
            at, is_apart = max(after, at + 1), True
            continue
        if is_apart:
            row[ANCESTORS], row[HUNG_ON], is_apart = row[SIZE], ANY, False
        if not (IS_IN_NAME[byte] or byte in (CLASS, ID)) or row[SIZE] == KEYS_IN_A_SELECTOR:
            at, is_understood, has_star = at + 1, is_understood and byte == ord("*"), True
            continue
        kind = TAG if IS_IN_NAME[byte] else int(byte)
        hash_, at = read_name(text, at + (kind != TAG), end)
        row[FIRST_KEY + row[SIZE]] = row[HUNG_ON] = key_of(kind, hash_)
        row[SIZE] += 1
        row[SPECIFICITY] += 1 if kind == TAG else 10 if kind == CLASS else 100
    if is_understood and (row[SIZE] or has_star):
        row[NEXT], sheet.latest[row[HUNG_ON]], sheet.counters[RULES] = sheet.latest[row[HUNG_ON]], rule, rule
        for name in range(PROPERTIES):
            rank = sheet.styles[0, RANK, name]
            sheet.styles[rule, VALUE, name] = sheet.styles[0, VALUE, name]
            sheet.styles[rule, RANK, name] = rank + row[SPECIFICITY] * 2 * MOST_RULES + rule if rank else 0.0
    return at


@kernel_step
def apply_rules(sheet: Sheet, key: int, style: Array) -> None:
    """Those that hang on the key, and that the latest element matches."""
    rule = sheet.latest[key]
    for _ in range(RULES_TRIED):
        if not rule:
            return
        row, matches = sheet.selectors[rule], True
        for place in range(row[SIZE]):
            own = row[FIRST_KEY + place]
            is_ancestors = place < row[ANCESTORS]
            matches &= (
                sheet.open_elements[own] > 0 if is_ancestors else sheet.last_element[own] == sheet.counters[ELEMENT]
            )
        for name in range(PROPERTIES if matches else 0):
            if sheet.styles[rule, RANK, name]:
                declare(style, name, sheet.styles[rule, VALUE, name], sheet.styles[rule, RANK, name])
        rule = row[NEXT]
