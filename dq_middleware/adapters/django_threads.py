"""Closes the database connections of the threads on which async jobs use Django's ORM.

django-dramatiq's `DbConnectionsMiddleware` reaches only the worker's own threads. asgiref would run the queries of all
async jobs on one more thread, where closing a connection after one job would break another job's open cursor. So each
worker thread gets a thread of its own for them, as each request does under Django's ASGI handler.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from typing import Any

from ..timeouts.async_work import around_pool_calls

_BUSY_SECONDS = 0.2


class DjangoThreads(threading.local):
    """The ORM thread of the calling thread's jobs. asgiref starts it when a job first needs it."""

    def __init__(self) -> None:
        self._context: Any = None
        self._closing: Future[None] | None = None
        self._job = ExitStack()

    def before_job(self) -> None:
        from asgiref.sync import SyncToAsync, ThreadSensitiveContext
        from django.db import close_old_connections, connections

        self.after_job()
        if self._closing is not None and not wait([self._closing], _BUSY_SECONDS).done:
            # A job has timed out in a query, which must not hold up this job.
            self._submit(connections.close_all)
            self._context = None
        self._context, self._closing = self._context or ThreadSensitiveContext(), None
        self._submit(close_old_connections)
        orm_thread = SyncToAsync.thread_sensitive_context
        self._job.callback(orm_thread.reset, orm_thread.set(self._context))
        self._job.callback(around_pool_calls.reset, around_pool_calls.set(_with_fresh_connections))
        self._job.callback(lambda: setattr(self, "_closing", self._submit(close_old_connections)))

    def after_job(self) -> None:
        self._job.close()

    def at_exit(self) -> None:
        from django.db import connections

        self._submit(connections.close_all)

    def _submit(self, function: Callable[[], None]) -> "Future[None] | None":
        """Queues a call behind the job's own, if the thread exists."""
        from asgiref.sync import SyncToAsync

        executor: Any = self._context and SyncToAsync.context_to_thread_executor.get(self._context)
        # An executor refuses work once the interpreter is exiting.
        with suppress(RuntimeError):
            return executor.submit(function) if executor else None
        return None


def _with_fresh_connections(function: Callable[..., Any], *args: Any) -> Any:
    """Runs one call of `asyncio.to_thread` or the like. No job can count on getting the same thread again."""
    from django.db import close_old_connections

    close_old_connections()
    try:
        return function(*args)
    finally:
        close_old_connections()
