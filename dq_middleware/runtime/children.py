"""Warm child processes that run jobs under `Timeout(isolation="process")`. `child_main` is their side."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from dramatiq.middleware import Shutdown, TimeLimitExceeded
from dramatiq.threading import Interrupt

from ..errors import ChildProcessDiedError
from ..job import Job
from .companions import WAIT_SLICE
from .internals import worker_imports
from .interrupts import Expired
from .plan import Plan

_START_SECONDS = 120.0


def interrupt_signals() -> dict[type[BaseException], signal.Signals]:
    """How Dramatiq's interrupts travel to a child."""
    return {Shutdown: signal.SIGUSR1, TimeLimitExceeded: signal.SIGUSR2}


class Child:
    def __init__(self, plan: Plan) -> None:
        (requests_in, requests), (replies, replies_out), (lifeline_in, self._lifeline) = (
            os.pipe(),
            os.pipe(),
            os.pipe(),
        )
        theirs = (requests_in, replies_out, lifeline_in)
        self.is_alive = True
        self._requests, self._replies = (
            Connection(requests, readable=False),
            Connection(replies, writable=False),
        )
        try:
            # A new interpreter: a fork of the worker would copy locks that its other threads hold.
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.child_main", *map(str, theirs)],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.DEVNULL,
                pass_fds=theirs,
                start_new_session=True,
            )
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        try:
            self._ask((worker_imports() or [plan.module], plan.module, logging.root.level), _START_SECONDS)
        except BaseException as error:
            self.kill()
            if isinstance(error, Expired):
                raise ChildProcessDiedError(
                    f"A child process did not import the app in {_START_SECONDS:g} s."
                ) from None
            raise

    def run(self, plan: Plan, job: Job, seconds: float) -> Any:
        """Gives the job's result, or raises its exception. Raises `Expired` once it is killed at the deadline."""
        return self._ask((plan.module, job.message, job.fence), seconds)

    def _ask(self, request: object, seconds: float) -> Any:
        deadline, encoded = time.monotonic() + seconds, pickle.dumps(request)
        try:
            self._requests.send_bytes(encoded)
            while (reply := self._receive(deadline))[:1] == b"l":
                record = logging.makeLogRecord(pickle.loads(reply[1:]))
                if logging.getLogger(record.name).isEnabledFor(record.levelno):
                    logging.getLogger(record.name).handle(record)
        except (EOFError, OSError):
            self.kill()
            code = self._process.returncode
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
            raise ChildProcessDiedError(f"The job's process {how}.") from None
        except BaseException:
            self.kill()
            raise
        if reply[:1] == b"e":
            raise pickle.loads(reply[1:])
        return pickle.loads(reply[1:])

    def _receive(self, deadline: float) -> bytes:
        while (left := deadline - time.monotonic()) > 0:
            try:
                has_reply = self._replies.poll(min(left, WAIT_SLICE))
            except Interrupt as interrupt:
                if type(interrupt) not in interrupt_signals():
                    raise
                self._process.send_signal(interrupt_signals()[type(interrupt)])
                continue
            if has_reply:
                return self._replies.recv_bytes()
            # A process that the job forked can keep the pipe open after a crash.
            if self.has_died() and not self._replies.poll():
                raise EOFError
        raise Expired

    def has_died(self) -> bool:
        return self._process.poll() is not None

    def kill(self) -> None:
        if not self.is_alive:
            return
        self.is_alive = False
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._lifeline)
        self._requests.close()
        self._replies.close()


class Children:
    """At most one for each worker thread, started when first needed."""

    def __init__(self) -> None:
        self._idle: list[Child] = []

    def take(self, plan: Plan) -> Child:
        while True:
            try:
                child = self._idle.pop()
            except IndexError:
                return Child(plan)
            if not child.has_died():
                return child
            child.kill()

    def put_back(self, child: Child) -> None:
        if child.is_alive:
            self._idle.append(child)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()
