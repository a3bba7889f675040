"""Raw RFC 5322 mail to the text that a person would see."""

import codecs
import re
from functools import lru_cache

from fast_mail_parser import ParseError

from bayestream.config import Config
from bayestream.errors import RecordError
from bayestream.formats.mail.headers import Split, readable, split_mails
from bayestream.formats.mail.html import html_text
from bayestream.formats.mail.parts import HEADERS_BYTES, Part, PartFinder
from bayestream.records.batch import Records

# How much HTML may be needed for each byte of text. UTF-16 needs two, and quoted-printable three.
MARKUP = 3
CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]{1,40})""", re.IGNORECASE)
BEFORE_HTML_BODY = 1 << 20
DOUBLE_BYTE_RUN = re.compile(rb"[\x80-\xff]{6}")
HTML_BODY = re.compile(rb"<[bB][oO][dD][yY]")
# Mail programs declare the smaller charset and use the larger. None is as good as undeclared.
SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "big5": "cp950", "euc_kr": "cp949", "shift_jis": "cp932"}
SUPERSETS |= {"iso8859-1": "cp1252"}
# Python's decoder for this one raises RuntimeError on some input.
SUPERSETS |= {"iso2022_jp_2": "iso2022_jp_1"}
NOT_CHARSETS = {"ascii", "punycode", "idna", "unicode-escape", "raw-unicode-escape", "undefined"}
NOT_LIKE_ASCII = ("utf-7", "utf-16", "utf-32", "iso2022", "hz")


class MailReader:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.charset = config.input.charset
        names = {name: name.removeprefix("header.") for name in config.columns if name.startswith("header.")}
        names |= {name: name for name in ("subject", "from", "to")}
        self.find_header = {column: re.compile(f"\n{re.escape(name)}:(.*)").findall for column, name in names.items()}
        reads_body = [field for field in config.fields.values() if {"body", "text"} & {*field.columns}]
        self.body_bytes = max((field.first_bytes for field in reads_body), default=0)

    def read(self, values: list[bytes], records: Records) -> None:
        splits = split_mails(values)
        headers, bodies = [self._headers(split.lines) for split in splits], []
        for index, (mail, split) in enumerate(zip(values, splits, strict=True)):
            try:
                bodies.append(self._body(mail, split) if self.body_bytes else "")
            except RecordError as error:
                records.reject(index, str(error))
                bodies.append("")
        records.columns = {name: self._column(name, headers, bodies) for name in self.config.columns}

    def _column(self, name: str, headers: list[str], bodies: list[str]) -> list[str]:
        if name in self.find_header:
            return list(map(" ".join, map(self.find_header[name], headers)))
        if name == "text":
            return list(map("\n".join, zip(self._column("subject", headers, bodies), bodies, strict=True)))
        return {"headers": headers, "body": bodies}.get(name) or [""] * len(bodies)

    def _headers(self, lines: bytes) -> str:
        text = lines.decode() if lines.isascii() else lines.decode(self._undeclared_charset(lines), "replace")
        return readable(text)

    def _body(self, mail: bytes, split: Split) -> str:
        # A part of text need not be decoded past what is read. Quoted-printable can triple it.
        enough = 2 * MARKUP * self.body_bytes
        if not split.mime:
            return self._decode(mail[split.body_start : split.body_start + enough].removeprefix(codecs.BOM_UTF8), None)
        try:
            root = PartFinder().part(b"\n" + split.mime[:HEADERS_BYTES], mail, split.body_start, len(mail))
            if root.children or not root.head.kind.startswith("multipart/"):
                return self._visible_text(root, enough)
        except ParseError:
            pass
        # Broken encodings and boundaries are common in spam, so the body is read as it stands.
        return self._decode(
            mail[split.body_start : split.body_start + enough], _charset_in(split.mime[:300].decode("latin-1"))
        )

    def _visible_text(self, root: Part, enough: int) -> str:
        texts, room, markup_room = [], self.body_bytes, enough
        for part in root.visible():
            head, charset = part.head, _charset_in(part.head.content_type[:300])
            if not head.kind.startswith("text/") or head.is_attachment:
                texts.append(f"{head.kind} {head.filename}")
            elif head.kind != "text/html":
                texts.append(self._decode(part.content(enough), charset))
            else:
                # Style sheets before the body can be longer than all that is read.
                body = HTML_BODY.search(content := part.content(BEFORE_HTML_BODY + enough))
                markup = self._decode(content[body.start() if body else 0 :], charset, MARKUP)[:markup_room]
                texts.append(html_text(markup))
                markup_room -= len(markup)
            room -= len(texts[-1]) + 1
            if room <= 0:
                break
        return "\n".join(texts)

    def _decode(self, content: bytes, charset: str | None, stretch: int = 1) -> str:
        is_like_ascii = not (charset and charset.startswith(NOT_LIKE_ASCII))
        head = content[: self.body_bytes * stretch * (1 if is_like_ascii else 2)]
        if is_like_ascii and head.isascii():
            return head.decode()
        text = head.decode(charset or self._undeclared_charset(head), "replace")
        # UTF-7 can spell half a surrogate pair.
        return text if is_like_ascii else text.encode(errors="replace").decode()

    def _undeclared_charset(self, content: bytes) -> str:
        try:
            codecs.utf_8_decode(content, "strict", False)
        except UnicodeDecodeError:
            return self.charset if DOUBLE_BYTE_RUN.search(content) else "cp1252"
        return "utf-8"


@lru_cache(maxsize=1024)
def _charset_in(content_type: str) -> str | None:
    declared = CHARSET.search(content_type)
    try:
        name = codecs.lookup(declared[1]).name if declared else "ascii"
        if name in NOT_CHARSETS:
            return None
        # Refuses a codec that is not for text.
        b"text".decode(name, "replace")
    except (LookupError, ValueError):
        return None
    return SUPERSETS.get(name, name)
