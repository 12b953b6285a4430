"""The program of a child process: imports the app, then runs the jobs that the worker sends."""

import asyncio
import importlib
import logging
import logging.handlers
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from dramatiq import Message
from tblib import pickling_support

from ..errors import ConfigurationError
from ..job import Job, running_job
from .children import interrupt_signals
from .internals import ThreadCare, import_app
from .plan import plans_in_process


class _Worker(logging.handlers.QueueHandler):
    """The way back to the worker: `r` is a result, `e` an exception and `l` a log record."""

    def __init__(self, replies: Connection) -> None:
        logging.Handler.__init__(self)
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

    def enqueue(self, record: logging.LogRecord) -> None:
        plain = (str, int, float, type(None))
        fields = {name: value if type(value) in plain else str(value) for name, value in vars(record).items()}
        self.send(b"l", pickle.dumps(fields))

    def answer(self, function: Callable[..., object], request: bytes) -> None:
        try:
            reply = b"r", pickle.dumps(function(*pickle.loads(request)))
        except BaseException as error:
            reply = b"e", _pickled_error(error)
        sys.stdout.flush()
        self.send(*reply)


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
    def __init__(self, worker: _Worker) -> None:
        self._worker = worker
        self._is_running = False
        self._loop = asyncio.Runner()
        for kind, number in interrupt_signals().items():
            signal.signal(number, partial(self._interrupt, kind))

    def _interrupt(self, kind: type[BaseException], *_: object) -> None:
        if self._is_running:
            raise kind

    def load(self, imports: list[str], module: str, log_level: int) -> None:
        logging.basicConfig(level=log_level, handlers=[self._worker], format="%(message)s")
        self._care = ThreadCare(import_app(imports[0], [*imports[1:], module]))
        # The worker has the app's handlers too, and writes each record once.
        for logger in logging.root.manager.loggerDict.values():
            if isinstance(logger, logging.Logger):
                logger.handlers, logger.propagate = [], True
        logging.root.handlers = [self._worker]

    def run(self, module: str, message: Message[Any], fence: int | None) -> Any:
        importlib.import_module(module)
        if message.actor_name not in plans_in_process:
            raise ConfigurationError(
                f'isolation="process" needs actor {message.actor_name!r} to be declared on import of {module!r}.'
            )
        target = plans_in_process[message.actor_name].target
        job = Job(message, target.bind)
        job.fence = fence
        running_job.set(job)
        with self._care.in_child(message):
            self._is_running = True
            try:
                result = target.call(job)
                return self._loop.run(result, context=copy_context()) if target.is_async else result
            finally:
                self._is_running = False


def _guard_lifeline(lifeline: int) -> NoReturn:
    """Kills this process group when the worker is gone. A thread could not, while a job holds the GIL."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
    os._exit(1)


def main(requests_fd: int, replies_fd: int, lifeline: int) -> None:
    # Nothing has started a thread yet.
    if os.fork() == 0:
        os.close(requests_fd)
        os.close(replies_fd)
        _guard_lifeline(lifeline)
    os.close(lifeline)
    for descriptor in (requests_fd, replies_fd):
        os.set_inheritable(descriptor, False)

    requests, worker = (
        Connection(requests_fd, writable=False),
        _Worker(Connection(replies_fd, readable=False)),
    )
    runner = _Runner(worker)
    try:
        worker.answer(runner.load, requests.recv_bytes())
        while True:
            worker.answer(runner.run, requests.recv_bytes())
    except (EOFError, BrokenPipeError):
        return


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
