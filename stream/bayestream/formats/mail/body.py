"""The text that a person would see in a mail's body, and what they would not."""

import re
from collections.abc import Iterable

from bayestream import limits
from bayestream.errors import RecordError
from bayestream.formats.mail.charsets import charset_for, charset_in, decoded, meta_charset
from bayestream.formats.mail.html import LINK_BYTES, rendered
from bayestream.formats.mail.parts import Part

# With less text than this, a mail's attached pages and texts are read too.
LITTLE = 300
# These are counted as words of the body.
HIDDEN_TEXT, MUCH_HIDDEN_TEXT, MUCH = "hidden_text", "much_hidden_text", 300
PAGE_NAMES, TEXT_NAMES = (".htm", ".html", ".shtml", ".xhtml", ".svg"), (".txt",)
PAGE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,99}<(?:!doctype html|html)", re.IGNORECASE)
# Anything but letters and digits, and the few letters that are blank.
PADDING = re.compile(r"([\W_\u115f\u1160\u3164\uffa0])[\W_\u115f\u1160\u3164\uffa0]{7,}")
# A text with no word late in its opening is rid of its padding, however short it is.
OPENING, LETTERS = 200, re.compile(r"[^\W_\u115f\u1160\u3164\uffa0]{2}")


class Body:
    """It stops at `most` characters, of which padding takes none."""

    def __init__(self, most: int, assumed_charset: str | None) -> None:
        self.room, self.assumed_charset = most, assumed_charset
        self.most, self.texts, self.links = most, list[str](), ""
        self.hidden_letters = self.entities = self.page_bytes = self.tags = 0

    def read(self, root: Part, is_declared: bool) -> str:
        attachments = []
        for part in root.visible():
            head = part.head
            if head.is_attachment or not head.kind.startswith(("text/", "multipart/")):
                self._add([f"{head.kind} {head.filename}"])
                attachments.append(part)
            elif self.room > 0:
                content = part.content()
                self._read_part(
                    part, content, head.kind == "text/html" or (not is_declared and bool(PAGE_START.match(content)))
                )
        for part in attachments if attachments and self._has_little_text() else ():
            kind, name = part.head.kind, part.head.filename.lower()
            is_page = kind in ("text/html", "application/xhtml+xml") or name.endswith(PAGE_NAMES)
            if self.room > 0 and (is_page or kind == "text/plain" or name.endswith(TEXT_NAMES)):
                self._read_part(part, part.content(), is_page)
        marks = [HIDDEN_TEXT, MUCH_HIDDEN_TEXT][: (self.hidden_letters > 0) + (self.hidden_letters > MUCH)]
        # What is no part of the text comes last, and is read however long the text is.
        last = " ".join([*marks, self.links[: self.most // 4]]).strip()
        text = "\n".join(self.texts)
        if last and 4 * (len(text) + len(last)) >= self.most:
            text = text.encode()[: max(self.most - len(last.encode()) - 1, 0)].decode(errors="ignore")
        return f"{text}\n{last}" if last else text

    def _has_little_text(self) -> bool:
        return sum(len("".join(text[: 20 * LITTLE].split())) for text in self.texts) < LITTLE

    def _read_part(self, part: Part, content: bytes, is_page: bool) -> None:
        declared = charset_in(part.head.content_type[:300])
        if is_page and not declared and not content.isascii():
            declared = meta_charset(content)
        charset = charset_for(content, declared, self.assumed_charset)
        if not is_page:
            self._add(decoded(content, charset))
            return
        # Counting is worth its time only in a mail that is large.
        self.page_bytes += len(content)
        self.tags += content.count(b"<") if self.page_bytes > limits.HTML_TAGS // 2 else 0
        if self.tags > limits.HTML_TAGS:
            raise RecordError(f"too large: a mail may have {limits.HTML_TAGS} HTML tags")
        page = rendered(
            content if charset in ("ascii", "utf-8") else b"".join(map(str.encode, decoded(content, charset)))
        )
        self.links = (self.links + page.links)[:LINK_BYTES]
        self.hidden_letters += page.hidden_letters
        self.entities += page.entities
        if self.entities > limits.HTML_ENTITIES:
            raise RecordError(f"too large: a mail's text may have {limits.HTML_ENTITIES} HTML entities")
        self._add(page.text)

    def _add(self, pieces: Iterable[str]) -> None:
        own = []
        for piece in pieces:
            # A character may take four bytes.
            is_padded = 4 * len(piece) > self.room or (
                len(piece) > OPENING and not LETTERS.search(piece, OPENING // 4, OPENING)
            )
            own.append(PADDING.sub(r"\1 ", piece) if is_padded else piece)
            self.room -= len(own[-1])
            if self.room <= 0:
                break
        self.texts.append("".join(own))
