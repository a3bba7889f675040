"""Commands that start servers on this machine."""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from bayestream_workers.cli.options import emit

Port = Annotated[int, typer.Option(min=1, max=65535)]


def _interrupt_once() -> None:
    """SIGTERM and a closed terminal act like Ctrl-C. A second signal must not cut the clean-up short."""
    signals = [signal.SIGINT, signal.SIGTERM]
    signals += [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN else []

    def interrupt(*_: object) -> None:
        for number in signals:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in signals:
        signal.signal(number, interrupt)


def up(
    folder: Annotated[
        Path | None, typer.Option("--dir", help="Where to keep the data. Default: your user data folder.")
    ] = None,
    kafka_port: Port = 9092,
    redis_port: Port = 6379,
) -> None:
    """Run Apache Kafka and Redis on this machine, with no Docker and no root, until Ctrl-C."""
    from platformdirs import user_data_path

    from bayestream_workers.local.servers import local_servers

    _interrupt_once()
    folder = folder or user_data_path("bayestream")
    with suppress(KeyboardInterrupt), local_servers(folder, kafka_port, redis_port) as local:
        emit(f"ready: Kafka at {local.addresses.kafka}, Redis at {local.addresses.redis}, data in {folder}")
        while True:
            local.check_alive()
            time.sleep(0.5)


def demo(
    seconds: Annotated[float | None, typer.Option(min=1, help="Default: until Ctrl-C, or 20 with no terminal.")] = None,
) -> None:
    """Watch three models learn from synthetic streams, on throwaway servers."""
    from bayestream_workers.cli.demo.show import run_demo

    _interrupt_once()
    with suppress(KeyboardInterrupt):
        run_demo(seconds)
