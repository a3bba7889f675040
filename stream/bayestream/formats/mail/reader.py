"""Raw RFC 5322 mail to the text that a person would see."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from fast_mail_parser import MimeStructureError, ParseError, PyLazyMimePart, parse_email_tree
from selectolax.lexbor import LexborHTMLParser

from bayestream import limits
from bayestream.config import Config
from bayestream.errors import RecordError
from bayestream.formats.mail.headers import Split, readable, split_mails
from bayestream.records.batch import Records

# How much HTML may be needed for each byte of text. UTF-16 needs two, and quoted-printable three.
MARKUP = 3
CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]{1,40})""", re.IGNORECASE)
NEEDS_ALL = re.compile(rb"multipart/|message/|text/html", re.IGNORECASE)
# Any transfer encoding would change this, or fail on it.
PROBE = b"a=41 \xff\n"
SHORT_MIME_BYTES = 300
DOUBLE_BYTE_RUN = re.compile(rb"[\x80-\xff]{6}")
HTML_BODY = re.compile(rb"<[bB][oO][dD][yY]")
# Other tags may split a word, which a reader sees whole.
HTML_BREAK = re.compile(r"<(?=/?(?:p|div|br|t[dh]|li|h\d|option|title|a)\b)", re.IGNORECASE)
HTML_LINK = re.compile(r"""://[^\s"'<>]{1,100}""")
# Mail programs declare the smaller charset and use the larger. None is as good as undeclared.
SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "big5": "cp950", "euc_kr": "cp949", "shift_jis": "cp932"}
SUPERSETS |= {"iso8859-1": "cp1252"}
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
        # A single part of text need not be decoded past what is read. Quoted-printable can triple it.
        enough = 2 * MARKUP * self.body_bytes
        if not split.mime:
            return self._decode(mail[split.body_start : split.body_start + enough].removeprefix(codecs.BOM_UTF8), None)
        if len(split.mime) <= SHORT_MIME_BYTES and (plain := _unencoded_text(split.mime)):
            return self._text(
                mail[split.body_start : None if plain[0] == "text/html" else split.body_start + enough], *plain
            )
        enough = len(mail) if NEEDS_ALL.search(split.mime) else enough
        body = mail[split.body_start : split.body_start + enough]
        if split.body_start + enough < len(mail):
            body = body[: body.rfind(b"\n") + 1] or body[: len(body) // 4 * 4]
        try:
            # Given only the headers that matter to it, the parser takes a fifth of the time.
            root = parse_email_tree(b"%b\n%b" % (split.mime, body), mode="lazy")
            if root.children or not root.content_type.startswith("multipart/"):
                return self._visible_text(root, split.mime)
        except MimeStructureError as error:
            raise RecordError(f"too deep: {error}") from None
        except ParseError:
            pass
        # Broken encodings and boundaries are common in spam, so the body is read as it stands.
        return self._decode(body, _charset_in(split.mime[:300].decode("latin-1")))

    def _visible_text(self, root: PyLazyMimePart, mime: bytes) -> str:
        if not root.children:
            return self._part_text(root, mime.decode("latin-1"))
        texts, room = [], self.body_bytes
        for part in _visible_parts(root, 0):
            if room <= 0:
                break
            types = [values[0] for name, values in part.headers.items() if name.lower() == "content-type"]
            texts.append(self._part_text(part, "".join(types)))
            room -= len(texts[-1]) + 1
        return "\n".join(texts)

    def _part_text(self, part: PyLazyMimePart, content_type: str) -> str:
        kind = part.content_type
        if not kind.startswith("text/") or part.disposition == "attachment":
            return f"{kind} {part.filename}"
        return self._text(part.content or b"", kind, _charset_in(content_type[:300]))

    def _text(self, content: bytes, kind: str, charset: str | None) -> str:
        if kind != "text/html":
            return self._decode(content, charset)
        # Style sheets before the body can be longer than all that is read.
        body = HTML_BODY.search(content)
        return _html_text(self._decode(content[body.start() if body else 0 :], charset, MARKUP))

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
def _unencoded_text(mime: bytes) -> tuple[str, str | None] | None:
    """The type and charset, if these headers say that the body is text as it stands.

    It then needs no parser, with which `spam` takes 1.1 times as long.
    """
    with suppress(ParseError):
        if b"multipart/" not in mime:
            root = parse_email_tree(b"%b\n%b" % (mime, PROBE), mode="lazy")
            if root.content_type.startswith("text/") and root.content == PROBE:
                return root.content_type, _charset_in(mime.decode("latin-1"))
    return None


def _visible_parts(part: PyLazyMimePart, depth: int) -> Iterator[PyLazyMimePart]:
    if depth > limits.MIME_DEPTH:
        raise RecordError(f"too deep: MIME parts may nest {limits.MIME_DEPTH} levels")
    children: Sequence[PyLazyMimePart] = part.children
    if not children:
        yield part
    if part.content_type == "multipart/alternative":
        # Readers show the last alternative that they can; spam puts innocent text in the others.
        shown = [child for child in children if child.children or child.content_type in ("text/plain", "text/html")]
        children = (shown or children)[-1:]
    for child in children:
        yield from _visible_parts(child, depth + 1)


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


def _html_text(html: str) -> str:
    tree = LexborHTMLParser(HTML_BREAK.sub(" <", html))
    tree.strip_tags(["style", "script"])
    return " ".join([*tree.text().split(), *HTML_LINK.findall(html)])
