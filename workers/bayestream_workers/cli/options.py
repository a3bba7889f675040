"""Arguments and options that several commands share."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayestream.errors import ConfigError

if TYPE_CHECKING:
    from bayestream.files.sources import Options
    from bayestream.service.deployment import Deployment


def _complete_model(incomplete: str) -> list[str]:
    from bayestream.files.configs import shipped_configs

    return [name for name in [*shipped_configs(), *map(str, Path().glob("*.toml"))] if name.startswith(incomplete)]


MODEL_HELP = "A TOML file, or the name of a shipped model."
ModelArgument = Annotated[str, typer.Argument(help=MODEL_HELP, autocompletion=_complete_model)]
ModelsArgument = Annotated[list[str], typer.Argument(help=MODEL_HELP, autocompletion=_complete_model)]
PathsArgument = Annotated[list[Path], typer.Argument(help="Files, folders or archives. - is standard input.")]
KafkaOption = Annotated[str | None, typer.Option(help="HOST:PORT. Default: $BAYESTREAM_KAFKA, else localhost:9092.")]
RedisOption = Annotated[
    str | None, typer.Option(help="Its URL. Default: $BAYESTREAM_REDIS, else redis://localhost:6379.")
]
READING_NAMES = {"format_": "format", "header": "headers"}
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
LabelOption = Annotated[str | None, typer.Option(help="Give every record this label.")]
LabelFromFolderOption = Annotated[
    bool, typer.Option("--label-from-folder", help="Label each file by its folder, or a mailbox by its name.")
]
LabelFromHeaderOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Label each mail by this header of its own, such as X-Gmail-Labels.")
]
LabelMapOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=LABEL",
        help="The label for a folder, box or header value. * is any other, and no LABEL passes it over.",
    ),
]
HeaderOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Give every record this tenant, sequence or time.")
]
FormatOption = Annotated[
    str | None, typer.Option("--format", help="csv, jsonl, mbox, lines and so on. Default: by file name.")
]
EncodingOption = Annotated[str, typer.Option(help="Of text files.")]
DecimalOption = Annotated[str | None, typer.Option(help="The decimal mark, . or , if the file does not show it.")]
ColumnsOption = Annotated[
    str, typer.Option(help="Names, with commas between, for a table with no header.", show_default=False)
]


@contextmanager
def deployed(model: str, kafka: str | None, redis: str | None) -> Iterator["Deployment"]:
    from bayestream.config.servers import Servers
    from bayestream.files.configs import load_config
    from bayestream.service.deployment import Deployment

    with closing(Deployment(load_config(model), Servers.from_environment(kafka, redis), model)) as deployment:
        yield deployment


def model_name(model: str) -> str:
    """For commands that need only Redis, where a model's own name will also do."""
    from bayestream.files.configs import load_config

    return load_config(model).name if Path(model).is_file() or "/" in model or model.endswith(".toml") else model


def reading(context: typer.Context) -> "Options":
    """From whichever of the options for reading files the command has."""
    from bayestream.files.sources import Options

    given = {READING_NAMES.get(name, name): value for name, value in context.params.items() if value is not None}
    given["columns"] = [name.strip() for name in given["columns"].split(",")] if given.get("columns") else []
    return Options(**{own.name: given[own.name] for own in fields(Options) if own.name in given})


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    try:
        is_confirmed = typer.confirm(question, err=True)
    except typer.Abort:
        raise ConfigError("no answer, so nothing was changed. Add --yes to go ahead unasked.") from None
    if not is_confirmed:
        raise typer.Exit(1)


def emit(text: str) -> None:
    """Prints a result. A reader that has gone away, as `head` does, is no failure."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit from None


def emit_json(value: Any) -> None:
    """Escaped to ASCII if it holds anything that a terminal might act on."""
    text = json.dumps(value, ensure_ascii=False)
    emit(text if text.isprintable() else json.dumps(value))
