"""Warm child processes that run jobs under `Timeout(isolation="process")`. `child_main` is their side."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from multiprocessing.connection import Pipe
from typing import Any

from dramatiq.middleware import Shutdown, TimeLimitExceeded
from dramatiq.threading import Interrupt

from ..errors import ChildProcessDiedError
from ..job import Job
from .companions import WAIT_SLICE
from .internals import worker_imports
from .interrupts import Expired
from .plan import Plan

START_SECONDS = 120.0

_CHILD = f"import sys; sys.path[:] = sys.argv[3:]; from {__package__}.child_main import main; main(*sys.argv[1:3])"
# Kills the child's group when the worker is gone. A thread of the child could not, while a job holds the GIL.
_LIFELINE = "import os, signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); os.read(0, 1); os.killpg(0, 9)"

#: The first byte of each reply.
RESULT, ERROR, LOG = b"r", b"e", b"l"


def interrupt_signals() -> dict[type[BaseException], signal.Signals]:
    """How Dramatiq's interrupts travel to a child."""
    return {Shutdown: signal.SIGUSR1, TimeLimitExceeded: signal.SIGUSR2}


class Child:
    def __init__(self, plan: Plan) -> None:
        self.is_alive = True
        self._has_loaded = self._was_interrupted = False
        self._to_close = ExitStack()
        try:
            self._spawn()
            self._ask((worker_imports() or [plan.module], plan.module, logging.root.level), START_SECONDS)
        except BaseException:
            self.kill()
            raise
        self._has_loaded = True

    def _spawn(self) -> None:
        keep = self._to_close.enter_context
        (requests, self._requests), (self._replies, replies) = Pipe(duplex=False), Pipe(duplex=False)
        keep(self._requests)
        keep(self._replies)
        with requests, replies:
            descriptors = (requests.fileno(), replies.fileno())
            # A new interpreter: a fork of the worker would copy locks that its other threads hold.
            command = [sys.executable, "-c", _CHILD, *map(str, descriptors), *map(os.path.abspath, sys.path)]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=descriptors, process_group=0)
        self._to_close.callback(self._process.wait)
        try:
            lifeline = [sys.executable, "-IS", "-c", _LIFELINE]
            keep(subprocess.Popen(lifeline, stdin=subprocess.PIPE, process_group=self._process.pid))
        finally:
            self._to_close.callback(_kill_group, self._process.pid)

    def run(self, plan: Plan, job: Job, seconds: float) -> Any:
        """Gives the job's result, or raises its exception. Raises `Expired` once it is killed at the deadline."""
        return self._ask((plan.module, job.message, job.fence), seconds)

    def _ask(self, request: object, seconds: float) -> Any:
        deadline, encoded = time.monotonic() + seconds, pickle.dumps(request)
        try:
            self._requests.send_bytes(encoded)
            while (reply := self._receive(deadline))[:1] == LOG:
                _log(reply[1:])
        except (EOFError, OSError):
            self.kill()
            code = self._process.returncode
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
            raise ChildProcessDiedError(f"The job's process {how}.") from None
        except BaseException:
            self.kill()
            raise
        if self._was_interrupted:
            # Its state may be half changed, so it runs no other job.
            self.kill()
        if reply[:1] == ERROR:
            raise pickle.loads(reply[1:])
        return pickle.loads(reply[1:])

    def _receive(self, deadline: float) -> bytes:
        while (left := deadline - time.monotonic()) > 0:
            try:
                has_reply = self._replies.poll(min(left, WAIT_SLICE))
            except Interrupt as interrupt:
                if not self._has_loaded or type(interrupt) not in interrupt_signals():
                    raise
                self._was_interrupted = True
                self._process.send_signal(interrupt_signals()[type(interrupt)])
                continue
            if has_reply:
                return self._replies.recv_bytes()
            # A process that the job forked can keep the pipe open after a crash.
            if self.has_died() and not self._replies.poll():
                raise EOFError
        if not self._has_loaded:
            raise ChildProcessDiedError(f"A child process did not import the app in {START_SECONDS:g} s.")
        raise Expired

    def has_died(self) -> bool:
        return self._process.poll() is not None

    def kill(self) -> None:
        self.is_alive = False
        self._to_close.close()


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _log(encoded: bytes) -> None:
    fields, encoded_error = pickle.loads(encoded)
    record = logging.makeLogRecord(fields)
    if encoded_error:
        error = pickle.loads(encoded_error)
        record.exc_info = (type(error), error, error.__traceback__)
    if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
        logger.handle(record)


class Children:
    """At most one for each worker thread, started when first needed."""

    def __init__(self) -> None:
        self._idle: list[Child] = []

    def take(self, plan: Plan) -> Child:
        with suppress(IndexError):
            while (child := self._idle.pop()).has_died():
                child.kill()
            return child
        return Child(plan)

    def put_back(self, child: Child) -> None:
        if child.is_alive:
            self._idle.append(child)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()
