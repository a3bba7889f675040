"""The CSS declarations that bear on whether text can be seen.

A style is [VALUE or RANK, property]. A property that was not declared has the rank zero.
"""

import numpy as np

from bayestream.formats.mail.html.colours import FAINTEST, TRANSPARENT, read_colour
from bayestream.formats.mail.html.scanning import (
    IS_SPACE,
    is_at,
    look_up,
    past_spaces,
    read_name,
    read_number,
    table_of,
)
from bayestream.kernels.jit import Array, kernel, kernel_step

VALUE, RANK = range(2)
# The first four hold a code, a size in pixels (or if negative, times the parent's) and two colours. The rest are
# true or false.
(
    DISPLAY,
    SIZE,
    COLOUR,
    BACKGROUND,
    HAS_IMAGE,
    IS_INVISIBLE,
    IS_FAINT,
    IS_CLIPPED,
    IS_SHRUNK,
    IS_PUSHED_OUT,
    IS_PLACED,
    IS_PLACED_OUT,
    CUTS_OVERFLOW,
    IS_FLAT,
    IS_CAPPED_FLAT,
    IS_NARROW,
    IS_CAPPED_NARROW,
    FONT,
) = range(18)
PROPERTIES = FONT
NAMES = table_of(
    {
        names: own + 1
        for names, own in {
            "display": DISPLAY,
            "font-size": SIZE,
            "font": FONT,
            "color -webkit-text-fill-color": COLOUR,
            "background background-color": BACKGROUND,
            "background-image": HAS_IMAGE,
            "visibility": IS_INVISIBLE,
            "opacity": IS_FAINT,
            "clip clip-path": IS_CLIPPED,
            "transform scale zoom": IS_SHRUNK,
            "text-indent margin-left margin-top": IS_PUSHED_OUT,
            "position": IS_PLACED,
            "left top right bottom": IS_PLACED_OUT,
            "overflow overflow-x overflow-y": CUTS_OVERFLOW,
            "height": IS_FLAT,
            "max-height": IS_CAPPED_FLAT,
            "width": IS_NARROW,
            "max-width": IS_CAPPED_NARROW,
        }.items()
    }
)
NONE, INLINE, BLOCK, HIDDEN, PLACED, SIZED, INHERIT, CLIPS, SCALES, IMPORTANT_WORD = range(1, 11)
KEYWORDS = table_of(
    {
        "none": NONE,
        "inline contents": INLINE,
        "block inline-block flex inline-flex grid table inline-table table-row table-cell list-item": BLOCK,
        "hidden collapse clip": HIDDEN,
        "absolute fixed relative": PLACED,
        "xx-small x-small small medium large x-large xx-large initial": SIZED,
        "inherit unset": INHERIT,
        "rect circle inset": CLIPS,
        "scale scalex scaley": SCALES,
        "important": IMPORTANT_WORD,
    }
)
USUAL_SIZE, SMALLEST_SIZE, FAR = 16.0, 3.0, 500.0
# In thousandths of a pixel. An odd number is of the parent's size, taken to be the usual one.
UNITS = table_of(
    {
        "px": 1000,
        "pt": 1334,
        "pc rem": 16_000,
        "in": 96_000,
        "cm": 37_800,
        "mm": 3780,
        "vw vh": 8000,
        "em": 16_001,
        "ex ch": 8001,
    }
)
# An attribute yields to a sheet, a sheet to the element's own style, and all to what is !important.
ATTRIBUTE_RANK, SHEET_RANK, OWN_RANK, IMPORTANT_RANK = 1.0, 2.0, 1e12, 2e12


@kernel_step
def declare(style: Array, name: int, value: float, rank: float) -> None:
    if value == value and rank >= style[RANK, name]:
        style[VALUE, name], style[RANK, name] = value, rank


@kernel
def read_declarations(text: Array, at: int, end: int, style: Array, rank: float) -> None:
    while at < end:
        hash_, at = read_name(text, past_comments(text, at, end), end)
        at, name = past_comments(text, at, end), look_up(NAMES, hash_) - 1
        start, depth, mark = at + 1, 0, -1
        while at < end and (text[np.uint64(at)] != ord(";") or depth > 0):
            byte = text[np.uint64(at)]
            depth += (byte == ord("(")) - (byte == ord(")"))
            mark, at = at if byte == ord("!") else mark, at + 1
        if name >= 0 and is_at(text, start - 1, end, ord(":")):
            is_important = (
                mark >= 0
                and look_up(KEYWORDS, read_name(text, past_spaces(text, mark + 1, at), at)[0]) == IMPORTANT_WORD
            )
            _read_value(text, past_comments(text, start, at), at, name, style, rank + IMPORTANT_RANK * is_important)
        at += 1


@kernel_step
def past_comments(text: Array, at: int, end: int) -> int:
    """And past spaces."""
    at = past_spaces(text, at, end)
    while is_at(text, at, end, ord("/")) and is_at(text, at + 1, end, ord("*")):
        at += 3
        while at < end and not (text[at] == ord("/") and text[at - 1] == ord("*")):
            at += 1
        at = past_spaces(text, min(at + 1, end), end)
    return at


@kernel
def _read_value(text: Array, at: int, end: int, name: int, style: Array, rank: float) -> None:
    hash_, stop = read_name(text, at, end)
    word, (pixels, is_relative) = look_up(KEYWORDS, hash_), _read_length(text, at, end)
    if name == FONT:
        # The size is the first length, and a number with no unit is a weight.
        while at < end and (pixels != pixels or (pixels >= 100 and pixels % 100 == 0)):
            at = _next_word(text, at, end)
            pixels, is_relative = _read_length(text, at, end)
        name = SIZE
    value = 0.0
    if name == DISPLAY:
        value = word if NONE <= word <= BLOCK else np.nan
    elif name == SIZE:
        value = -1.0 if word == INHERIT else USUAL_SIZE if word == SIZED else np.nan
        value = value if not pixels >= 0 else -pixels / USUAL_SIZE if is_relative else pixels
    elif name == COLOUR:
        value = read_colour(text, at, end, False)
    elif name == BACKGROUND:
        value = TRANSPARENT
        while at < end and not value < TRANSPARENT:
            colour, at = read_colour(text, at, end, False), _next_word(text, at, end)
            value = colour if colour == colour else value
    elif name == HAS_IMAGE:
        value = word != NONE
    elif name in (IS_INVISIBLE, CUTS_OVERFLOW):
        value = np.nan if word == INHERIT else word == HIDDEN
    elif name == IS_PLACED:
        value = word == PLACED
    elif name == IS_FAINT:
        value = pixels / (USUAL_SIZE if is_relative else 1) < FAINTEST
    elif name == IS_SHRUNK:
        value = abs(read_number(text, stop + 1 if word == SCALES else at, end)[0]) < FAINTEST
    elif name == IS_CLIPPED:
        value = word == CLIPS and _clips_all(text, at, stop + 1, end)
    elif name in (IS_PUSHED_OUT, IS_PLACED_OUT):
        value = (
            pixels <= -FAR or (is_relative and pixels <= -USUAL_SIZE and name == IS_PLACED_OUT) or pixels >= 10 * FAR
        )
    else:
        value = pixels < SMALLEST_SIZE and not (is_relative and pixels > 0)
    declare(style, name, value, rank)


@kernel
def _read_length(text: Array, at: int, end: int) -> tuple[float, bool]:
    """In pixels or NaN, and whether it is relative to the parent's size."""
    number, at = read_number(text, at, end)
    if number != number:
        return number, False
    if is_at(text, at, end, ord("%")):
        return number * USUAL_SIZE / 100, True
    unit = look_up(UNITS, read_name(text, at, end)[0]) or 1000
    return number * (unit - unit % 2) / 1000, unit % 2 == 1


@kernel
def _next_word(text: Array, at: int, end: int) -> int:
    depth = 0
    while at < end and (depth > 0 or not IS_SPACE[text[at]]):
        depth, at = depth + (text[at] == ord("(")) - (text[at] == ord(")")), at + 1
    return past_spaces(text, at, end)


@kernel
def _clips_all(text: Array, shape: int, at: int, end: int) -> bool:
    """An inset of half or more does, and so does any other shape whose every length is tiny."""
    most = 0.0
    while at < end:
        number, at = read_number(text, at, end)
        most, at = number if number > most else most, at + 1
    return most >= 50 if text[shape] | 32 == ord("i") else most < SMALLEST_SIZE
