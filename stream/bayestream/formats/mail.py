"""Raw RFC 5322 mail to the text that a person would see."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from fast_mail_parser import MimeStructureError, ParseError, PyLazyMimePart, parse_email_tree
from selectolax.lexbor import LexborHTMLParser

from bayestream import limits
from bayestream.config import Config
from bayestream.errors import RecordError

# Signatures and routing lines are long and say little, so each header gets only this much.
HEADER_CHARACTERS = 200
HTML_PER_CHARACTER = 4
# Another filter's verdict or a mailbox's flags would give the label away, and be missing from new mail.
IGNORED_HEADER = re.compile(
    r".*(spam|junk|bogosity|virus|scanner|phish|verdict|razor|pyzor|crm114|barracuda|proofpoint|forefront)"
    r"|(x-)?(status|keywords|labels?|folder|lines|content-length)$"
    r"|x-(uid|imap|mozilla-|gm-|gmail-|evolution|kmail-|notmuch|ms-exchange-organization-|text-classif)"
    r"|from "
)
SUBJECT_VERDICT = re.compile(r"(\*+|\[|\{) ?(SPAM|JUNK)\??(\(?[ \d.]*\)?)(\*+|\]|\}):? ?", re.IGNORECASE)
# Text with no such header, such as "URGENT: call now", is all body.
KNOWN_HEADER = re.compile(
    rb"(?:From .*\n)?(?:[!-9;-~]+ ?:.*\n|[ \t].*\n)*?"
    rb"(?i:received|return-path|delivered-to|from|to|subject|date|message-id|mime-version|content-type) ?:"
)
HEADER_END = re.compile(rb"\n\r?\n")
CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]{1,40})""", re.IGNORECASE)
HTML_BODY = re.compile(rb"<body", re.IGNORECASE)
DOUBLE_BYTE_RUN = re.compile(rb"[\x80-\xff]{6}")
# Mail programs declare the smaller charset and use the larger.
SUPERSETS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "cp950",
    "euc_kr": "cp949",
    "shift_jis": "cp932",
    "iso8859-1": "cp1252",
    "ascii": None,
    "punycode": None,
    "idna": None,
    "unicode-escape": None,
    "raw-unicode-escape": None,
}


class MailReader:
    def __init__(self, config: Config) -> None:
        self.charset = config.input.charset
        self.single_headers = {
            column: column.removeprefix("header.")
            for column in config.columns
            if column in ("subject", "from", "to") or column.startswith("header.")
        }
        reads_body = [field for field in config.fields.values() if {"body", "text"} & {*field.columns}]
        self.body_characters = max((field.first_characters for field in reads_body), default=0)
        self.wants_text = "text" in config.columns

    def read(self, raw: bytes) -> dict[str, str]:
        headers, body = self._parse(raw.removeprefix(codecs.BOM_UTF8))
        lines = [
            f"{prefix}{value[:HEADER_CHARACTERS]}"
            for name, values in headers.items()
            if (prefix := _line_prefix(name))
            for value in values
        ]
        for position, line in enumerate(lines):
            if not line.isascii():
                lines[position] = line = self._redecode(line)
            if line.startswith("subject:"):
                lines[position] = SUBJECT_VERDICT.sub("", line)
        columns = {"headers": "\n".join(lines), "body": body}
        for column, name in self.single_headers.items():
            start = len(name) + 1
            columns[column] = " ".join([line[start:] for line in lines if line.startswith(f"{name}:")])
        if self.wants_text:
            columns["text"] = "\n".join([*(line[8:] for line in lines if line.startswith("subject:")), body])
        return columns

    def _parse(self, raw: bytes) -> tuple[dict[str, list[str]], str]:
        if not KNOWN_HEADER.match(raw, 0, 1 << 16):
            return {}, self._decode(raw, None)
        headers: dict[str, list[str]] = {}
        try:
            root = parse_email_tree(raw, mode="lazy")
            headers = root.headers
            if root.children or not root.content_type.startswith("multipart/"):
                return headers, self._body(root)
        except MimeStructureError as error:
            raise RecordError(f"too deep: {error}") from None
        except ParseError:
            pass
        # Broken encodings and boundaries are common in spam, so the body is read as it stands.
        end = HEADER_END.search(raw)
        head, body = (raw[: end.end()], raw[end.end() :]) if end else (b"", raw)
        with suppress(ParseError):
            headers = headers or parse_email_tree(head, mode="lazy").headers
        return headers, self._decode(body, _declared_charset(headers))

    def _body(self, root: PyLazyMimePart) -> str:
        texts, room = [], self.body_characters
        for part in _visible_parts(root, 0):
            if room <= 0:
                break
            texts.append(self._part_text(part))
            room -= len(texts[-1])
        return "\n".join(texts)

    def _part_text(self, part: PyLazyMimePart) -> str:
        if part.content_type == "text/html":
            content = part.content or b""
            # Style sheets before the body can be longer than all that is read.
            body = HTML_BODY.search(content)
            start = body.start() if body else 0
            return _html_text(self._decode(content[start:], _declared_charset(part.headers), HTML_PER_CHARACTER))
        if part.content_type.startswith("text/") and part.disposition != "attachment":
            return self._decode(part.content or b"", _declared_charset(part.headers))
        return f"{part.content_type} {part.filename}"

    def _decode(self, content: bytes, charset: str | None, stretch: int = 1) -> str:
        characters = self.body_characters * stretch
        head = content[:characters]
        if head.isascii() and (charset is None or not charset.startswith(("utf-16", "utf-32", "utf-7", "iso2022", "hz"))):
            return head.decode()
        head = content[: characters * 2]
        return head.decode(charset or self._undeclared_charset(head), "replace")[:characters]

    def _undeclared_charset(self, content: bytes) -> str:
        try:
            codecs.utf_8_decode(content, "strict", False)
        except UnicodeDecodeError:
            return self.charset if DOUBLE_BYTE_RUN.search(content) else "cp1252"
        return "utf-8"

    def _redecode(self, line: str) -> str:
        """The parser reads raw 8-bit headers as Latin-1."""
        try:
            raw = line.encode("latin-1")
        except UnicodeEncodeError:
            return line
        return raw.decode(self._undeclared_charset(raw + b" "), "replace")


@lru_cache(maxsize=4096)
def _line_prefix(name: str) -> str:
    name = name.lower()
    return "" if len(name) > limits.WORD_BYTES or IGNORED_HEADER.match(name) else f"{name.strip()}:"


def _visible_parts(part: PyLazyMimePart, depth: int) -> Iterator[PyLazyMimePart]:
    if depth > limits.MIME_DEPTH:
        raise RecordError(f"too deep: MIME parts may nest {limits.MIME_DEPTH} levels")
    children = part.children
    if not children:
        yield part
    # Readers show the last alternative; spam puts innocent text in the others.
    for child in children[-1:] if part.content_type == "multipart/alternative" else children:
        yield from _visible_parts(child, depth + 1)


def _declared_charset(headers: dict[str, list[str]]) -> str | None:
    values = headers.get("Content-Type") or [v[0] for name, v in headers.items() if name.lower() == "content-type"]
    return _charset_in(values[0][:HEADER_CHARACTERS]) if values else None


@lru_cache(maxsize=1024)
def _charset_in(content_type: str) -> str | None:
    declared = CHARSET.search(content_type)
    try:
        name = codecs.lookup(declared[1]).name if declared else "ascii"
        if name not in SUPERSETS:
            b"text".decode(name, "replace")
    except (LookupError, ValueError):
        return None
    return SUPERSETS.get(name, name)


def _html_text(html: str) -> str:
    tree = LexborHTMLParser(html)
    tree.strip_tags(["style", "script"])
    # Inline tags may split a word, which a reader sees whole.
    for block in tree.css("p, div, br, td, th, li, h1, h2, h3, h4, h5, h6, option, title, a"):
        block.insert_before(" ")
        block.insert_after(" ")
    links = [node.attrs.get("href") or node.attrs.get("src") or "" for node in tree.css("a, img")]
    return " ".join([*tree.text().split(), *(link[:HEADER_CHARACTERS] for link in links)])
