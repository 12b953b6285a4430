"""Collects the woken jobs whose end has not been reported to Redis yet, so that one call can report them all."""

import math
import threading
import time
from collections.abc import Callable

from ..store.requests import EndedClaim


class EndedClaims:
    def __init__(self, notify_poller: Callable[[], None]) -> None:
        #: The latest time at which the poller must call Redis, by `time.monotonic()`.
        self.report_at = math.inf
        self._ended: list[EndedClaim] = []
        self._notify_poller = notify_poller
        self._lock = threading.Lock()

    def add(self, ended: EndedClaim) -> None:
        with self._lock:
            self._ended.append(ended)

    def report_within(self, seconds: float) -> None:
        report_at = time.monotonic() + seconds
        with self._lock:
            is_sooner = report_at < self.report_at
            self.report_at = min(report_at, self.report_at)
        if is_sooner:
            self._notify_poller()

    def take(self) -> list[EndedClaim]:
        with self._lock:
            ended, self._ended, self.report_at = self._ended, [], math.inf
        return ended
