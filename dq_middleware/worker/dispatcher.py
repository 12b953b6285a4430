"""Wakes the waiting jobs that can start: claims them, and hands them to this process's worker threads."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from dramatiq import Message, MessageProxy
from dramatiq.errors import DecodeError

from ..adapters.broker import BrokerAdapter
from ..adapters.failures import describe_failure, is_temporary
from ..core.errors import ScriptError, StoreError
from ..core.events import DataSetAside, Events, MessageSetAside, Subject
from ..core.kinds import DEDUPLICATE
from ..core.logs import logger
from ..core.rules import Settlement, decode_rules, settlement
from ..execution.delivery import Delivery
from ..store.format import Mark
from ..store.ids import message_id_of
from ..store.operations import ClaimEnding, Store
from ..store.payload import unpack
from ..store.replies import Claim, Finding, Woken
from .pending_writes import PendingWrites, Step
from .served_routes import ServedRoutes

# Notifications bring news of due jobs at once. The poll is for when one is missed.
_POLL_SECONDS = 0.6
# After a call that found nothing: another process was quicker, and will likely be so again.
_LOSER_PAUSE = 0.01
# A claimed job that no thread has started by then goes back for another process.
_START_WITHIN = 0.25
_HAND_OFF_SECONDS = 0.0002
_MOST_CLAIMS_A_CALL = 16


class WorkerThreads(Protocol):
    """`WorkerAdapter`, or the test kit's stand-in for it."""

    threads: int

    def queues(self) -> list[str]: ...
    def load(self) -> tuple[int, int]: ...
    def hand(self, message: MessageProxy) -> None: ...
    def take_back(self, message: MessageProxy) -> bool: ...


class WokenMessage(MessageProxy):
    """A message that comes from the waiting room, and is acknowledged to it."""

    def __init__(self, message: Message[Any], encoded: bytes, claim: Claim, dispatcher: "Dispatcher") -> None:
        super().__init__(message)
        self.encoded = encoded
        self.claim = claim
        self.dispatcher = dispatcher


@dataclass(eq=False, repr=False)
class Dispatcher:
    """Where a method takes `leaving`, that is the job which the calling thread has just finished.

    `claims` are those that the `LeaseRenewer` keeps alive.
    """

    _store: Store
    _broker: BrokerAdapter
    _worker: WorkerThreads
    _routes: ServedRoutes
    _claims: dict[str, Claim]
    _pending: PendingWrites
    _events: Events

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._has_news = threading.Event()
        self._due_at = math.inf
        self._reserved = 0
        # By token, the jobs that no thread has started yet, each with the time when it was asked for.
        self._unstarted: dict[str, tuple[WokenMessage, float]] = {}
        self._is_closed = False

    def wake(self, leaving: Delivery | None = None) -> Woken:
        return self._claim(partial(self._store.wake, self._routes.ids), leaving, _MOST_CLAIMS_A_CALL, is_complete=True)

    def thread_is_free(self, leaving: Delivery) -> None:
        """Busy threads are never idle, so each looks for due work as it finishes a job."""
        if self._due_at <= time.monotonic() and self._free_threads(leaving) > 0:
            # The next poll reports a failure.
            with suppress(StoreError, ScriptError), self._store.tracking_outages():
                self.wake(leaving)

    def release(
        self, settlements: Sequence[Settlement], route: str = "", leaving: Delivery | None = None
    ) -> Sequence[Finding]:
        """Settles guards, and in the same call claims a job of `route` that was waiting for them."""
        with self._store.tracking_outages():
            woken = self._claim(partial(self._store.release, settlements, route), leaving, 1, is_complete=False)
        if woken.claims and self._worker.threads > 1:
            # The lock is idle until that job's thread has the GIL.
            time.sleep(_HAND_OFF_SECONDS)
        return woken.findings

    def end_claim(
        self,
        claim: Claim,
        ending: ClaimEnding,
        settlements: Sequence[Settlement],
        leaving: Delivery | None = None,
        new_route: str = "",
    ) -> None:
        """Claims more jobs in the same call, unless this one goes back to wait."""
        most = 0 if ending in ("return", "move") else _MOST_CLAIMS_A_CALL
        call = partial(self._store.wake, self._routes.ids, claim=claim, ending=ending, new_route=new_route)
        try:
            with self._store.tracking_outages():
                self._claim(partial(call, settlements=settlements), leaving, most, is_complete=True)
        except Exception as error:
            if not is_temporary(error):
                # It lapses, and the job comes back.
                self.forget(claim)
            raise
        self.forget(claim)

    def dead_letter_steps(
        self, claim: Claim, queue: str, encoded: bytes, settlements: Sequence[Settlement], leaving: Delivery | None
    ) -> list[Step]:
        """They move a woken job to the dead letters. If the broker refuses it, Redis keeps it."""
        endings: list[ClaimEnding] = ["done"]

        def send() -> None:
            try:
                self._broker.dead_letter(queue, encoded)
            except Exception as error:
                if is_temporary(error):
                    raise
                endings.append("aside")
                message_id = message_id_of(claim.id)
                logger.error("The dead letters of %r refuse job %r: %r", queue, message_id, describe_failure(error))

        return [send, lambda: self.end_claim(claim, endings[-1], settlements, leaving)]

    def started(self, claim: Claim) -> None:
        self._unstarted.pop(claim.token, None)

    def forget(self, claim: Claim) -> None:
        self.started(claim)
        self._claims.pop(claim.token, None)

    def give_back(self, claim: Claim) -> None:
        self.started(claim)
        # A frozen Redis would hold up a stop for one socket timeout per job.
        write = self._pending.write_later if self._store.outage.just_failed else self._pending.write
        write([partial(self.end_claim, claim, "return", claim.unused_grant())])

    def close(self) -> None:
        """Claims nothing more, and gives back what has not started."""
        self._is_closed = True
        self._has_news.set()
        self._give_back_unstarted(0)

    def expect(self, seconds: float) -> None:
        """Notes that some job will be due in that time."""
        if seconds == math.inf:
            return
        due_at = time.monotonic() + seconds
        with self._lock:
            is_sooner = due_at < self._due_at
            if is_sooner:
                self._due_at = due_at
        if is_sooner and seconds < _POLL_SECONDS:
            self._has_news.set()

    def serves_more(self) -> None:
        """A consumer has connected, or an actor has been declared."""
        if self._store.has_redis:
            self.expect(0.02)

    def _free_threads(self, leaving: Delivery | None) -> int:
        """How many jobs this process could start now."""
        if self._is_closed:
            return 0
        running, queued = self._worker.load()
        unstarted = len(self._unstarted)
        free = self._worker.threads - running + (leaving is not None) - unstarted
        if queued > unstarted:
            # Messages from the broker are waiting too, and get half of the threads, or every other turn.
            is_woken = bool(leaving and leaving.claim_token)
            share = self._worker.threads // 2 or (not is_woken)
            free = min(free, share - len(self._claims) + is_woken)
        return free - self._reserved

    def _claim(self, call: Callable[[int], Woken], leaving: Delivery | None, most: int, *, is_complete: bool) -> Woken:
        """`is_complete` says that the reply covers every route, so it replaces what was known to be due."""
        with self._lock:
            free = max(0, min(most, self._free_threads(leaving)))
            self._reserved += free
            if is_complete:
                self._due_at = math.inf
        try:
            asked_at = time.monotonic()
            woken = call(free)
            for claim in woken.claims:
                self._hand_over_or_let_lapse(claim, asked_at)
        finally:
            with self._lock:
                self._reserved -= free
        for what in woken.set_aside:
            where = "set-aside" if " " in what else f"set-aside:{what}"
            self._events.emit(DataSetAside(what, self._store.connection.prefix + where))
        self.expect(woken.seconds_until_due)
        return woken

    def _hand_over_or_let_lapse(self, claim: Claim, asked_at: float) -> None:
        try:
            self._hand_over(claim, asked_at)
        except Exception:
            self.forget(claim)
            logger.exception("Job %r could not be woken, and waits on.", message_id_of(claim.id))

    def _hand_over(self, claim: Claim, asked_at: float) -> None:
        encoded = unpack(claim.payload, claim.id)
        self._claims[claim.token] = claim
        try:
            message = Message.decode(encoded)
        except DecodeError:
            subject = Subject(*self._routes.actor_and_queue(claim.route), message_id_of(claim.id))
            self._events.emit(MessageSetAside(subject))
            keys = [rule.encode() for rule in decode_rules(claim.rules) if rule.kind == DEDUPLICATE]
            settlements = claim.unused_grant() + [settlement(key, "ended", claim.id) for key in keys]
            self._pending.write(self.dead_letter_steps(claim, subject.queue, encoded, settlements, None))
            return
        if not self._routes.has_queue(message.queue_name):
            self._pending.write([partial(self._move_to_own_queue, claim, message)])
            return
        woken = WokenMessage(message, encoded, claim, self)
        self._broker.set_redelivered(woken, Mark.REDELIVERED in claim.marks)
        self._unstarted[claim.token] = woken, asked_at
        self._worker.hand(woken)

    def _move_to_own_queue(self, claim: Claim, message: Message[Any]) -> None:
        route = self._routes.separate(claim.route, message.queue_name, message.actor_name)
        self.end_claim(claim, "move", claim.unused_grant(), new_route=route)

    def _give_back_unstarted(self, older_than: float) -> None:
        for message, asked_at in list(self._unstarted.values()):
            if time.monotonic() - asked_at >= older_than and self._worker.take_back(message):
                self.give_back(message.claim)

    def keep_waking(self) -> None:
        poll_at = resume_at = 0.0
        while not self._is_closed:
            self._has_news.clear()
            self._give_back_unstarted(_START_WITHIN)
            now = time.monotonic()
            is_due = max(self._due_at, resume_at) <= now
            if now < poll_at and not (is_due and self._free_threads(None) > 0):
                # With work due and no thread for it, the next thread to finish will claim it.
                until = min(poll_at, now + 0.02 if is_due else max(self._due_at, resume_at))
                self._has_news.wait(min(until - now, _START_WITHIN))
                continue
            try:
                self._routes.register()
                woken = self.wake()
            except (StoreError, ScriptError) as error:
                self._store.note_failure(error)
                resume_at = time.monotonic() + _POLL_SECONDS
            else:
                self._store.outage.succeeded()
                if not woken.claims and woken.seconds_until_due > 0:
                    resume_at = now + _LOSER_PAUSE
            poll_at = time.monotonic() + _POLL_SECONDS

    def keep_listening(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                for due in self._store.connection.notifications(tick=1.0):
                    if stopping.is_set():
                        return
                    if due is not None and self._routes.has_route(due[0]):
                        self.expect(due[1])
            except (StoreError, ScriptError):
                # The poll reports an outage, and covers for a Redis that forbids the channel.
                stopping.wait(2.0)
