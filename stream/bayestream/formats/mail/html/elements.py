"""The open elements of a page, and how each looks. They open and close as a browser's do, each in constant time."""

from typing import Any, NamedTuple

import numpy as np

from bayestream.formats.mail.html import styles
from bayestream.formats.mail.html.colours import BLACK, TRANSPARENT, UNKNOWN, WHITE, blends_in
from bayestream.formats.mail.html.scanning import hash_of, table_of
from bayestream.formats.mail.html.sheets import KEYS, TAG, Sheet, key_of
from bayestream.formats.mail.html.styles import PROPERTIES, RANK, VALUE
from bayestream.kernels.jit import Array, kernel, kernel_step

(
    BLOCK,
    VOID,
    FORMATTING,
    # An end tag closes nothing outside one of these.
    SCOPE,
    # Never shown, and what holds no tags.
    UNSHOWN,
    RAW,
    ROOT,
    TABLE,
    ROWS,
    CELL,
    HEADING,
    # One of these closes the last, unless a list lies between.
    ITEM,
    LIST,
) = (1 << bit for bit in range(13))
TAGS = table_of(
    {
        "address article aside blockquote br caption center dd details dialog dir div dl dt fieldset figcaption figure "
        "footer form h1 h2 h3 h4 h5 h6 header hr legend li listing main marquee menu nav ol option p pre section "
        "summary table tbody td textarea tfoot th thead tr ul xmp button select": BLOCK,
        "area base basefont bgsound br col embed frame head hr image img input link meta param source track wbr": VOID,
        "a b big code em font i nobr s small strike strong tt u": FORMATTING,
        "applet caption marquee object table td template th": SCOPE,
        "datalist dialog iframe noembed noframes rp script style template title": UNSHOWN,
        "iframe noembed noframes script style textarea title xmp": RAW,
        "html body": ROOT,
        "table": TABLE,
        "tbody tfoot thead tr": ROWS,
        "td th": CELL,
        "h1 h2 h3 h4 h5 h6": HEADING,
        "li dd dt option": ITEM,
        "ul ol dl select": LIST,
    }
)
PARAGRAPH, ANCHOR, H1, TD, TR = map(hash_of, ("p", "a", "h1", "td", "tr"))
# Beyond this depth the outer half is forgotten.
DEEPEST = 2048
# Of the formatting that a block leaves open, and the blocks that formatting does, this many stay open.
REOPENED = 8
KEYS_OF_AN_ELEMENT = 16
# Whether its text is seen, leaves a blank, or takes up no room.
SEEN, BLANK, GONE = range(3)
ELEMENT = np.dtype(
    [
        *((name, "i8") for name in ("kind", "tag", "key_count", "sight", "breaks", "is_gone", "is_invisible")),
        # The depth of the last open one with this tag, and of the nearest of each kind from this one outward.
        *((name, "i8") for name in ("same_tag", "block", "scope", "table", "list")),
        *((name, "f8") for name in ("size", "colour", "background")),
    ]
)


class Stack(NamedTuple):
    """Depth 0 is the page itself. Each element has its declared style and its keys."""

    elements: Array
    styles: Array
    keys: Array
    # For each tag's key, the depth of the last that is open.
    by_tag: Array
    depth: Array


def new_stack() -> Stack:
    room = DEEPEST + 2
    per_element = (
        np.zeros(room, ELEMENT),
        np.zeros((room, 2, PROPERTIES)),
        np.zeros((room, KEYS_OF_AN_ELEMENT), np.int64),
    )
    return Stack(*per_element, np.zeros(KEYS, np.int32), np.zeros(1, np.int64))


@kernel
def reset(stack: Stack, sheet: Sheet) -> None:
    close(stack, sheet, 1, 0)
    page = stack.elements[0]
    page.size, page.colour, page.background = styles.USUAL_SIZE, BLACK, WHITE


@kernel_step
def tag_key(kind: int, hash_: np.uint64) -> int:
    """Any heading's end tag closes any other."""
    return key_of(TAG, H1 if kind & HEADING else TD if kind & CELL else hash_)


@kernel_step
def close_implied(stack: Stack, sheet: Sheet, kind: int, hash_: np.uint64) -> None:
    """Closes what a start tag ends, such as an open paragraph or cell."""
    top = stack.elements[stack.depth[0]]
    if kind & (ROWS | CELL):
        row = stack.by_tag[key_of(TAG, TR)]
        close(stack, sheet, max(top.table, row if kind & CELL else 0) + 1, 0)
        return
    same = stack.by_tag[tag_key(kind, hash_)]
    if (kind & ITEM and same > max(top.list, top.scope)) or (hash_ == ANCHOR and same > top.scope):
        close_tag(stack, sheet, kind, hash_)
    elif kind & HEADING and 0 < same == stack.depth[0]:
        close(stack, sheet, same, 0)
    if kind & BLOCK and not kind & (VOID | TABLE):
        close_tag(stack, sheet, BLOCK, PARAGRAPH)


@kernel_step
def close_tag(stack: Stack, sheet: Sheet, kind: int, hash_: np.uint64) -> bool:
    """Returns whether that ends a word."""
    depth, top = stack.by_tag[tag_key(kind, hash_)], stack.elements[stack.depth[0]]
    is_of_table = kind & (TABLE | ROWS | CELL)
    if not depth or depth < (
        top.table if is_of_table else top.scope if kind & (BLOCK | FORMATTING | SCOPE) else top.block
    ):
        return False
    breaks = bool(stack.elements[depth].breaks)
    close(stack, sheet, depth, 0 if is_of_table or kind & SCOPE else FORMATTING | BLOCK * (kind & FORMATTING > 0))
    return breaks


@kernel
def close(stack: Stack, sheet: Sheet, depth: int, reopened: int) -> None:
    """Closes the element at this depth and all within it, but for the innermost few of the kinds `reopened`."""
    top, first, kept = stack.depth[0], stack.depth[0] + 1, 0
    for own in range(top, depth - 1, -1):
        element = stack.elements[own]
        stack.by_tag[element.tag] = element.same_tag
        for key in stack.keys[own, : element.key_count]:
            sheet.open_elements[key] -= 1
        if own > depth and element.kind & reopened and kept < REOPENED:
            first, kept = own, kept + 1
    stack.depth[0] = min(depth - 1, top)
    for own in range(first, top + 1):
        if stack.elements[own].kind & reopened:
            _reopen(stack, sheet, own)


@kernel_step
def make_room(stack: Stack, sheet: Sheet) -> None:
    if stack.depth[0] >= DEEPEST:
        close(stack, sheet, 1, 0)
        # What the forgotten ones handed down still holds.
        stack.elements[0].size, stack.elements[0].colour = (
            stack.elements[DEEPEST // 2].size,
            stack.elements[DEEPEST // 2].colour,
        )
        stack.elements[0].background = stack.elements[DEEPEST // 2].background
        for own in range(1, DEEPEST + 1):
            if own >= DEEPEST // 2 or (stack.elements[own].is_gone and not stack.depth[0]):
                _reopen(stack, sheet, own)


@kernel
def _reopen(stack: Stack, sheet: Sheet, own: int) -> None:
    depth = stack.depth[0] + 1
    stack.elements[depth] = stack.elements[own]
    for name in range(PROPERTIES):
        stack.styles[depth, VALUE, name], stack.styles[depth, RANK, name] = (
            stack.styles[own, VALUE, name],
            stack.styles[own, RANK, name],
        )
    for place in range(stack.elements[own].key_count):
        stack.keys[depth, place] = stack.keys[own, place]
    open_next(stack, sheet)


@kernel_step
def holder(stack: Stack) -> Any:
    """The element that text goes into. What stands between a table's cells is shown before the table."""
    top = stack.elements[stack.depth[0]]
    return stack.elements[max(top.table - 1, 0) if top.kind & (TABLE | ROWS) else stack.depth[0]]


@kernel_step
def open_next(stack: Stack, sheet: Sheet) -> None:
    """Opens the element whose kind, tag, style and keys are just above the top."""
    depth = stack.depth[0] + 1
    element, below = stack.elements[depth], stack.elements[depth - 1]
    kind = element.kind
    _work_out_look(element, below if kind & (ROWS | CELL) else holder(stack), stack.styles[depth])
    element.block, element.scope = depth if kind & BLOCK else below.block, depth if kind & SCOPE else below.scope
    element.table, element.list = depth if kind & TABLE else below.table, depth if kind & LIST else below.list
    element.same_tag, stack.by_tag[element.tag], stack.depth[0] = stack.by_tag[element.tag], depth, depth
    for key in stack.keys[depth, : element.key_count]:
        sheet.open_elements[key] += 1


@kernel
def _work_out_look(element: Any, parent: Any, style: Array) -> None:
    own, is_set = style[VALUE], style[RANK]
    display = own[styles.DISPLAY] or (styles.BLOCK if element.kind & BLOCK else styles.INLINE)
    is_tiny = own[styles.IS_FLAT] + own[styles.IS_CAPPED_FLAT] + own[styles.IS_NARROW] + own[styles.IS_CAPPED_NARROW]
    is_away = own[styles.IS_PUSHED_OUT] + own[styles.IS_PLACED] * own[styles.IS_PLACED_OUT]
    is_cut = own[styles.IS_CLIPPED] + own[styles.IS_SHRUNK] + own[styles.CUTS_OVERFLOW] * is_tiny
    element.is_gone = parent.is_gone or display == styles.NONE or own[styles.IS_FAINT] + is_away + is_cut > 0
    element.is_invisible = int(own[styles.IS_INVISIBLE]) if is_set[styles.IS_INVISIBLE] else parent.is_invisible
    size = own[styles.SIZE] if is_set[styles.SIZE] else -1.0
    element.size = size if size >= 0 else -size * parent.size
    element.colour = own[styles.COLOUR] if is_set[styles.COLOUR] else parent.colour
    has_own = is_set[styles.BACKGROUND] and own[styles.BACKGROUND] != TRANSPARENT
    element.background = UNKNOWN if own[styles.HAS_IMAGE] else own[styles.BACKGROUND] if has_own else parent.background
    element.breaks = display == styles.BLOCK and not element.is_gone
    is_blank = element.is_invisible or blends_in(element.colour, element.background)
    element.sight = GONE if element.is_gone or element.size < styles.SMALLEST_SIZE else BLANK if is_blank else SEEN
