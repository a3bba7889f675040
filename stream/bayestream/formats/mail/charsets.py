"""Bytes to text, by the names that browsers and mail programs give to charsets."""

import codecs
import re
from collections.abc import Iterator
from functools import lru_cache

import chardetng_py
import webencodings

CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]{1,40})""", re.IGNORECASE)
META = re.compile(rb"<meta\s[^>]{0,200}charset[^>]{1,60}", re.IGNORECASE)
META_BYTES, WINDOW_BYTES, PIECE_BYTES = 16 << 10, 4000, 1 << 18
# In pairs, since half a character at the end would rule out the right charset.
SAMPLE = re.compile(rb"(?:[^\x81-\xfe]*+[\x81-\xfe].?){1,48}")
EIGHT_BIT = re.compile(rb"[\x80-\xff]")
BYTE_ORDER_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
# Python's decoder for the first is narrower than browsers', and that for the last raises RuntimeError on some input.
WIDER = {"gbk": "gb18030", "iso2022_jp": "iso2022_jp_ext", "iso2022_jp_2": "iso2022_jp_1"}
# These say nothing of 8-bit bytes.
NOT_CHARSETS = {"ascii", "punycode", "idna", "unicode-escape", "raw-unicode-escape", "undefined", "utf-16", "utf-32"}
NOT_LIKE_ASCII = ("utf-7", "utf-16", "utf-32", "iso2022", "hz")


@lru_cache(maxsize=1024)
def charset_in(declaration: str) -> str | None:
    """Python's name for it, or None if it is as good as undeclared."""
    declared = CHARSET.search(declaration)
    if not declared or declared[1].lower() in ("ascii", "us-ascii", "ansi_x3.4-1968"):
        return None
    known = webencodings.lookup(declared[1])
    # Browsers refuse a few that mail has, such as UTF-7.
    for label in (known.codec_info.name if known else "", declared[1]):
        try:
            name = codecs.lookup(label).name
            b"text".decode(name, "replace")
        except (LookupError, ValueError):
            continue
        return None if name in NOT_CHARSETS else WIDER.get(name, name)
    return None


def meta_charset(markup: bytes) -> str | None:
    """One that could be read as ASCII is like it."""
    meta = META.search(markup, 0, META_BYTES)
    charset = charset_in(meta[0].decode("latin-1")) if meta else None
    return None if charset and charset.startswith("utf-16") else charset


def charset_for(content: bytes, declared: str | None, assumed: str | None) -> str:
    """As a browser does, it goes by a byte order mark, then by what is declared, and last by the bytes themselves."""
    if content.startswith((*BYTE_ORDER_MARKS, codecs.BOM_UTF8)):
        return "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-16"
    if declared and (declared.startswith(NOT_LIKE_ASCII) or not content.isascii()):
        return declared
    if content.isascii():
        return "iso2022_jp_ext" if b"\x1b$" in content else "ascii"
    first = EIGHT_BIT.search(content)
    start = max(first.start() - 20, 0) if first else 0
    if is_utf8(content[start : start + PIECE_BYTES]):
        return "utf-8"
    return assumed or charset_in(f"charset={_detect(content[start : start + WINDOW_BYTES])}") or "cp1252"


def _detect(window: bytes) -> str:
    """By its first words with 8-bit bytes."""
    sample = SAMPLE.search(b" ".join(word for word in window.split() if not word.isascii()))
    detector = chardetng_py.EncodingDetector()
    detector.feed(sample[0] if sample else b"", last=True)
    return str(detector.guess(tld=None, allow_utf8=False))


def is_utf8(content: bytes) -> bool:
    """But for its last character, which may be cut."""
    try:
        codecs.utf_8_decode(content, "strict", False)
    except UnicodeDecodeError:
        return False
    return True


def decoded(content: bytes, charset: str) -> Iterator[str]:
    """In pieces, so that no more is decoded than is read."""
    decoder = codecs.getincrementaldecoder(charset)("replace")
    for start in range(0, len(content), PIECE_BYTES):
        text = decoder.decode(content[start : start + PIECE_BYTES], start + PIECE_BYTES >= len(content))
        # UTF-7 can spell half a surrogate pair.
        yield text.encode(errors="replace").decode() if charset == "utf-7" else text
