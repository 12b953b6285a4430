"""Turns a series of failed calls into one event when the outage begins and one event when it ends."""

import threading
import time
from collections.abc import Callable
from typing import Literal, TypeVar

from .events import CallFailed, Events, OutageBegan, OutageEnded

# A full or read-only Redis answers some calls, so one success does not end an outage.
_QUIET_SECONDS = 5.0


E = TypeVar("E", bound=BaseException)


def note_wait(error: E, began: float) -> E:
    """Notes on an error when its call began, by `time.monotonic()`. A frozen server was away from then on."""
    vars(error)["dq_began"] = began
    return error


class Outage:
    def __init__(self, service: Literal["store", "broker"], events: Events, note_hold_up: Callable[[], None]) -> None:
        """Tracks one service. `note_hold_up` is called at each failure, and at the first success after a failure."""
        self.cause = ""
        #: Whether the latest call failed. If so, the next call could block its thread until the socket times out.
        self.just_failed = False
        self._service: Literal["store", "broker"] = service
        self._events = events
        self._note_hold_up = note_hold_up
        self._lock = threading.Lock()
        self._began: float | None = None
        self._last_failure = self._back_at = 0.0

    @property
    def is_on(self) -> bool:
        return self._began is not None

    def failed(self, cause: str, error: BaseException | None = None) -> None:
        self._note_hold_up()
        with self._lock:
            self.cause, self.just_failed, self._last_failure = cause, True, time.monotonic()
            is_first = self._began is None
            if is_first:
                self._began = getattr(error, "dq_began", self._last_failure)
        self._events.emit(CallFailed(self._service))
        if is_first:
            self._events.emit(OutageBegan(self._service, cause))

    def succeeded(self) -> None:
        if self._began is None:
            return
        with self._lock:
            if self.just_failed:
                self._note_hold_up()
                self._back_at = time.monotonic()
            self.just_failed = False
            if self._began is None or time.monotonic() - self._last_failure < _QUIET_SECONDS:
                return
            seconds, self._began = self._back_at - self._began, None
        self._events.emit(OutageEnded(self._service, seconds))
