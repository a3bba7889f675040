"""Runs the demo, and shows what comes out of it."""

import json
import os
import random
import shlex
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from subprocess import DEVNULL, Popen
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Any

from bayestream.client import Client, committed_reader
from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError
from bayestream.service.monitor import Monitor
from bayestream_workers.cli.demo import streams
from bayestream_workers.cli.options import emit
from bayestream_workers.cli.views import bar, prediction_line, shorten
from bayestream_workers.local.servers import HOST, free_port, local_servers
from bayestream_workers.processes import die_with_parent
from bayestream_workers.terminal import progress

MODELS = ("spam", "crime", "urn")
TICK_SECONDS = 0.25
PER_TICK = {"spam": 5, "crime": 25, "urn": 1}
UNATTENDED_SECONDS = 20
START_SECONDS = 300


def run_demo(seconds: float | None) -> None:
    is_terminal = sys.stdout.isatty()
    emit("Starting throwaway Apache Kafka and Redis. All three streams are synthetic.")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="bayestream-demo-")))
        servers = stack.enter_context(local_servers(folder, free_port(), free_port())).addresses
        flags, port = ["--kafka", servers.kafka, "--redis", servers.redis], free_port()
        service = stack.enter_context(_child(folder / "run.log", "run", *MODELS, *flags))
        monitor = stack.enter_context(closing(Monitor(servers)))
        _await_workers(monitor, service, folder / "run.log")
        stack.enter_context(_child(folder / "dashboard.log", "dashboard", "--port", str(port), *flags))
        door = free_port()
        stack.enter_context(_child(folder / "serve.log", "serve", *MODELS, "--port", str(door), *flags))
        _await_door(door)
        emit(_advice(f"http://{HOST}:{port}", f"http://{HOST}:{door}", shlex.join(flags)))

        clients = {name: stack.enter_context(Client(name, servers=servers)) for name in MODELS}
        latest = stack.enter_context(_latest_predictions(servers))
        show = stack.enter_context(_screen(is_terminal))
        chance = random.Random(1)
        mails, reports, draws = (streams.mails(chance), streams.crime_reports(chance), streams.ball_draws(chance))
        end = time.monotonic() + (seconds or (float("inf") if is_terminal else UNATTENDED_SECONDS))
        next_show = time.monotonic() + 1
        while time.monotonic() < end:
            for mail, label in islice(mails, PER_TICK["spam"]):
                clients["spam"].send(mail, label)
            for name, records in (("crime", reports), ("urn", draws)):
                for record in islice(records, PER_TICK[name]):
                    clients[name].send(record)
            time.sleep(TICK_SECONDS)
            if is_terminal or time.monotonic() >= next_show:
                show(
                    [line for name in MODELS for line in _lines(monitor.state(name, with_lag=False), latest.get(name))]
                )
                next_show = time.monotonic() + 2


def _advice(dashboard: str, door: str, flags: str) -> str:
    command = shlex.quote(sys.argv[0]) if Path(sys.argv[0]).name == "bayestream" else "bayestream"
    return f"""
Dashboard: {dashboard}

To ask for a prediction:
  curl {door}/v1/crime/predict -d '{{"PdDistrict": "{streams.DISTRICTS[0]}", "Dates": "2024-05-04 23:30:00"}}'

To try your own mail, from folders named ham and spam, with no servers:
  {command} evaluate spam MAIL_FOLDER --label-from-folder
Or on these servers, which keep nothing once the demo ends:
  {command} send spam MAIL_FOLDER --label-from-folder {flags}
  {command} explain spam ONE_MAIL.eml {flags}
For servers that keep their data: {command} up
"""


@contextmanager
def _child(log: Path, *arguments: str) -> Iterator[Popen[bytes]]:
    """It gets none of the user's settings, which are for the user's own servers."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("BAYESTREAM_")}
    command = [sys.executable, "-m", "bayestream_workers", *arguments]
    with (
        log.open("wb") as output,
        Popen(
            command,
            stdin=DEVNULL,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env=environment,
            start_new_session=True,
            preexec_fn=die_with_parent,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def _await_workers(monitor: Monitor, service: Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    with progress("Starting the workers. The first start compiles their kernels", announce=True):
        while not all(monitor.worker_ages(name) for name in MODELS):
            if service.poll() is not None or time.monotonic() > deadline:
                raise BayestreamError(f"the workers did not start: {log.read_text()[-500:]}")
            time.sleep(0.2)


def _await_door(port: int) -> None:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.2)


@contextmanager
def _latest_predictions(servers: Servers) -> Iterator[dict[str, dict[str, Any]]]:
    latest: dict[str, dict[str, Any]] = {}
    is_over = Event()

    def follow() -> None:
        with closing(committed_reader(servers)) as consumer:
            consumer.subscribe([f"{name}.predictions" for name in MODELS])
            while not is_over.is_set():
                for place, messages in consumer.poll(200).items():
                    latest[place.topic.partition(".")[0]] = json.loads(messages[-1].value)

    thread = Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield latest
    finally:
        is_over.set()
        thread.join(5)


@contextmanager
def _screen(is_terminal: bool) -> Iterator[Callable[[list[str]], None]]:
    if not is_terminal:
        yield lambda lines: emit("\n".join([*lines, ""]))
        return

    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        yield lambda lines: live.update(
            Text("\n".join([*lines, "", "Ctrl-C stops."]), no_wrap=True, overflow="ellipsis"), refresh=True
        )


def _lines(state: dict[str, Any], prediction: dict[str, Any] | None) -> list[str]:
    accuracy = state["metrics"]["accuracy"] or 0.0
    lines = [f"{state['name']:6} {state['records']:7,} records  accuracy {accuracy:6.1%}  {bar(accuracy)}".rstrip()]
    return (
        [*lines, f"       {prediction_line(prediction | {'id': shorten(prediction['id'], 9)})}"]
        if prediction
        else lines
    )
