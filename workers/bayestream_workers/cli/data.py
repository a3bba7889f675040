"""Commands that write to a model's input topics."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bayestream.errors import BayestreamError, ConfigError
from bayestream_workers.cli import options
from bayestream_workers.cli.options import KafkaOption, ModelArgument, RedisOption, confirm, emit
from bayestream_workers.terminal import printable, progress, say

if TYPE_CHECKING:
    from bayestream.config import Config
    from bayestream.formats.encoder import ProducerRecord

SKIPS_SHOWN = 20


class Skips:
    """Reports the records that a file reader leaves out."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, reason: str) -> None:
        self.count += 1
        if self.count <= SKIPS_SHOWN:
            say(f"left out: {reason}")


class SendCounter:
    """Counts messages on their way out, and stops them when asked."""

    def __init__(self, advance: Callable[[int], None], should_stop: Callable[[], bool], prints_ids: bool) -> None:
        self.advance, self.should_stop, self.prints_ids = advance, should_stop, prints_ids
        self.count = self.without_id = 0

    def until_stopped(self, messages: Iterable["ProducerRecord"]) -> Iterator["ProducerRecord"]:
        for message in messages:
            if self.should_stop():
                raise KeyboardInterrupt
            yield message

    def __call__(self, messages: Iterable["ProducerRecord"]) -> Iterator["ProducerRecord"]:
        for message in self.until_stopped(messages):
            yield message
            if self.prints_ids and message.id:
                print(printable(message.id))
            self.count += 1
            self.without_id += not message.id
            if self.count % 100 == 0:
                self.advance(100)


def send(
    context: typer.Context,
    model: ModelArgument,
    paths: options.PathsArgument,
    label: options.LabelOption = None,
    label_from_folder: options.LabelFromFolderOption = False,
    label_from_header: options.LabelFromHeaderOption = None,
    label_map: options.LabelMapOption = None,
    header: options.HeaderOption = None,
    learn_only: Annotated[
        bool, typer.Option("--learn-only", help="Publish no predictions: for loading history.")
    ] = False,
    print_ids: Annotated[bool, typer.Option("--print-ids", help="Print the id of each record that has one.")] = False,
    yes: options.YesOption = False,
    format_: options.FormatOption = None,
    encoding: options.EncodingOption = "utf-8",
    decimal: options.DecimalOption = None,
    columns: options.ColumnsOption = "",
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Send files to the model's input topic."""
    from bayestream.client import Client
    from bayestream.files.mixing import minds_order, mixed
    from bayestream.files.reader import FileReader
    from bayestream.files.sources import require_paths
    from bayestream_workers.worker.supervisor import StopSignal

    client, skips = Client(model, kafka, redis), Skips()
    config, topic = client.config, client.config.events_topic
    reader = FileReader(config, options.reading(context), skips)
    require_paths(paths)
    _require_allowed(config, label)
    if topic != f"{config.name}.events":
        if Path("-") in paths and not yes:
            raise ConfigError(f"{topic} is not the model's own topic. Add --yes to write standard input to it.")
        confirm(f"{topic} is not the model's own topic, and others may read it. Write to it?", yes)

    is_piped = not all(path.is_file() or path.is_dir() for path in paths)
    # Standard input may wait for ever, so there Ctrl-C has to interrupt.
    should_stop = (lambda: False) if Path("-") in paths else StopSignal()
    try:
        with progress(f"Sending to {topic}") as advance, client:
            counter = SendCounter(advance, should_stop, print_ids)
            messages: Iterable[ProducerRecord] = chain.from_iterable(starmap(client.marked, reader.files(paths)))
            if (learn_only or reader.is_by_class(paths)) and label is None and not is_piped and minds_order(config):
                messages = mixed(config, counter.until_stopped(messages))
            client.send_all(counter(messages))
    except (BayestreamError, KeyboardInterrupt) as error:
        with suppress(BayestreamError):
            client.close()
        sent = f"Sent {client.sent:,} records to {topic}, and {client.failed:,} others failed"
        if not client.failed:
            sent = f"The first {client.sent:,} records were sent to {topic}" if client.sent else "Nothing was sent"
        cause = str(error).rstrip(".") or f"interrupted in {reader.source_name}"
        raise (ConfigError if isinstance(error, ConfigError) else BayestreamError)(f"{cause}. {sent}.") from None
    (say if print_ids else emit)(f"sent {client.sent:,} records to {topic}")
    if counter.without_id and config.has_ledger and is_piped:
        say(f"{counter.without_id:,} have no id (see input.id), so piping them again would count them again")
    if skips.count:
        raise BayestreamError(f"{skips.count:,} records were left out. All the others were sent.")


def label(
    model: ModelArgument,
    id_: Annotated[str, typer.Argument(metavar="ID", help="As in the record's prediction.")],
    label: Annotated[str | None, typer.Argument(help="The right label.")] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Take the record's label back.")] = False,
    tenant: Annotated[str | None, typer.Option(help="Whose record it is, if tenants may share the id.")] = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Label a record that was sent earlier, correct its label, or take it back."""
    from bayestream.client import Client

    if forget == bool(label and label.strip()):
        raise ConfigError("give a label or --forget.")
    with Client(model, kafka, redis) as client:
        _require_allowed(client.config, label)
        client.label(id_, label, tenant)
    emit(f"sent to {client.config.labels_topic}")


def _require_allowed(config: "Config", label: str | None) -> None:
    from bayestream.config.names import folded

    allowed = list(map(str, config.input.labels or ()))
    if label and allowed and folded(label.strip()) not in map(folded, allowed):
        raise ConfigError(f"{config.name} takes only the labels {', '.join(allowed)}.")
