"""format = "mail": raw RFC 5322, or text in any charset."""

import re

from bayestream.formats import Format, ReadValues

COLUMNS = re.compile(r"headers|body|text|subject|from|to|header\.[a-z0-9-]+")


class Mail(Format):
    is_mail = is_slow_to_parse = True
    named_line_columns = ("headers",)

    def check(self) -> None:
        super().check()
        for column in self.config.feature_columns:
            if not COLUMNS.fullmatch(column):
                known = "headers, body, text, subject, from, to and header.<lower-case name>"
                raise ValueError(f"mail has no column {column!r}, only {known}")

    def reader(self) -> ReadValues:
        from bayestream.formats.mail.reader import MailReader

        return MailReader(self.config).read


FORMAT = Mail
