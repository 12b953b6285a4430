"""Caches what the pages read and shares it between all viewers, so that more tabs add no load on Redis."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

#: How often a page refreshes itself.
REFRESH_SECONDS = 2.0
#: How long a result is shared, so that each refresh gets a new one.
FRESH_SECONDS = REFRESH_SECONDS - 0.1
#: The age from which a page says that its data is old. Data that is refreshed on time stays younger.
OLD_SECONDS = 7

# A costly reading is repeated less often, so that it takes a tenth of the time at most.
_REST_PER_SECOND_TAKEN = 9
# A stall of the server also makes a read slow. So a reading counts as costly only if several of its last reads were.
_SLOW_READS_IF_COSTLY, _READS_REMEMBERED = 3, 6
_RETRY_SECONDS = 0.5
# How long an old result may still be shown after the next read is due.
_STALE_SECONDS = 15
_MOST_KEPT, _MOST_AT_ONCE = 200, 24


@dataclass
class Result:
    value: Any
    error: Exception | None
    #: When the read ended, by `time.monotonic()`.
    at: float
    took: float
    #: The value as each kind of viewer may see it.
    shown: dict[bool, Any] = field(default_factory=dict)

    @property
    def age(self) -> float:
        return time.monotonic() - self.at


@dataclass
class Reading:
    latest: Result | None = None
    #: The next result, while it is being read.
    next: "Future[Result] | None" = None
    began_at: float = 0
    due_at: float = 0
    #: How long the last successful reads took.
    durations: deque[float] = field(default_factory=lambda: deque(maxlen=_READS_REMEMBERED))

    @property
    def silence(self) -> float:
        """How long the read that is under way has taken so far."""
        return time.monotonic() - self.began_at if self.next else 0

    @property
    def cost(self) -> float:
        """The part of the last read's duration that was not due to a stall, as far as the earlier reads tell."""
        if len(self.durations) < _SLOW_READS_IF_COSTLY:
            return 0
        return min(self.durations[-1], sorted(self.durations)[-_SLOW_READS_IF_COSTLY])


class Readings:
    """The cache of readings. Each is read by one background thread at a time, so a hung server cannot hang a page."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readings: dict[Hashable, Reading] = {}
        self._under_way = 0

    def start(self, name: Hashable, read: Callable[[], object], fresh_for: float) -> Reading:
        """Returns the current state of a reading, and starts the next read if it is due."""
        now = time.monotonic()
        with self._lock:
            reading = self._readings.pop(name, None) or Reading()
            self._forget_old(now)
            self._readings[name] = reading
            if reading.next is None and now > reading.due_at + _STALE_SECONDS:
                reading.latest = None
            if reading.next is None and now >= reading.due_at and self._under_way < _MOST_AT_ONCE:
                reading.next, reading.began_at = Future(), now
                self._under_way += 1
                arguments = reading, reading.next, read, fresh_for
                threading.Thread(target=self._read, args=arguments, name="dq-console-reading", daemon=True).start()
            return Reading(reading.latest, reading.next, reading.began_at)

    def forget(self) -> None:
        """Empties the cache, so that a user who has made a change sees its effect immediately."""
        with self._lock:
            self._readings.clear()

    def _read(self, reading: Reading, next: "Future[Result]", read: Callable[[], object], fresh_for: float) -> None:
        value, error = None, None
        try:
            value = read()
        except Exception as raised:
            error = raised
        now = time.monotonic()
        result = Result(value, error, now, now - reading.began_at)
        with self._lock:
            if not error:
                reading.durations.append(result.took)
            rest = _RETRY_SECONDS if error else max(fresh_for, _REST_PER_SECOND_TAKEN * reading.cost)
            reading.latest, reading.next, reading.due_at = result, None, now + rest
            self._under_way -= 1
        next.set_result(result)

    def _forget_old(self, now: float) -> None:
        """Drops stale readings, and the least recently used ones if there are too many."""
        for name, reading in list(self._readings.items()):
            is_stale = reading.next is None and now > reading.due_at + _STALE_SECONDS
            if is_stale or len(self._readings) >= _MOST_KEPT:
                del self._readings[name]
