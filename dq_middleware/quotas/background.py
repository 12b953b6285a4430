"""Runs on background threads the calls to Redis that callers wait for. The test kit has a version without threads."""

import asyncio
import heapq
import itertools
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from ..core.job import current_job
from ..core.logs import logger
from ..timeouts.threads import WAIT_SLICE
from ..worker.loop import Loop

Task = Callable[[], object]

_MOST_THREADS = 8
_IDLE_SECONDS = 30.0


class Background:
    """A small thread pool that can run a task at a given time.

    `ThreadPoolExecutor` has no timers, and refuses work once the main thread has ended, even if other threads still
    run.
    """

    def __init__(self) -> None:
        self._tasks: list[tuple[float, int, Task]] = []
        self._numbers = itertools.count()
        self._changed = threading.Condition()
        self._threads = self._idle = 0

    def now(self) -> float:
        return time.monotonic()

    def run(self, task: Task, at: float = 0) -> None:
        with self._changed:
            heapq.heappush(self._tasks, (at, next(self._numbers), task))
            self._rouse_a_thread()

    def keep_running(self, loop: Loop) -> None:
        loop.start()

    def wait(self, future: "Future[Any]", until: float) -> None:
        """Waits until the future is done, or until the time `until`."""
        # A job's timeout reaches its thread only between waits.
        longest = WAIT_SLICE if current_job() else 3600
        while not future.done() and (left := until - self.now()) > 0:
            wait([future], min(left, longest))

    async def wait_async(self, future: "Future[Any]", until: float) -> None:
        loop, is_done = asyncio.get_running_loop(), asyncio.Event()
        future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(is_done.set))
        timer = None if until == math.inf else loop.call_later(until - self.now(), is_done.set)
        try:
            await is_done.wait()
        finally:
            if timer:
                timer.cancel()

    def _rouse_a_thread(self) -> None:
        if self._idle:
            self._changed.notify()
        elif self._threads < _MOST_THREADS:
            threading.Thread(target=self._work, name="dq-permits", daemon=True).start()
            self._threads += 1

    def _work(self) -> None:
        while task := self._next_task():
            try:
                task()
            except Exception:
                logger.exception("A background task failed.")

    def _next_task(self) -> Task | None:
        with self._changed:
            while not self._tasks or self._tasks[0][0] > self.now():
                self._idle += 1
                has_news = self._changed.wait(self._tasks[0][0] - self.now() if self._tasks else _IDLE_SECONDS)
                self._idle -= 1
                if not (has_news or self._tasks):
                    self._threads -= 1
                    return None
            task = heapq.heappop(self._tasks)[2]
            if self._tasks:
                self._rouse_a_thread()
            return task


def is_in_async_task() -> bool:
    """Returns whether this code runs in an asyncio task.

    It is not enough to look for a running loop, since under gevent every greenlet sees that loop.
    """
    try:
        return asyncio.current_task() is not None
    except RuntimeError:
        return False
