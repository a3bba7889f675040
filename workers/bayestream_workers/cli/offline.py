"""Commands that need no servers."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer

from bayestream.errors import BayestreamError, ConfigError
from bayestream_workers.cli import options
from bayestream_workers.cli.data import Skips
from bayestream_workers.cli.options import ModelArgument, emit, emit_json
from bayestream_workers.terminal import progress, say

if TYPE_CHECKING:
    from bayestream.engine import Outcome
    from bayestream.formats.encoder import ProducerRecord
    from bayestream.records.messages import Messages

ERRORS_KEPT = 10_000
STDOUT = 1


def init(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="A shipped model, or with --from the new model's name.")] = None,
    sample: Annotated[Path | None, typer.Option("--from", help="Draft a config for this file.")] = None,
    label: Annotated[str | None, typer.Option(help="With --from: the column to predict.")] = None,
    format_: options.FormatOption = None,
    encoding: options.EncodingOption = "utf-8",
    decimal: options.DecimalOption = None,
    columns: options.ColumnsOption = "",
) -> None:
    """Print a shipped config, or one drafted from a sample file."""
    from bayestream.files.configs import shipped_config, shipped_configs

    if sample is not None:
        from bayestream.offline.drafting import draft_config

        reading = replace(options.reading(context), label=None)
        with progress("Trying fields") as advance:
            draft = draft_config(sample, label, name, reading, Skips(), advance)
        emit(draft.text)
        for remark in draft.remarks:
            say(remark)
    elif name is not None:
        emit(shipped_config(name).rstrip())
    else:
        raise ConfigError(f"name a shipped model ({', '.join(shipped_configs())}), or give --from FILE --label COLUMN.")


class PredictionKeeper:
    """Writes the predictions, and keeps those that were wrong."""

    def __init__(self, file: BinaryIO | None, keeps_errors: bool) -> None:
        self.file = file
        self.errors: list[dict[str, Any]] | None = [] if keeps_errors else None

    def __call__(self, outcome: "Outcome", messages: "Messages") -> None:
        import msgspec

        if self.file:
            self.file.write(b"\n".join([*outcome.predictions, b""]))
        if self.errors is None:
            return
        for index, said in zip(outcome.predicted, map(msgspec.json.decode, outcome.predictions), strict=True):
            if (
                len(self.errors) < ERRORS_KEPT
                and said["prediction"] is not None
                and said["label"] not in (None, said["prediction"])
            ):
                start = " ".join((messages.values[index] or b"")[:100].decode(errors="replace").split())
                self.errors.append(said | {"start": start})


def _open_output(path: Path) -> BinaryIO:
    """Opening /dev/stdout anew would empty a file that it is redirected to, and then be written over."""
    is_stdout = path.exists() and os.path.samestat(path.stat(), os.fstat(STDOUT))
    return os.fdopen(os.dup(STDOUT), "wb") if is_stdout else path.open("wb")


def evaluate(
    context: typer.Context,
    model: ModelArgument,
    paths: options.PathsArgument,
    test: Annotated[list[Path] | None, typer.Option(help="Learn PATHS, then score this.")] = None,
    folds: Annotated[int | None, typer.Option(min=2, help="Cross-validate over stratified folds.")] = None,
    holdout: Annotated[float | None, typer.Option(help="Score this fraction, chosen at random.")] = None,
    seed: Annotated[int | None, typer.Option(help="For --holdout. With --folds it shuffles.")] = None,
    label_delay: Annotated[
        int, typer.Option(min=0, help="Learn each label only after this many more records were scored.")
    ] = 0,
    predictions: Annotated[Path | None, typer.Option(help="Write what the service would publish.")] = None,
    show_errors: Annotated[bool, typer.Option("--show-errors", help="List the misfiled records.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw to this PNG file.")] = None,
    false_alarms: Annotated[
        float | None, typer.Option(help="Find the thresholds that keep false alarms under this rate.")
    ] = None,
    field_worth: Annotated[
        bool, typer.Option("--field-worth", help="Measure again without each field in turn.")
    ] = False,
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
) -> None:
    """Measure a model on files, with no servers. By default each record is scored and then learned."""
    from bayestream.files.configs import load_config
    from bayestream.files.mixing import minds_order, mixed
    from bayestream.files.reader import FileReader
    from bayestream.files.sources import require_paths
    from bayestream.offline.evaluation import Evaluation, random_holdout, stratified_folds, without_field
    from bayestream_workers.cli.views import report_lines

    if sum(choice is not None for choice in (test, folds, holdout, label_delay or None)) > 1:
        raise ConfigError("choose one of --test, --folds, --holdout and --label-delay.")
    if holdout is not None and not 0 < holdout < 1:
        raise ConfigError("--holdout is a fraction between 0 and 1.")
    if false_alarms is not None and not 0 < false_alarms < 1:
        raise ConfigError("--false-alarms is a fraction between 0 and 1.")
    config, skips, inputs = load_config(model), Skips(), [*paths, *(test or ())]
    require_paths(inputs)
    for output in filter(None, (predictions, plot)):
        if output.exists() and any(path.exists() and output.samefile(path) for path in [*inputs, Path(model)]):
            raise ConfigError(f"{output} is also an input, and would be overwritten.")
    reader = FileReader(config, options.reading(context), skips)

    def measure(
        evaluation: Evaluation, messages: Iterable["ProducerRecord"], tested: Iterable["ProducerRecord"]
    ) -> None:
        if test:
            evaluation.hold_out(messages, tested)
        elif folds:
            everything = list(messages)
            evaluation.split(everything, stratified_folds(config, everything, folds, seed), range(folds))
        elif holdout:
            everything = list(messages)
            evaluation.split(everything, random_holdout(len(everything), holdout, seed), [1])
        else:
            evaluation.predict_then_learn(
                mixed(config, messages) if reader.is_by_class(paths) and minds_order(config) else messages,
                label_delay,
            )

    if field_worth and len(config.fields) < 2:
        raise ConfigError("--field-worth needs a classifier with two fields or more.")
    with ExitStack() as stack:
        observer = PredictionKeeper(
            stack.enter_context(_open_output(predictions)) if predictions else None, show_errors
        )
        advance = stack.enter_context(progress(f"Evaluating {config.name}"))
        evaluation = Evaluation(config, observer if predictions or show_errors else None, advance)
        messages: Iterable[ProducerRecord] = reader.read(paths)
        tested: Iterable[ProducerRecord] = reader.read(test or ())
        if plot:
            from bayestream_workers.cli.plots import Plotter

            plotter = Plotter(config)
            messages = plotter.sample(messages)
        if field_worth:
            messages, tested = list(messages), list(tested)
        measure(evaluation, messages, tested)
        report = evaluation.report()
        for name in config.fields if field_worth and report["scored"] else ():
            measure(lacking := Evaluation(without_field(config, name), None, advance), messages, tested)
            without = lacking.report()["log_loss"]
            report.setdefault("field_worth", {})[name] = None if without is None else without - report["log_loss"]

    report["rejected"] += skips.count
    if false_alarms is not None:
        report["thresholds"] = evaluation.thresholds(false_alarms)
    if show_errors:
        report["misfiled"] = observer.errors
    if as_json:
        emit_json(report)
    else:
        emit("\n".join(report_lines(report)))
    if not report["records"]:
        otherwise = "Each file was left out." if report["rejected"] else "The input is empty."
        raise BayestreamError(f"no record could be read. {next(iter(evaluation.reasons), otherwise)}")
    if as_json and evaluation.reasons:
        say(f"{report['rejected']:,} rejected, most often: {evaluation.reasons.most_common(1)[0][0]}")
    if not report["scored"] and (plot or not predictions):
        say(f"no record has a label: see the column {config.input.label}, --label and --label-from-folder or -header")
    elif plot:
        plotter.draw(evaluation, plot)
