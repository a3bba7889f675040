"""An exported model: a gzip of one line of text and then length-prefixed MessagePack frames.

The frames are changes that rebuild the tables, then an empty frame, then the head.
"""

import gzip
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile

import msgspec

from bayestream.errors import BayestreamError
from bayestream.store.feed import FeedReader
from bayestream.store.head import FORMAT, Head, require_known_format
from bayestream.store.model_store import BOOKKEEPING, pack
from bayestream.tables.changes import Change

MAGIC = b"bayestream export, format "
LARGEST_FRAME = 64 << 20
RESERVED = {*BOOKKEEPING, "meta", "tables"}


def write_export(feed: FeedReader, path: Path) -> None:
    """The file appears whole or not at all, and only its owner can read it: tokens come from real records."""
    if not path.parent.is_dir():
        raise BayestreamError(f"there is no folder {path.parent}")
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as draft:
        with gzip.open(draft, "wb", compresslevel=1) as file:
            file.write(b"%b%d\n" % (MAGIC, FORMAT))
            for change in feed.load():
                file.write(_frame(pack(change)))
            file.write(_frame(b"") + _frame(pack(feed.head)))
        draft.flush()
        os.fsync(draft.fileno())
        Path(draft.name).replace(path)
        # Leaves the context manager a file to delete.
        Path(draft.name).touch()


def _frame(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


class Export:
    """Opening it reads the whole file once, so that a damaged one is refused before anything is changed."""

    head: Head

    def __init__(self, path: Path) -> None:
        self.path = path
        for _ in self.changes():
            pass

    def changes(self) -> Iterator[Change]:
        try:
            with gzip.open(self.path) as file:
                first_line = file.readline(100)
                if not first_line.startswith(MAGIC):
                    raise gzip.BadGzipFile
                require_known_format(first_line.removeprefix(MAGIC).strip().decode(), str(self.path))
                while frame := _read_frame(file):
                    yield _checked(msgspec.msgpack.decode(frame, type=Change))
                self.head = msgspec.msgpack.decode(_read_frame(file), type=Head)
                # Reading to the end checks the checksum.
                if file.read(1):
                    raise ValueError
        except (gzip.BadGzipFile, EOFError, zlib.error, ValueError):
            raise BayestreamError(f"{self.path} is cut short, damaged or not a bayestream export.") from None


def _read_frame(file: gzip.GzipFile) -> bytes:
    size = file.read(4)
    if len(size) < 4 or int.from_bytes(size) > LARGEST_FRAME:
        raise EOFError
    return file.read(int.from_bytes(size))


def _checked(change: Change) -> Change:
    is_absolute = change.merge in ("set", "remove", "drop", "patch")
    if not is_absolute or change.table in RESERVED or len(change.cells) != len(change.values):
        raise ValueError
    return change
