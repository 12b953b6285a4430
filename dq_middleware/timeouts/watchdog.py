"""One thread that keeps the deadlines of all the jobs in a process."""

import math
import threading
import time
from collections.abc import Callable

from ..core.logs import logger


class Watchdog:
    """A deadline that is later than one that it has already costs no switch of threads."""

    def __init__(self) -> None:
        self._alarms: dict[object, tuple[float, Callable[[], object]]] = {}
        self._wakes_at = math.inf
        self._has_news = threading.Event()
        self._first_start = threading.Lock()
        self._is_closed = False

    def set(self, subject: object, seconds: float, action: Callable[[], object]) -> None:
        """Calls `action` after `seconds`, in place of the subject's earlier alarm. The action must not block."""
        self._alarms[subject] = (at := time.monotonic() + seconds), action
        if at < self._wakes_at:
            self._has_news.set()
            if self._first_start.acquire(blocking=False):
                threading.Thread(target=self._run, name="dq-watchdog", daemon=True).start()

    def clear(self, subject: object) -> None:
        """The action may still be called if its time has just come."""
        self._alarms.pop(subject, None)

    def close(self) -> None:
        """Ends the thread once no alarm is left."""
        self._is_closed = True
        self._has_news.set()

    def _run(self) -> None:
        while self._alarms or not self._is_closed:
            self._has_news.clear()
            self._wakes_at = math.inf
            self._call_due_actions()
            self._wakes_at = min((at for at, _ in self._alarms.copy().values()), default=math.inf)
            self._has_news.wait(min(self._wakes_at - time.monotonic(), 1 if self._is_closed else threading.TIMEOUT_MAX))

    def _call_due_actions(self) -> None:
        now = time.monotonic()
        for subject in [subject for subject, (at, _) in self._alarms.copy().items() if at <= now]:
            if (alarm := self._alarms.pop(subject, None)) is None:
                continue
            if alarm[0] > now:
                # It has just been set anew.
                self._alarms.setdefault(subject, alarm)
                continue
            try:
                alarm[1]()
            except Exception:
                logger.exception("A job's timeout could not be carried out.")
