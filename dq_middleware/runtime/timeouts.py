"""Carries out an attempt's `Timeout` layers."""

import copy
import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from ..errors import JobTimeoutError
from ..events import JobStuck, JobUnstuck, TimedOut
from ..layers.timeout import Timeout
from .children import START_SECONDS, Child
from .companions import WAIT_SLICE, Task
from .internals import extend_time_limit
from .interrupts import Expired, Scope, current_scope

if TYPE_CHECKING:
    from .attempt import Attempt

# An interrupted job that ends within this is not called stuck, and frees its locks before its retry is sent.
_UNWIND_SECONDS = 0.05


class Timeouts:
    def __init__(self, attempt: "Attempt") -> None:
        #: Set inside a `Timeout(isolation="process")`: how long the job's function has.
        self.child_seconds: float | None = None
        self._attempt = attempt
        self._station = attempt.station
        self._worker_thread = threading.get_ident()
        self._child: Child | None = None
        self._companion_deadline = math.inf

    def around(self, timeout: Timeout, inner: Callable[[], Any]) -> Any:
        seconds = timeout._seconds
        self._allow(seconds)
        if timeout.isolation != "process" and time.monotonic() + seconds >= self._companion_deadline:
            # An outer timeout comes first, and should find the job itself on its companion.
            return inner()
        if timeout.isolation == "thread":
            return self._on_companion(seconds, inner)
        if timeout.isolation == "none":
            return self._on_this_thread(seconds, inner)
        outer_seconds = self.child_seconds
        self.child_seconds = min(seconds, outer_seconds or seconds)
        try:
            return inner()
        finally:
            self.child_seconds = outer_seconds

    def _allow(self, seconds: float) -> None:
        if threading.get_ident() == self._worker_thread:
            extend_time_limit(self._station.app.broker, self._attempt.job.message, seconds)

    def warm_child(self) -> Child:
        if self._child is None or not self._child.is_alive:
            self._allow(START_SECONDS)
            self._child = self._station.children.take(self._attempt.plan)
        return self._child

    def call_in_child(self, seconds: float, arguments: tuple[tuple[Any, ...], dict[str, Any]] | None) -> Any:
        job = self._attempt.job
        if arguments is not None:
            job = copy.copy(job)
            job.message = job.message.copy(args=arguments[0], kwargs=arguments[1])
        try:
            return self.warm_child().run(self._attempt.plan, job, seconds)
        except Expired:
            scope = current_scope.get()
            if scope is not None and scope.has_expired:
                raise
            self.fail(seconds, None)

    def close(self) -> None:
        if self._child is not None:
            self._attempt.unfinished.when_ended(partial(self._station.children.put_back, self._child))

    def _on_companion(self, seconds: float, inner: Callable[[], Any]) -> Any:
        outer_deadline, self._companion_deadline = self._companion_deadline, time.monotonic() + seconds
        task = self._station.companions.start(inner)
        is_in_time = task.wait(seconds) or not task.scope.interrupt(Expired)
        self._companion_deadline = outer_deadline
        if is_in_time:
            task.wait(math.inf)
            return task.take_result()
        # A companion that waits for a child notices its interrupt only between waits.
        if not task.wait(_UNWIND_SECONDS + (WAIT_SLICE if self._child else 0)):
            self._attempt.unfinished.add(task)
            self._report_stuck(task, task.stack())
            task.when_done(task.take_error)
        self.fail(seconds, task.take_error())

    def report_if_stuck(self, task: Task, stack: Callable[[], str]) -> None:
        """For work that outlasts a coroutine that has timed out."""

        def report() -> None:
            if not task.wait(_UNWIND_SECONDS):
                self._report_stuck(task, stack())

        # Not on this thread, which would itself pass for stuck.
        self._station.companions.start(report)

    def _report_stuck(self, task: Task, stack: str) -> None:
        stuck, emit, job = self._station.companions.stuck, self._station.app.events.emit, self._attempt.subject
        stuck.add(task)
        emit(JobStuck(job, stack))
        task.when_done(partial(stuck.discard, task))
        task.when_done(partial(emit, JobUnstuck(job)))

    def _on_this_thread(self, seconds: float, inner: Callable[[], Any]) -> Any:
        scope = Scope(current_scope.get())
        token = current_scope.set(scope)
        is_over = self._station.companions.watch(scope, seconds)
        try:
            try:
                scope.open()
                result = inner()
            finally:
                scope.close()
        except BaseException as error:
            scope.close()
            if not scope.has_expired:
                raise
            self.fail(seconds, error)
        finally:
            is_over.set()
            current_scope.reset(token)
        if scope.has_expired:
            self.fail(seconds, None)
        return result

    def fail(self, seconds: float, cause: BaseException | None) -> NoReturn:
        """The cause's traceback shows where the job was."""
        self._station.app.events.emit(TimedOut(self._attempt.subject, seconds))
        raise JobTimeoutError(f"Job {self._attempt.job.name!r} ran past its timeout of {seconds:g} s.") from cause
