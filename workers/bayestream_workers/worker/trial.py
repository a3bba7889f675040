"""Tries work in a copy of this process, which may crash or hang with no harm done."""

import ctypes
import gc
import math
import mmap
import os
import random
import resource
import signal
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from typing import NamedTuple, NoReturn

import psutil

from bayestream.errors import RecordError, StaleError
from bayestream.kernels.cache import when_compiling
from bayestream_workers.processes import die_with_parent

# For one step. Time in which the copy is stopped, compiles or waits for a processor does not count.
HANG_SECONDS = 5
GROWTH_BYTES = 1 << 30
DEATHS_TO_CONFIRM, IDLE_TIMES = 5, 4
TICK_SECONDS = 0.05
# Ends a copy that nothing watches any more.
ORPHAN_SECONDS = 600
# Work that needs neither Kafka nor Redis, so that no outage can make it fail.
Work = Callable[[], Iterable[object]]


class Failure(NamedTuple):
    step: int
    cause: str
    # How long the step had run, if the copy died with no word of why. It may then have been killed from outside.
    died_after: float | None


class Report(ctypes.Structure):
    """Memory that the copy shares with the worker."""

    _fields_ = (
        ("step", ctypes.c_long),
        ("step_began", ctypes.c_double),
        ("first_memory", ctypes.c_int64),
        ("compiling", ctypes.c_long),
        ("cause", ctypes.c_char * 1000),
    )


def try_in_a_copy(steps: Sequence[Work], keep_alive: Callable[[], None]) -> Failure | None:
    """Runs the steps in turn, and returns the first that fails."""
    report, (ended, alive) = Report.from_buffer(mmap.mmap(-1, ctypes.sizeof(Report))), os.pipe()
    report.step_began = time.monotonic()
    # Python warns that other threads may hold locks. The steps take none of theirs.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if not pid:
        _run(steps, report, alive)
    os.close(alive)
    try:
        excess = _watch(psutil.Process(pid), ended, report, keep_alive)
    finally:
        os.close(ended)
        # A process that is already on its way out keeps its own exit status.
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if report.step == len(steps):
        return None
    if report.cause or excess:
        return Failure(
            report.step, report.cause.decode(errors="ignore") or f"internal error: the record {excess}", None
        )
    death = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    return Failure(
        report.step, f"internal error: the record crashed the worker ({death})", time.monotonic() - report.step_began
    )


def fails_again(step: Work, failure: Failure, keep_alive: Callable[[], None]) -> Failure | None:
    """None unless the step is surely to blame.

    A death must repeat several times, each after the copy has idled unharmed for far longer than the step takes.
    Signals from outside would find it idle.
    """
    if failure.died_after is None:
        again = try_in_a_copy([step], keep_alive)
        return again if again and again.died_after is None else None
    for _ in range(DEATHS_TO_CONFIRM):
        ticks = math.ceil(random.uniform(1, 2) * IDLE_TIMES * min(failure.died_after, HANG_SECONDS) / TICK_SECONDS) + 1
        again = try_in_a_copy([*[_idle] * ticks, step], keep_alive)
        if again is None or again.step < ticks:
            return None
    return again


def _idle() -> Iterable[object]:
    time.sleep(TICK_SECONDS)
    return ()


def _watch(copy: psutil.Process, ended: int, report: Report, keep_alive: Callable[[], None]) -> str | None:
    """Returns when the copy has ended, or says which bound it has passed."""
    step, spent, used = 0, 0.0, 0.0
    while not wait([ended], TICK_SECONDS):
        keep_alive()
        with suppress(psutil.Error):
            earlier, used = used, sum(copy.cpu_times()[:2])
            spent += max(used - earlier, TICK_SECONDS * (copy.status() == psutil.STATUS_SLEEPING))
            if report.step != step or report.compiling:
                step, spent = report.step, 0.0
            if spent > HANG_SECONDS:
                return f"hung the worker for over {HANG_SECONDS} s"
            if 0 < report.first_memory < copy.memory_info().rss - GROWTH_BYTES:
                return f"took over {GROWTH_BYTES >> 20} MB of memory"
    return None


def _run(steps: Sequence[Work], report: Report, alive: int) -> NoReturn:
    try:
        _cut_off(alive)
        when_compiling(lambda change: setattr(report, "compiling", report.compiling + change))
        report.first_memory = psutil.Process().memory_info().rss
        for step in steps:
            report.step_began = time.monotonic()
            # The worker would reload, and no record is to blame.
            with suppress(StaleError):
                deque(step(), maxlen=0)
            report.step += 1
    except BaseException as error:
        cause = str(error) if isinstance(error, RecordError) else f"internal error: {type(error).__name__}: {error}"
        report.cause = cause.encode(errors="replace").replace(b"\0", b"")[: Report.cause.size - 1]
    finally:
        os._exit(0)


def _cut_off(alive: int) -> None:
    """From the worker's connections and its log, where a crash could print part of a record."""
    gc.disable()
    die_with_parent(signal.SIGKILL)
    signal.alarm(ORPHAN_SECONDS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in {*map(int, os.listdir("/dev/fd"))} - {alive, nowhere}:  # noqa: PTH208
        os.dup2(nowhere, descriptor)
