"""Wakes the waiting jobs that can start: claims them, and hands them to this process's worker threads."""

import math
import threading
import time
from collections.abc import Callable, Sequence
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
from ..execution.suspects import SuspectGate
from ..store.format import Mark
from ..store.ids import message_id_of
from ..store.operations import EndedClaim, Store
from ..store.payload import unpack
from ..store.replies import Claim, Finding, Woken
from .ended_claims import EndedClaims
from .notices import Notices
from .pace import Pace
from .pending_writes import PendingWrites, Step
from .served_routes import ServedRoutes
from .successors import Successors

# Notifications announce due jobs at once. The poll covers for a missed notification.
_POLL_SECONDS = 0.6
# The pause after a call that found no job. Another process was quicker, and will probably be quicker again.
_LOSER_PAUSE = 0.01
# A claimed job that no thread has started within this time is given back, for another process.
_START_WITHIN = 0.25
_MOST_CLAIMS_PER_CALL = 16
# The end of a job that has no lock is reported with the next call, or after this long at the latest.
_REPORT_WITHIN = 0.02
# Long enough for a job that was just handed over to start first.
_MOMENT = 0.002
# The longest that a thread stays free for a job that would otherwise starve.
_KEEP_THREAD_SECONDS = 1.0


class WorkerThreads(Protocol):
    """The worker's threads. `WorkerAdapter` implements this, and so does the test kit's `Transport`."""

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
    """Claims waiting jobs for this process, and tells Redis when they have ended.

    The `leaving` argument of a method is the job that the calling thread has just finished. `_claims` holds the claims
    that the `LeaseRenewer` keeps alive.
    """

    _store: Store
    _broker: BrokerAdapter
    _worker: WorkerThreads
    _routes: ServedRoutes
    _notices: Notices
    _claims: dict[str, Claim]
    _gate: SuspectGate
    _pending: PendingWrites
    _events: Events

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._has_news = threading.Event()
        self._due_at = math.inf
        self._reserved = 0
        # The jobs that no thread has started yet, by claim token, each with the time when it was requested.
        self._unstarted: dict[str, tuple[WokenMessage, float]] = {}
        # The claim tokens of the unstarted jobs, and of the woken jobs that are running.
        self._running: set[str] = set()
        self._is_closed = False
        self._calls = 0
        self._ended = EndedClaims(self._has_news)
        self._successors = Successors()
        is_real_time = self._store.has_redis and self._store.connection.clock is None
        self._pace = Pace(self._worker.threads, is_real_time=is_real_time)

    def wake(self, leaving: Delivery | None = None) -> Woken:
        """Claims the waiting jobs that can start. The same call reports the jobs that have ended."""
        ended = self._ended.take()
        try:
            return self._end_and_claim(ended, (), leaving, _MOST_CLAIMS_PER_CALL)
        except Exception as error:
            if ended and is_temporary(error):
                self._pending.write_later([partial(self.end_claims, ended, ())])
            raise

    def thread_is_free(self, leaving: Delivery) -> None:
        """Looks for a due job as a thread finishes its job, since a busy worker's threads are never idle."""
        if self._due_at <= time.monotonic() and self._free_threads(leaving) > 0:
            self._wake_for(leaving)

    def release(self, settlements: Sequence[Settlement], leaving: Delivery | None = None) -> Sequence[Finding]:
        """Settles guards, and in the same call claims a job that was waiting for them."""
        if (
            leaving
            and not self._is_closed
            and (successor := self._successors.hand_on(leaving.claim_token, settlements))
        ):
            self._hand_over_or_let_lapse(successor._replace(follows=""), time.monotonic())
            self._ended.report_within(_MOMENT)
            return [""]
        with self._store.tracking_outages():
            call = partial(self._store.release, settlements, self._routes.ids)
            return self._claim(call, leaving, 1, is_complete=False).findings

    def finish(self, claim: Claim, settlements: Sequence[Settlement], leaving: Delivery, seconds: float) -> None:
        """Ends the claim on a finished job.

        The report to Redis is briefly delayed if the thread has more work, or if another call will be made soon.
        """
        self._pace.note(seconds)
        self._running.discard(claim.token)
        if settlements or self._is_closed or self._broker.joins_waiting_jobs:
            return self.end_claims([EndedClaim(claim, seconds=seconds)], settlements, leaving)
        self._ended.add(EndedClaim(claim, seconds=seconds))
        # Only a job that had a lock can have an InOrder key, whose next job waits for its end.
        may_wait = self._pace.is_short and not (claim.grant and claim.grant.holder)
        if self._is_closed:
            return self._wake_for(leaving)
        if may_wait and (self._unstarted or self._due_at > time.monotonic()):
            return self._ended.report_within(_REPORT_WITHIN)
        if self._unstarted or self._calls or (self._pace.is_brief and self._ended.report_at < math.inf):
            return self._ended.report_within(_MOMENT)
        return self._wake_for(leaving)

    def end_claims(
        self, ended: Sequence[EndedClaim], settlements: Sequence[Settlement], leaving: Delivery | None = None
    ) -> None:
        """Ends claims. The same call claims more jobs, unless one of the ended jobs goes back to waiting."""
        most = 0 if any(each.ending in ("return", "move") for each in ended) else _MOST_CLAIMS_PER_CALL
        with self._store.tracking_outages():
            self._end_and_claim(ended, settlements, leaving, most)

    def dead_letter_steps(
        self, ended: EndedClaim, queue: str, encoded: bytes, settlements: Sequence[Settlement], leaving: Delivery | None
    ) -> list[Step]:
        """Returns the steps that move a woken job to the dead letters. If the broker refuses it, Redis keeps it."""
        endings = [ended]

        def send() -> None:
            try:
                self._broker.dead_letter(queue, encoded)
            except Exception as error:
                if is_temporary(error):
                    raise
                endings[0] = ended._replace(ending="aside")
                message_id = message_id_of(ended.claim.id)
                logger.error("The dead letters of %r refuse job %r: %r", queue, message_id, describe_failure(error))

        return [send, partial(self.end_claims, endings, settlements, leaving)]

    def _wake_for(self, leaving: Delivery) -> None:
        try:
            with self._store.tracking_outages():
                woken, deadline = self.wake(leaving), time.monotonic() + _KEEP_THREAD_SECONDS
                is_kept = woken.keeps_thread and self._worker.load()[1] > 0
                while is_kept and not (woken.claims or self._is_closed) and time.monotonic() < deadline:
                    time.sleep(0.002)
                    woken = self.wake(leaving) if self._due_at <= time.monotonic() else woken
        except (StoreError, ScriptError):
            # The next poll reports the failure, and any job that has ended.
            return

    def _end_and_claim(
        self, ended: Sequence[EndedClaim], settlements: Sequence[Settlement], leaving: Delivery | None, most: int
    ) -> Woken:
        def call(free: int) -> Woken:
            running, releases = self._successors.take_requests()
            ahead = self._pace.ahead * (free > 0)
            try:
                return self._store.wake(self._routes.ids, free, ended, [*releases, *settlements], ahead, running)
            except StoreError:
                self._pending.write_later([partial(self.release, releases)] * bool(releases))
                raise

        is_over = True
        try:
            return self._claim(call, leaving, most, is_complete=True)
        except Exception as error:
            # After any other error the claims lapse, and their jobs come back.
            is_over = not is_temporary(error)
            raise
        finally:
            for each in ended if is_over else ():
                self.forget(each.claim)

    def started(self, claim: Claim) -> None:
        self._unstarted.pop(claim.token, None)
        if self._pace.is_brief and not (self._is_closed or self._worker.load()[1]) and self._successors.want(claim):
            self._ended.report_within(_MOMENT / 2)

    def forget(self, claim: Claim) -> None:
        self._unstarted.pop(claim.token, None)
        if successor := self._successors.drop(claim.token):
            self.give_back(successor)
        self._running.discard(claim.token)
        self._claims.pop(claim.token, None)

    def give_back(self, claim: Claim) -> None:
        self._unstarted.pop(claim.token, None)
        # A frozen Redis would hold up a stop for one socket timeout per job.
        write = self._pending.write_later if self._store.outage.just_failed else self._pending.write
        write([partial(self.end_claims, [EndedClaim(claim, "return")], claim.unused_grant())])

    def close(self) -> None:
        """Stops claiming jobs, and gives back the claimed jobs that have not started."""
        self._is_closed = True
        self._has_news.set()
        self._give_back_unstarted(0)
        if self._ended.report_at < math.inf:
            self._pending.write([partial(self.end_claims, self._ended.take(), ())])

    def expect(self, seconds: float) -> None:
        """Notes that a job will be due in `seconds`."""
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
        """Looks for waiting jobs soon, because a consumer has connected or an actor has been declared."""
        if self._store.has_redis:
            self.expect(0.02)

    def _free_threads(self, leaving: Delivery | None) -> int:
        """Returns how many jobs this process could start now."""
        if self._is_closed or self._gate.is_closed:
            return 0
        running, queued = self._worker.load()
        unstarted = len(self._unstarted)
        free = self._worker.threads - running + (leaving is not None) - unstarted
        if queued > unstarted:
            # Messages from the broker are waiting too, and get half of the threads, or every other turn.
            is_woken = bool(leaving and leaving.claim_token)
            share = self._worker.threads // 2 or (not is_woken)
            others = len(self._running) - bool(leaving and leaving.claim_token in self._running)
            free = min(free, share - others)
        return free - self._reserved

    def _claim(self, call: Callable[[int], Woken], leaving: Delivery | None, most: int, *, is_complete: bool) -> Woken:
        """Makes a call that claims jobs, and hands them to the threads.

        `is_complete` means that the reply covers every route, so its next due time replaces the known one.
        """
        with self._lock:
            free = max(0, min(most, self._free_threads(leaving)))
            self._reserved += free
            self._calls += 1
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
                self._calls -= 1
        for what in woken.set_aside:
            where = "set-aside" if " " in what else f"set-aside:{what}"
            self._events.emit(DataSetAside(what, self._store.connection.prefix + where))
        self.expect(self._pace.next_call(len(woken.claims), woken.seconds_until_due))
        return woken

    def _hand_over_or_let_lapse(self, claim: Claim, asked_at: float) -> None:
        try:
            self._hand_over(claim, asked_at)
        except Exception:
            self.forget(claim)
            logger.exception("Job %r could not be woken, and waits on.", message_id_of(claim.id))

    def _hand_over(self, claim: Claim, asked_at: float) -> None:
        self._claims[claim.token] = claim
        if claim.follows:
            # If the previous job has left its thread meanwhile, only Redis knows whether that job's work has ended.
            if not self._successors.keep(claim, asked_at):
                self.give_back(claim)
            return
        encoded = unpack(claim.payload, claim.id)
        self._running.add(claim.token)
        try:
            message = Message.decode(encoded)
        except DecodeError:
            subject = Subject(*self._routes.actor_and_queue(claim.route), message_id_of(claim.id))
            self._events.emit(MessageSetAside(subject))
            keys = [rule.encode() for rule in decode_rules(claim.rules) if rule.kind == DEDUPLICATE]
            settlements = claim.unused_grant() + [settlement(key, "ended", claim.id) for key in keys]
            self._pending.write(
                self.dead_letter_steps(EndedClaim(claim, "dead"), subject.queue, encoded, settlements, None)
            )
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
        self.end_claims([EndedClaim(claim, "move", route)], claim.unused_grant())

    def _give_back_unstarted(self, older_than: float) -> None:
        for claim in self._successors.take_back(older_than):
            self.give_back(claim)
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
            if now < min(poll_at, self._ended.report_at) and not (is_due and self._free_threads(None) > 0):
                # If a job is due and no thread is free, the next thread to finish will claim it.
                until = min(poll_at, self._ended.report_at, now + 0.02 if is_due else max(self._due_at, resume_at))
                self._has_news.wait(min(until - now, _START_WITHIN))
                continue
            try:
                self._routes.register()
                woken = self.wake()
                if sum(map(self._store.adopt, woken.format_1_routes)):
                    poll_at = 0.0
                    continue
            except (StoreError, ScriptError) as error:
                self._store.note_failure(error)
                resume_at = time.monotonic() + _POLL_SECONDS
            else:
                self._store.outage.succeeded()
                self._notices.compare(woken.notice)
                if not woken.claims and woken.seconds_until_due > 0:
                    resume_at = now + _LOSER_PAUSE
            poll_at = time.monotonic() + _POLL_SECONDS
