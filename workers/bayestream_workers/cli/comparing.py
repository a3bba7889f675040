"""The command that judges models side by side."""

from pathlib import Path
from typing import Annotated

import typer

from bayestream.errors import ConfigError
from bayestream_workers.cli import options
from bayestream_workers.cli.data import Skips
from bayestream_workers.terminal import progress


def compare(
    context: typer.Context,
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL MODEL... [--on PATH...]", help="The others are measured against the first."),
    ],
    last: Annotated[
        int, typer.Option(min=1, help="Without --on: how many of the latest predictions to read.")
    ] = 200_000,
    as_json: options.JsonOption = False,
    label: options.LabelOption = None,
    label_from_folder: options.LabelFromFolderOption = False,
    label_from_header: options.LabelFromHeaderOption = None,
    label_map: options.LabelMapOption = None,
    header: options.HeaderOption = None,
    format_: options.FormatOption = None,
    encoding: options.EncodingOption = "utf-8",
    decimal: options.DecimalOption = None,
    columns: options.ColumnsOption = "",
    kafka: options.KafkaOption = None,
    redis: options.RedisOption = None,
) -> None:
    """Judge models on the same records: on the files after --on, or else by what they have published."""
    from bayestream.files.configs import load_config
    from bayestream.files.mixing import minds_order, mixed
    from bayestream.files.reader import FileReader
    from bayestream.offline import comparison
    from bayestream.service.history import latest_labels, latest_predictions
    from bayestream_workers.cli.views import comparison_lines

    models, paths = _split_at_on(models)
    verdicts = {model: comparison.Verdicts(load_config(model)) for model in models}
    if len(verdicts) < 2:
        raise ConfigError("name two or more different models.")
    if not paths and len({own.config.events_topic for own in verdicts.values()}) > 1:
        raise ConfigError("these models read different topics. Give files to compare them on, with --on.")
    reading = options.reading(context)
    minds = any(minds_order(own.config) for own in verdicts.values())
    with progress("Comparing") as advance:
        for model, own in verdicts.items():
            if paths:
                reader = FileReader(own.config, reading, Skips())
                messages, is_mixed = reader.read(paths), minds and reader.is_by_class(paths)
                own.read_files(mixed(own.config, messages) if is_mixed else messages, advance)
            else:
                with options.deployed(model, kafka, redis) as deployment:
                    own.read(latest_predictions(deployment, last), latest_labels(deployment, 2 * last))
    report = comparison.compare(verdicts)
    if as_json:
        options.emit_json(report)
    else:
        options.emit("\n".join(comparison_lines(report)))


def _split_at_on(arguments: list[str]) -> tuple[list[str], list[Path]]:
    """typer has no option that takes any number of values."""
    at = arguments.index("--on") if "--on" in arguments else len(arguments)
    models, paths = arguments[:at], [own for own in arguments[at:] if own != "--on"]
    if unknown := [own for own in (*models, *paths) if own.startswith("--")]:
        raise ConfigError(f"there is no option {unknown[0]}.")
    if at < len(arguments) and not (paths and all(Path(own).is_file() or Path(own).is_dir() for own in paths)):
        raise ConfigError("--on needs files or folders that exist, since each model reads them in turn.")
    return models, list(map(Path, paths))
