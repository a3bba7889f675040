"""A field that a draft may have."""

from typing import Any, NamedTuple

from bayestream.config import column_names


class Proposal(NamedTuple):
    name: str
    settings: dict[str, Any]
    # Why it is there, in doubt, or left out.
    comment: str = ""
    # Whether the comment is also for the terminal.
    is_alarming: bool = False
    # The field that this one is given.
    parent: "Proposal | None" = None

    @property
    def columns(self) -> list[str]:
        return column_names(self.settings["column"])

    def but(self, name: str, **settings: Any) -> "Proposal":
        return Proposal(name, self.settings | settings)

    def because(self, comment: str, is_alarming: bool = False) -> "Proposal":
        return self._replace(comment=comment, is_alarming=is_alarming)


def categorical(name: str, column: str | list[str], **settings: Any) -> Proposal:
    return Proposal(name, {"column": column, **settings, "likelihood": "categorical"})


def multinomial(name: str, column: str, **settings: Any) -> Proposal:
    return Proposal(name, {"column": column, "likelihood": "multinomial", **settings})
