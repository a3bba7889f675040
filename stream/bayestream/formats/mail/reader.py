"""Raw RFC 5322 mail to the text that a person would see."""

import re

from fast_mail_parser import ParseError

from bayestream.config import Config
from bayestream.errors import RecordError
from bayestream.formats.mail.binaries import binary_kind
from bayestream.formats.mail.body import Body
from bayestream.formats.mail.charsets import CHARSET, NOT_LIKE_ASCII, charset_for, charset_in, decoded, is_utf8
from bayestream.formats.mail.headers import Split, readable, split_mails
from bayestream.formats.mail.identity import identity_of, is_stamped
from bayestream.formats.mail.parts import HEADERS_BYTES, Part, PartFinder
from bayestream.records.batch import Records

# How far to look for what a mail's line ending is, and for a charset that its raw headers may share.
FIRST_LINE_BYTES, DECLARATION_BYTES = 2000, 4000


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
        mails, bodies = list(map(_with_line_feeds, values)), []
        splits = split_mails(mails)
        headers = list(map(self._headers, mails, splits))
        for index, (mail, split) in enumerate(zip(mails, splits, strict=True)):
            try:
                if not split.lines and (kind := binary_kind(mail)):
                    raise RecordError(f"not a mail or a text, but {kind}")
                root = _parts(mail, split)
                bodies.append(
                    Body(self.body_bytes, self.charset).read(root, bool(split.mime)) if self.body_bytes else ""
                )
                attached = list(root.attached_mails()) if root.children and self.config.has_ledger else []
                if attached:
                    records.attached[index] = self._identities(attached)
                if attached or (self.config.has_ledger and is_stamped(headers[index])):
                    records.identities[index] = identity_of(headers[index], mail[split.body_start :])
            except RecordError as error:
                records.reject(index, str(error))
                bodies.append("")
        records.documents = values
        records.columns = {name: self._column(name, headers, bodies) for name in self.config.columns}

    def _identities(self, attached: list[bytes]) -> list[int]:
        mails = list(map(_with_line_feeds, attached))
        pairs = zip(mails, split_mails(mails), strict=True)
        return [identity_of(self._headers(mail, split), mail[split.body_start :]) for mail, split in pairs]

    def _column(self, name: str, headers: list[str], bodies: list[str]) -> list[str]:
        if name in self.find_header:
            return list(map(" ".join, map(self.find_header[name], headers)))
        if name == "text":
            return list(map("\n".join, zip(self._column("subject", headers, bodies), bodies, strict=True)))
        return {"headers": headers, "body": bodies}.get(name) or [""] * len(bodies)

    def _headers(self, mail: bytes, split: Split) -> str:
        """Raw 8-bit headers are in UTF-8, or else in the charset of the body."""
        lines = split.lines
        if lines.isascii() and b"\x1b" not in lines:
            return readable(lines.decode())
        start = mail[split.body_start : split.body_start + DECLARATION_BYTES]
        declared = CHARSET.search((split.mime + start).decode("latin-1"))
        charset = charset_in(declared[0]) if declared else None
        if lines.isascii() or is_utf8(lines):
            charset = charset_for(lines, None, None)
        elif not charset or charset.startswith((*NOT_LIKE_ASCII, "utf-8")):
            charset = charset_for(b"\n".join([lines, b"" if is_utf8(start) else start]), None, self.charset)
        return readable("".join(decoded(lines, charset)))


def _with_line_feeds(mail: bytes) -> bytes:
    """Old Macs end a line with a carriage return alone, and a careless conversion with two before the line feed."""
    end = mail.find(b"\r", 0, FIRST_LINE_BYTES)
    if end < 0 or mail.startswith((b"\r\n", b"\r\0"), end):
        return mail
    if mail.startswith(b"\r\r\n", end):
        return mail.replace(b"\r\r\n", b"\n")
    return mail if b"\n" in mail[:end] or b"\0" in mail[:end] else mail.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _parts(mail: bytes, split: Split) -> Part:
    try:
        return PartFinder().part(b"\n" + split.mime[:HEADERS_BYTES], mail, split.body_start, len(mail))
    except ParseError:
        return PartFinder().part(b"\n", mail, split.body_start, len(mail))
