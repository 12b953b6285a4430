"""Runs a job under which workers have died alone in its process, so that a further death is known to be its own."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: One death is usually an eviction, or another job's doing.
DEATHS_OF_A_SUSPECT = 2


class SuspectGate:
    """While it is closed, the process claims no job, and threads with one from the broker wait here."""

    def __init__(self, count_running: Callable[[], int]) -> None:
        """`count_running` includes the jobs that wait here, and the work that jobs have left behind."""
        self.is_closed = False
        self._count_running = count_running
        self._changed = threading.Condition()
        self._waiting = 0

    def wait_until_open(self) -> None:
        with self._changed:
            self._waiting += 1
            try:
                while self.is_closed:
                    # Dramatiq's interrupts reach a thread only between waits.
                    self._changed.wait(0.05)
            finally:
                self._waiting -= 1

    @contextmanager
    def closed(self) -> Iterator[None]:
        with self._changed:
            self.wait_until_open()
            self.is_closed = True
        try:
            yield
        finally:
            with self._changed:
                self.is_closed = False
                self._changed.notify_all()

    def wait_until_alone(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._count_running() - self._waiting > 1:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True
