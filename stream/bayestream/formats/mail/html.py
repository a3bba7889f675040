"""The text of an HTML body, in time and memory that follow its length."""

import re

from selectolax.lexbor import LexborHTMLParser

# Other tags may split a word, which a reader sees whole.
BREAK = re.compile(r"<(?=/?(?:p|div|br|t[dh]|li|h\d|option|title|a)\b)", re.IGNORECASE)
# The parser copies each of these that is still open into every later paragraph. Renamed, they are ordinary tags.
FORMATTING = re.compile(r"<(?=(?:[abisu]|big|code|em|font|nobr|small|strike|strong|tt)[\s/>])", re.IGNORECASE)
# The number of tags times the length bounds what can be copied.
HARMLESS_COPYING = 2_000_000
# At each tag the parser searches all that are open, and at each attribute all the tag's. So it gets a piece at a time.
PIECE_CHARACTERS = 12_000
PIECE = re.compile(
    rf".{{1,{PIECE_CHARACTERS}}}(?=<|\Z)|.{{1,{PIECE_CHARACTERS}}}(?=\s)|.{{1,{PIECE_CHARACTERS}}}", re.DOTALL
)
# What would show as text if a piece ended within it: comments, styles, scripts and very long tags.
UNSEEN = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style)\b.*?(?:</\1>|\Z)|<[a-z][^<>]{4000,}>?", re.IGNORECASE | re.DOTALL
)
# A user and password are taken whole, since the password is known by the @ after it.
LINK = re.compile(r"""://(?:[^\s"'<>/]{100,513}@)?[^\s"'<>]{1,100}""")


def html_text(html: str) -> str:
    """Its words, and then its links."""
    spaced = BREAK.sub(" <", html)
    pieces = [spaced] if len(spaced) <= PIECE_CHARACTERS else PIECE.findall(UNSEEN.sub("", spaced))
    return " ".join([*" ".join(map(_text_of, pieces)).split(), *LINK.findall(html)])


def _text_of(piece: str) -> str:
    tree = LexborHTMLParser(FORMATTING.sub("<x", piece) if piece.count("<") * len(piece) > HARMLESS_COPYING else piece)
    tree.strip_tags(["style", "script"])
    return tree.text()
