"""What every process prints: logs and progress on stderr, and users' text made harmless."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def printable(text: str) -> str:
    """Spells out control characters, so that a record cannot steer the terminal or forge a log line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class OneLineFormatter(logging.Formatter):
    def __init__(self, source: str, as_json: bool) -> None:
        super().__init__()
        self.source = source
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment, level = self.formatTime(record, "%Y-%m-%dT%H:%M:%S%z"), record.levelname.lower()
        if self.as_json:
            return json.dumps({"time": moment, "level": level, "source": self.source, "message": record.getMessage()})
        return printable(f"{moment} {level} {self.source}: {record.getMessage()}")


def start_logging(source: str = "bayestream", as_json: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(OneLineFormatter(source, as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for ours in ("bayestream", "bayestream_workers"):
        logging.getLogger(ours).setLevel(logging.INFO)
    # The clients' failures reach the user as our own errors, once and with a remedy.
    for client in ("kafka", "librdkafka"):
        logging.getLogger(client).addHandler(logging.NullHandler())
        logging.getLogger(client).propagate = False


@contextmanager
def progress(description: str, announce: bool = False) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal. Elsewhere one line if `announce`, else nothing. Yields a way to count records."""
    if not sys.stderr.isatty():
        if announce:
            say(description)
        yield lambda _: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = [TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()]
    if not announce:
        columns.append(TextColumn("{task.completed:,.0f} records"))
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(printable(description), total=None)
        yield lambda records: bar.advance(task, records)
