"""Runs a job's coroutines on the event loop while a thread waits for them.

Guards and plain layers run on a thread, and async layers and the job's function run on the loop. An async layer's
`await next(job)` therefore asks the waiting thread to run the steps inside it. When that thread reaches another
coroutine, it hands the coroutine to the task that awaits `next`. So a job and its async layers share one task.
"""

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any

from dramatiq.asyncio import async_to_sync, get_event_loop_thread
from dramatiq.threading import Interrupt

from .async_work import current_work
from .interrupts import Expired, InterruptScope, JobScope, current_scope, shielded
from .threads import UNWIND_SECONDS, WAIT_SLICE

Start = Callable[[], Awaitable[Any]]
#: Runs a function on the thread that waits for an async layer.
OnThread = Callable[[Callable[[], Any]], Coroutine[Any, Any, Any]]

_NEVER = float("inf")
_UNSET = object()


class InlineLoop(ABC):
    """Takes the place of Dramatiq's event loop thread in tests. The thread that waits runs the loop itself."""

    @property
    @abstractmethod
    def loop(self) -> asyncio.AbstractEventLoop: ...

    @abstractmethod
    def run_until(self, condition: Callable[[], bool], seconds: float) -> None:
        """Runs the loop until the condition is true, or for that long."""


class DeadlineScope(InterruptScope):
    """The scope of a `Timeout` that has only coroutines to stop. The thread that waits for them watches the time."""

    def __init__(self, outer: InterruptScope | None, seconds: float, *, may_leave_job: bool) -> None:
        super().__init__(outer)
        self.deadline = time.monotonic() + seconds
        #: Whether the thread moves on if the coroutine does not end when it is cancelled.
        self.may_leave_job = may_leave_job


def run_coroutine(start: Start) -> Any:
    """Runs the job's function on the event loop, and returns its result. An interrupt cancels it."""
    loop_thread, scope = get_event_loop_thread(), current_scope.get()
    has_timeout = scope is not None and not isinstance(scope, JobScope)
    if loop_thread and (has_timeout or is_inside_async_layer() or isinstance(loop_thread, InlineLoop)):
        return _CoroutineCall(loop_thread, start).run()
    return async_to_sync(_without_scope)(start)


def run_async_layer(start: Callable[[OnThread], Awaitable[Any]]) -> Any:
    """Runs an async layer in the same way. Until it ends, this thread runs the functions that it asks for."""
    if (loop_thread := get_event_loop_thread()) is None:
        raise RuntimeError("An async layer needs Dramatiq's AsyncIO middleware on the broker. setup() adds it.")
    call: _CoroutineCall = _CoroutineCall(loop_thread, lambda: start(call.on_thread))
    return call.run()


def is_inside_async_layer() -> bool:
    """Tells whether this thread is running steps that an async layer awaits."""
    return _current_request.get() is not None


async def _without_scope(start: Start) -> Any:
    # The scope belongs to the thread that waits, so code on the loop must not shield it.
    current_scope.set(None)
    _current_request.set(None)
    return await start()


class _Result:
    """A value or an exception, on its way from one thread to the other."""

    has_ended = False
    value: Any = None
    error: BaseException | None = None

    def take_error(self) -> BaseException | None:
        """The error's traceback leads back to this object, so keeping the error would make a reference cycle."""
        error, self.error = self.error, None
        return error

    def take(self) -> Any:
        if self.error is None:
            return self.value
        raise self.take_error()  # type: ignore[misc]


class _ThreadRequest(_Result):
    """One `await next(job)`: the steps that the thread is to run, and the coroutines that it hands back."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.task = asyncio.current_task()
        self.context = copy_context()
        self._function = function
        self._loop = asyncio.get_running_loop()
        self._calls: deque[_CoroutineCall] = deque()
        self._news = asyncio.Event()

    def serve(self) -> None:
        """Runs on the thread. An interrupt is for the whole async layer, so it is re-raised here."""
        value = error = None
        try:
            value = self.context.copy().run(self._call, current_scope.get())
        except Interrupt:
            raise
        except BaseException as raised:
            error = raised
        self._loop.call_soon_threadsafe(self.answer, value, error)
        del error

    def _call(self, scope: InterruptScope | None) -> Any:
        current_scope.set(scope)
        _current_request.set(self)
        return self._function()

    def answer(self, value: Any, error: BaseException | None) -> None:
        if not self.has_ended:
            self.value, self.error, self.has_ended = value, error, True
            self._news.set()

    def hand_back(self, call: "_CoroutineCall") -> None:
        if self.has_ended:
            return call.end(asyncio.CancelledError())
        self._calls.append(call)
        self._news.set()

    async def wait(self) -> Any:
        """A cancel cannot stop the thread's steps. It is raised in their next coroutine, or after they have ended."""
        cancel: BaseException | None = None
        while self._calls or not self.has_ended:
            if not self._calls:
                try:
                    await self._news.wait()
                except asyncio.CancelledError as error:
                    cancel = error
                self._news.clear()
            elif cancel is None:
                await self._calls.popleft().run_in_this_task()
            else:
                self._calls.popleft().end(cancel)
                cancel = None
        self.error = cancel or self.error
        del cancel
        return self.take()


_current_request: ContextVar[_ThreadRequest | None] = ContextVar("dq_middleware.request", default=None)


class _CoroutineCall(_Result):
    """One coroutine that a thread hands to the loop and waits for."""

    def __init__(self, loop_thread: Any, start: Start) -> None:
        self._loop_thread = loop_thread
        self._loop: asyncio.AbstractEventLoop = loop_thread.loop
        self._start: Start | None = start
        self._outer = _current_request.get()
        self._deadlines = [scope for scope in _open_scopes() if isinstance(scope, DeadlineScope)]
        self._variables = {} if self._outer is None else _set_since(self._outer)
        self._ended_at = _NEVER
        self._unserved: deque[_ThreadRequest] = deque()
        # A bare lock is the quickest way for one thread to wake another.
        self._news = threading.Lock()
        self._news.acquire()
        # Only the loop uses the rest.
        self._own_task: asyncio.Task[Any] | None = None
        self._running_in: asyncio.Task[Any] | None = None
        self._request: _ThreadRequest | None = None
        self._one_request_at_a_time: asyncio.Lock | None = None
        self._is_cancelled = self._has_cancelled_task = False

    # On the thread

    def run(self) -> Any:
        try:
            self._check_deadlines()
            self._loop.call_soon_threadsafe(self._begin)
            while not self.has_ended or self._unserved:
                if self._unserved:
                    self._unserved.popleft().serve()
                    continue
                with shielded(self._notify):
                    self._pause(min((scope.deadline for scope in self._deadlines), default=_NEVER))
                self._check_deadlines()
        except BaseException as error:
            self._loop.call_soon_threadsafe(self._cancel, error.__cause__)
            if isinstance(error, Interrupt) and self._wait_until_unwound(error):
                # The coroutine's traceback shows where the job was.
                error.__cause__ = self.take_error() or error.__cause__
            raise
        return self.take()

    def _pause(self, until: float) -> None:
        seconds = max(0, min(WAIT_SLICE, until - time.monotonic()))
        if isinstance(self._loop_thread, InlineLoop):
            self._loop_thread.run_until(lambda: not self._news.locked(), seconds)
            seconds = 0
        self._news.acquire(timeout=seconds)

    def _check_deadlines(self) -> None:
        for scope in self._deadlines:
            if not scope.has_expired and min(time.monotonic(), self._ended_at) >= scope.deadline:
                scope.has_expired = True
                raise Expired

    def _wait_until_unwound(self, interrupt: Interrupt) -> bool:
        """Returns False if it has left the coroutine running. The job's locks are then kept until that has ended."""
        leave_at = min((scope.deadline for scope in self._deadlines if scope.may_leave_job), default=_NEVER)
        if leave_at < _NEVER:
            leave_at = (time.monotonic() if isinstance(interrupt, Expired) else leave_at) + UNWIND_SECONDS
        while not self.has_ended and time.monotonic() < leave_at:
            # A second interrupt would cut the job's own cleanup short.
            with suppress(Interrupt):
                self._pause(leave_at)
        if self.has_ended:
            return True
        with suppress(Expired):
            self._check_deadlines()
        if (work := current_work.get()) is not None:
            work.add_abandoned(lambda: self.has_ended, self._loop_thread.ident)
        return False

    def _notify(self, *_: object) -> None:
        with suppress(RuntimeError):
            self._news.release()

    # On the loop

    def _begin(self) -> None:
        if self._outer is not None:
            return self._outer.hand_back(self)
        self._own_task = self._loop.create_task(_without_scope(self._run))
        self._own_task.add_done_callback(lambda task: self.end(asyncio.CancelledError() if task.cancelled() else None))

    async def run_in_this_task(self) -> None:
        """The coroutine sees the context variables that plain layers have set on the way here."""
        tokens = [variable.set(value) for variable, value in self._variables.items()]
        await self._run()
        for token in tokens:
            token.var.reset(token)
        self.end(None)

    async def _run(self) -> None:
        start, self._start = self._start, None
        if start is None:
            return
        self._running_in = task = asyncio.current_task()
        try:
            self.value = await start()
        except BaseException as error:
            self.error = error
        self._running_in = None
        # The task may be an async layer's, which goes on.
        if self._has_cancelled_task and task is not None:
            task.uncancel()

    def end(self, error: BaseException | None) -> None:
        if not self.has_ended:
            self._ended_at = time.monotonic()
            self.error, self.has_ended, self._own_task = error or self.error, True, None
            self._notify()

    def _cancel(self, cause: BaseException | None) -> None:
        self._is_cancelled, request, task = True, self._request, self._running_in
        if self._start is not None:
            self._start = None
            return self.end(None)
        if request is not None and not request.has_ended:
            # The interrupt has already cancelled any coroutine inside the layer, and `cause` shows where that was.
            request.answer(None, cause if isinstance(cause, asyncio.CancelledError) else asyncio.CancelledError())
            if request.task is task:
                return None
        self._has_cancelled_task = task is not None and task.cancel()
        return None

    async def on_thread(self, function: Callable[[], Any]) -> Any:
        self._one_request_at_a_time = lock = self._one_request_at_a_time or asyncio.Lock()
        async with lock:
            if self._is_cancelled:
                raise asyncio.CancelledError
            if self._running_in is None:
                raise RuntimeError("next(job) was awaited after its layer had returned.")
            self._request = request = _ThreadRequest(function)
            self._unserved.append(request)
            self._notify()
            return await request.wait()


def _open_scopes() -> Iterator[InterruptScope]:
    scope = current_scope.get()
    while scope is not None:
        yield scope
        scope = scope.outer


def _set_since(request: _ThreadRequest) -> dict[ContextVar[Any], Any]:
    return {
        variable: value
        for variable, value in copy_context().items()
        if request.context.get(variable, _UNSET) is not value and variable not in (current_scope, _current_request)
    }
