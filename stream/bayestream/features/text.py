"""Splits text into words and n-grams, a whole batch in one kernel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayestream import limits
from bayestream.config import Field
from bayestream.features.alphabet import INVISIBLE, LETTER, ROLE_SHIFT, SINGLE, SIZE, SPACE, SYMBOL, alphabet
from bayestream.features.disguises import plain_texts
from bayestream.features.secrets import concealed
from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.packing import pack_strings, read_code, string_at
from bayestream.kernels.tokens import POWERS, TOKEN, Tokens, extend_hash, first_slot

# A word, or one character of a script with no spaces. `link` says how it follows the unit before.
UNIT = np.dtype(
    {
        "names": ["hash", "prefix_hash", "start", "end", "prefix", "prefix_end", "link"],
        "formats": ["u8", "u8", "i4", "i4", "i4", "i4", "i8"],
    }
)
APART, SPACED, GLUED = range(3)
NEGATED = np.frombuffer(b"not:", np.uint8)
NEGATION_REACH = 3
NO_WORDS = np.empty(0, np.uint64)


class TokenRules(NamedTuple):
    ngrams: int
    character_ngrams: int
    min_length: int
    first_bytes: int
    # Each line is "name:value", and its tokens get the name as their prefix.
    named_lines: bool
    # If set, the only n-gram from each unit is the shortest of this many bytes.
    run_bytes: int


class Tokeniser:
    def __init__(self, field: Field, named_lines: bool = False) -> None:
        self.alphabet = alphabet(field.lowercase, field.split, field.symbols)
        self.stop_words = self.negation = NO_WORDS
        self.rules = TokenRules(1, 1, 1, limits.NAME_CHARS, False, 0)
        # "don't" splits into "don" and "t", and it is the last part that negates.
        negation = [self([word]).items["hash"][-1:] for word in field.negation]
        self.stop_words = np.unique(self(field.stop_words).items["hash"]) if field.stop_words else NO_WORDS
        self.negation = np.unique(np.concatenate([NO_WORDS, *negation]))
        is_runs = field.split == "runs"
        sizes = field.ngrams, field.character_ngrams, field.min_length, field.first_bytes
        self.rules = TokenRules(*sizes, named_lines and not is_runs, field.ngrams * is_runs)

    def __call__(self, texts: Sequence[str]) -> Tokens:
        # Where spaces are tokens too, a run of them counts as one.
        texts = plain_texts([text[: self.rules.first_bytes * (1 + bool(self.rules.run_bytes))] for text in texts])
        texts = concealed([" ".join(text.split()) for text in texts] if self.rules.run_bytes else texts)
        lengths = list(map(len, texts))
        packed, longest = pack_strings(texts), max(lengths)
        most = min(longest * max(self.rules[:2]), limits.TOKENS_PER_FIELD)
        # A character may gain a space before it, and a byte when it is lower-cased.
        text = np.empty(len(NEGATED) + len(packed) + 2 * sum(lengths), np.uint8)
        units, seen = np.empty(longest + 1, UNIT), np.full(4 << most.bit_length(), -1, np.int32)
        # Room for the most that there could be would be ten times too much, and slow to get.
        room, bounds = len(packed) // 3 + most + 1, np.zeros(len(texts) + 1, np.int64)
        items, words = np.empty(room, TOKEN), (self.alphabet, self.stop_words, self.negation)
        place = (0, 0, len(NEGATED))
        while True:
            place = _tokenise(packed, *words, self.rules, units, seen, text, items, bounds, most, place)
            if place[0] == len(texts):
                break
            items = np.concatenate([items, np.empty_like(items)])
        return Tokens(text, items[: bounds[-1]], bounds)


@kernel
def _tokenise(
    packed: Array,
    table: Array,
    stop_words: Array,
    negation: Array,
    rules: TokenRules,
    units: Array,
    seen: Array,
    text: Array,
    items: Array,
    bounds: Array,
    most: int,
    place: tuple[int, int, int],
) -> tuple[int, int, int]:
    """Goes on from a record, a place in `packed` and one in `text`, while `most` more items would fit."""
    for position, byte in enumerate(NEGATED):
        text[position] = byte
    record, end, written = place
    while record < len(bounds) - 1 and bounds[record] + most < len(items):
        start, end = string_at(packed, end)
        stop = min(end, start + rules.first_bytes)
        while stop < end and packed[stop] & 0xC0 == 0x80:
            stop -= 1
        count, written = find_units(packed[start:stop], table, stop_words, negation, rules, units, text, written)
        bounds[record + 1] = _make_ngrams(units[:count], rules, seen, items, bounds[record])
        record += 1
    return record, end, written


@kernel
def find_units(
    source: Array,
    table: Array,
    stop_words: Array,
    negation: Array,
    rules: TokenRules,
    units: Array,
    text: Array,
    written: int,
) -> tuple[int, int]:
    """Writes the units to `text` with one space between, so that any n-gram is one span of it."""
    position = count = prefix = prefix_end = negated = 0
    prefix_hash, link, at_line_start = np.uint64(0), APART, rules.named_lines
    while position < len(source):
        if at_line_start:
            at_line_start, link, prefix, prefix_hash = False, APART, written, np.uint64(0)
            length = _name_length(source, position)
            for byte in source[position : position + length]:
                text[written] = byte
                prefix_hash = extend_hash(prefix_hash, byte)
                written += 1
            position, prefix_end = position + length, written
            continue

        role, code, position = read_character(source, position, table)
        if role != LETTER and role != SINGLE and role != SYMBOL:
            if role != INVISIBLE:
                link = min(link, SPACED)
                negated = negated if role == SPACE else 0
                at_line_start = rules.named_lines and code == ord("\n")
            continue

        if role != SINGLE:
            link = min(link, SPACED)
        start = written + (link == SPACED)
        text[written] = ord(" ")
        end, hash_ = write_character(code, text, start, np.uint64(0))
        characters = 1
        while role == LETTER and position < len(source):
            next_role, code, after = read_character(source, position, table)
            if next_role == LETTER:
                end, hash_ = write_character(code, text, end, hash_)
                characters += 1
            elif next_role != INVISIBLE:
                break
            position = after

        is_unfit = role == LETTER and (characters < rules.min_length or end - start > limits.WORD_BYTES)
        if role == SYMBOL:
            negated = 0
        if not is_unfit and not _holds(stop_words, hash_):
            unit = units[count]
            unit.hash, unit.start, unit.end, unit.link = hash_, start, end, link
            unit.prefix, unit.prefix_end, unit.prefix_hash = prefix, prefix_end, prefix_hash
            if negated:
                unit.prefix, unit.prefix_end, unit.prefix_hash = 0, len(NEGATED), _hash_of_negated()
            count, written, link = count + 1, end, GLUED if role == SINGLE else SPACED
        negated = NEGATION_REACH if _holds(negation, hash_) else max(negated - 1, 0)
    return count, written


@kernel
def _make_ngrams(units: Array, rules: TokenRules, seen: Array, items: Array, first: int) -> int:
    """Appends each distinct n-gram to `items`. Entries of `seen` below `first` are of earlier records."""
    count = first
    for head in range(len(units)):
        unit = units[head]
        hash_ = unit.prefix_hash * POWERS[np.uint32(unit.end - unit.start)] + unit.hash
        tail, end, longest = head, unit.end, max(rules.ngrams, rules.character_ngrams)
        while True:
            is_long_enough = end - unit.start >= rules.run_bytes
            if is_long_enough:
                count = _add_token(unit, hash_, end, seen, items, first, count)

            tail += 1
            if tail == len(units) or (rules.run_bytes and is_long_enough):
                break
            following = units[np.uint64(tail)]
            longest = longest if following.link == GLUED else rules.ngrams
            if (tail - head >= longest) | (following.link == APART):
                break
            hash_ = extend_hash(hash_, ord(" ")) if following.link == SPACED else hash_
            hash_, end = hash_ * POWERS[np.uint32(following.end - following.start)] + following.hash, following.end
    return count


@kernel_step
def _add_token(unit: Any, hash_: np.uint64, end: int, seen: Array, items: Array, first: int, count: int) -> int:
    """Whether it is a repeat cannot be foreseen, so it is written in any case, and kept only if it is new."""
    token = items[np.uint64(count)]
    token.hash, token.times, token.start, token.end = hash_, 0.0, unit.start, end
    token.prefix, token.prefix_end = unit.prefix, unit.prefix_end
    slot = first_slot(hash_, len(seen))
    while True:
        held = np.int64(seen[np.uint64(slot)])
        place = held + (count - held) * (held < first)
        if items[np.uint64(place)].hash == hash_:
            break
        slot = (slot + 1) & (len(seen) - 1)
    if place < first + limits.TOKENS_PER_FIELD:
        items[np.uint64(place)].times += 1
        seen[np.uint64(slot)] = place
        count += place == count
    return count


@kernel_step
def read_character(source: Array, position: int, table: Array) -> tuple[int, int, int]:
    """The role and the written form of the character at `position`, and where the next starts."""
    code, position = read_code(source, position)
    if code >= SIZE:
        return SPACE, ord(" "), position
    entry = int(table[np.uint64(code)]) + 0
    return entry >> ROLE_SHIFT, entry & ((1 << ROLE_SHIFT) - 1), position


@kernel_step
def write_character(code: int, text: Array, position: int, hash_: np.uint64) -> tuple[int, np.uint64]:
    if code < 0x80:
        text[np.uint64(position)] = code
        return position + 1, extend_hash(hash_, code)
    if 0x800 <= code < 0x10000:
        for byte in (0xE0 | code >> 12, 0x80 | code >> 6 & 0x3F, 0x80 | code & 0x3F):
            text[np.uint64(position)] = byte
            position, hash_ = position + 1, extend_hash(hash_, byte)
        return position, hash_
    extra = 1 + (code >= 0x800) + (code >= 0x10000)
    byte = (0xFF80 >> extra) & 0xFF | code >> (6 * extra)
    for remaining in range(extra, -1, -1):
        text[position] = byte
        position, hash_ = position + 1, extend_hash(hash_, byte)
        byte = 0x80 | (code >> (6 * max(remaining - 1, 0))) & 0x3F
    return position, hash_


@kernel_step
def _name_length(source: Array, start: int) -> int:
    """The length of the "name:" that starts a line, or 0 if none does."""
    for position in range(start, min(start + limits.WORD_BYTES + 1, len(source))):
        if source[position] == ord(":"):
            return position + 1 - start
        if source[position] == ord("\n"):
            break
    return 0


@kernel_step
def _holds(sorted_hashes: Array, hash_: np.uint64) -> bool:
    low, high = 0, len(sorted_hashes)
    while low < high:
        middle = (low + high) // 2
        if sorted_hashes[middle] == hash_:
            return True
        low, high = (middle + 1, high) if sorted_hashes[middle] < hash_ else (low, middle)
    return False


@kernel_step
def _hash_of_negated() -> np.uint64:
    hash_ = np.uint64(0)
    for byte in NEGATED:
        hash_ = extend_hash(hash_, byte)
    return hash_
