"""Replaces one of Dramatiq's worker threads, when a `Timeout` has interrupted it or finds it stuck."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextvars import Context
from functools import partial
from types import SimpleNamespace
from typing import Any

from dramatiq import Broker, MessageProxy, Worker
from dramatiq.middleware import ShutdownNotifications, TimeLimit
from dramatiq.worker import WorkerThread

from ..core.logs import logger

_JOIN_SLICE = 0.05

_silent = logging.Logger(__name__, logging.CRITICAL + 1)


class ThreadReplacer:
    def __init__(self, worker: Worker, close_connections: Callable[[], None]) -> None:
        """`close_connections` closes those that the calling thread has to the broker."""
        self.is_stopping = False
        self._worker = worker
        self._close_connections = close_connections
        self._lock = threading.Lock()
        # The threads that still have a message to acknowledge, although they are not among the worker's.
        self._leaving: list[threading.Thread] = []

    def owns(self, thread: threading.Thread) -> bool:
        return isinstance(thread, WorkerThread)

    def prepare_stop(self) -> None:
        """Keeps new threads from taking jobs, and the stop from waiting for a thread that gets stuck meanwhile."""
        with self._lock:
            self.is_stopping = True
            for thread in self._worker.workers:
                vars(thread)["join"] = partial(self._join, thread)

    def retire(self) -> None:
        """Makes the calling thread end after its job. An interrupt may have left its own state half changed."""
        self._close_connections()
        thread: Any = threading.current_thread()
        with self._lock:
            if self._start_replacement(thread):
                thread.running = False
                self._note_leaving(thread)

    def take_over(
        self, thread: Any, message: MessageProxy, finish: Callable[[], Any], context: Context, done: threading.Event
    ) -> None:
        """Has another thread go on with a stuck thread's message, as if the actor had been the function `finish`.

        If it raises, no thread could be started and nothing has changed.
        """
        broker, stand_in = self._worker.broker, _StandIn(self._worker, message, finish, context, done)
        with self._lock:
            stand_in.start()
            self._note_leaving(stand_in)
            self._start_replacement(thread)
            thread.running, thread.dq_is_stuck = False, True
        for middleware in broker.middleware:
            if isinstance(middleware, TimeLimit):
                middleware.manager.remove_timeout(thread.ident)
        # Once its call returns, the stuck thread goes through the rest of Dramatiq's code, which must do nothing.
        ignore = SimpleNamespace(post_process_message=lambda _: None, task_done=lambda: None)
        thread.consumers, thread.work_queue, thread.logger = defaultdict(lambda: ignore), ignore, _silent
        thread.broker = SimpleNamespace(emit_before=broker.emit_before, emit_after=partial(_let_go, broker))

    def before_thread_ends(self, thread: object) -> None:
        """Dramatiq leaves a thread's connections open, since its own threads last as long as the worker."""
        if thread not in self._worker.workers:
            self._close_connections()

    def _note_leaving(self, thread: threading.Thread) -> None:
        self._leaving = [*filter(threading.Thread.is_alive, self._leaving), thread]

    def _start_replacement(self, old: Any) -> bool:
        workers = self._worker.workers
        if self.is_stopping or old not in workers:
            return False
        new = _Replacement(self._worker, self)
        new.paused, new.paused_event = old.paused, old.paused_event
        try:
            new.start()
        except RuntimeError as error:
            logger.error("A worker thread that has run past a timeout cannot be replaced: %s", error)
            return False
        workers[workers.index(old)] = new
        return True

    def _join(self, thread: threading.Thread, timeout: float | None = None) -> None:
        deadline = time.monotonic() + (threading.TIMEOUT_MAX if timeout is None else timeout)
        while thread.is_alive() and "dq_is_stuck" not in vars(thread) and time.monotonic() < deadline:
            threading.Thread.join(thread, _JOIN_SLICE)
        for other in self._leaving:
            threading.Thread.join(other, max(0, min(threading.TIMEOUT_MAX, deadline - time.monotonic())))


def _let_go(broker: Broker, signal: str, message: MessageProxy, **_: object) -> None:
    """A later thread may get the calling thread's id, and with it the interrupts that were meant for this one."""
    for middleware in broker.middleware:
        if isinstance(middleware, TimeLimit | ShutdownNotifications):
            middleware.after_process_message(broker, message)


class _OtherThread(WorkerThread):
    def __init__(self, worker: Worker) -> None:
        super().__init__(
            broker=worker.broker, consumers=worker.consumers, work_queue=worker.work_queue,
            worker_timeout=worker.worker_timeout,
        )  # fmt: skip


class _Replacement(_OtherThread):
    """Dramatiq's thread would forget a `stop` that comes just after its start."""

    def __init__(self, worker: Worker, replacer: ThreadReplacer) -> None:
        self._replacer = replacer
        super().__init__(worker)

    @property
    def running(self) -> bool:
        return self._is_running and not self._replacer.is_stopping

    @running.setter
    def running(self, is_running: bool) -> None:
        self._is_running = is_running


class _StandIn(_OtherThread):
    """Runs the hooks that come after a job, and acknowledges it."""

    def __init__(
        self, worker: Worker, message: MessageProxy, finish: Callable[[], Any], context: Context, done: threading.Event
    ) -> None:
        super().__init__(worker)
        self._message, self._finish, self._job_context, self._done = message, finish, context, done

    def run(self) -> None:
        broker: Any = self.broker
        broker.emit_after("worker_thread_boot", self)
        vars(self)["broker"] = _BrokerMidJob(broker, self._finish)
        try:
            self._job_context.run(self.process_message, self._message)
        finally:
            self._done.set()
        broker.emit_before("worker_thread_shutdown", self)


class _BrokerMidJob:
    """Shows Dramatiq a broker whose `before_process_message` hooks have run, and whose actor is `finish`."""

    def __init__(self, broker: Broker, finish: Callable[[], Any]) -> None:
        self._broker, self._finish = broker, finish

    def __getattr__(self, name: str) -> Any:
        return getattr(self._broker, name)

    def emit_before(self, *_: object) -> None:
        pass

    def get_actor(self, name: str) -> Any:
        def actor(*_: object, **__: object) -> Any:
            return self._finish()

        vars(actor).update(actor_name=name, options=self._broker.get_actor(name).options)
        return actor
