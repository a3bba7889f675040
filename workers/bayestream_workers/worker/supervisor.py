"""Runs each worker in a process of its own, and restarts one that dies."""

import faulthandler
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from bayestream.errors import BayestreamError
from bayestream_workers.terminal import start_logging
from bayestream_workers.worker import watchdog
from bayestream_workers.worker.job import Job

log = logging.getLogger(__name__)

# A worker's exit codes. Any other means that it died.
STOPPED, IDLE, FAILED = 0, 10, 11
STOP_SECONDS = 4.0
FIRST_PAUSE, LONGEST_PAUSE, HEALTHY_SECONDS = 0.1, 30.0, 10.0
DEATHS_BEFORE_GIVING_UP = 5
# glibc would hand each batch's arrays back to the system, and a worker would spend a tenth of its time on page faults.
KEPT_MEMORY = {"MALLOC_MMAP_THRESHOLD_": 16 << 20, "MALLOC_TRIM_THRESHOLD_": 48 << 20}


class StopSignal:
    """Handlers only set a flag: one that raised inside a Kafka call would lose its batch."""

    def __init__(self) -> None:
        self.is_set = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:
                signal.signal(number, self.set)

    def set(self, *_: object) -> None:
        self.is_set = True

    def __call__(self) -> bool:
        return self.is_set


class Slot:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.process: BaseProcess | None = None
        self.started = self.next_start = 0.0
        self.deaths = 0

    def start_if_due(self) -> None:
        if self.process is None and time.monotonic() >= self.next_start:
            self.process = multiprocessing.get_context("spawn").Process(target=_work, args=(self.job,))
            self.process.start()
            self.started = time.monotonic()

    def schedule_restart(self, code: int) -> None:
        self.deaths = 1 if time.monotonic() > self.started + HEALTHY_SECONDS else self.deaths + 1
        pause = min(FIRST_PAUSE * 2 ** min(self.deaths - 1, 20), LONGEST_PAUSE)
        end = f"was stuck for {watchdog.STUCK_SECONDS} s" if code == -signal.SIGALRM else f"ended with code {code}"
        log.warning("a worker of %s %s; restarting it in %.1f s", self.job.config.name, end, pause)
        self.process, self.next_start = None, time.monotonic() + pause


def supervise(jobs: Sequence[Job], should_stop: Callable[[], bool]) -> bool:
    """Returns whether all went well. A failure that a restart cannot mend stops that model's workers only."""
    for name, size in KEPT_MEMORY.items():
        os.environ.setdefault(name, str(size))
    slots, all_well = [Slot(job) for job in jobs], True
    try:
        while slots and not should_stop():
            for slot in slots:
                slot.start_if_due()
            wait([slot.process.sentinel for slot in slots if slot.process], timeout=0.1)
            for slot in list(slots):
                code = slot.process.exitcode if slot.process else None
                if code is None or slot not in slots or should_stop():
                    continue
                is_hopeless = slot.job.until_idle and code > 0 and slot.deaths >= DEATHS_BEFORE_GIVING_UP
                if code in (IDLE, FAILED) or is_hopeless:
                    all_well &= code == IDLE
                    _stop([other for other in slots if other.job.config is slot.job.config])
                    slots = [other for other in slots if other.job.config is not slot.job.config]
                else:
                    slot.schedule_restart(code)
    finally:
        _stop(slots)
    return all_well


def _stop(slots: Sequence[Slot]) -> None:
    """Killing a worker that is slow to stop is safe: the next one replays what it had not checkpointed."""
    processes, deadline = [slot.process for slot in slots if slot.process], time.monotonic() + STOP_SECONDS
    for process in processes:
        process.terminate()
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()


def _work(job: Job) -> None:
    stop = StopSignal()
    start_logging(f"{job.config.name}[{job.slot}]", job.json_logs)
    threading.Thread(target=_stop_with_parent, args=(stop,), daemon=True).start()
    # Only workers load numba.
    from bayestream_workers.worker.loop import Worker

    worker, code = Worker(job, stop), FAILED
    if not job.json_logs:
        # Prints where the worker was stuck, before the watchdog's alarm ends it.
        faulthandler.register(signal.SIGALRM, all_threads=False, chain=True)
    try:
        worker.run()
        code = IDLE if worker.is_idle else STOPPED
    except BayestreamError as error:
        log.error("%s", error)
    with suppress(OSError):
        sys.stderr.flush()
    # Tearing down a large model and its clients would only delay the exit.
    os._exit(code)


def _stop_with_parent(stop: StopSignal) -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    stop.set()
    time.sleep(STOP_SECONDS)
    os._exit(STOPPED)
