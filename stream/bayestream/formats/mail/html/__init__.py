"""The text that a mail program shows of an HTML body.

A parser that builds a tree takes quadratic time over some markup, and a walk over its nodes in Python costs several
times all else that is done with a mail. So kernels read the page in one pass, as far as visibility needs.
"""

import re
import threading
from collections.abc import Iterator
from functools import lru_cache
from html import unescape
from typing import NamedTuple

import numpy as np

from bayestream.formats.mail.html.elements import new_stack
from bayestream.formats.mail.html.rendering import (
    ATTRIBUTE_KINDS,
    ENTITIES,
    HIDDEN_LETTERS,
    LINKS_END,
    TEXT_END,
    Page,
    render,
)
from bayestream.formats.mail.html.sheets import new_sheet

LINK_BYTES = 8000
PIECE_BYTES = 1 << 18
ENTITY = re.compile(r"(&(?:#[0-9]{1,20}|#[xX][0-9a-fA-F]{1,20}|[a-zA-Z][a-zA-Z0-9]{1,31});?)")
_unescape = lru_cache(maxsize=4096)(unescape)
_scratch = threading.local()


class Rendered(NamedTuple):
    text: Iterator[str]
    links: str
    hidden_letters: int
    entities: int


def rendered(markup: bytes) -> Rendered:
    """`markup` is UTF-8. The text comes in pieces, so that no more is decoded than is read."""
    if not hasattr(_scratch, "stack"):
        _scratch.stack, _scratch.sheet = new_stack(), new_sheet()
    # A tag's break takes no more room than the tag did.
    page = Page(
        np.empty(len(markup) + 1, np.uint8),
        np.empty(LINK_BYTES, np.uint8),
        np.zeros(4, np.int64),
        np.empty((ATTRIBUTE_KINDS, 2), np.int64),
    )
    render(np.frombuffer(markup, np.uint8), _scratch.stack, _scratch.sheet, page)
    text, ends = page.text[: page.sizes[TEXT_END]], page.sizes.tolist()
    pieces = (_unescaped(text[start : start + PIECE_BYTES].tobytes()) for start in range(0, len(text), PIECE_BYTES))
    return Rendered(pieces, _unescaped(page.links[: ends[LINKS_END]].tobytes()), ends[HIDDEN_LETTERS], ends[ENTITIES])


def _unescaped(written: bytes) -> str:
    pieces = ENTITY.split(written.decode(errors="ignore"))
    pieces[1::2] = map(_unescape, pieces[1::2])
    return "".join(pieces)
