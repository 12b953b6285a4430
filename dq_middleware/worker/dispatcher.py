"""Ends the claims of woken jobs and releases guards. The same calls to Redis claim the next waiting jobs."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dramatiq import Message, MessageProxy
from dramatiq.errors import DecodeError

from ..adapters.broker import BrokerAdapter
from ..adapters.failures import describe_failure, is_temporary
from ..core.errors import ScriptError, StoreError
from ..core.events import Events, MessageSetAside, Subject
from ..core.logs import logger
from ..core.rules import Settlement
from ..execution.delivery import Delivery
from ..execution.suspects import SuspectGate
from ..store.format import Mark
from ..store.ids import message_id_of
from ..store.operations import Store
from ..store.payload import unpack
from ..store.replies import Claim, Finding, Woken
from ..store.requests import EndedClaim
from .claimer import Claimer
from .ended_claims import EndedClaims
from .handover import Handover, WorkerThreads
from .pace import Pace
from .pending_writes import PendingWrites, Step
from .served_routes import ServedRoutes

_MOST_CLAIMS_PER_CALL = 16
# The end of a job that has no lock is reported with the next call, or after this long at the latest.
_REPORT_WITHIN = 0.02
# Long enough for a job that was just handed over to start first.
_MOMENT = 0.002
# The longest that a thread stays free for a job that would otherwise starve.
_KEEP_THREAD_SECONDS = 1.0


class WokenMessage(MessageProxy):
    """A message that comes from the waiting room, and is acknowledged to it."""

    def __init__(self, message: Message[Any], encoded: bytes, claim: Claim, dispatcher: "Dispatcher") -> None:
        super().__init__(message)
        self.encoded = encoded
        self.claim = claim
        self.dispatcher = dispatcher


class Dispatcher:
    """The `leaving` argument of a method is the job that the calling thread has just finished."""

    def __init__(
        self, *, store: Store, broker: BrokerAdapter, worker: WorkerThreads, routes: ServedRoutes,
        claims: dict[str, Claim], gate: SuspectGate, pending: PendingWrites, events: Events,
        notify_poller: Callable[[], None],
    ) -> None:  # fmt: skip
        self._store, self._broker, self._worker, self._routes = store, broker, worker, routes
        self._pending, self._events = pending, events
        self._pace = pace = Pace(worker.threads)
        self._handover = handover = Handover(worker=worker, claims=claims, read=self._read, give_back=self.give_back)
        self._successors = handover.successors
        self.forget = handover.forget
        self.ended = EndedClaims(notify_poller)
        self.claimer = Claimer(
            store=store, handover=handover, pace=pace, gate=gate, events=events, notify_poller=notify_poller
        )

    def wake(self, leaving: Delivery | None = None) -> Woken:
        """Claims the waiting jobs that can start. The same call reports the jobs that have ended."""
        ended = self.ended.take()
        try:
            return self._end_and_claim(ended, (), leaving, _MOST_CLAIMS_PER_CALL)
        except Exception as error:
            if ended and is_temporary(error):
                self._pending.write_later([partial(self.end_claims, ended, ())])
            raise

    def thread_is_free(self, leaving: Delivery) -> None:
        """Looks for a due job as a thread finishes its job, since a busy worker's threads are never idle."""
        if self.claimer.due_at <= time.monotonic() and self.claimer.free_threads(leaving) > 0:
            self._wake_for(leaving)

    def release(self, settlements: Sequence[Settlement], leaving: Delivery | None = None) -> Sequence[Finding]:
        """Settles guards, and in the same call claims a job that was waiting for them."""
        is_open = not self.claimer.is_closed
        if leaving and is_open and (successor := self._successors.hand_on(leaving.claim_token, settlements)):
            self._handover.hand_over(successor._replace(follows=""), time.monotonic())
            self.ended.report_within(_MOMENT)
            return [""]
        with self._store.tracking_outages():
            call = partial(self._store.release, settlements, self._routes.ids)
            return self.claimer.claim(call, leaving, 1, is_complete=False).findings

    def finish(self, claim: Claim, settlements: Sequence[Settlement], leaving: Delivery, seconds: float) -> None:
        """Ends the claim on a finished job.

        The report to Redis is briefly delayed if the thread has more work, or if another call will be made soon.
        """
        claimer, ended, unstarted = self.claimer, self.ended, self._handover.unstarted
        self._pace.note(seconds)
        self._handover.running.discard(claim.token)
        if settlements or claimer.is_closed or self._broker.joins_waiting_jobs:
            return self.end_claims([EndedClaim(claim, seconds=seconds)], settlements, leaving)
        ended.add(EndedClaim(claim, seconds=seconds))
        # Only a job that had a lock can have an InOrder key, whose next job waits for its end.
        may_wait = self._pace.is_short and not (claim.grant and claim.grant.holder)
        if claimer.is_closed:
            return self._wake_for(leaving)
        if may_wait and (unstarted or claimer.due_at > time.monotonic()):
            return ended.report_within(_REPORT_WITHIN)
        if unstarted or claimer.calls or (self._pace.is_brief and ended.report_at < math.inf):
            return ended.report_within(_MOMENT)
        return self._wake_for(leaving)

    def end_claims(
        self, ended: Sequence[EndedClaim], settlements: Sequence[Settlement], leaving: Delivery | None = None
    ) -> None:
        """Ends claims. The same call claims more jobs, unless one of the ended jobs goes back to waiting."""
        most = 0 if any(each.ending == "return" for each in ended) else _MOST_CLAIMS_PER_CALL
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
                while is_kept and not (woken.claims or self.claimer.is_closed) and time.monotonic() < deadline:
                    time.sleep(0.002)
                    woken = self.wake(leaving) if self.claimer.due_at <= time.monotonic() else woken
        except (StoreError, ScriptError):
            # The next poll reports the failure, and any job that has ended.
            return

    def _end_and_claim(
        self, ended: Sequence[EndedClaim], settlements: Sequence[Settlement], leaving: Delivery | None, most: int
    ) -> Woken:
        def call(free: int) -> Woken:
            running, releases = self._successors.take_requests()
            ahead = self._pace.ahead if free > 0 else 0
            try:
                return self._store.wake(self._routes.ids, free, ended, [*releases, *settlements], ahead, running)
            except StoreError:
                if releases:
                    self._pending.write_later([partial(self.release, releases)])
                raise

        is_over = True
        try:
            return self.claimer.claim(call, leaving, most, is_complete=True)
        except Exception as error:
            # After any other error the claims lapse, and their jobs come back.
            is_over = not is_temporary(error)
            raise
        finally:
            for each in ended if is_over else ():
                self.forget(each.claim)

    def started(self, claim: Claim) -> None:
        self._handover.unstarted.pop(claim.token, None)
        may_hand_on = self._pace.is_brief and not (self.claimer.is_closed or self._worker.load()[1])
        if may_hand_on and self._successors.want(claim):
            self.ended.report_within(_MOMENT / 2)

    def give_back(self, claim: Claim) -> None:
        self._handover.unstarted.pop(claim.token, None)
        # A frozen Redis would delay a stop by one socket timeout per job.
        write = self._pending.write_later if self._store.outage.just_failed else self._pending.write
        write([partial(self.end_claims, [EndedClaim(claim, "return")], claim.unused_grant())])

    def close(self) -> None:
        """Stops claiming jobs, and gives back the claimed jobs that have not started."""
        self.claimer.is_closed = True
        self._handover.give_back_unstarted(0)
        if self.ended.report_at < math.inf:
            self._pending.write([partial(self.end_claims, self.ended.take(), ())])

    def serves_more(self) -> None:
        """Looks for waiting jobs soon, because a consumer has connected or an actor has been declared."""
        if self._store.has_redis:
            self.claimer.expect(0.02)

    def _read(self, claim: Claim) -> WokenMessage | None:
        encoded = unpack(claim.payload, claim.id)
        try:
            woken = WokenMessage(Message.decode(encoded), encoded, claim, self)
        except DecodeError:
            subject = Subject(*self._routes.actor_and_queue(claim.route), message_id_of(claim.id))
            self._events.emit(MessageSetAside(subject))
            ended, settlements = EndedClaim(claim, "unreadable"), claim.unused_grant()
            self._pending.write(self.dead_letter_steps(ended, subject.queue, encoded, settlements, None))
            return None
        self._broker.set_redelivered(woken, Mark.REDELIVERED in claim.marks)
        return woken
