"""Counts this process's free threads, claims at most that many waiting jobs, and knows when the next job is due."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..core.errors import ScriptError
from ..core.events import DataSetAside, Events, JobSetFinished
from ..execution.delivery import Delivery
from ..execution.suspects import SuspectGate
from ..store.job_sets import progress_from
from ..store.operations import Store
from ..store.replies import Woken
from .handover import Handover
from .pace import Pace

#: Notifications announce due jobs at once. The poll covers for a missed notification.
POLL_SECONDS = 0.6


@dataclass(eq=False, repr=False, kw_only=True)
class Claimer:
    """The `leaving` argument of a method is the job that the calling thread has just finished."""

    store: Store
    handover: Handover
    pace: Pace
    gate: SuspectGate
    events: Events
    notify_poller: Callable[[], None]

    def __post_init__(self) -> None:
        self.is_closed = False
        #: When the next job is due, by `time.monotonic()`.
        self.due_at = math.inf
        #: The calls to Redis that are under way, and the threads that are reserved for their claims.
        self.calls = self._reserved = 0
        self._lock = threading.Lock()

    def expect(self, seconds: float) -> None:
        """Notes that a job will be due in `seconds`."""
        if seconds == math.inf:
            return
        due_at = time.monotonic() + seconds
        with self._lock:
            is_sooner = due_at < self.due_at
            if is_sooner:
                self.due_at = due_at
        if is_sooner and seconds < POLL_SECONDS:
            self.notify_poller()

    def free_threads(self, leaving: Delivery | None) -> int:
        """Returns how many jobs this process could start now."""
        if self.is_closed or self.gate.is_closed:
            return 0
        worker, woken = self.handover.worker, self.handover.running
        running, queued = worker.load()
        unstarted = len(self.handover.unstarted)
        free = worker.threads - running - unstarted
        if leaving is not None:
            free += 1
        if queued > unstarted:
            # Messages from the broker are waiting too, and get half of the threads, or every other turn.
            token = leaving.claim_token if leaving else ""
            share = worker.threads // 2 if token else max(1, worker.threads // 2)
            others = len(woken) - 1 if token in woken else len(woken)
            free = min(free, share - others)
        return free - self._reserved

    def claim(self, call: Callable[[int], Woken], leaving: Delivery | None, most: int, *, is_complete: bool) -> Woken:
        """Makes a call that claims jobs, and hands them to the threads.

        `is_complete` means that the reply covers every route, so its next due time replaces the known one.
        """
        with self._lock:
            free = max(0, min(most, self.free_threads(leaving)))
            self._reserved += free
            self.calls += 1
            if is_complete:
                self.due_at = math.inf
        try:
            asked_at = time.monotonic()
            woken = call(free)
            for claim in woken.claims:
                self.handover.hand_over(claim, asked_at)
        finally:
            with self._lock:
                self._reserved -= free
                self.calls -= 1
        for error in woken.errors:
            self.store.note_failure(ScriptError(error))
        for row in woken.finished_sets:
            self.events.emit(JobSetFinished(progress_from(row)))
        for what in woken.set_aside:
            where = "set-aside" if " " in what else f"set-aside:{what}"
            self.events.emit(DataSetAside(what, self.store.connection.prefix + where))
        self.expect(self.pace.next_call(len(woken.claims), woken.seconds_until_due))
        return woken
