"""P(typo | word), as the product of the chances of its edits.

An edit is counted as "left[meant>typed]right", with and without each neighbour. Its chance is that count over
how often corrected words held the same letters, which is counted as "[letters]".
"""

from typing import NamedTuple

import numpy as np

from bayestream.features.text import write_character
from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.tokens import TOKEN
from bayestream.tables.sparse import Sparse, cells_of, count, count_in

WORD_CHARACTERS = 40
MOST_EDITS = 3
# Two swapped letters with both their neighbours.
LONGEST_CONTEXT = 4
# The most cells that a correction adds to either table, for each character of the word and its two ends.
CELLS_PER_CHARACTER = LONGEST_CONTEXT + 1
NAME_BYTES = 32
PLACES = 256
# Before any correction is learned: the chance of a deletion or swap, and of one given letter being typed.
BLIND_CHANCE, BLIND_LETTER_CHANCE = 0.01, 0.001
# How many chances the broader estimate is worth.
DOUBT = 100.0
# Corrections show only words that went wrong, which makes a further edit look likelier than it is.
EDIT_PENALTY = 1.0
OPEN, CLOSE, BECOMES, WORD_START, WORD_END = map(ord, "[]>^$")


class Editor(NamedTuple):
    edits: Sparse
    chances: Sparse
    distances: Array
    # The last alignment: for each edit, its span in the meant word and in the typed one.
    spans: Array
    name: Array
    token: Array

    @classmethod
    def over(cls, edits: Sparse, chances: Sparse) -> "Editor":
        distances, spans = np.zeros((WORD_CHARACTERS + 2,) * 2, np.int64), np.zeros((MOST_EDITS, 4), np.int64)
        return cls(edits, chances, distances, spans, np.empty(NAME_BYTES, np.uint8), np.zeros(1, TOKEN))


@kernel_step
def read_word(text: Array, codes: Array) -> int:
    """Decodes UTF-8 into `codes`, between WORD_START and WORD_END. Returns the length with those two."""
    size, codes[0] = 0, WORD_START
    for byte in text:
        if byte & 0xC0 == 0x80:
            codes[size] = codes[size] << 6 | byte & 0x3F
        elif size == WORD_CHARACTERS:
            break
        else:
            size += 1
            codes[size] = byte if byte < 0x80 else byte & (0x1F >> (int(byte >= 0xE0) + int(byte >= 0xF0)))
    codes[size + 1] = WORD_END
    return size + 2


@kernel_step
def mark_places(typed: Array, places: Array) -> None:
    """For each character, a bit for each place where `typed` has it."""
    places[:] = 0
    for at in range(1, len(typed) - 1):
        places[typed[at] % PLACES] |= 1 << (at - 1)


@kernel_step
def least_edits(meant: Array, typed: Array, places: Array) -> int:
    """What `align` would return, or less where characters share a slot. This is Hyyrö's bit-parallel method."""
    distance = len(typed) - 2
    last, rises, falls, same, earlier = 1 << (distance - 1), -1, 0, 0, 0
    for code in meant[1:-1]:
        matches = places[code % PLACES]
        swaps = ((~same & matches) << 1) & earlier
        same = (((matches & rises) + rises) ^ rises) | matches | falls | swaps
        up, down = falls | ~(same | rises), same & rises
        distance += int(up & last != 0) - int(down & last != 0)
        up, down = up << 1 | 1, down << 1
        rises, falls, earlier = down | ~(same | up), up & same, matches
    return distance


@kernel
def align(editor: Editor, meant: Array, typed: Array, most: int) -> int:
    """Finds the fewest insertions, deletions, changes and swaps. Returns how many, or -1 if over `most`."""
    table, rows, columns = editor.distances, len(meant) - 2, len(typed) - 2
    if abs(rows - columns) > most:
        return -1
    for j in range(columns + 1):
        table[0, j] = j
    for i in range(1, rows + 1):
        least = table[i, 0] = i
        for j in range(1, columns + 1):
            distance = min(table[i - 1, j - 1] + (meant[i] != typed[j]), table[i - 1, j] + 1, table[i, j - 1] + 1)
            if _is_swap(meant, typed, i, j):
                distance = min(distance, table[i - 2, j - 2] + 1)
            table[i, j], least = distance, min(least, distance)
        if least > most:
            return -1
    if table[rows, columns] > most:
        return -1
    _trace_edits(editor, meant, typed)
    return int(table[rows, columns])


@kernel_step
def _is_swap(meant: Array, typed: Array, i: int, j: int) -> bool:
    return bool(meant[i] == typed[j - 1] and meant[i - 1] == typed[j] and i > 1 and j > 1)


@kernel_step
def _trace_edits(editor: Editor, meant: Array, typed: Array) -> None:
    table, i, j = editor.distances, len(meant) - 2, len(typed) - 2
    while table[i, j]:
        fewer = table[i, j] - 1
        if i and j and meant[i] == typed[j] and table[i - 1, j - 1] == table[i, j]:
            i, j = i - 1, j - 1
            continue
        if i and j and _is_swap(meant, typed, i, j) and table[i - 2, j - 2] == fewer:
            taken, put = 2, 2
        elif i and table[i - 1, j] == fewer:
            taken, put = 1, 0
        elif j and table[i, j - 1] == fewer:
            taken, put = 0, 1
        else:
            taken, put = 1, 1
        span = editor.spans[fewer]
        span[0], span[1], span[2], span[3] = i + 1 - taken, i + 1, j + 1 - put, j + 1
        i, j = i - taken, j - put


@kernel
def log_chance(editor: Editor, meant: Array, typed: Array, edits: int, by_neighbours: bool) -> float:
    """Of the edits that `align` has just found. Leaving out their neighbours gives a quick, rough figure."""
    total = 0.0
    for number in range(edits):
        span = editor.spans[number]
        blind = BLIND_LETTER_CHANCE if span[3] - span[2] == 1 else BLIND_CHANCE
        bare = _rate(editor, meant, typed, span, False, False, blind)
        if not by_neighbours:
            total += np.log(bare) - EDIT_PENALTY
            continue
        left = _rate(editor, meant, typed, span, True, False, bare)
        right = _rate(editor, meant, typed, span, False, True, bare)
        total += np.log(_rate(editor, meant, typed, span, True, True, (left + right) / 2)) - EDIT_PENALTY
    return total


@kernel
def learn_edits(editor: Editor, meant: Array, typed: Array, amount: float, record: int) -> None:
    """A typo too far from its word teaches nothing, as its alignment would be a guess."""
    edits = align(editor, meant, typed, np.int64(MOST_EDITS))  # type: ignore[arg-type]
    for number in range(edits):
        for sides in range(4):
            _name_edit(editor, meant, typed, editor.spans[number], sides & 1 > 0, sides & 2 > 0)
            count(editor.edits, editor.token[0], editor.name, 0, amount, record)
    for start in range(len(meant) if edits > 0 else 0):
        for end in range(start, min(start + LONGEST_CONTEXT, len(meant)) + 1):
            _name_letters(editor, meant[start:end])
            count(editor.chances, editor.token[0], editor.name, 0, amount, record)


@kernel_step
def _rate(editor: Editor, meant: Array, typed: Array, span: Array, left: bool, right: bool, broader: float) -> float:
    _name_edit(editor, meant, typed, span, left, right)
    made = count_in(cells_of(editor.edits, editor.token[0].hash), 0)
    _name_letters(editor, meant[span[0] - left : span[1] + right])
    chances = count_in(cells_of(editor.chances, editor.token[0].hash), 0)
    return (made + DOUBT * broader) / (max(chances, made) + DOUBT)


@kernel_step
def _name_edit(editor: Editor, meant: Array, typed: Array, span: Array, left: bool, right: bool) -> None:
    editor.token[0].hash = editor.token[0].end = 0
    _append(editor, meant[span[0] - left : span[0]], OPEN)
    _append(editor, meant[span[0] : span[1]], BECOMES)
    _append(editor, typed[span[2] : span[3]], CLOSE)
    _append(editor, meant[span[1] : span[1] + right], 0)


@kernel_step
def _name_letters(editor: Editor, letters: Array) -> None:
    editor.token[0].hash = editor.token[0].end = 0
    _append(editor, letters[:0], OPEN)
    _append(editor, letters, CLOSE)


@kernel_step
def _append(editor: Editor, codes: Array, mark: int) -> None:
    """Adds characters to the name, and then `mark` unless it is 0."""
    token = editor.token[0]
    for at in range(len(codes) + (mark > 0)):
        code = codes[at] if at < len(codes) else mark
        token.end, token.hash = write_character(code, editor.name, token.end + 0, token.hash)
