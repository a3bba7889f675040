"""Tells the notes, licences and lists of codes that lie beside a table from the table itself."""

import re
from collections.abc import Sequence

from bayestream.files.rows import Header, Row, loosely
from bayestream.records.columns import WHOLE_RECORD

EXTENSIONS = ("pdf", "doc", "docx", "rtf", "odt", "md", "htm", "html", "xml", "png", "jpg", "shp", "shx", "dbf", "prj")
PARQUET_START = b"PAR1\x15"
CELL_END = re.compile(r"""[,;\t|\r\n"':]""")


def is_no_table(extension: str, start: bytes, encoding: str, header: Header) -> bool:
    """For a file whose name is not a table's."""
    if extension in EXTENSIONS or not start or start.startswith(b"%PDF"):
        return True
    cells = CELL_END.split(start.decode(encoding, "ignore").replace("\0", ""))
    return not (header.given or start.startswith(PARQUET_START) or header.score(cells)[0])


def lacks_the_columns(rows: Sequence[Row], wanted: Sequence[str]) -> bool:
    """A list of the columns and their meanings has one of them in any row, so one of many is not enough."""
    names = {loosely(name) for row in rows if isinstance(row, dict) for name in row}
    found = sum(bool({loosely(own), loosely(own.partition(".")[0])} & names) for own in wanted)
    return WHOLE_RECORD not in wanted and found < 1 + (len(wanted) > 4)
