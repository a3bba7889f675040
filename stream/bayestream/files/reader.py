"""Chooses how to read each file, and packs what it holds as messages."""

import codecs
import hashlib
import io
import logging
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bayestream import limits
from bayestream.config import Config
from bayestream.errors import BayestreamError, ConfigError, RecordError
from bayestream.files import corpora
from bayestream.files.dialect import Dialect
from bayestream.files.documents import Documents
from bayestream.files.labelling import PASS_OVER, Labeller, pairs_of
from bayestream.files.margins import without_margins
from bayestream.files.notes import PARQUET_START, is_no_table, lacks_the_columns
from bayestream.files.parquet import parquet_rows
from bayestream.files.portals import is_wrapped
from bayestream.files.rows import (
    LINES_BEFORE_HEADER,
    Header,
    NoHeaderError,
    Row,
    delimited_rows,
    excel_rows,
    json_documents,
    json_lines,
    loosely,
)
from bayestream.files.sources import STDIN, InputFile, Options, input_files, only_folder, require_paths
from bayestream.formats.encoder import Encoder, ProducerRecord, id_of_document

log = logging.getLogger(__name__)

DELIMITED, EXCEL, JSON_LINES = ("csv", "tsv", "tab"), ("xlsx", "xlsm", "xls", "ods"), ("jsonl", "ndjson")
TABLES = (*DELIMITED, *EXCEL, *JSON_LINES, "json", "geojson", "parquet")
FORMATS = (*TABLES, "eml", "mbox", "txt", "lines", "conllu")
NO_TABLE = "this file, which is no table of the model's columns"
TEXT_COLUMNS = ("text", "body", "message", "mail", "email")
# The first rows are read together, so that one of them can show what another's date or number means.
FIRST_ROWS, LATER_ROWS, ROWS_BYTES = 20_000, 2000, 16 << 20
WHOLE_OBJECT_LINE = re.compile(r"\{.*\}[ \t]*(\r|\n|\Z)")


class FileReader:
    """`on_skip` is told of each record that is left out, with the reason."""

    def __init__(self, config: Config, options: Options, on_skip: Callable[[str], None]) -> None:
        ways = (options.label is not None) + options.label_from_folder + bool(options.label_from_header)
        if ways > 1:
            raise ConfigError("give only one of --label, --label-from-folder and --label-from-header.")
        if options.label_map and not (options.label_from_folder or options.label_from_header):
            raise ConfigError("--label-map needs --label-from-folder or --label-from-header.")
        self.headers = pairs_of("--header", options.headers)
        if {"id", "label", config.input.label} & self.headers.keys():
            raise ConfigError("--header is for a tenant, a sequence or a time. For a label, give --label.")
        if options.format not in (None, *FORMATS) or options.decimal not in (None, ".", ","):
            raise ConfigError(f"--format is one of {', '.join(FORMATS)}, and --decimal is . or ,")
        try:
            self.encoding = "utf-8-sig" if codecs.lookup(options.encoding).name == "utf-8" else options.encoding
        except LookupError as error:
            raise ConfigError(f"--encoding: {error}") from None
        self.config, self.options, self.on_skip = config, options, on_skip
        self.encoder = Encoder(config, options.learn_only)
        self.takes_documents = not self.encoder.format.is_structured
        self.aliases = corpora.ALIASES.get(config.kind, {})
        wanted = [*TEXT_COLUMNS, config.input.label] if self.takes_documents else [*config.columns, *self.aliases]
        self.header = Header(wanted, options.columns, self._is_label_and_text)
        self.labeller = Labeller(config, options.label_map)
        self.documents = Documents(options, self.labeller, self.encoder.format.is_mail, self.encoding, self._skip)
        self._only_folder: Path | None = None
        # The file being read.
        self.source_name = ""

    def read(self, paths: Sequence[Path]) -> Iterator[ProducerRecord]:
        return chain.from_iterable(messages for messages, _ in self.files(paths))

    def files(self, paths: Sequence[Path]) -> Iterator[tuple[Iterator[ProducerRecord], Callable[[], bytes | None]]]:
        """Each file's records, and a way to get its digest. Finish with one before asking for the next."""
        require_paths(paths)
        self._only_folder = only_folder(paths)
        for source in input_files(paths):
            yield filter(self._fits, self._guarded(source, self._messages)), partial(self._digest, source)

    def is_by_class(self, paths: Sequence[Path]) -> bool:
        """Whether the labels come from where the records are kept, so that each class is likely to come by itself."""
        folders = (path for path in paths if path.is_dir() and not self.takes_documents)
        partitions = (loosely(own.name.partition("=")[0]) for path in folders for own in path.rglob("*=*"))
        is_asked = self.options.label_from_folder or self.options.label_from_header
        return bool(is_asked) or loosely(self.config.input.label) in partitions

    def _fits(self, message: ProducerRecord) -> bool:
        if len(message.value) > limits.RECORD_BYTES:
            self._skip(f"a record is too large: the limit is {limits.RECORD_BYTES} bytes")
        return len(message.value) <= limits.RECORD_BYTES

    def _digest(self, source: InputFile) -> bytes | None:
        """Of its bytes, and the options that make other records of them. A pipe cannot be read twice, and has none."""
        if source.path == STDIN or not source.path.is_file():
            return None
        with source.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        added = sorted((source.partition | self.headers).items())
        digest.update(repr((self._label(source), [*self.options.columns], *added)).encode())
        return digest.digest()

    def _label(self, source: InputFile) -> str | None:
        """For a table. One that is no label of the model's is left for the model to reject."""
        with suppress(RecordError):
            return (
                self.labeller.of_place(source.folder, None, False)
                if self.options.label_from_folder
                else self.options.label
            )
        return source.folder

    def tables(self, path: Path) -> Iterator[Iterator[Row]]:
        """Each table's rows as they are written. Finish with one before asking for the next."""
        require_paths([path])
        return (self._guarded(source, self._table) for source in input_files([path]))

    def _guarded(
        self, source: InputFile, read: Callable[[InputFile, io.BufferedReader], Iterator[Any]]
    ) -> Iterator[Any]:
        self.source_name = source.name
        try:
            with source.open() as file:
                yield from read(source, file)
        except UnicodeError:
            advice = "Give its encoding, as in --encoding cp1252, utf-16 or gb18030"
            raise BayestreamError(f"{source.name} is not {self.options.encoding} text. {advice}.") from None
        except (BayestreamError, OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise BayestreamError(f"{source.name}: {error}") from None

    def _skip(self, reason: str) -> None:
        self.on_skip(f"{self.source_name}: {reason}")

    def _messages(self, source: InputFile, file: io.BufferedReader) -> Iterator[ProducerRecord]:
        if self.takes_documents and (self.options.format or source.extension) not in (*TABLES, "lines"):
            is_by_box = source.path.parent == self._only_folder
            for document, label in self.documents.read(source, file, is_by_box):
                yield self.encoder.document(document, {"id": id_of_document(document), "label": label, **self.headers})
            return
        if self.options.label_from_header:
            raise BayestreamError("--label-from-header is for mail, and this is a table.")
        label = self._label(source)
        if label == PASS_OVER and self.options.label_from_folder:
            return
        dialect = Dialect(self.config, self.options.decimal, self.aliases)
        for number, rows in enumerate(_in_groups(self._table(source, file))):
            dialect.even_out(objects := [row for row in rows if isinstance(row, dict)])
            if not number and not self.takes_documents and (lacking := dialect.lacking(objects)):
                log.warning("%s has no column for the field(s) %s", source.name, ", ".join(lacking))
            for row in rows:
                if isinstance(row, dict):
                    row |= self.headers
                    if label is not None:
                        row[self.config.input.label] = label
                    yield self._row_as_document(row) if self.takes_documents else self.encoder.record(row)
                elif self.takes_documents:
                    self._skip("a line is not a JSON object")
                else:
                    yield self.encoder.as_it_is(row)

    def _table(self, source: InputFile, file: io.BufferedReader) -> Iterator[Row]:
        """A file that lies beside the tables in a folder or an archive, such as their notes, has no rows."""
        may_be_notes = source.is_found and self.config.kind == "classifier" and not self.takes_documents
        is_unknown = not self.options.format and source.extension not in TABLES
        if may_be_notes and is_unknown and is_no_table(source.extension, file.peek(), self.encoding, self.header):
            # Spark leaves files such as _SUCCESS.
            if not source.path.name.startswith("_"):
                self._pass_over(NO_TABLE)
            return
        added, rows = source.partition, self._rows(source, file)
        if added:
            rows = (added | row if isinstance(row, dict) else row for row in rows)
        try:
            top = list(islice(rows, LINES_BEFORE_HEADER))
        except NoHeaderError:
            if not may_be_notes:
                raise
            top = [{}]
        if may_be_notes and top and lacks_the_columns(top, self.header.wanted):
            self._pass_over(NO_TABLE)
        else:
            yield from chain(top, rows)

    def _pass_over(self, what: str) -> None:
        log.warning("%s: passed over %s", self.source_name, what)

    def _rows(self, source: InputFile, file: io.BufferedReader) -> Iterator[Row]:
        format_ = self.options.format or source.extension
        if format_ in EXCEL:
            return without_margins(excel_rows(file, self.header, self._skip), self._pass_over)
        if format_ == "parquet" or file.peek(4).startswith(PARQUET_START):
            return parquet_rows(file)
        start = file.peek(1 << 16).decode(self.encoding, "ignore").lstrip("\ufeff \t\r\n")
        if "\0" in start[:1000]:
            raise UnicodeError
        text = io.TextIOWrapper(file, self.encoding, newline="")
        is_json = format_ in ("json", "geojson", *JSON_LINES) or (
            format_ not in (*DELIMITED, "lines") and re.match(r"\[?\s*\{", start)
        )
        if is_json:
            is_by_line = not start.startswith("[") and (format_ in JSON_LINES or WHOLE_OBJECT_LINE.match(start))
            is_by_line = is_by_line and not re.match(r"\{\s*[\r\n]", start) and not is_wrapped(start)
            return json_lines(text) if is_by_line or not start else json_documents(text, start, self.header.wanted)
        if format_ == "lines" or (format_ not in DELIMITED and self.config.kind in corpora.KINDS):
            return corpora.rows(self.config, format_, text)
        return without_margins(delimited_rows(text, self.header, self._skip), self._pass_over)

    def _is_label_and_text(self, cells: Sequence[Any]) -> bool:
        labels = map(loosely, self.config.input.labels or ())
        return self.takes_documents and len(cells) == 2 and loosely(cells[0]) in labels

    def _row_as_document(self, row: dict[str, Any]) -> ProducerRecord:
        settings = self.config.input
        details = {name: row.pop(name, None) for name in (settings.tenant, settings.sequence, settings.time) if name}
        details |= {name: row.pop(name, value) for name, value in self.headers.items()}
        details |= {"id": row.pop(self.encoder.id_columns[0], None), "label": row.pop(settings.label, None)}
        named = [key for wanted in TEXT_COLUMNS for key in row if loosely(key) == wanted] or [*row]
        if not named or (len(named) > 1 and loosely(named[0]) not in TEXT_COLUMNS):
            raise BayestreamError(f"which column is the text? Name it one of {', '.join(TEXT_COLUMNS)}.")
        return self.encoder.document(str(row[named[0]] or "").encode(), details)


def _in_groups(rows: Iterator[Row]) -> Iterator[list[Row]]:
    """Fewer rows at a time if they are large, judging by a sample."""
    most = FIRST_ROWS
    while group := list(islice(rows, 20)):
        row_bytes = len(repr(group)) // len(group)
        yield group + list(islice(rows, min(most, ROWS_BYTES // row_bytes)))
        most = LATER_ROWS
