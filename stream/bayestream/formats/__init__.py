"""How a record lies in a Kafka value. Beside the decoder and the encoder, each module here is one `input.format`.

A format's class is its module's `FORMAT`. Producers import every format, so what only a reader needs is imported late.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayestream.config import LANGUAGES, Config
from bayestream.errors import describe

if TYPE_CHECKING:
    from bayestream.records.batch import Records

# An object with columns, or the bytes or text of a document.
Record = Mapping[Any, Any] | bytes | str
# Fills in the columns of a batch from its values, and rejects what it cannot read.
ReadValues = Callable[[list[bytes], "Records"], None]


class Format(ABC):
    # A structured record holds its own columns. A document's id and label travel in Kafka headers.
    is_structured = False
    # Whether its documents are kept in mailboxes, and each says what its charset is.
    is_mail = False
    # Whether parsing is worth a thread of its own.
    is_slow_to_parse = False
    # The columns whose lines are each "name:value".
    named_line_columns: tuple[str, ...] = ()

    def __init__(self, config: Config) -> None:
        self.config = config

    def check(self) -> None:
        """Raises ValueError if the config asks for what this format does not have."""
        if self.config.kind in LANGUAGES and not self.is_structured:
            raise ValueError(f'a {self.config.kind} needs input.format = "json"')

    @abstractmethod
    def reader(self) -> ReadValues: ...

    def write(self, record: Any) -> bytes:
        """A document is sent as it is."""
        return record.encode() if isinstance(record, str) else bytes(record)


def format_of(config: Config) -> Format:
    name, formats = config.input.format, _formats()
    if name not in formats:
        raise ValueError(f"input.format: there is no format {describe(name)}. Choose from {', '.join(formats)}.")
    return formats[name](config)


@cache
def _formats() -> dict[str, type[Format]]:
    names = (found.name for found in pkgutil.iter_modules(__path__) if found.name not in ("decoder", "encoder"))
    return {name: import_module(f"{__name__}.{name}").FORMAT for name in names}
