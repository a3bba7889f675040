"""How the tokeniser treats each character."""

import unicodedata
from functools import cache

import numpy as np

from bayestream.kernels.jit import Array

# An entry holds the character's role above ROLE_SHIFT, and below it the character to write in its place.
ROLE_SHIFT = 24
SPACE, PUNCTUATION, LETTER, SINGLE, SYMBOL, INVISIBLE = range(6)
SIZE = 0x32400
# Scripts written with no spaces between words: each character stands alone.
UNSPACED = [(0xE00, 0xF00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x3005, 0x3008), (0x3040, 0xA000)]
UNSPACED += [(0xAC00, 0xD7B0), (0xF900, 0xFB00), (0xFF66, 0xFFA0), (0x20000, SIZE)]
# Soft hyphens and zero-width marks, which spam puts inside words.
INVISIBLES = [0xAD, 0x200B, 0x200C, 0x200D, 0x2060, 0xFE0F, 0xFEFF]
MARKS = range(0x300, 0x1E00)
FULL_WIDTH, ASCII = slice(0xFF01, 0xFF5F), slice(0x21, 0x7F)


@cache
def alphabet(lowercase: bool, split: str | None, symbols: bool) -> Array:
    codes = np.arange(SIZE, dtype=np.uint32)
    characters = codes.view("U1")
    is_letter = np.strings.isalnum(characters)
    is_letter[ord("_")] = True
    is_letter[MARKS] |= [unicodedata.category(chr(code))[0] == "M" for code in MARKS]

    roles = np.full(SIZE, SYMBOL if symbols else PUNCTUATION, np.uint32)
    roles[is_letter] = SINGLE if split == "characters" else LETTER
    for start, end in UNSPACED:
        roles[start:end][is_letter[start:end]] = SINGLE
    roles[np.strings.isspace(characters) | (codes < 32) | (codes == 0xFFFD)] = SPACE
    if split == "runs":
        roles[32:] = SINGLE
    roles[INVISIBLES] = INVISIBLE

    written = codes.copy()
    if lowercase:
        capitals = np.flatnonzero(np.strings.isupper(characters)).tolist()
        written[capitals] = [ord(chr(code).lower()[0]) for code in capitals]
    table: Array = roles << ROLE_SHIFT | written
    table[FULL_WIDTH] = table[ASCII]
    return table
