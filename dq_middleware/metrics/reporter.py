"""Reports the metrics and the health of one worker process."""

import json
import socket
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import REGISTRY

from ..adapters.broker import BrokerAdapter
from ..adapters.worker import WorkerAdapter
from ..core.logs import logger
from ..core.outage import Outage
from .job_metrics import JobMetrics
from .registry import Gauges, snapshot, snapshot_of
from .siblings import ANSWER_SECONDS, Answer, Siblings


@dataclass(eq=False, repr=False)
class Reporter:
    _jobs: JobMetrics
    _worker: WorkerAdapter
    _broker: BrokerAdapter
    _store_outage: Outage
    _max_stuck: int
    _siblings: Siblings

    def __post_init__(self) -> None:
        #: Dramatiq's worker and consumer threads.
        self.threads: list[threading.Thread] = []
        self.is_stopping = False
        self._saving = threading.Lock()
        self._collecting = threading.Lock()

    def answer(self, line: socket.socket, *_: object) -> None:
        with suppress(ConnectionError, TimeoutError):
            line.settimeout(ANSWER_SECONDS)
            wants_metrics = line.recv(1) == b"m"
            if wants_metrics:
                self.save_counts()
            answer = Answer(self._unhealthy(), self._unready(), snapshot_of(self._gauges()) if wants_metrics else [])
            line.sendall(json.dumps(answer).encode() + b"\n")
            if wants_metrics:
                self.save_app_metrics()

    def save_counts(self) -> None:
        with self._saving:
            if self._jobs.has_changed:
                # Cleared first, so that a failed save is not tried again until a count changes.
                self._jobs.has_changed = False
                try:
                    self._siblings.save("counts", self._jobs.registry.snapshot())
                except OSError as error:
                    logger.warning("The metrics of this process are not up to date: %s", error)

    def save_app_metrics(self) -> None:
        # The app's collectors may hang. The lock keeps each scrape from leaving one more thread stuck in them.
        if self._collecting.acquire(timeout=ANSWER_SECONDS):
            try:
                self._siblings.save("app", snapshot(REGISTRY.collect()))
            except Exception:
                logger.exception("The app's own metrics could not be collected.")
            finally:
                self._collecting.release()

    def _gauges(self) -> Gauges:
        gauges: Gauges = dict(Counter(("dq_stuck_jobs", job.actor, job.queue) for job in self._jobs.stuck.copy()))
        gauges["dq_processes",] = 1
        gauges["dq_threads",] = self._worker.threads
        gauges["dq_busy_threads",] = self._worker.load()[0]
        if not self._broker.counts_prefetched_messages:
            for queue, count in self._worker.delayed_counts().items():
                gauges["dq_prefetched_delayed_messages", queue] = count
        return gauges

    def _unhealthy(self) -> list[str]:
        """Lists the problems that only a restart would fix."""
        has_lost_thread = not all(thread.is_alive() for thread in self.threads.copy())
        stuck, most = len(self._jobs.stuck), self._max_stuck
        reasons = {
            "has lost a thread": has_lost_thread,
            f"has reached max_stuck ({most}): timed-out jobs are still in blocked calls": stuck >= most,
        }
        return [reason for reason, holds in reasons.items() if holds and not self.is_stopping]

    def _unready(self) -> list[str]:
        reasons = {
            "is shutting down": self.is_stopping,
            "cannot use Redis": self._store_outage.is_on,
            "cannot use the broker": self._broker.outage.is_on,
            "consumes no queue": not self._worker.queues(),
        }
        return [reason for reason, holds in reasons.items() if holds]
