"""What one worker process says about itself."""

import json
import logging
import socket
import threading
from contextlib import suppress

from ..runtime.app import App
from ..runtime.internals import WorkerPort, is_rabbitmq
from . import app_metrics
from .catalog import CATALOG, Values
from .siblings import ANSWER_SECONDS, Answer, Siblings
from .tally import Tally

logger = logging.getLogger("dq_middleware")


class Reporter:
    def __init__(self, app: App, port: WorkerPort, siblings: Siblings) -> None:
        #: Dramatiq's worker and consumer threads.
        self.threads: list[threading.Thread] = []
        self.is_stopping = False
        self._app = app
        self._port = port
        self._siblings = siblings
        self._tally = Tally(app.events)
        self._saved: Values = {}
        self._saving = threading.Lock()
        self._collecting = threading.Lock()

    def answer(self, line: socket.socket, *_: object) -> None:
        with suppress(ConnectionError, TimeoutError):
            line.settimeout(ANSWER_SECONDS)
            wants_metrics = line.recv(1) == b"m"
            if wants_metrics:
                self.save_counts()
            answer = Answer(self._unhealthy(), self._unready(), list(self._gauges().items()) if wants_metrics else [])
            line.sendall(json.dumps(answer).encode() + b"\n")
            if wants_metrics:
                self.save_app_metrics()

    def save_counts(self) -> None:
        with self._saving:
            counts = {series: value for series, value in self._tally.values().items() if not _is_gauge(series[0])}
            if counts != self._saved:
                # A failure is not repeated until there is more to save.
                self._saved = counts
                try:
                    self._siblings.save("counts", list(counts.items()))
                except OSError as error:
                    logger.warning("The metrics of this process are not up to date: %s", error)

    def save_app_metrics(self) -> None:
        # The app's collectors may hang, and must not gather a thread at each scrape.
        if self._collecting.acquire(timeout=ANSWER_SECONDS):
            try:
                self._siblings.save("app", app_metrics.collect())
            except Exception:
                logger.exception("The app's own metrics could not be collected.")
            finally:
                self._collecting.release()

    def _gauges(self) -> Values:
        gauges = {series: value for series, value in self._tally.values().items() if _is_gauge(series[0])}
        gauges["dq_processes",] = 1
        gauges["dq_threads",] = self._port.threads
        gauges["dq_busy_threads",] = self._port.load()[0]
        if is_rabbitmq(self._app.broker):
            for queue, count in self._port.delayed_counts().items():
                gauges["dq_prefetched_delayed_messages", queue] = count
        return gauges

    def _unhealthy(self) -> list[str]:
        """What only a restart would mend."""
        has_lost_thread = not all(thread.is_alive() for thread in self.threads)
        stuck = sum(count for series, count in self._tally.values().items() if series[0] == "dq_stuck_jobs")
        most = self._app.settings.max_stuck
        reasons = {
            "has lost a thread": has_lost_thread,
            f"has reached max_stuck ({most}): timed-out jobs are still in blocked calls": stuck >= most,
        }
        return [reason for reason, holds in reasons.items() if holds and not self.is_stopping]

    def _unready(self) -> list[str]:
        reasons = {
            "is shutting down": self.is_stopping,
            "cannot use Redis": self._app.store_outage.is_on,
            "cannot use the broker": self._app.broker_outage.is_on,
            "consumes no queue": not self._port.queues(),
        }
        return [reason for reason, holds in reasons.items() if holds]


def _is_gauge(name: str) -> bool:
    return CATALOG[name].kind == "gauge"
