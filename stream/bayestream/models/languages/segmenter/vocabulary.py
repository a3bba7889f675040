"""The segmenter's words: how text is evened out, and the character model that spells words never seen.

The character model is a bigram over (character, its place in the word), counted once for each different word.
"""

from typing import NamedTuple

import numpy as np

from bayestream.features.alphabet import LETTER, SPACE, alphabet
from bayestream.features.names import SEPARATOR
from bayestream.features.text import read_character, write_character
from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.tokens import TOKEN
from bayestream.models.languages.counting import Search, derive, derived_table, find_all, found_cells
from bayestream.tables.counts import CountTable
from bayestream.tables.labels import one_column
from bayestream.tables.sparse import Sparse, text_of_row

# A unit is a character, or a run of digits, letters or spaces. It is a token, with where it began in the source.
UNIT = np.dtype([*TOKEN.descr, ("code", "i8"), ("source", "i8")])
LONGEST_WORD = 16
NUMBER, FOUR_DIGITS, LETTERS, GAP, BAR = map(ord, "04a ¦")
# The columns of the character model: a character's place in a word, then the steps from one place to the next.
ALONE, FIRST, MIDDLE, LAST, FIRST_MIDDLE, FIRST_LAST, MIDDLE_MIDDLE, MIDDLE_LAST = range(8)
CHARACTER_COLUMNS = 8
# Each place has this pseudo-count for each of about this many characters.
PSEUDO_COUNT, CHARACTERS = 0.2, 5000
# How many words a character's own successors must outweigh.
STEP_DOUBT = 40.0


class Letters(NamedTuple):
    """Scratch space for one text."""

    alphabet: Array
    units: Array
    text: Array


def letters_for(characters: int) -> Letters:
    return Letters(alphabet(True, "words", True), np.zeros(characters + 1, UNIT), np.empty(4 * characters, np.uint8))


class Vocabulary(CountTable):
    def __init__(self, name: str, max_cells: int) -> None:
        super().__init__(name, one_column(), max_cells)
        self.character_model = derived_table(CHARACTER_COLUMNS)

    def moved(self, moves: Array) -> None:
        characters = sum(map(len, self.texts_of(moves["row"].copy())))
        _follow_moves(
            self.arrays, self.character_model.reserve(2 * characters, 0), alphabet(True, "words", True), moves
        )


@kernel
def read_units(source: Array, letters: Letters, count: int) -> int:
    """Appends the units of `source` to the first `count`, and returns the new count."""
    position, written = 0, np.int64(letters.units[count - 1].end if count else 0)
    while position < len(source):
        unit = letters.units[count]
        unit.source, unit.start = position, written
        unit.code, position = _read_unit(source, position, letters.alphabet)
        written, unit.hash = write_character(unit.code, letters.text, written, np.uint64(0))  # type: ignore[assignment,arg-type]
        unit.end = written
        count += 1
    letters.units[count].source = position
    return count


@kernel_step
def _read_unit(source: Array, position: int, table: Array) -> tuple[int, int]:
    role, code, position = read_character(source, position, table)
    if role != LETTER and role != SPACE:
        return BAR if code == SEPARATOR else code, position
    is_number, length = _is_digit(code), 1
    while position < len(source):
        next_role, code, after = read_character(source, position, table)
        if is_number and (code == ord(".") or code == ord("·")) and after < len(source):
            next_role, code, after = read_character(source, after, table)
            length += 4 * _is_digit(code)
        if next_role != role or _is_digit(code) != is_number:
            break
        position, length = after, length + 1
    if is_number:
        return FOUR_DIGITS if length == 4 else NUMBER, position
    return GAP if role == SPACE else LETTERS, position


@kernel_step
def _is_digit(code: int) -> bool:
    return ord("0") <= code <= ord("9")


@kernel_step
def _key(earlier: int, code: int) -> np.uint64:
    return np.uint64((earlier + 1) << 32 | code)


@kernel
def follow_word(character_model: Sparse, word: Array, table: Array, before: float, after: float) -> None:
    """Keeps the character model in step with a word's count."""
    amount, position, earlier, was_first = np.sign(after) - np.sign(before), 0, -1, False
    while amount and position < len(word):
        _, code, position = read_character(word, position, table)
        is_last = position == len(word)
        if earlier < 0:
            derive(character_model, _key(-1, code), ALONE if is_last else FIRST, amount)
        else:
            derive(character_model, _key(-1, code), MIDDLE + is_last, amount)
            derive(
                character_model, _key(earlier, code), (FIRST_MIDDLE if was_first else MIDDLE_MIDDLE) + is_last, amount
            )
        was_first, earlier = earlier < 0, code


@kernel
def _follow_moves(words: Sparse, character_model: Sparse, table: Array, moves: Array) -> None:
    for move in moves:
        follow_word(character_model, text_of_row(words, move.row), table, move.before, move.after)


@kernel
def weigh_characters(character_model: Sparse, units: Array, search: Search, chances: Array, is_joined: Array) -> None:
    """Fills in, for each unit, the probability that a word starts with it (ALONE, FIRST) or steps to it.

    `is_joined` says whether any known word has the unit after the one before it.
    """
    for at, unit in enumerate(units):
        search.keys[2 * at].hash = _key(-1, unit.code)
        search.keys[2 * at + 1].hash = _key(units[max(at - 1, 0)].code, unit.code)
    find_all(character_model, search, 2 * len(units))
    totals, firsts, middles = character_model.totals, 0.0, 0.0
    per_word = 1 / (totals[ALONE] + totals[FIRST] + 2 * PSEUDO_COUNT * CHARACTERS)
    # The row after the last holds what turns a character's count in a place into the weight of a step to it.
    per_count = chances[len(units)]
    for step in range(FIRST_MIDDLE, CHARACTER_COLUMNS):
        share = (totals[step] + 1) / (totals[FIRST if step < MIDDLE_MIDDLE else MIDDLE] + 2)
        per_count[step] = STEP_DOUBT * share / (totals[MIDDLE + step % 2] + PSEUDO_COUNT * CHARACTERS)
    for at in range(len(units)):
        own = chances[at]
        for column in range(CHARACTER_COLUMNS):
            own[column] = 0.0
        for key in range(2 * at, 2 * at + 2):
            for cell in found_cells(character_model, search, key):
                own[np.uint64(cell.column)] = cell.count
        is_joined[at] = len(found_cells(character_model, search, 2 * at + 1)) > 0
        for step in range(FIRST_MIDDLE, CHARACTER_COLUMNS):
            broader = (own[MIDDLE + step % 2] + PSEUDO_COUNT) * per_count[step]
            own[step] = (own[step] + broader) / ((firsts if step < MIDDLE_MIDDLE else middles) + STEP_DOUBT)
        firsts, middles = own[FIRST], own[MIDDLE]
        for place in range(ALONE, MIDDLE):
            own[place] = (own[place] + PSEUDO_COUNT) * per_word
