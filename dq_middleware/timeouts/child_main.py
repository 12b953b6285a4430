"""The code of a child process: it imports the app, and then runs the jobs that the worker sends."""

import asyncio
import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Protocol, cast

from dramatiq.asyncio import set_event_loop_thread
from tblib import pickling_support

from .async_work import watch
from .processes import ERROR, LOG, NOTE, RESULT, interrupt_signals
from .supervisor_main import stop_signals


class ChildApp(Protocol):
    def load(self, imports: list[str]) -> None: ...

    def job(self, tell_worker: Callable[..., None], *request: Any) -> AbstractContextManager[Callable[[], Any]]:
        """Sets a job up, and yields the function that runs it."""


class _Worker(logging.Handler):
    """Sends results, errors, notes and log records back to the worker."""

    def __init__(self, replies: Connection) -> None:
        super().__init__()
        self._replies = replies
        self._sending = threading.Lock()

    def send(self, kind: bytes, encoded: bytes) -> None:
        # An interrupt must not cut a reply in half.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, interrupt_signals().values())
        try:
            with self._sending:
                self._replies.send_bytes(kind + encoded)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = record.getMessage() if record.args else record.msg
            fields = vars(record) | {"msg": text, "args": (), "exc_info": None}
            error = record.exc_info[1] if record.exc_info else None
            portable = {name: _portable(value) for name, value in fields.items()}
            self.send(LOG, pickle.dumps((portable, None if error is None else _pickled_error(error))))
        except Exception:
            self.handleError(record)

    def tell(self, *note: object) -> None:
        self.send(NOTE, pickle.dumps(note))

    def answer(self, function: Callable[..., object], request: bytes) -> None:
        try:
            reply = RESULT, pickle.dumps(function(*pickle.loads(request)))
        except BaseException as error:
            reply = ERROR, _pickled_error(error)
        sys.stdout.flush()
        self.send(*reply)


def _portable(value: object) -> object:
    try:
        return value if type(value) in (str, int, float, type(None)) else pickle.loads(pickle.dumps(value))
    except Exception:
        return str(value)


def _pickled_error(error: BaseException) -> bytes:
    try:
        pickling_support.install(error)
        encoded = pickle.dumps(error)
        pickle.loads(encoded)
    except Exception:
        stand_in = RuntimeError(f"{type(error).__qualname__}: {error}").with_traceback(error.__traceback__)
        pickling_support.install(stand_in)
        return pickle.dumps(stand_in)
    return encoded


class _Runner:
    def __init__(self, worker: _Worker, app: ChildApp) -> None:
        self._worker = worker
        self._app = app
        self._is_running = False
        self._early_interrupt: type[BaseException] | None = None
        self._loop = asyncio.Runner()
        for kind, number in interrupt_signals().items():
            signal.signal(number, partial(self._interrupt, kind))

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Stands in for Dramatiq's event loop thread, so that signals reach an async job."""
        watch(self._loop.get_loop())
        return self._loop.run(coroutine, context=copy_context())

    def _interrupt(self, kind: type[BaseException], *_: object) -> None:
        if self._is_running:
            raise kind
        # The interrupt is meant for the next job. If it was for a job that has just ended, no other job runs here.
        self._early_interrupt = kind

    def load(self, imports: list[str], log_level: int) -> None:
        logging.basicConfig(level=log_level, handlers=[self._worker])
        call_handlers = logging.Logger.callHandlers
        self._app.load(imports)
        # The worker also has the app's handlers and Sentry's hook in `callHandlers`. Remove them here, so that they get
        # each record only once.
        logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign]
        for logger in logging.root.manager.loggerDict.values():
            if isinstance(logger, logging.Logger):
                logger.handlers, logger.propagate = [], True
        logging.root.handlers = [self._worker]
        set_event_loop_thread(cast(Any, self))

    def run(self, *request: Any) -> Any:
        with self._app.job(self._worker.tell, *request) as run:
            self._is_running = True
            try:
                if self._early_interrupt:
                    raise self._early_interrupt
                return run()
            except tuple(interrupt_signals()):
                # Cancels a coroutine, and lets it clean up.
                self._loop.close()
                raise
            finally:
                self._is_running = False


def _survive_stop_signals() -> None:
    """Keeps the child running when systemd signals every process of a service, since the worker waits for its job."""
    for number in stop_signals():
        if (before := signal.getsignal(number)) != signal.SIG_IGN:
            # With SIG_IGN, the processes that the job starts would ignore the signal too.
            signal.signal(number, lambda *_: None)
            os.register_at_fork(after_in_child=partial(signal.signal, number, before))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals())


def serve(app: ChildApp, requests_fd: str, replies_fd: str) -> None:
    requests, replies = Connection(int(requests_fd), writable=False), Connection(int(replies_fd), readable=False)
    for pipe in (requests, replies):
        os.set_inheritable(pipe.fileno(), False)
    _survive_stop_signals()

    worker = _Worker(replies)
    runner = _Runner(worker, app)
    try:
        worker.answer(runner.load, requests.recv_bytes())
        while True:
            worker.answer(runner.run, requests.recv_bytes())
    except (EOFError, BrokenPipeError):
        return
