"""Rows of CSV, Excel, Parquet and JSON files, as dicts."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from itertools import chain, islice
from typing import IO, Any

import msgspec

from bayestream import limits
from bayestream.config.names import text_of
from bayestream.errors import BayestreamError, RecordError, describe
from bayestream.files.portals import is_wrapped, wrapped_rows
from bayestream.formats.json.lenient import decode_object

# A row, or the text of one that is not a JSON object.
Row = dict[str, Any] | bytes
Skip = Callable[[str], None]
DELIMITERS = ",;\t|"
LINES_BEFORE_HEADER = 50
# As Excel quotes a tab-separated value. Other writers never quote, and their quotation marks are text.
QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def loosely(name: Any) -> str:
    """A column's name, less what people change without meaning to."""
    return re.sub(r"[\s_\ufeff-]+", "", str(name)).casefold()


class NoHeaderError(BayestreamError):
    """No row of a file names any of the columns."""


class Header:
    """Finds the row that names the columns, below any title."""

    def __init__(
        self, wanted: Sequence[str], given: Sequence[str], is_headless: Callable[[Sequence[Any]], bool]
    ) -> None:
        self.wanted, self.given, self.is_headless = wanted, given, is_headless
        self._loose = set(map(loosely, wanted))

    def score(self, cells: Sequence[Any]) -> tuple[int, int]:
        if self.given:
            return int(len(cells) == len(self.given)), 0
        matches = len(self._loose.intersection(map(loosely, cells))) or int(self.is_headless(cells))
        return matches, sum(cell != "" for cell in cells) > 1

    def read(self, rows: Iterable[Sequence[Any]], skip: Skip) -> Iterator[dict[str, Any]]:
        rows = iter(rows)
        top = list(islice(rows, LINES_BEFORE_HEADER))
        if not any(map(any, top)):
            return
        first = max(range(len(top)), key=lambda number: self.score(top[number]))
        if self.given or self.is_headless(top[first]):
            names, first = list(self.given or ("label", "text")), 0
        elif self.score(top[first])[0]:
            names, first = [str(cell).strip() for cell in top[first]], first + 1
        else:
            raise NoHeaderError(
                f"no row names any of the columns {', '.join(self.wanted[:12])}. The file starts with "
                f"{', '.join(map(describe, top[first][:12]))}. If there is no header, give --columns."
            )
        header, loose = top[first - 1] if first else None, list(map(loosely, names))
        for name in self.wanted:
            if loose.count(loosely(name)) > 1 and names.count(name) != 1:
                raise BayestreamError(f"the column {name} is there twice")
        width = max(number for number, name in enumerate(names, 1) if name)
        for number, cells in enumerate(chain(top[first:], rows), first + 1):
            if (not cells or not cells[0] or str(cells[0]).isspace()) and not "".join(map(str, cells)).strip():
                continue
            if len(cells) != width and (len(cells) < width or any(cells[width:])):
                skip(f"row {number} has {len(cells)} values for {width} columns")
            elif cells != header:
                yield dict(zip(names[:width], cells, strict=False))


def delimited_rows(text: IO[str], header: Header, skip: Skip) -> Iterator[dict[str, Any]]:
    top = list(islice(lines := _bounded_lines(text), LINES_BEFORE_HEADER))
    csv.field_size_limit(limits.RECORD_BYTES)

    def fit(delimiter: str) -> tuple[int, int]:
        return max((header.score(next(csv.reader([line], delimiter=delimiter), [])) for line in top), default=(0, 0))

    delimiter, lines = max(DELIMITERS, key=fit), chain(top, lines)
    is_unquoted = delimiter == "\t" and not _parses(top, delimiter)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True)
    try:
        yield from header.read(map(_split_at_tabs, lines) if is_unquoted else reader, skip)
    except csv.Error as error:
        raise BayestreamError(f"line {reader.line_num}: a quotation mark is out of place ({error})") from None


def _parses(lines: list[str], delimiter: str) -> bool:
    """Whether these lines hold a quoted value that spans a line or a delimiter, and no stray quotation mark."""
    try:
        cells = chain.from_iterable(
            islice(csv.reader(lines, delimiter=delimiter, strict=True), LINES_BEFORE_HEADER // 2)
        )
        return any("\n" in cell or delimiter in cell for cell in list(cells))
    except csv.Error:
        return False


def _split_at_tabs(line: str) -> list[str]:
    cells = line.rstrip("\r\n").split("\t")
    if '"' not in line:
        return cells
    return [quoted[1].replace('""', '"') if (quoted := QUOTED.fullmatch(cell)) else cell for cell in cells]


def _bounded_lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(limits.RECORD_BYTES):
        if len(line) == limits.RECORD_BYTES:
            raise BayestreamError(f"a line is longer than the limit of {limits.RECORD_BYTES} characters")
        yield line


def excel_rows(file: IO[bytes], header: Header, skip: Skip) -> Iterator[dict[str, Any]]:
    """Of the first sheet that has the columns."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        sheets = [sheet for sheet in map(book.get_sheet_by_name, book.sheet_names) if sheet.height]
    except CalamineError as error:
        raise BayestreamError(f"not a readable workbook: {error}") from None
    fits = [max(map(header.score, islice(sheet.iter_rows(), LINES_BEFORE_HEADER))) for sheet in sheets]
    if fits.count(max(fits, default=(0, 0))) > 1 and max(fits)[0]:
        raise BayestreamError("several sheets have the columns. Save the one that you mean by itself.")
    for sheet in (sheet for sheet, fit in zip(sheets, fits, strict=True) if fit == max(fits)):
        yield from header.read((list(map(_excel_cell, row)) for row in sheet.iter_rows()), skip)


def _excel_cell(cell: Any) -> str:
    if type(cell) is date:
        cell = datetime(cell.year, cell.month, cell.day)
    return str(cell) if isinstance(cell, datetime) or not isinstance(cell, float | bool) else text_of(cell)


def json_lines(text: IO[str]) -> Iterator[Row]:
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    for line in _bounded_lines(text):
        try:
            yield decode(line)
        except (ValueError, RecursionError):
            if stripped := line.strip("\ufeff\x1a \t\r\n"):
                yield _leniently(stripped.encode())


def _leniently(line: bytes) -> Row:
    """A line that is no object goes as it is, and the service says what is wrong with it."""
    try:
        return decode_object(line)
    except RecordError:
        return line


def json_documents(text: IO[str], start: str, wanted: Sequence[str]) -> Iterator[Row]:
    """One array of records, objects one after another, or one object that wraps them, however they are laid out."""
    import ijson

    try:
        if is_wrapped(start):
            yield from wrapped_rows(ijson.parse(_Utf8(text)), start, wanted)
            return
        for item in ijson.items(_Utf8(text), "item" if start.startswith("[") else "", multiple_values=True):
            yield item if isinstance(item, dict) else msgspec.json.encode(item)
    except ijson.JSONError as error:
        raise BayestreamError(f"not valid JSON: {str(error).splitlines()[0]}") from None
    except (AttributeError, LookupError, TypeError):
        raise BayestreamError("it starts like GeoJSON, ArcGIS or Socrata JSON, but its rows are not theirs") from None


class _Utf8:
    def __init__(self, text: IO[str]) -> None:
        self.text = text

    def read(self, size: int) -> bytes:
        return self.text.read(size // 4).encode()
