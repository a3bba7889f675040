"""A worker's life: join the group, serve each assignment, and recover from every doubt the same way."""

import gc
import logging
import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from bayestream.engine import load_kernels
from bayestream.errors import StaleError, UnavailableError
from bayestream.service.clients import client_failures
from bayestream.service.deployment import Deployment
from bayestream.service.membership import Membership
from bayestream.store.model_store import new_token
from bayestream_workers.worker import watchdog
from bayestream_workers.worker.assignment import Assignment
from bayestream_workers.worker.job import Job
from bayestream_workers.worker.publisher import Publisher
from bayestream_workers.worker.quarantine import Quarantine
from bayestream_workers.worker.recovery import Identity

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0
# With --until-idle someone is waiting for an answer.
PATIENCE_SECONDS = 30
REPEAT_WARNING_SECONDS = 30
JOIN_SECONDS = 50


class Worker:
    def __init__(self, job: Job, should_stop: Callable[[], bool]) -> None:
        self.job = job
        self.should_stop = should_stop
        self.identity = Identity(f"{socket.gethostname()}:{os.getpid()}", new_token())
        self.deployment = Deployment(job.config, job.servers, job.reference)
        self.quarantine = Quarantine()
        self.membership: Membership | None = None
        self.publisher: Publisher | None = None
        self.is_idle = False
        self._last_progress = time.monotonic()
        self._last_warning = "", 0.0

    def run(self) -> None:
        pause = FIRST_PAUSE
        try:
            while not self.is_idle and not self.should_stop():
                began = time.monotonic()
                try:
                    with client_failures():
                        self._serve()
                except (StaleError, UnavailableError) as doubt:
                    pause = FIRST_PAUSE if self._last_progress > began + 1 else min(2 * pause, LONGEST_PAUSE)
                    self._recover(doubt, pause)
        finally:
            self._leave()

    def _serve(self) -> None:
        membership = self.membership = self.membership or self._join()
        if self.publisher and not self.publisher.suits(self.deployment.config):
            self._drop_publisher()
        self.publisher = self.publisher or Publisher(
            self.deployment.config, self.deployment.broker, self.job.transactional_id
        )
        membership.poll()
        deadline = time.monotonic() + JOIN_SECONDS
        while membership.partitions is None:
            if self.should_stop():
                return
            if time.monotonic() > deadline:
                self._leave_group()
                raise UnavailableError("Kafka gave this worker no place in the group")
            membership.poll(0.02)
        with ExitStack() as cleanup:
            assignment = Assignment(
                self.deployment, membership, self.publisher, self.quarantine, self.identity, cleanup
            )
            log.info(
                "serving %s",
                ", ".join(f"{at.partition} from {at.next_offset}" for at in assignment.cursors) or "no partition",
            )
            while membership.proof is assignment.proof and not self.is_idle and not self.should_stop():
                assignment.step()
                self._last_progress = time.monotonic()
                self.is_idle = self.job.until_idle and assignment.is_idle()
                membership.poll()
            assignment.flush()

    def _join(self) -> Membership:
        config, deployment = self.job.config, self.deployment
        deployment.store.connection.require_durable(deployment.store.prefix)
        topics = deployment.ensure_topics(self.job.workers)
        deployment.open(topics)
        deployment.follow_promotions(topics)
        if self.job.slot == 0:
            if self.job.workers > topics["events"].partitions:
                log.warning(
                    "%d workers share %d partition(s) of %s, so some will stand by",
                    self.job.workers,
                    topics["events"].partitions,
                    config.events_topic,
                )
            days = deployment.broker.retention_days(config.events_topic)
            if config.has_ledger and days is not None and days < config.labels.window_days:
                log.warning(
                    "%s keeps records %g days, less than the label window of %g",
                    config.events_topic,
                    days,
                    config.labels.window_days,
                )
        self._warm_up()
        return Membership(self.job.servers, config.group, topics, watchdog.feed)

    def _warm_up(self) -> None:
        """Loads or compiles the kernels now, when no transaction is open and no partition is waiting."""
        load_kernels(self.deployment.config)
        # The loop makes many short-lived objects and no cycles.
        gc.freeze()
        gc.set_threshold(200_000)
        self._last_progress = time.monotonic()

    def _recover(self, doubt: StaleError | UnavailableError, pause: float) -> None:
        now = time.monotonic()
        if self.job.until_idle and isinstance(doubt, UnavailableError) and now > self._last_progress + PATIENCE_SECONDS:
            raise doubt
        if str(doubt) != self._last_warning[0] or now > self._last_warning[1] + REPEAT_WARNING_SECONDS:
            log.warning("%s: %s", "paused" if isinstance(doubt, UnavailableError) else "reloading", doubt)
            self._last_warning = str(doubt), now
        if self.publisher and self.publisher.is_open:
            self._drop_publisher()
        if self.membership:
            self.membership.poll()
        time.sleep(pause)
        gc.collect()

    def _drop_publisher(self) -> None:
        """Its successor, under the same id, settles any open transaction one way or the other."""
        if self.publisher:
            self.publisher.discard()
        self.publisher = None

    def _leave_group(self) -> None:
        if self.membership:
            self.membership.close()
            watchdog.rest()
        self.membership = None

    def _leave(self) -> None:
        if self.membership:
            self._leave_group()
            with suppress(UnavailableError):
                self.deployment.store.sign_off(self.identity.worker)
        self.deployment.close()
