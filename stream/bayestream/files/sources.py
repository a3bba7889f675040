"""Finds the files behind the paths that a user gave, and opens them."""

import io
import re
import sys
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple
from urllib.parse import unquote

from xopen import xopen

from bayestream.errors import BayestreamError, ConfigError

# The backport has the extraction filter, which Debian 12's Python lacks, with its later repairs.
if sys.version_info >= (3, 14):
    import tarfile
else:
    from backports.zstd import tarfile

STDIN = Path("-")
COMPRESSED = {".gz", ".bz2", ".xz", ".zst"}
ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAILDIR_BOXES = ("cur", "new")
CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini"}
# What mail programs keep beside the mail.
MAIL_CLUTTER = re.compile(
    r".*\.(msf|emlxpart|mozmsgs|cmeta|ev-summary|ibex\.index(\.data)?)|dovecot[.-].*|table_of_contents|Info\.plist"
    r"|(msgFilterRules|popstate|training|traits|feeds)\.dat|(filter|junk)log\.html"
)
APPLE_BOXES = (".mbox", ".imapmbox")
MBOX_ENDING = re.compile(r"(\.(mbox|mbx|txt))?(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
TRASHED_OR_DRAFT = re.compile(r"[:;!]2,[A-Z]*[DT]")
BUFFER_BYTES = 1 << 16


@dataclass(frozen=True)
class Options:
    label: str | None = None
    label_from_folder: bool = False
    learn_only: bool = False
    # A file extension, without its dot, to read every file as.
    format: str | None = None
    encoding: str = "utf-8"
    # "." or ",".
    decimal: str | None = None
    # For a table with no header.
    columns: Sequence[str] = ()
    label_from_header: str | None = None
    # These two are each NAME=VALUE.
    label_map: Sequence[str] = ()
    headers: Sequence[str] = ()


class InputFile(NamedTuple):
    path: Path
    # As the user knows it.
    name: str
    # Whether it was found in a folder, as opposed to named by the user.
    is_found: bool = False

    @property
    def extension(self) -> str:
        path = self.path.with_suffix("") if self.path.suffix.lower() in COMPRESSED else self.path
        return path.suffix.lower().removeprefix(".")

    @property
    def folder(self) -> str:
        folder = self.path.absolute().parent
        return (folder.parent.name.lstrip(".") if _is_maildir_box(folder) else folder.name).strip()

    @property
    def partition(self) -> dict[str, str | None]:
        """The columns that Hive keeps in the names of folders, as in year=2024."""
        pairs = (map(unquote, part.split("=")) for part in Path(self.name).parent.parts if part.count("=") == 1)
        return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}

    @property
    def is_in_maildir(self) -> bool:
        return _is_maildir_box(self.path.absolute().parent)

    @property
    def is_flagged_out(self) -> bool:
        """Whether a Maildir has it as trashed or as a draft."""
        return bool(TRASHED_OR_DRAFT.search(self.path.name)) and self.is_in_maildir

    def box(self, is_mbox: bool) -> str | None:
        """The name of the mailbox that it is or lies in. Apple Mail's are folders whose names end in .mbox."""
        apples = [own.stem for own in self.path.absolute().parents if own.suffix in APPLE_BOXES]
        if apples and (not is_mbox or self.path.name == "mbox"):
            return apples[0]
        return MBOX_ENDING.sub("", self.path.name) if is_mbox else self.folder if self.is_in_maildir else None

    def open(self) -> io.BufferedReader:
        raw: IO[bytes] = sys.stdin.buffer if self.path == STDIN else self.path.open("rb")
        if self.path == STDIN or self.path.suffix.lower() in COMPRESSED:
            raw = xopen(raw, "rb", threads=0)
        return io.BufferedReader(raw, BUFFER_BYTES)  # type: ignore[arg-type]


def require_paths(paths: Sequence[Path]) -> None:
    for path in paths:
        if path != STDIN and not path.exists():
            raise ConfigError(f"there is no file or folder {path}.")


def only_folder(paths: Sequence[Path]) -> Path | None:
    """The folder, if the paths are several files in one or one that holds several."""
    if len(paths) == 1:
        return paths[0] if paths[0].is_dir() and len(list(islice(paths[0].iterdir(), 2))) > 1 else None
    return paths[0].parent if len({path.parent for path in paths}) == 1 else None


def input_files(paths: Sequence[Path]) -> Iterator[InputFile]:
    for path in paths:
        if path == STDIN:
            yield InputFile(path, "standard input")
        elif path.is_dir():
            yield from (InputFile(found, str(found), True) for found in _files_in(path))
        elif path.name.lower().endswith(ARCHIVES):
            # Unpacked, since an archive's own order is seldom that of its file names.
            with TemporaryDirectory() as scratch:
                folder = Path(scratch, path.name.partition(".")[0] or "archive")
                _unpack(path, folder)
                yield from (
                    InputFile(found, str(path / found.relative_to(folder)), True) for found in _files_in(folder)
                )
        else:
            yield InputFile(path, str(path))


def _unpack(archive: Path, folder: Path) -> None:
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
        else:
            with tarfile.open(archive, "r|*") as tarred:
                tarred.extractall(folder, filter="data")
        folder.mkdir(exist_ok=True)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, RuntimeError) as error:
        raise BayestreamError(f"cannot unpack {archive}: {error}") from None


def _files_in(folder: Path) -> list[Path]:
    return sorted(_walk(folder), key=lambda path: (path.name, str(path)))


def _walk(folder: Path) -> Iterator[Path]:
    is_maildir = _is_maildir_box(folder / "cur")
    for path in folder.iterdir():
        is_hidden = path.name.startswith(".") or path.name in CLUTTER or bool(MAIL_CLUTTER.fullmatch(path.name))
        is_hidden = is_hidden or (path.name == "Attachments" and (folder / "Messages").is_dir())
        if not path.is_dir():
            # Beside its boxes a Maildir holds only the mail server's indexes.
            yield from () if is_hidden or is_maildir else [path]
        elif path.is_symlink() and path.resolve() in (folder.resolve(), *folder.resolve().parents):
            continue
        elif _is_maildir_box(path / "cur") or not (is_hidden or (is_maildir and path.name == "tmp")):
            yield from _walk(path)


def _is_maildir_box(folder: Path) -> bool:
    """Thunderbird's have no "new"."""
    return (
        folder.name in MAILDIR_BOXES
        and _has(folder.parent, "cur")
        and (_has(folder.parent, "new") or _has(folder.parent, "tmp"))
    )


def _has(folder: Path, name: str) -> bool:
    return (folder / name).is_dir()
