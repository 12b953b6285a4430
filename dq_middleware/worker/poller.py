"""Decides when to ask Redis for waiting jobs: as soon as one is due, and regularly if no notification comes."""

import math
import time

from ..core.errors import ScriptError, StoreError
from ..store.format import Key
from ..store.operations import Store
from .claimer import POLL_SECONDS
from .dispatcher import Dispatcher
from .loop import Loop
from .notices import Notices
from .pace import WOKEN
from .served_routes import ServedRoutes

# The pause after a call that found no job. Another process was quicker, and will probably be quicker again.
_LOSER_PAUSE, _SHORT_LOSER_PAUSE = 0.01, 0.002
# A claimed job that no thread has started within this time is given back, for another process.
_START_WITHIN = 0.25


class Poller:
    def __init__(self, store: Store, dispatcher: Dispatcher, routes: ServedRoutes, notices: Notices) -> None:
        self.loop = Loop("poller", self._wake_if_due)
        self.listener = Loop("listener", self._listen)
        self._store, self._dispatcher, self._routes, self._notices = store, dispatcher, routes, notices
        self._poll_at = self._resume_at = 0.0

    def poll_soon(self) -> None:
        """Is for when the worker has more to serve: a consumer has connected, or an actor has been declared."""
        self._poll_at = 0.0
        self.loop.notify()

    def _wake_if_due(self) -> float:
        dispatcher, claimer = self._dispatcher, self._dispatcher.claimer
        if claimer.is_closed:
            return math.inf
        claimer.handover.give_back_unstarted(_START_WITHIN)
        now = time.monotonic()
        due_at, call_at = max(claimer.due_at, self._resume_at), self._poll_at
        if now < call_at and not (due_at <= now and claimer.free_threads(None) > 0):
            # If a job is due and no thread is free, the next thread to finish will claim it.
            return min(call_at - now, 0.02 if due_at <= now else due_at - now, _START_WITHIN)
        # It is set first, so that a `poll_soon` during this poll brings another.
        self._poll_at = math.inf
        try:
            self._routes.register()
            woken = dispatcher.wake()
        except (StoreError, ScriptError) as error:
            self._store.note_failure(error)
            self._resume_at = time.monotonic() + POLL_SECONDS
        else:
            self._store.outage.succeeded()
            self._notices.compare(woken.notice)
            if woken.set_aside or woken.errors:
                self._notices.check_in_soon()
            if not woken.claims and woken.seconds_until_due > 0:
                self._resume_at = now + (_SHORT_LOSER_PAUSE if dispatcher.pace.is_short(WOKEN) else _LOSER_PAUSE)
        finally:
            self._poll_at = min(self._poll_at, time.monotonic() + POLL_SECONDS)
        return 0

    def _listen(self) -> float:
        """Its errors are ignored, since the poll reports an outage, and works if Redis forbids the channel."""
        for due in self._store.connection.notifications(tick=1.0):
            if self.listener.stopping.is_set():
                break
            if due is not None and due[0] in (Key.NOTICE, Key.NOTICE + self._store.worker):
                self._notices.check_in_soon()
            elif due is not None and self._routes.may_serve(due[0]):
                self._dispatcher.claimer.expect(due[1])
        return 0
