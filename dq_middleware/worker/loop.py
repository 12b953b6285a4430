"""Repeats a step on a background thread. Every loop of a worker, and of `acquire`, is a `Loop`."""

import math
import threading
import time
from collections.abc import Callable

from ..core.errors import ScriptError, StoreError
from ..core.logs import logger


class Loop:
    """Calls `step` again and again. It returns the seconds until its next call, or `math.inf` to wait for `notify`.

    No error ends the loop, since waiting jobs and leases depend on it. The store's errors go to `note_failure`, and
    others are logged. With `runs_at_stop`, the step is called one more time after `stop`.
    """

    def __init__(
        self,
        name: str,
        step: Callable[[], float],
        note_failure: Callable[[StoreError | ScriptError], object] = lambda _: None,
        *,
        runs_at_stop: bool = False,
    ) -> None:
        self.stopping = threading.Event()
        self._step, self._note_failure, self._runs_at_stop = step, note_failure, runs_at_stop
        self._name = f"dq-{name}"
        self._has_news = threading.Event()
        self._first_start = threading.Lock()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Starts the thread, unless it has been started before."""
        if self._first_start.acquire(blocking=False):
            thread = threading.Thread(target=self._run, name=self._name, daemon=True)
            thread.start()
            self._thread = thread

    def notify(self) -> None:
        """Ends the wait for the next call. If the step is running, it is called again at once."""
        if not self._has_news.is_set():
            self._has_news.set()

    def stop(self) -> None:
        self.stopping.set()
        self._has_news.set()

    def join(self, seconds: float) -> None:
        if self._thread is not None:
            self._thread.join(seconds)

    def _run(self) -> None:
        while not self.stopping.is_set():
            if (seconds := self._call_step()) > 0:
                self._has_news.wait(None if seconds == math.inf else seconds)
            self._has_news.clear()
        if self._runs_at_stop:
            self._call_step()

    def _call_step(self) -> float:
        try:
            return self._step()
        except (StoreError, ScriptError) as error:
            self._note_failure(error)
            self.stopping.wait(2.0)
        except Exception:
            logger.exception("A background thread failed, and starts again.")
            self.stopping.wait(1.0)
        return 0


class Timer(Loop):
    """Calls `step` by the times that it is asked to. `step` takes the time, and returns when it is next due.

    Times are by `time.monotonic()`. Asking for a time that is no sooner than the planned call wakes no thread.
    """

    def __init__(self, name: str, step: Callable[[float], float]) -> None:
        super().__init__(name, self._call_and_plan)
        self._timed_step = step
        self._planned = math.inf

    def call_by(self, at: float) -> None:
        if at < self._planned:
            self.notify()

    def _call_and_plan(self) -> float:
        self._planned = math.inf
        self._planned = at = self._timed_step(time.monotonic())
        return at - time.monotonic()
