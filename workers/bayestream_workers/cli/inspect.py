"""Commands that look at a running model."""

import sys
import time
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from bayestream.errors import BayestreamError
from bayestream_workers.cli import options
from bayestream_workers.cli.data import Skips
from bayestream_workers.cli.options import (
    JsonOption,
    KafkaOption,
    ModelArgument,
    RedisOption,
    emit,
    emit_json,
    model_name,
)

CLEAR_SCREEN = "\x1b[H\x1b[2J"


def tail(
    model: ModelArgument,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin with the oldest.")] = False,
    count: Annotated[int | None, typer.Option(min=0, help="Stop after this many.")] = None,
    rejected: Annotated[bool, typer.Option("--rejected", help="Show the rejected records.")] = False,
    as_json: JsonOption = False,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Follow the predictions, a line each."""
    from bayestream.client import Client
    from bayestream_workers.cli.views import prediction_line, reject_line

    with Client(model, kafka, redis) as client, suppress(KeyboardInterrupt):
        for message in islice((client.rejects if rejected else client.predictions)(from_start), count):
            if as_json:
                emit_json(message)
            else:
                emit((reject_line if rejected else prediction_line)(message))


def state(
    model: ModelArgument,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh every second.")] = False,
    as_json: JsonOption = False,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Show the model as it stands in Redis."""
    from bayestream.config.servers import Servers
    from bayestream.service.monitor import Monitor
    from bayestream_workers.cli.views import state_lines

    name = model_name(model)
    with closing(Monitor(Servers.from_environment(kafka, redis))) as monitor, suppress(KeyboardInterrupt):
        while True:
            found = monitor.state(name)
            if as_json:
                emit_json(found)
            else:
                emit(CLEAR_SCREEN * (watch and sys.stdout.isatty()) + "\n".join(state_lines(found)))
            if not watch:
                return
            time.sleep(1)


def explain(
    model: ModelArgument,
    path: Annotated[Path, typer.Argument(help="A mail, or a file of records. - is standard input.")],
    top: Annotated[int, typer.Option(min=0, help="Pieces of evidence to list one by one. 0 is all.")] = 20,
    as_json: JsonOption = False,
    format_: options.FormatOption = None,
    encoding: options.EncodingOption = "utf-8",
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Show the posterior after each piece of evidence, by the live model. Learns nothing."""
    from bayestream.config.servers import Servers
    from bayestream.files.reader import FileReader
    from bayestream.files.sources import Options, require_paths
    from bayestream.service.replica import ReadReplica
    from bayestream.store.connection import Connection
    from bayestream.store.model_store import ModelStore
    from bayestream_workers.cli.views import explanation_lines

    require_paths([path])
    with closing(Connection(Servers.from_environment(kafka, redis))) as connection:
        replica = ReadReplica(ModelStore(connection, model_name(model)))
    explained = None
    for message in FileReader(replica.engine.config, Options(format=format_, encoding=encoding), Skips()).read([path]):
        explained = replica.explain(message)
        if as_json:
            emit_json(explained)
        else:
            emit("\n".join([*explanation_lines(explained, top), ""]))
    if explained is None:
        raise BayestreamError(f"{path} holds no record.")


def dashboard(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8400,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs $BAYESTREAM_DASHBOARD_TOKEN.")
    ] = "127.0.0.1",
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Serve the live dashboard, its JSON and Prometheus's /metrics."""
    from bayestream.config.servers import Servers
    from bayestream_workers.terminal import say
    from bayestream_workers.web import server
    from bayestream_workers.web.dashboard.routes import dashboard_routes
    from bayestream_workers.web.guard import Rules

    rules = Rules(server.token_for(host, "BAYESTREAM_DASHBOARD_TOKEN"), has_forms=True)
    routes, listener = dashboard_routes(Servers.from_environment(kafka, redis)), server.listen(host, port, "--port")
    say(f"dashboard at http://{server.address_of(listener)}")
    server.serve(routes, listener, rules)
