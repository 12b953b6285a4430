"""Collects what Redis and the broker have yet to hear about jobs that have ended, so that they share their calls."""

import math
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from dramatiq import MessageProxy

from ..adapters.broker import BrokerConsumer
from ..core.rules import Settlement
from ..store.requests import EndedClaim

#: Half of the 20 ms of ended jobs that a kill may repeat. The other half is for the calls.
REPORT_WITHIN = 0.01


@dataclass(slots=True)
class Report:
    messages: dict[BrokerConsumer, list[MessageProxy]] = field(default_factory=dict)
    claims: list[EndedClaim] = field(default_factory=list)
    settlements: list[Settlement] = field(default_factory=list)


class EndedJobs:
    def __init__(self) -> None:
        #: When the report must be made, by `time.monotonic()`. It is infinite while there is nothing to report.
        self.due_at = math.inf
        self._report = Report()
        self._lock = threading.Lock()

    def add_message(self, consumer: BrokerConsumer, message: MessageProxy) -> None:
        with self._lock:
            self._open().messages.setdefault(consumer, []).append(message)

    def add_claim(self, ended: EndedClaim) -> None:
        with self._lock:
            self._open().claims.append(ended)

    def add_settlements(self, settlements: Iterable[Settlement]) -> None:
        with self._lock:
            self._open().settlements.extend(settlements)

    def take(self) -> Report:
        with self._lock:
            report, self._report, self.due_at = self._report, Report(), math.inf
        return report

    def _open(self) -> Report:
        if self.due_at == math.inf:
            self.due_at = time.monotonic() + REPORT_WITHIN
        return self._report
