"""Keeps a job that has a `Timeout` on the worker's thread, which has what Dramatiq's hooks have set up for the job.

If that thread gets stuck in a blocking call, another thread takes the attempt over, and the stuck one ends in its time.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

from dramatiq.threading import Interrupt

from ..timeouts.interrupts import Cancelled, Expired, shielded
from ..timeouts.threads import WAIT_SLICE, ThreadTask, TimeoutThreadPool


class TakenOver(BaseException):
    """Unwinds a thread that was stuck. Its attempt has ended on another thread, so nothing may act on it."""


class Takeover(NamedTuple):
    thread: threading.Thread
    #: Gives the result of the layers in which the thread is stuck, or raises their error.
    finish: Callable[[], Any]
    #: The job's context variables.
    context: Context
    #: To be set once the message has been acknowledged.
    done: threading.Event


class JobThread:
    """The worker's thread, for the time of one attempt. It must be made on that thread."""

    def __init__(
        self, pool: TimeoutThreadPool, take_over: Callable[[Takeover], None], retire: Callable[[], None]
    ) -> None:
        self._pool = pool
        self._hand_over, self._retire = take_over, retire
        self._thread = threading.current_thread()
        self._lock = threading.Lock()
        self._taken_over: threading.Event | None = None
        self._was_interrupted = False
        # For `run_beside`: the latest task that the outer layers have given this thread.
        self._task: ThreadTask | None = None
        self._has_news: threading.Event | None = None

    def run(self, task: ThreadTask, seconds: float, unwind_seconds: float, give_up: Callable[[], Any]) -> None:
        """Performs the task, and interrupts it after `seconds`.

        If it has not ended `unwind_seconds` later, the attempt goes on elsewhere with a call of `give_up`.
        """
        watchdog = self._pool.watchdog

        def stop(kind: type[BaseException]) -> None:
            if task.scope.interrupt(kind):
                watchdog.set(task, unwind_seconds, partial(self._take_over, task, give_up))

        def pass_on(kind: type[BaseException]) -> None:
            (stop if kind is Cancelled else task.scope.interrupt)(kind)

        try:
            with shielded(pass_on):
                try:
                    watchdog.set(task, seconds, partial(stop, Expired))
                    task.perform()
                finally:
                    task.announce_end()
                    watchdog.clear(task)
        finally:
            if task.scope.was_interrupted:
                self._was_interrupted = True
                self._leave()

    def run_beside(self, outer_layers: Callable[[], Any]) -> Any:
        """Runs layers on a second thread, and meanwhile performs the tasks that they `give` to this one."""
        self._has_news, layers = threading.Event(), ThreadTask(outer_layers)
        layers.when_done(partial(self._note_end_of, layers))
        try:
            with shielded(layers.scope.interrupt):
                self._pool.give(layers)
                while not layers.is_done or (self._task and not self._task.is_done):
                    try:
                        self._serve(self._has_news)
                    except Interrupt as interrupt:
                        layers.scope.interrupt(type(interrupt))
        finally:
            self._leave()
        return layers.take_result()

    def give(self, task: ThreadTask) -> bool:
        """Returns False if this thread is still in an earlier task."""
        if self._has_news is None or (self._task and not self._task.is_done):
            return False
        self._task = task
        self._has_news.set()
        return True

    def _serve(self, has_news: threading.Event) -> None:
        has_news.wait(WAIT_SLICE)
        has_news.clear()
        if (task := self._task) and not task.is_done:
            if not task.has_begun:
                task.perform()
            self._was_interrupted |= task.scope.was_interrupted
            task.announce_end()

    def _note_end_of(self, layers: ThreadTask) -> None:
        if self._task:
            self._take_over(self._task, layers.take_result, layers.context)
        if self._has_news:
            self._has_news.set()

    def _take_over(self, task: ThreadTask, finish: Callable[[], Any], context: Context | None = None) -> None:
        with self._lock:
            if not (task.is_done or self._taken_over):
                done = threading.Event()
                self._hand_over(Takeover(self._thread, finish, (context or task.context).copy(), done))
                self._taken_over = done

    def _leave(self) -> None:
        with self._lock:
            taken_over = self._taken_over
        if taken_over is None:
            return self._retire() if self._was_interrupted else None
        while not taken_over.is_set():
            with suppress(Interrupt):
                taken_over.wait()
        raise TakenOver
