"""Commands that run the service or replace its model."""

import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from bayestream.errors import BayestreamError, ConfigError, StaleError
from bayestream_workers.cli.options import (
    KafkaOption,
    ModelArgument,
    ModelsArgument,
    RedisOption,
    YesOption,
    confirm,
    deployed,
    emit,
    model_name,
)
from bayestream_workers.terminal import say, start_logging

STREAM = Path("-")


class StartChoice(StrEnum):
    earliest = "earliest"
    latest = "latest"


def run(
    models: ModelsArgument,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes for each model.")] = 1,
    partitions: Annotated[
        int | None,
        typer.Option(min=1, help="Of topics that get created, if the config does not say. Default: --workers."),
    ] = None,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit once all input is published and checkpointed.")
    ] = False,
    log_json: Annotated[bool, typer.Option("--log-json", envvar="BAYESTREAM_LOG_JSON", help="Log JSON lines.")] = False,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Run the service: score, publish and learn each record. Creates missing topics."""
    from bayestream.config.servers import Servers
    from bayestream.files.configs import load_config
    from bayestream_workers.worker.job import jobs_for
    from bayestream_workers.worker.supervisor import StopSignal, supervise

    stop = StopSignal()
    start_logging(as_json=log_json)
    configs, servers = [load_config(model) for model in models], Servers.from_environment(kafka, redis)
    for config in configs:
        config.input.partitions = config.input.partitions or partitions
    if len({config.name for config in configs}) < len(configs):
        raise ConfigError("two of these models have the same name.")
    jobs = [
        job
        for config, model in zip(configs, models, strict=True)
        for job in jobs_for(config, servers, model, workers, until_idle, log_json)
    ]
    if not supervise(jobs, stop):
        raise typer.Exit(1)


def export(
    model: ModelArgument,
    file: Annotated[Path, typer.Argument(help="The file to write. - is standard output.", allow_dash=True)],
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Back the model up to a file. Workers may keep running."""
    if file == STREAM and sys.stdout.isatty():
        raise ConfigError("an export is not text. Redirect standard output, or name a file.")
    with deployed(model, kafka, redis) as deployment, _as_file(file) as path:
        deployment.export(path)
        if file == STREAM:
            with path.open("rb") as written:
                shutil.copyfileobj(written, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    say(f"exported {deployment.config.name} to {'standard output' if file == STREAM else file}")


@contextmanager
def _as_file(file: Path) -> Iterator[Path]:
    """An export may have to start again, and an import is checked whole first, so a stream goes through a file."""
    if file != STREAM:
        yield file
        return
    with TemporaryDirectory() as folder:
        yield Path(folder, "standard input")


def import_(
    model: ModelArgument,
    file: Annotated[
        Path,
        typer.Argument(
            help="A file that export wrote. - is standard input.", exists=True, dir_okay=False, allow_dash=True
        ),
    ],
    start: Annotated[
        StartChoice | None, typer.Option(help="Where to go on from. Default: the export's own offsets.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Replace the model with an export. Running workers follow."""
    with deployed(model, kafka, redis) as deployment, _as_file(file) as path:
        if file == STREAM:
            with path.open("wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        deployment.restore(path, start.value if start else None)
    say(f"imported {'standard input' if file == STREAM else file} as {deployment.config.name}")


def reset(
    model: ModelArgument,
    relearn: Annotated[bool, typer.Option("--relearn", help="Learn again from the oldest record in Kafka.")] = False,
    yes: YesOption = False,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Empty the model. Running workers follow."""
    with deployed(model, kafka, redis) as deployment:
        name = deployment.config.name
        confirm(f"Erase all that {name} has learned, in Redis at {deployment.broker.servers.redis_address}?", yes)
        deployment.reset(relearn)
    say(f"{name} is empty, and learns from {'the oldest record' if relearn else 'now'} on")


def promote(
    new: Annotated[str, typer.Argument(help="The model that takes over.")],
    old: Annotated[str, typer.Argument(help="The model whose output topics it takes.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Hand OLD's output topics to NEW, and NEW's to OLD. Workers may keep running, and readers change nothing."""
    from bayestream.service import promotion

    with deployed(new, kafka, redis) as winner, deployed(old, kafka, redis) as loser:
        is_news = promotion.promote(winner, loser)
        for own in (winner, loser):
            own.follow_promotions(own.broker.input_topics(own.config))
        emit(
            f"{winner.config.name} {'now' if is_news else 'already'} publishes to {winner.config.predictions_topic}, "
            f"and {loser.config.name} to {loser.config.predictions_topic}"
        )
        if not winner.store.read_hashes("workers")[0]:
            say(f"{winner.config.name} has no workers, so no predictions come until `bayestream run {new}`")


def forget(
    model: ModelArgument,
    tenant: Annotated[str, typer.Option(help="The tenant to erase.", show_default=False)],
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Erase one tenant from the model, for good. Workers may keep running."""
    from bayestream.config.names import name_of
    from bayestream.service import erasing
    from bayestream_workers.cli.views import erasure_lines
    from bayestream_workers.worker.rereader import Rereader

    if not (name := name_of(tenant)):
        raise ConfigError("--tenant needs a name.")
    with deployed(model, kafka, redis) as deployment:
        erasure, done = erasing.announce(deployment, name), Counter[str]()
        with closing(Rereader(deployment.config, deployment.broker.servers)) as rereader:
            while not erasing.is_done(deployment, erasure):
                with suppress(StaleError):
                    erasing.carry_out(deployment, erasure, rereader.records, lambda: None, done)
                time.sleep(0.1)
        emit("\n".join(erasure_lines(deployment.config, done)))


def health(
    models: ModelsArgument,
    seconds: Annotated[int, typer.Option(min=2, help="How long a worker may go without finishing a round.")] = 30,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Fail unless each model has workers on this host, and none of them is stuck."""
    import socket

    from bayestream.config.servers import Servers
    from bayestream.service.monitor import Monitor
    from bayestream_workers.worker.job import is_running

    with closing(Monitor(Servers.from_environment(kafka, redis))) as monitor:
        for name in map(model_name, models):
            places = ((worker.rpartition(":"), age) for worker, age in monitor.worker_ages(name).items())
            ages = {pid: age for (host, _, pid), age in places if host == socket.gethostname() and is_running(int(pid))}
            if not ages:
                raise BayestreamError(f"no worker of {name} is serving on this host. See the log of `bayestream run`.")
            if max(ages.values()) > seconds:
                raise BayestreamError(f"a worker of {name} has been stuck for {max(ages.values())} s. See its log.")
    emit("healthy")
