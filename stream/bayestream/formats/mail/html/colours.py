"""Colours as HTML and CSS write them."""

import numpy as np
import webcolors

from bayestream.formats.mail.html.scanning import LOWER, hash_of, is_at, look_up, read_name, read_number, table_of
from bayestream.kernels.jit import Array, kernel, kernel_step

# A colour is 0xRRGGBB, or one of these. An image, or what is not understood, hides nothing.
TRANSPARENT, UNKNOWN = -1.0, -2.0
BLACK, WHITE, LINK_BLUE = 0.0, float(0xFFFFFF), float(0x0000EE)
NAMED = table_of({name: int(webcolors.name_to_hex(name)[1:], 16) + 1 for name in webcolors.names()})
RGB, HSL = 1, 2
FUNCTIONS, TRANSPARENT_NAME = table_of({"rgb rgba": RGB, "hsl hsla": HSL}), hash_of("transparent")
STARTS_NUMBER_OR_ENDS = np.isin(np.arange(256), [*b"-.0123456789)"])
FAINTEST = 0.1
# Text whose red, green and blue are all this near its background's cannot be read.
ALIKE = 24


@kernel
def read_colour(text: Array, at: int, end: int, is_attribute: bool) -> float:
    """NaN if none starts here. An attribute may leave the # out."""
    has_mark = is_at(text, at, end, ord("#"))
    name, stop = read_name(text, at + has_mark, end)
    named = look_up(NAMED, name)
    if named and not has_mark:
        return float(named - 1)
    if is_at(text, stop, end, ord("(")):
        function = look_up(FUNCTIONS, name)
        return _read_function(text, stop + 1, end, function) if function else UNKNOWN
    if name == TRANSPARENT_NAME:
        return TRANSPARENT
    digits, value = stop - at - has_mark, 0
    if not (has_mark or is_attribute) or digits not in (3, 4, 6, 8):
        return np.nan
    for byte in text[stop - digits : stop]:
        digit = byte - ord("0") if byte <= ord("9") else LOWER[byte] - ord("a") + 10
        if not 0 <= digit < 16:
            return np.nan
        value = value * 256 + 17 * digit if digits < 6 else value * 16 + digit
    return float(value) if digits % 4 else _with_opacity(value >> 8, (value & 255) / 255)


@kernel
def _read_function(text: Array, at: int, end: int, function: int) -> float:
    first = second = third = np.nan
    opacity = 1.0
    for place in range(4):
        while at < end and not STARTS_NUMBER_OR_ENDS[text[at]]:
            at += 1
        number, at = read_number(text, at, end)
        share = min(max(number / (100 if is_at(text, at, end, ord("%")) else 1 if place == 3 else 255), 0.0), 1.0)
        if place < 3:
            first, second, third = second, third, number if function == HSL and not place else share
        elif number == number:
            opacity = share
    if first + second + third != first + second + third:
        return UNKNOWN
    if function == HSL:
        first, second, third = (
            _of_hue(0, first, second, third),
            _of_hue(8, first, second, third),
            _of_hue(4, first, second, third),
        )
    return _with_opacity(round(255 * first) << 16 | round(255 * second) << 8 | round(255 * third), opacity)


@kernel_step
def _of_hue(channel: int, hue: float, saturation: float, lightness: float) -> float:
    turn = (channel + hue / 30) % 12
    return lightness - saturation * min(lightness, 1 - lightness) * max(min(turn - 3, 9 - turn, 1.0), -1.0)


@kernel_step
def _with_opacity(colour: int, opacity: float) -> float:
    return TRANSPARENT if opacity < FAINTEST else float(colour)


@kernel_step
def blends_in(colour: float, background: float) -> bool:
    if colour < 0 or background < 0:
        return colour == TRANSPARENT
    ours, theirs = int(colour), int(background)
    red, green = (ours >> 16) - (theirs >> 16), (ours >> 8 & 255) - (theirs >> 8 & 255)
    return max(abs(red), abs(green), abs((ours & 255) - (theirs & 255))) <= ALIKE
