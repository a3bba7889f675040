"""Undoes what is done to a word so that a person still reads it and a filter does not. All by Unicode's own tables."""

import re
import unicodedata
from collections import Counter
from functools import cache, lru_cache
from itertools import compress

import numpy as np
import regex

from bayestream.config.names import composed
from bayestream.kernels.jit import Array, kernel
from bayestream.kernels.packing import pack_strings, read_code, string_at

# These need no work: plain and accented Latin, common punctuation and CJK.
USUAL = (
    "\0-\xac \xae-\xb4 \xb6-\u0131 \u0134-\u0148 \u014a-\u017e \u0180-\u01c3 \u01cd-\u01f0 \u01f4-\u024f \u1e00-\u1e99 "
    "\u1e9b-\u1eff \u2010-\u2027 \u2030-\u205e \u20a0-\u20cf \u2122 \u2190-\u22ff \u2500-\u27bf \u3000-\u3029 "
    "\u3030-\u3098 \u309b-\u3163 \u3400-\u9fff \uac00-\ud7ff \uff01-\uff9f \uffe0-\uffef \ufffd"
)
EMOJI, ACCENTED = slice(0x1F300, 0x1FB00), (slice(0xC0, 0x250), slice(0x1E00, 0x1F00))
ACCENTED_RUN = re.compile(r"[\xc0-\u024f\u1e00-\u1eff]{4}")
INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cf}]+")
STYLED = regex.compile(
    r"[\p{dt=font}\p{dt=circle}\p{dt=square}\p{dt=super}\p{dt=sub}\p{dt=compat}\u0250-\u02af\u1d00-\u1d2b\ua730\ua731\ua7af\U0001f150-\U0001f189]"
)
LETTER_IN_NAME = re.compile(r"LATIN (?:CAPITAL LETTER|SMALL LETTER|LETTER SMALL CAPITAL) ([A-Z])$")
MARK = regex.compile(r"\p{M}")
SCRIPTS = ("Cyrillic", "Greek", "Armenian", "Cherokee", "Coptic", "Lisu", "Canadian_Aboriginal")
FOREIGN = "".join(rf"\p{{sc={script}}}" for script in SCRIPTS)
HAS_FOREIGN, LATIN = regex.compile(f"[{FOREIGN}]"), regex.compile(r"\p{sc=Latin}")
WORD = regex.compile(rf"[\p{{sc=Latin}}{FOREIGN}][\p{{sc=Latin}}{FOREIGN}\p{{M}}]{{0,200}}")
STRAY = regex.compile(rf"[\p{{sc=Latin}}{FOREIGN}]\p{{M}}")


def plain_texts(texts: list[str]) -> list[str]:
    """A kernel picks out the few texts that need work. `spam` takes 1.6 times as long without it."""
    indexes = [index for index, text in enumerate(texts) if not text.isascii()]
    if not indexes:
        return texts
    texts, needs_work = texts.copy(), np.empty(len(indexes), bool)
    _find_unusual(pack_strings([texts[index] for index in indexes]), _usual_codes(), needs_work)
    for index in compress(indexes, needs_work.tolist()):
        texts[index] = plain(texts[index])
    return texts


@cache
def _usual_codes() -> Array:
    """1 for a usual character, and 2 for one that is an accented letter."""
    codes = np.zeros(0x20000, np.uint8)
    for span in USUAL.split(" "):
        codes[ord(span[0]) : ord(span[-1]) + 1] = 1
    codes[EMOJI] = 1
    for accented in ACCENTED:
        codes[accented] *= 2
    return codes


@kernel
def _find_unusual(packed: Array, codes: Array, needs_work: Array) -> None:
    end = 0
    for index in range(len(needs_work)):
        (at, end), accents, is_usual = string_at(packed, end), 0, True
        while at < end and is_usual:
            code, at = read_code(packed, at)
            kind = codes[code] if code < len(codes) else 0
            accents = (accents + 1) * (kind == 2)
            is_usual = kind > 0 and accents < 4
        needs_work[index] = not is_usual


def plain(text: str) -> str:
    """In Unicode's form NFC, and with no disguise."""
    text = STYLED.sub(_unstyled, composed(INVISIBLE.sub("", text)))
    if STRAY.search(text) or ACCENTED_RUN.search(text):
        text = WORD.sub(_unmarked, text)
    return _in_one_script_each(text) if HAS_FOREIGN.search(text) and LATIN.search(text) else text


def _unstyled(found: "regex.Match[str]") -> str:
    return _plain_letter(found[0])


@cache
def _plain_letter(character: str) -> str:
    """Signs such as ™ and ² stay, and so does what is not Latin or Greek."""
    named, normal = LETTER_IN_NAME.search(unicodedata.name(character, "")), unicodedata.normalize("NFKC", character)
    if named:
        return normal if len(normal) == 1 and normal.isascii() else named[1].lower()
    is_styled = unicodedata.category(character) in ("Lu", "Ll", "Lm", "Nd", "Nl")
    return normal if is_styled and normal.isalnum() and max(normal) < "\u0400" else character


def _unmarked(found: "regex.Match[str]") -> str:
    return found[0] if found[0].isascii() else _without_stray_marks(found[0])


@lru_cache(maxsize=4096)
def _without_stray_marks(word: str) -> str:
    """A mark that no letter of any language has there is stray, and so are all others like it in the word."""
    stray, apart = set(MARK.findall(word)), unicodedata.normalize("NFD", word)
    marks, letters = Counter(MARK.findall(apart)), len(MARK.sub("", apart))
    if len(stray) > 2 or (letters >= 4 and max(marks.values(), default=0) >= letters):
        stray = set(marks)
    return unicodedata.normalize("NFC", "".join([own for own in apart if own not in stray])) if stray else word


def _in_one_script_each(text: str) -> str:
    """A word that mixes scripts goes into one. So does a word of look-alikes, if no true word has its script."""
    words = [word for word in dict.fromkeys(WORD.findall(text)) if not word.isascii() and HAS_FOREIGN.search(word)]
    to_latin = _look_alikes("Latin")
    in_use = {_script_of(word) for word in words if not LATIN.search(word) and not _is_latin(word.translate(to_latin))}
    changed = {}
    for word in words:
        script = _script_of(word)
        as_latin, as_foreign = word.translate(to_latin), word.translate(_look_alikes(script))
        if _is_latin(as_latin) and (script not in in_use or LATIN.search(as_foreign)):
            changed[word] = as_latin
        elif as_foreign != word and not LATIN.search(as_foreign):
            changed[word] = as_foreign
    return WORD.sub(lambda found: changed.get(found[0], found[0]), text) if changed else text


def _is_latin(word: str) -> bool:
    return not HAS_FOREIGN.search(word)


def _script_of(word: str) -> str:
    """That of its first letter that is not Latin."""
    return _script_of_letter(HAS_FOREIGN.findall(word)[0])


@cache
def _script_of_letter(letter: str) -> str:
    return next(script for script in SCRIPTS if regex.match(rf"\p{{sc={script}}}", letter))


@cache
def _look_alikes(script: str) -> dict[int, str]:
    """For Latin, what each foreign letter passes for. For another script, its letter for each Latin one."""
    if script != "Latin":
        pairs = [
            (latin, chr(code))
            for code, latin in _look_alikes("Latin").items()
            if _script_of_letter(chr(code)) == script
        ]
        # A script's everyday letters come first in Unicode.
        return {ord(latin): own for latin, own in sorted(pairs, reverse=True)}
    from confusable_homoglyphs.confusables import confusables_data

    table = {}
    for letter, alikes in confusables_data.items():
        if len(letter) == 1 and HAS_FOREIGN.match(letter):
            for alike in (_plain_letter(own["c"]) for own in alikes if len(own["c"]) == 1):
                if alike.isascii() and alike.isalpha():
                    # The table has one entry for I and l.
                    table[ord(letter)] = "I" if alike == "l" and letter.isupper() else alike
    return table
