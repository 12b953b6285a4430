"""Raises an exception in the thread that runs a job, only while it runs that job."""

import ctypes
import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from dramatiq.threading import Interrupt, is_gevent_active

from ..core.outcome import Skipped

_ON_GEVENT = is_gevent_active()
_UNSHIELDED = nullcontext()

OnInterrupt = Callable[[type[BaseException]], object]


class Expired(Interrupt):
    """Stops a job at its `Timeout`. It is not an `Exception`, so that the job does not swallow it."""


class Cancelled(Expired):
    """Stops a job that is cancelled or replaced, in the same way as a timeout does."""


class InterruptScope:
    """A stretch of one thread's work that another thread may interrupt."""

    def __init__(self, outer: "InterruptScope | None" = None) -> None:
        #: The enclosing scope on the same thread.
        self.outer = outer
        self.was_interrupted = False
        self.has_expired = False
        self._lock = threading.Lock()
        self._thread: Any = None
        self._is_closed = False
        # Shielded until it is opened.
        self._shields = 1
        self._pending: type[BaseException] | None = None
        self._cancel: OnInterrupt | None = None

    def open(self) -> None:
        if _ON_GEVENT:
            import gevent

            self._thread = gevent.getcurrent()
        else:
            self._thread = threading.get_ident()
        self._unshield()

    def close(self) -> None:
        """Closes the scope. No interrupt is raised after this returns, not even one that was already pending."""
        while True:
            try:
                with self._lock:
                    self._is_closed = True
                # A pending interrupt is raised in this call. Withdrawing it instead would hang Python 3.11 under a
                # profiler.
                if self.was_interrupted:
                    _release_log_handlers()
                return
            except Interrupt:
                continue

    def interrupt(self, kind: type[BaseException]) -> bool:
        """Interrupts the work with an exception of class `kind`. Returns False if the work has already ended."""
        with self._lock:
            if self._is_closed:
                return False
            self.was_interrupted = True
            self.has_expired |= issubclass(kind, Expired)
            if self._shields:
                self._pending = kind
                if self._cancel is not None:
                    self._cancel(kind)
            elif _ON_GEVENT:
                self._thread.parent.loop.run_callback(self._throw, kind)
            else:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), ctypes.py_object(kind))
        return True

    def _throw(self, kind: type[BaseException]) -> None:
        if self._shields:
            self._pending = kind
        elif not self._is_closed:
            self._thread.throw(kind)

    def shield(self, cancel: OnInterrupt | None) -> "_Shield":
        return _Shield(self, cancel)

    def _unshield(self) -> None:
        with self._lock:
            self._shields -= 1
            self._cancel = pending = None
            if not self._shields:
                pending, self._pending = self._pending, None
        if pending is not None:
            raise pending


class JobScope(InterruptScope):
    """The scope of a job's whole run, which only a cancel or a newer job interrupts."""

    #: How the job is to end, once it has been asked to stop.
    ending: Skipped | None = None


@dataclass(slots=True)
class _Shield:
    """Postpones a scope's interrupts. It is a class, since `contextmanager` would cost several microseconds per job."""

    scope: InterruptScope
    cancel: OnInterrupt | None

    def __enter__(self) -> None:
        with self.scope._lock:
            self.scope._shields += 1
            self.scope._cancel = self.cancel

    def __exit__(self, *_: object) -> None:
        self.scope._unshield()


current_scope: ContextVar[InterruptScope | None] = ContextVar("dq_middleware.scope", default=None)


def _release_log_handlers() -> None:
    """Releases the log handlers' locks that this thread holds.

    Before Python 3.13, an interrupt can leave a handler locked, and every thread that logs then hangs.
    """
    for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
        for handler in getattr(logger, "handlers", ()):
            # Only the thread that holds the lock can release it.
            with suppress(RuntimeError):
                handler.release()


def shielded(cancel: OnInterrupt | None = None) -> AbstractContextManager[object]:
    """Postpones interrupts until the block ends. `cancel` is called with each interrupt, to end the block sooner."""
    scope = current_scope.get()
    if scope is None:
        return _UNSHIELDED
    if scope.outer is None:
        return scope.shield(cancel)
    stack = ExitStack()
    while scope is not None:
        stack.enter_context(scope.shield(cancel))
        scope = scope.outer
    return stack
