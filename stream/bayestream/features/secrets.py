"""Replaces card numbers, passwords in URLs and `Authorization` credentials with their shape, before they are counted.

Anyone may read the counts, and the shape is all that such a value says about a class.
"""

import re
from base64 import b64decode
from contextlib import suppress
from unicodedata import normalize

import numpy as np

from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.packing import pack_strings, string_at

# As cards are printed: in one piece, as 4-4-4-4, or as 4-6-5.
CARD = re.compile(
    r"((?<!\d\.)\d{14,19}|\d{4}([\s.–-]{1,3})(?:\d{4}\2\d{4}\2\d{4}|\d{6}\2\d{4,5}))(?!\d)(\2\d{3}(?!\d))?"
)
ISSUED = re.compile(rb"4(\d{15}|\d{18})|(5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[05689]\d{12,17}|6\d{15,18}")
DIGIT, DIGITS = re.compile(r"\d"), re.compile(r"\d\d{3,}")
NOT_DIGITS = bytes(range(256)).translate(None, b"0123456789")
VALUES = bytes.maketrans(b"0123456789", bytes(range(10)))
DOUBLED_VALUES = bytes.maketrans(b"0516273849", bytes(range(10)))
SCHEMES = r"basic|bearer|digest|token|negotiate|ntlm|oauth|api-?key|aws4-hmac-sha256"
PARAMETERS = r"""(?:[\w-]+=(?:"[^"]{0,999}"|[^\s,]+),\s{0,9})*"""
KEY = r"(?=\S{16}|\S{0,15}\d)\S{8,}"
SHAPES = [
    (re.compile(pattern, re.IGNORECASE), shape)
    for pattern, shape in [
        (r"(://[^\s/:]{0,256}:)[^\s/]{1,256}(?=@)", r"\1password"),
        (r"([?&;](?:password|passwd|pwd)=)[^\s&]+", r"\1password"),
        (r"(bearer)(?<!\wbearer)\s{1,9}" + KEY, r"\1 credentials"),
        (
            r"""(authorization[\\"'\] ]{0,3}(?:=>|[:=])[\s\\"'\[]{0,12})"""
            rf"""(?:({SCHEMES})\s{{1,9}}{PARAMETERS}\S+|(?:[\w-]{{1,20}} )?{KEY})""",
            r"\1\2 credentials",
        ),
    ]
]
BASIC = re.compile(r"basic ([a-z0-9+/]{4,}=*)", re.IGNORECASE)
SHORTEST = len("://:x@")


def _ending(text: str) -> tuple[np.uint64, np.uint64]:
    """A mask and a value that tell whether the last eight bytes read end so."""
    return np.uint64((1 << 8 * len(text)) - 1), np.uint64(int.from_bytes(text.encode()))


CUES = tuple(map(_ending, ("assword=", "passwd=", "pwd=")))
URL_CUE, BEARER_CUE, AUTHORIZ_CUE = map(_ending, ("://", "bearer", "authoriz"))
# Only at these bytes is there more to check. A full-width digit starts with the last.
IS_NOTABLE = np.isin(np.arange(256), [*b"zZ=/23456\xef"])


def concealed(texts: list[str]) -> list[str]:
    """A kernel picks out the few texts that may hold a secret. `spam` takes 1.4 times as long without it."""
    packed = pack_strings(texts)
    if len(packed) <= SHORTEST:
        return texts
    suspects = np.empty(len(texts), np.int64)
    count = _find_suspects(packed, suspects)
    texts = texts.copy() if count else texts
    for index in suspects[:count].tolist():
        texts[index] = conceal(texts[index])
    return texts


def concealed_words(sentences: list[list[str]]) -> list[str]:
    """All the words in order. A secret may be one word, or run over several."""
    shapes = (text.split(" ") for text in concealed(list(map(" ".join, sentences))))
    pairs = zip(shapes, sentences, strict=True)
    return concealed([word for shape, words in pairs for word in (shape if len(shape) == len(words) else words)])


def conceal(text: str) -> str:
    if (basic := BASIC.fullmatch(text)) and _is_sign_in(basic[1]):
        return f"{text[:5]} credentials"
    for pattern, shape in SHAPES:
        text = pattern.sub(shape, text)
    pieces, done = list[str](), 0
    for found in filter(None, (CARD.match(text, digits.start()) for digits in DIGITS.finditer(text))):
        number = found[1] + found[3] if found[3] and _is_card(found[1] + found[3]) else found[1]
        if found.start() >= done and _is_card(number):
            pieces += text[done : found.start()], DIGIT.sub("0", number)
            done = found.start() + len(number)
    return "".join([*pieces, text[done:]])


def _is_sign_in(encoded: str) -> bool:
    """As opposed to words such as those of a basic membership."""
    with suppress(ValueError):
        return b":" in (decoded := b64decode(encoded)) and decoded.decode().isprintable()
    return False


def _is_card(number: str) -> bool:
    """By its issuer's prefix, its length and Luhn's check digit."""
    digits = normalize("NFKC", number).encode().translate(None, NOT_DIGITS)
    values = digits[::-2].translate(VALUES) + digits[-2::-2].translate(DOUBLED_VALUES)
    return sum(values) % 10 == 0 and bool(ISSUED.fullmatch(digits))


@kernel
def _find_suspects(packed: Array, suspects: Array) -> int:
    end = count = 0
    for index in range(len(suspects)):
        start, end = string_at(packed, end)
        suspects[count] = index
        count += _may_hold_a_secret(packed[start:end])
    return count


@kernel_step
def _may_hold_a_secret(text: Array) -> bool:
    """It must be true of every text that `conceal` would change."""
    last, wide_digits = np.uint64(0), 0
    is_cued = len(text) > len("basic ") and text[0] | 32 == ord("b") and text[4] | 32 == ord("c")
    for at in range(len(text)):
        byte = text[at]
        last = last << np.uint64(8) | np.uint64(byte | 32)
        if last & BEARER_CUE[0] == BEARER_CUE[1]:
            is_cued |= at < len("bearer") or not ord("a") <= text[at - len("bearer")] | 32 <= ord("z")
        if not IS_NOTABLE[byte]:
            continue
        if _is_digit(byte):
            is_cued |= (at == 0 or not _is_digit(text[at - 1])) and _may_start_a_card(text, at)
        elif byte == 0xEF:
            wide_digits += at + 2 < len(text) and text[at + 1] == 0xBC and 0x90 <= text[at + 2] <= 0x99
        elif last & URL_CUE[0] == URL_CUE[1]:
            is_cued |= _has_password(text, at + 1)
        else:
            if last & AUTHORIZ_CUE[0] == AUTHORIZ_CUE[1]:
                is_cued |= at + 1 < len(text) and text[at + 1] | 32 == ord("a")
            for mask, value in CUES:
                is_cued |= last & mask == value
    return bool(is_cued or wide_digits >= 14)


@kernel_step
def _is_digit(byte: int) -> bool:
    return ord("0") <= byte <= ord("9")


@kernel_step
def _may_start_a_card(text: Array, start: int) -> bool:
    """Whether 14 digits follow, in one piece or in groups as long as a card's, with no letter between them."""
    at = start
    for group in range(3):
        first = at
        while at < len(text) and _is_digit(text[at]):
            at += 1
        size, end = at - first, at
        if group == 0 and size != 4:
            return bool(14 <= size <= 19 and (text[start] > ord("2") or text[start + 1] >= ord("2")))
        if not 4 <= size <= 6 or (group == 1 and size == 5):
            return False
        while at < min(len(text), end + 9) and not _is_digit(text[at]) and not ord("a") <= text[at] | 32 <= ord("z"):
            at += 1
    return True


@kernel_step
def _has_password(text: Array, start: int) -> bool:
    has_colon = False
    for byte in text[start:]:
        if byte == ord("/") or byte == ord(" ") or byte == ord("\n"):
            return False
        if has_colon and byte == ord("@"):
            return True
        has_colon |= byte == ord(":")
    return False
