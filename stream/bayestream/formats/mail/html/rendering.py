"""One pass over a page's tags and text.

What is done for each tag is inlined, since a call copies every array's header and would take most of the time.
"""

from typing import NamedTuple

import numpy as np

from bayestream.formats.mail.html import elements, sheets, styles
from bayestream.formats.mail.html.colours import LINK_BLUE, read_colour
from bayestream.formats.mail.html.elements import BLANK, SEEN, Stack, holder
from bayestream.formats.mail.html.scanning import (
    IS_IN_NAME,
    IS_SPACE,
    LOWER,
    hash_of,
    is_at,
    look_up,
    past_spaces,
    read_name,
    table_of,
)
from bayestream.formats.mail.html.sheets import Sheet, key_of
from bayestream.formats.mail.html.styles import ATTRIBUTE_RANK, declare
from bayestream.kernels.intrinsics import find_byte
from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.tokens import extend_hash

TEXT_END, LINKS_END, HIDDEN_LETTERS, ENTITIES = range(4)
STYLE, CLASS, ID, HIDDEN, COLOUR, TEXT_COLOUR, BACKGROUND_COLOUR, BACKGROUND, SIZE, ALT, VALUE, TYPE, HREF, SOURCE = (
    range(14)
)
ATTRIBUTE_NAMES = "style,class,id,hidden,color,text,bgcolor,background,size,alt,value,type,href,src action"
ATTRIBUTES = table_of({names: own + 1 for own, names in enumerate(ATTRIBUTE_NAMES.split(","))})
ATTRIBUTE_KINDS = SOURCE + 1
STYLE_TAG, FONT, INPUT, HIDDEN_TYPE = map(hash_of, ("style", "font", "input", "hidden"))
ENDS_NAME = np.isin(np.arange(256), [*b" \t\r\n\f/>"])
# A user and password are taken whole, since the password is known by the @ after it.
LINK_BYTES, SIGN_IN_BYTES = 100, 513


class Page(NamedTuple):
    text: Array
    links: Array
    sizes: Array
    # [attribute, start or end] of the last tag's first value for each. The start is -1 if it has none.
    attributes: Array


@kernel
def render(markup: Array, stack: Stack, sheet: Sheet, page: Page) -> None:
    sheets.clear_rules(sheet)
    # A sheet also styles what came before it.
    if _render_once(markup, stack, sheet, page, True):
        _render_once(markup, stack, sheet, page, False)


@kernel
def _render_once(markup: Array, stack: Stack, sheet: Sheet, page: Page, reads_sheets: bool) -> bool:
    """Returns whether a rule came too late for some element."""
    elements.reset(stack, sheet)
    page.sizes[:] = 0
    at, end, is_late = 0, len(markup), False
    while at < end:
        start, at = at, find_byte(markup, at, ord("<"))
        if at > start:
            _write_text(markup, start, at, holder(stack).sight, page)
        is_end_tag = is_at(markup, at + 1, end, ord("/"))
        name_start = at + 1 + is_end_tag
        if name_start >= end or not ord("a") <= markup[name_start] | 32 <= ord("z"):
            at = _past_other_markup(markup, at, holder(stack).sight, page) if at < end else at
            continue
        hash_, at = _read_tag(markup, name_start, page.attributes)
        kind = look_up(elements.TAGS, hash_)
        if at > end or (kind & (elements.ROWS | elements.CELL) and not stack.elements[stack.depth[0]].table):
            continue
        if is_end_tag and not kind & elements.VOID:
            is_closed = not kind & elements.ROOT and elements.close_tag(stack, sheet, kind, hash_)
            _end_word(page, is_closed or (hash_ == elements.PARAGRAPH and holder(stack).sight == SEEN))
        elif kind & elements.RAW and kind & elements.UNSHOWN:
            start, at, rules = at, _end_of_raw(markup, at, hash_), sheet.counters[sheets.RULES]
            if hash_ == STYLE_TAG and reads_sheets:
                sheets.read_sheet(markup, start, at, sheet)
                is_late |= sheet.counters[sheets.RULES] > rules and page.sizes.sum() + stack.depth[0] > 0
        else:
            _open(markup, kind, hash_, stack, sheet, page)
            if kind & elements.RAW:
                start, at = at, _end_of_raw(markup, at, hash_)
                _write_text(markup, start, at, holder(stack).sight, page)
    return is_late


@kernel_step
def _open(markup: Array, kind: int, hash_: np.uint64, stack: Stack, sheet: Sheet, page: Page) -> None:
    elements.close_implied(stack, sheet, kind, hash_)
    elements.make_room(stack, sheet)
    depth, spans = stack.depth[0] + 1, page.attributes
    element, style = stack.elements[depth], stack.styles[depth]
    element.kind, element.tag = kind, elements.tag_key(kind, hash_)
    element.key_count = _read_keys(markup, spans, hash_, stack.keys[depth])
    _style_of_attributes(markup, spans, kind, hash_, style)
    if sheet.counters[sheets.RULES]:
        sheet.counters[sheets.ELEMENT] += 1
        for key in stack.keys[depth, : element.key_count]:
            sheet.last_element[key] = sheet.counters[sheets.ELEMENT]
        for place in range(-1, element.key_count):
            sheets.apply_rules(sheet, stack.keys[depth, place] if place >= 0 else sheets.ANY, style)
    elements.open_next(stack, sheet)
    _end_word(page, element.breaks > 0)
    if not element.is_gone and not element.is_invisible:
        for name in (HREF, SOURCE, BACKGROUND):
            _write_link(markup, spans[name, 0], spans[name, 1], page)
    label = (
        VALUE if hash_ == INPUT and read_name(markup, max(spans[TYPE, 0], 0), spans[TYPE, 1])[0] != HIDDEN_TYPE else ALT
    )
    if kind & elements.VOID:
        if spans[label, 1] > spans[label, 0]:
            # An image is seen whatever the size and colour of the text around it.
            sight = elements.GONE if element.is_gone or element.is_invisible else SEEN
            _end_word(page, sight == SEEN)
            _write_text(markup, spans[label, 0], spans[label, 1], sight, page)
            _end_word(page, sight == SEEN)
        elements.close(stack, sheet, depth, 0)


@kernel
def _style_of_attributes(markup: Array, spans: Array, kind: int, hash_: np.uint64, style: Array) -> None:
    style[:] = 0.0
    if kind & elements.UNSHOWN or spans[HIDDEN, 0] >= 0:
        declare(style, styles.DISPLAY, float(styles.NONE), ATTRIBUTE_RANK)
    if hash_ == elements.ANCHOR and spans[HREF, 0] >= 0:
        declare(style, styles.COLOUR, LINK_BLUE, ATTRIBUTE_RANK)
    if hash_ == FONT and spans[SIZE, 1] > spans[SIZE, 0]:
        declare(style, styles.SIZE, styles.USUAL_SIZE, ATTRIBUTE_RANK)
    has_background = kind & (elements.ROOT | elements.SCOPE | elements.ROWS) > 0
    for name, declared, applies in (
        (COLOUR, styles.COLOUR, hash_ == FONT),
        (TEXT_COLOUR, styles.COLOUR, kind & elements.ROOT > 0),
        (BACKGROUND_COLOUR, styles.BACKGROUND, has_background),
    ):
        if applies and spans[name, 0] >= 0:
            start = past_spaces(markup, spans[name, 0], spans[name, 1])
            declare(style, declared, read_colour(markup, start, spans[name, 1], True), ATTRIBUTE_RANK)
    if has_background and spans[BACKGROUND, 1] > spans[BACKGROUND, 0]:
        declare(style, styles.HAS_IMAGE, 1.0, ATTRIBUTE_RANK)
    if spans[STYLE, 0] >= 0:
        styles.read_declarations(markup, spans[STYLE, 0], spans[STYLE, 1], style, styles.OWN_RANK)


@kernel
def _read_keys(markup: Array, spans: Array, tag: np.uint64, keys: Array) -> int:
    keys[0], count = key_of(sheets.TAG, tag), 1
    for name, kind in ((ID, sheets.ID), (CLASS, sheets.CLASS)):
        at, end = spans[name, 0], spans[name, 1]
        while at < end and count < len(keys):
            hash_, stop = read_name(markup, at, end)
            keys[count] = key_of(kind, hash_)
            at, count = stop + 1, count + (stop > at)
    return count


@kernel_step
def _read_tag(markup: Array, at: int, spans: Array) -> tuple[np.uint64, int]:
    """The hash of its name, and where it ends. That is past the end of the page if it never does."""
    end, hash_ = len(markup), np.uint64(0)
    spans[:] = -1
    while at < end and not ENDS_NAME[markup[np.uint64(at)]]:
        hash_, at = extend_hash(hash_, LOWER[markup[np.uint64(at)]]), at + 1
    while at < end and markup[np.uint64(at)] != ord(">"):
        if ENDS_NAME[markup[np.uint64(at)]]:
            at += 1
            continue
        name, at = extend_hash(np.uint64(0), LOWER[markup[np.uint64(at)]]), at + 1
        while at < end and not ENDS_NAME[markup[np.uint64(at)]] and markup[np.uint64(at)] != ord("="):
            name, at = extend_hash(name, LOWER[markup[np.uint64(at)]]), at + 1
        start = stop = at = past_spaces(markup, at, end)
        if is_at(markup, at, end, ord("=")):
            start = stop = past_spaces(markup, at + 1, end)
            if is_at(markup, start, end, ord('"')) or is_at(markup, start, end, ord("'")):
                start, stop = start + 1, find_byte(markup, start + 1, markup[start])
                at = stop + 1
            else:
                while stop < end and not IS_SPACE[markup[np.uint64(stop)]] and markup[np.uint64(stop)] != ord(">"):
                    stop += 1
                at = stop
        known = look_up(ATTRIBUTES, name) - 1
        if known >= 0 and spans[known, 0] < 0:
            spans[known, 0], spans[known, 1] = start, stop
    return hash_, at + 1


@kernel
def _past_other_markup(markup: Array, at: int, sight: int, page: Page) -> int:
    """A comment, a declaration, or a "<" that is only text."""
    end = len(markup)
    if at + 1 == end or markup[at + 1] not in (ord("!"), ord("?"), ord("/")):
        _write_text(markup, at, at + 1, sight, page)
        return at + 1
    is_comment = (
        is_at(markup, at + 2, end, ord("-")) and is_at(markup, at + 3, end, ord("-")) and markup[at + 1] == ord("!")
    )
    at = find_byte(markup, at, ord(">"))
    while is_comment and at < end:
        dashes_end = at - (markup[at - 1] == ord("!"))
        if markup[dashes_end - 1] == markup[dashes_end - 2] == ord("-"):
            break
        at = find_byte(markup, at + 1, ord(">"))
    return int(at + 1)


@kernel
def _end_of_raw(markup: Array, at: int, hash_: np.uint64) -> int:
    end, at = len(markup), find_byte(markup, at, ord("<"))
    while at < end and not (is_at(markup, at + 1, end, ord("/")) and read_name(markup, at + 2, end)[0] == hash_):
        at = find_byte(markup, at + 1, ord("<"))
    return at


@kernel_step
def _write_text(markup: Array, at: int, end: int, sight: int, page: Page) -> None:
    if sight != SEEN:
        in_entity, letters = False, 0
        for byte in markup[at:end]:
            in_entity = byte == ord("&") or (in_entity and (IS_IN_NAME[byte] or byte == ord("#")))
            # Of the characters beyond ASCII, those from U+00C0 on, but for U+2000 to U+2FFF with its blanks.
            letters += not in_entity and IS_IN_NAME[byte] and not 0x80 <= byte <= 0xC2 and byte != 0xE2
        page.sizes[HIDDEN_LETTERS] += letters
        _end_word(page, sight == BLANK)
        return
    size, entities = page.sizes[TEXT_END], page.sizes[ENTITIES]
    was_space = size == 0 or page.text[size - 1] == ord(" ")
    for byte in markup[at:end]:
        is_space = IS_SPACE[byte]
        page.text[np.uint64(size)] = ord(" ") if is_space else byte
        size, was_space = size + (not (is_space and was_space)), is_space
        entities += byte == ord("&")
    page.sizes[TEXT_END], page.sizes[ENTITIES] = size, entities


@kernel_step
def _end_word(page: Page, is_wanted: bool) -> None:
    size = page.sizes[TEXT_END]
    if is_wanted and size and page.text[size - 1] != ord(" "):
        page.text[size], page.sizes[TEXT_END] = ord(" "), size + 1


@kernel_step
def _write_link(markup: Array, at: int, end: int, page: Page) -> None:
    """From the colon of its "://" on."""
    while at + 2 < end and markup[at] != ord(":"):
        at += 1
    if at + 2 >= end or not markup[at + 1] == markup[at + 2] == ord("/"):
        return
    stop = at + 3 + LINK_BYTES
    for place in range(at + 3, min(end, at + 3 + SIGN_IN_BYTES)):
        if markup[place] == ord("/"):
            break
        stop = place + LINK_BYTES if markup[place] == ord("@") else stop
    size, stop = page.sizes[LINKS_END], min(stop, end)
    if size + 1 + stop - at <= len(page.links):
        page.links[size] = ord(" ")
        for offset in range(stop - at):
            page.links[size + 1 + offset] = markup[at + offset]
        page.sizes[LINKS_END] = size + 1 + stop - at
