"""Labels from where a mail is kept: its folder, its mailbox, or one of its own headers."""

import re
from collections.abc import Iterable, Sequence
from email.header import decode_header, make_header

from bayestream.config import Config
from bayestream.config.names import folded
from bayestream.errors import ConfigError, RecordError, describe
from bayestream.files.mailboxes import headers_end

# In place of a label: pass over what has this name.
PASS_OVER = ""
ANY_OTHER = "*"
# What mail programs call their boxes. Where a mail has several of these, the first counts.
UNWANTED = "trash,bin,deleted,deleted items,deleted messages,draft,drafts,templates,outbox,unsent messages,chat"
USUAL = {
    **dict.fromkeys(["spam", "junk", "junk e-mail", "junk email", "junk mail", "bulk", "bulk mail"], "spam"),
    **dict.fromkeys(UNWANTED.split(","), PASS_OVER),
    **dict.fromkeys(["ham", "inbox", "maildir", "archive", "archives", "archived"], "ham"),
    # What the user wrote says nothing of the mail that they get.
    **dict.fromkeys(["sent", "sent items", "sent mail", "sent messages"], PASS_OVER),
}


def pairs_of(option: str, written: Iterable[str]) -> dict[str, str]:
    parts = [own.partition("=") for own in written]
    if not all(name.strip() and sign for name, sign, _ in parts):
        raise ConfigError(f"{option} takes NAME=VALUE.")
    return {name.strip(): value.strip() for name, _, value in parts}


class Labeller:
    """Its methods raise RecordError for names that give none of the model's labels."""

    def __init__(self, config: Config, label_map: Sequence[str]) -> None:
        self.allowed = {folded(str(label)): str(label) for label in config.input.labels or ()}
        self.given = {folded(name): label for name, label in pairs_of("--label-map", label_map).items()}
        self.usual = USUAL if {"ham", "spam"} <= self.allowed.keys() else {}
        for label in self.given.values():
            if label and self.allowed and folded(label) not in self.allowed:
                raise ConfigError(
                    f"--label-map: {config.name} takes only the labels {', '.join(self.allowed.values())}."
                )

    def is_unwanted(self, box: str) -> bool:
        name = _last_part(box)
        return name in UNWANTED.split(",") and name not in self.given | self.allowed

    def of_place(self, folder: str, box: str | None, is_by_box: bool) -> str:
        """A folder that is named for a label has the last word. `is_by_box` if the folder cannot be what is meant."""
        named = self.allowed | self.given
        for name, known in ((folder, named), (box, named), (box, self.usual)):
            if name and (label := self._first_known([name], known)) is not None:
                return label
        return self._of_names([box, folder] if box else [folder], [box if box and is_by_box else folder])

    def of_header(self, mail: bytes, header: str) -> tuple[bytes, str | None]:
        """Also returns the mail without the header, which would give its label away."""
        end, pattern = headers_end(mail), rb"(?im)^%b *:(.*(?:\n[ \t].*)*)\n?" % re.escape(header.encode())
        written = b",".join(re.findall(pattern, mail[: end + 1])).decode(errors="replace")
        text = str(make_header(decode_header(written))) if written.isascii() else written
        names = [name for own in " ".join(text.split()).split(",") if (name := own.strip(' "'))]
        return re.sub(pattern, b"", mail[: end + 1]) + mail[end + 1 :], self._of_names(names, names) if names else None

    def _of_names(self, names: list[str], own_labels: list[str]) -> str:
        """`own_labels` are those that may be the label themselves, for a model that takes any."""
        for known in (self.given, self.usual, self.allowed):
            if (label := self._first_known(names, known)) is not None:
                return label
        if ANY_OTHER in self.given:
            return self.given[ANY_OTHER]
        if len(own_labels) == 1 and not self.allowed:
            return own_labels[0]
        example = f"{names[0]}={next(iter(self.allowed.values()), 'LABEL')}"
        raise RecordError(
            f"{describe(', '.join(names))} is no label of this model. Map it, as in --label-map {example!r}"
        )

    def _first_known(self, names: list[str], known: dict[str, str]) -> str | None:
        spellings = {spelling for name in names for spelling in (folded(name), _last_part(name))}
        return next((label for name, label in known.items() if name in spellings), None)


def _last_part(box: str) -> str:
    """As in "INBOX.Junk" and "[Gmail]/Spam"."""
    return folded(re.split(r"[./]", box)[-1])
