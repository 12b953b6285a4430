"""Makes a worker process take one request to stop as one, however many times the signal reaches it.

systemd, and `kill` with a process group, signal every process. Dramatiq's main process, and a wrapper such as `uv run`,
then pass their own signal on. Dramatiq would take each copy for an operator's second signal, and abandon the jobs.
"""

import _thread
import multiprocessing
import os
import re
import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType

# A worker process ignores SIGINT, and gets SIGTERM from the main process in its place.
_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
# The wait for copies is counted in steps, not by the clock: while a job holds the GIL, no handler can run.
_STEP_SECONDS, _STEPS = 0.05, 5
# Dramatiq's main thread sleeps for a second at a time.
_STEPS_FOR_MAIN_THREAD = 40
_LONGEST_WAIT_FOR_MAIN = 60.0
_LONGEST_WAIT_AT_SHUTDOWN = 1.0


class StopSignals:
    def __init__(self) -> None:
        #: Whether the process is known to belong to the `dramatiq` command. Other programs keep their own handlers.
        self.is_in_command = False
        self._pid = 0
        self._is_stopping = self._expects_copies = self._have_copies_arrived = False

    def install(self) -> None:
        """Puts a filter in front of Dramatiq's handlers. Call it before the worker takes its first job."""
        if self._pid or threading.current_thread() is not threading.main_thread():
            return
        for number in _SIGNALS:
            handler = signal.getsignal(number)
            if callable(handler) and (self.is_in_command or getattr(handler, "__module__", "") == "dramatiq.cli"):
                self._pid = os.getpid()
                signal.signal(number, partial(self._receive, handler))

    def wait_for_copies(self) -> None:
        """Returns once a further signal counts as a second one, as it must when Dramatiq logs that it shuts down.

        A copy that the kernel gives to another thread is handled only when the main thread wakes. That thread calls
        this method, so it has handled them all.
        """
        deadline = time.monotonic() + _LONGEST_WAIT_AT_SHUTDOWN
        while self._expects_copies and time.monotonic() < deadline:
            has_all = self._have_copies_arrived
            time.sleep(0.01)
            if has_all:
                self._expects_copies = False

    def _receive(self, handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
        # A process that a job has forked inherits the filter, but nothing passes signals on to it.
        if os.getpid() == self._pid:
            if self._expects_copies:
                return
            if not self._is_stopping:
                self._is_stopping = self._expects_copies = True
                # `Thread.start` would wait for the thread, which gevent forbids in a signal handler.
                _thread.start_new_thread(self._let_copies_pass, ())
            elif threading.current_thread() is not threading.main_thread():
                # gevent runs a handler in any greenlet, and the handler's SystemExit would end only a `Thread`.
                # From a bare greenlet, gevent passes it on to the main one.
                _thread.start_new_thread(handler, (number, frame))
                return
        handler(number, frame)

    def _let_copies_pass(self) -> None:
        steps, deadline = 0, time.monotonic() + _LONGEST_WAIT_FOR_MAIN
        while steps < _STEPS:
            steps = 0 if _has_main_yet_to_handle_a_signal() and time.monotonic() < deadline else steps + 1
            time.sleep(_STEP_SECONDS)
        self._have_copies_arrived = True
        # The main thread may be stuck, and never get to `wait_for_copies`. A second signal must work then too.
        for _ in range(_STEPS_FOR_MAIN_THREAD):
            time.sleep(_STEP_SECONDS)
        self._expects_copies = False


def _has_main_yet_to_handle_a_signal() -> bool:
    """The main process blocks signals until all its workers have booted, and may be short of CPU. Only Linux tells."""
    if (main := multiprocessing.parent_process()) is None:
        return False
    try:
        status = Path(f"/proc/{main.pid}/status").read_bytes()
    except OSError:
        return False
    pending = re.search(rb"^ShdPnd:\s*([0-9a-f]+)", status, re.MULTILINE)
    return pending is not None and any(int(pending[1], 16) >> (number - 1) & 1 for number in _SIGNALS)
