"""Long-lived threads for the parts of a job that cannot run on the worker's own thread."""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, cast

from dramatiq.threading import Interrupt

from ..core.logs import logger
from .interrupts import Cancelled, InterruptScope, current_scope
from .watchdog import Watchdog

# Dramatiq's own interrupts reach a thread only between waits.
WAIT_SLICE = 0.05
# An interrupted job that ends within this time is not called stuck, and frees its locks before its retry is sent.
UNWIND_SECONDS = 0.05

Hook = Callable[[], object]


class ThreadTask:
    """One call that another thread may interrupt, with the context variables of the thread that made it."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.scope = InterruptScope()
        self.result: Any = None
        self.error: BaseException | None = None
        self.has_begun = self.is_done = False
        self._function = function
        self.context = copy_context()
        self._thread = 0
        self._lock = threading.Lock()
        self._callbacks: list[Hook] = []
        # A bare lock is the quickest way for one thread to wake another.
        self._done = threading.Lock()
        self._done.acquire()

    def wait(self, seconds: float) -> bool:
        """Waits up to `seconds` for the task, and returns whether it has ended.

        An interrupt of the waiting thread is passed on to the job, except that a cancel is raised here.
        """
        deadline = time.monotonic() + seconds
        while True:
            try:
                while not self.is_done and (left := deadline - time.monotonic()) > 0:
                    self._done.acquire(timeout=min(left, WAIT_SLICE))
                return self.is_done
            except Cancelled:
                raise
            except Interrupt as interrupt:
                self.scope.interrupt(type(interrupt))

    def take_error(self) -> BaseException | None:
        """Returns the task's error and forgets it.

        The traceback refers to this task, so keeping it would be a cycle.
        """
        error, self.error = self.error, None
        return error

    def take_result(self) -> Any:
        if self.error is not None:
            raise cast(BaseException, self.take_error())
        return self.result

    def when_done(self, callback: Hook) -> None:
        with self._lock:
            if not self.is_done:
                self._callbacks.append(callback)
                return
        callback()

    def is_this_thread(self) -> bool:
        return self._thread == threading.get_ident()

    def stack(self) -> str:
        frame = sys._current_frames().get(self._thread)
        return "".join(traceback.format_stack(frame)).rstrip() if frame else "(no stack)"

    def perform(self) -> None:
        try:
            try:
                self._thread, self.has_begun = threading.get_ident(), True
                self.result = self.context.run(self._call)
            finally:
                self.scope.close()
        except BaseException as error:
            self.scope.close()
            self.error = error

    def _call(self) -> Any:
        current_scope.set(self.scope)
        self.scope.open()
        return self._function()

    def announce_end(self) -> None:
        with self._lock:
            self.is_done = True
        self._done.release()
        for callback in self._callbacks:
            _logging_errors(callback)


def _logging_errors(function: Hook) -> None:
    try:
        function()
    except Exception:
        logger.exception("Cleaning up after a job failed.")


class _TimeoutThread:
    def __init__(self, between_jobs: Hook, at_exit: Hook, idle: list["_TimeoutThread"]) -> None:
        self._between_jobs = between_jobs
        self._at_exit = at_exit
        self._idle = idle
        self._task: ThreadTask | None = None
        self._has_task = threading.Lock()
        self._has_task.acquire()
        threading.Thread(target=self._serve, name="dq-timeout", daemon=True).start()

    def give(self, task: ThreadTask | None) -> None:
        self._task = task
        self._has_task.release()

    def _serve(self) -> None:
        while self._has_task.acquire() and self._perform():
            pass
        _logging_errors(self._at_exit)

    def _perform(self) -> bool:
        task, self._task = self._task, None
        if task is None:
            return False
        _logging_errors(self._between_jobs)
        task.perform()
        _logging_errors(self._between_jobs)
        # An interrupt can leave a thread's own state half changed, so that thread runs no other job.
        is_sound = not task.scope.was_interrupted
        if is_sound:
            self._idle.append(self)
        task.announce_end()
        return is_sound


class TimeoutThreadPool:
    def __init__(self, between_jobs: Hook, at_exit: Hook) -> None:
        """Each of the pool's threads calls `between_jobs` and `at_exit` itself."""
        #: Tasks that go on although their job has left its worker thread.
        self.left_behind: set[ThreadTask] = set()
        #: The tasks in `left_behind` that have timed out.
        self.stuck: set[ThreadTask] = set()
        self.watchdog = Watchdog()
        self._hooks = between_jobs, at_exit
        self._idle: list[_TimeoutThread] = []

    def start(self, function: Callable[[], Any]) -> ThreadTask:
        self.give(task := ThreadTask(function))
        return task

    def give(self, task: ThreadTask) -> None:
        try:
            thread = self._idle.pop()
        except IndexError:
            thread = _TimeoutThread(*self._hooks, self._idle)
        thread.give(task)

    def close(self) -> None:
        self.watchdog.close()
        while self._idle:
            self._idle.pop().give(None)


class UnfinishedWork:
    """The parts of a job that go on after it has left its worker thread. Its locks are kept until they have ended."""

    def __init__(self, threads: TimeoutThreadPool) -> None:
        self._threads = threads
        self._tasks: list[ThreadTask] = []

    def add(self, task: ThreadTask) -> None:
        self._tasks.append(task)
        self._threads.left_behind.add(task)
        task.when_done(partial(self._threads.left_behind.discard, task))

    def is_running(self) -> bool:
        """Tells whether a part of the job is still running on another thread."""
        return bool(self._tasks) and self._running_elsewhere() is not None

    def when_ended(self, callback: Hook) -> None:
        task = self._running_elsewhere()
        if task is None:
            callback()
        else:
            task.when_done(partial(self.when_ended, callback))

    def _running_elsewhere(self) -> ThreadTask | None:
        return next((task for task in self._tasks if not task.is_done and not task.is_this_thread()), None)
