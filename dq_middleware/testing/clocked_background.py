"""Stands in for the threads behind `acquire`. A caller that waits moves the test's clock."""

import asyncio
import heapq
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from ..core.job import current_job
from ..quotas.acquisition import CallerPermit
from ..quotas.background import Background, Task, is_in_async_task

_PAUSE_SECONDS = 0.001
_LONGEST_WAIT = 366 * 86400


class ClockedBackground(Background):
    def __init__(
        self, now: Callable[[], float], move_clock: Callable[[float], None], run_jobs: Callable[[], float]
    ) -> None:
        """`run_jobs` runs those that are due, and gives when the next one is."""
        super().__init__()
        #: Has the callers that wait ask again.
        self.ask_again: Callable[[], None] = lambda: None
        self._now, self._move_clock, self._run_jobs = now, move_clock, run_jobs
        # The task or thread of each permit on a lock or slot.
        self._users: dict[CallerPermit, object] = {}
        self._running = threading.RLock()

    def now(self) -> float:
        return self._now()

    def run(self, task: Task, at: float = 0) -> None:
        with self._changed:
            heapq.heappush(self._tasks, (at, next(self._numbers), task))

    def keep_running(self, name: str, loop: Callable[[threading.Event], None]) -> None:
        """No lease lapses here, and no server fails."""

    def run_due_tasks(self) -> None:
        with self._running:
            # Seconds are floats here, and microseconds in Redis.
            while self._tasks and self._tasks[0][0] <= self.now() + 5e-7:
                heapq.heappop(self._tasks)[2]()

    def wait(self, future: "Future[Any]", until: float, waiter: object = None) -> None:
        for _ in self._pauses(future, until, waiter):
            time.sleep(_PAUSE_SECONDS)

    async def wait_async(self, future: "Future[Any]", until: float, waiter: object = None) -> None:
        for _ in self._pauses(future, until, waiter):
            await asyncio.sleep(_PAUSE_SECONDS)

    def _pauses(self, future: "Future[Any]", until: float, waiter: object) -> Iterator[None]:
        """Yields while another task or thread has the lock or slot, since only real time can end that."""
        began, real_deadline = self.now(), time.monotonic() + until - self.now()
        self.run_due_tasks()
        while self._is_shared(waiter) and not future.done() and time.monotonic() < real_deadline:
            yield
            self.run_due_tasks()
        while not future.done():
            # Jobs nest on one thread, so a backlog of jobs that all wait would run out of stack.
            next_job = math.inf if current_job() else self._run_jobs()
            self.ask_again()
            self.run_due_tasks()
            if future.done() or self.now() + 5e-7 >= until:
                return
            if self.now() - began > _LONGEST_WAIT:
                raise RuntimeError("acquire() would wait for ever, since nothing in this test frees its key.")
            # The answer may have made a job due.
            next_job = math.inf if current_job() else min(next_job, self._run_jobs())
            self._move_clock(min(until, next_job, self._tasks[0][0] if self._tasks else math.inf))

    def _is_shared(self, waiter: object) -> bool:
        if not isinstance(waiter, CallerPermit) or waiter.guard.kind.has_window:
            return False
        own = asyncio.current_task() if is_in_async_task() else threading.current_thread()
        with self._running:
            self._users = {permit: user for permit, user in self._users.items() if permit.is_open} | {waiter: own}
            return any(
                permit.rule.resource == waiter.rule.resource and user is not own for permit, user in self._users.items()
            )
