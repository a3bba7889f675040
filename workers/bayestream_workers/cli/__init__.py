"""The `bayestream` command. Each command imports what it needs when it runs, so that --help is quick."""

import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from bayestream.errors import BayestreamError
from bayestream_workers.cli import comparing, data, inspect, local, offline, service, serving
from bayestream_workers.terminal import say, start_logging

app = typer.Typer(
    help="Streaming naive Bayes on Kafka and Redis, exactly once. Start with: bayestream demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
EXAMPLES: dict[Callable[..., None], str] = {
    local.demo: "bayestream demo --seconds 60",
    local.up: "bayestream up --dir ./data",
    offline.init: "bayestream init --from reports.csv --label Category > reports.toml",
    service.run: "bayestream run spam crime --workers 2",
    serving.serve: "bayestream serve spam crime --spamd-port 7830",
    data.send: "bayestream send spam ./mail --label-from-folder --learn-only",
    data.label: "bayestream label crime r1 THEFT",
    inspect.tail: "bayestream tail urn --from-start --count 12",
    inspect.state: "bayestream state crime --watch",
    inspect.explain: "bayestream explain spam suspicious.eml",
    offline.evaluate: "bayestream evaluate iris iris.csv --folds 10",
    comparing.compare: "bayestream compare crime crime2.toml --on reports.csv",
    service.promote: "bayestream promote crime2.toml crime",
    service.export: "bayestream export spam spam.bayes",
    service.import_: "bayestream import spam spam.bayes --start latest",
    service.reset: "bayestream reset crime --relearn",
    service.forget: "bayestream forget spam.toml --tenant pat",
    inspect.dashboard: "bayestream dashboard --port 8400",
    service.health: "bayestream health spam crime",
}
for command, example in EXAMPLES.items():
    settings = {"ignore_unknown_options": command is comparing.compare}
    app.command(command.__name__.rstrip("_"), epilog=f"Example: {example}", context_settings=settings)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"bayestream {version('bayestream')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    start_logging()


def main() -> None:
    # numpy's thread pool serves nothing here, and takes time to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="bayestream")
    except BayestreamError as error:
        say(f"error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        say(f"error: {error.strerror}: {error.filename}" if error.filename else f"error: {error}")
        sys.exit(1)
