"""Deliveries from the broker and from the waiting room.

They differ in what is known about the job, and in where the job is acknowledged.
"""

import math
import threading
import time
import traceback
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol, cast

from dramatiq import Message, MessageProxy

from ..adapters.broker import BrokerAdapter, BrokerConsumer
from ..adapters.other_middleware import extend_time_limit, seconds_until_too_old, without_time_limit, would_be_retried
from ..adapters.worker import plain_message
from ..core.events import Subject
from ..core.message_options import PILED_UP, job_set_id
from ..core.outcome import FinalState, Outcome, PutBack, Waiting
from ..core.placement import NO_TENANT
from ..core.rules import Settlement
from ..execution.actor_spec import ActorSpec, job_of
from ..execution.attempt import Call
from ..execution.batch_call import CallAttempt
from ..execution.delivery import Delivery, MessageKeys, Write
from ..execution.reservations import NO_RESERVATION, ClaimReservation
from ..store.copies import is_copy
from ..store.format import Mark
from ..store.ids import job_id, message_id_of
from ..store.replies import Claim
from ..store.requests import ClaimEnding, EndedClaim
from .custody import Custody
from .dispatcher import Dispatcher, WokenMessage
from .pending_writes import Step

# A larger message is sent only once Redis has said that the job must wait.
_LARGEST_SENT_AHEAD = 16384


class FollowUps:
    """The messages that Dramatiq sends when a job ends: its retry, its callbacks and its pipeline's next step.

    All of them must be sent before the job is acknowledged. If one can never be sent, the job goes to the dead letters.
    """

    message_ids: tuple[str, ...] = ()
    #: The sends that an outage has postponed.
    unsent: tuple[Callable[[], object], ...] = ()
    #: Whether one of the messages can never be sent.
    is_refused = False
    #: The delay of the job's own message, if that is one of the follow-ups.
    retry_seconds: float | None = None


class JobSender(Protocol):
    """The sends that a worker makes itself. `Sender` implements this."""

    def put_back(self, follow_ups: FollowUps, job: Subject, message: Message[Any], seconds: float) -> None: ...
    def send_on_finish(self, job: Subject, message: Message[Any]) -> bool: ...


#: The type of `JobSender.put_back`.
Resend = Callable[[FollowUps, Subject, Message[Any], float], None]


class WorkerDelivery(Delivery):
    """A `Delivery` with the further state and methods that the `Completer` needs."""

    was_executed = has_failed_for_good = False
    #: The `Completer` sets it once the job has ended for good.
    final_state: FinalState | None = None

    def __init__(
        self, proxy: MessageProxy, actor: ActorSpec | None, broker: BrokerAdapter, dispatcher: Dispatcher, write: Write
    ) -> None:
        self.proxy = proxy
        #: None if this worker has no such actor.
        self.actor = actor
        message = plain_message(proxy)
        self.job = job_of(message, actor)
        self.subject = Subject(message.actor_name, message.queue_name, message.message_id)
        self.message_keys = MessageKeys(self.job, dispatcher.release, write)
        self.must_rejoin = bool(job_set_id(message.options))
        self.number = vars(proxy).get("dq_number", 0)
        self.reservation = vars(proxy).get("dq_early_grant", NO_RESERVATION)
        self.began = time.monotonic()
        self._broker = broker
        self._dispatcher = dispatcher

    def tenant(self) -> str:
        if self.rank:
            return self.known_tenant
        return self.actor.tenant_of(self.job) if self.actor and self.actor.is_scheduled else NO_TENANT

    def encode(self) -> bytes:
        return self._broker.encode_for_storage(self.job.message)

    def seconds_until_too_old(self) -> float | None:
        return seconds_until_too_old(self._broker.broker, self.job.message)

    def extend_time_limit(self, seconds: float) -> None:
        extend_time_limit(self._broker.broker, self.job.message, seconds)

    def without_time_limit(self) -> AbstractContextManager[None]:
        return without_time_limit(self._broker.broker, self.proxy)

    def would_be_retried(self, error: BaseException) -> bool:
        return would_be_retried(self._broker.broker, self.job.message, error)

    def fail_for_good(self, cause: Exception) -> None:
        self.has_failed_for_good = True
        self.job.message.options["traceback"] = "".join(traceback.format_exception_only(cause))
        self.proxy.fail()

    def settle_tentative_leases(self) -> None:
        self._dispatcher.settle_tentative_leases()

    def close_charges(self) -> None:
        self._dispatcher.release_later(self.charges)

    def claim_for_retry(self) -> tuple[str, str] | None:
        """Returns the id and the claim with which a retry takes this job's position, or None if it has no position."""
        return None

    @abstractmethod
    def put_back(self, outcome: PutBack, follow_ups: FollowUps, resend: Resend) -> Waiting | PutBack | None:
        """Arranges for the job to be delivered again.

        Returns the outcome to acknowledge, or None if a follow-up replaces the job.
        """

    @abstractmethod
    def acknowledgement(self, wait: Waiting | PutBack | None, keys: list[Settlement]) -> list[Step]:
        """Returns the steps that free `keys` and anything else that the job still has, and then acknowledge it."""

    def leave_thread(self) -> None:
        """Looks for a waiting job for the calling thread, unless the acknowledgement already does so."""


class BrokerDelivery(WorkerDelivery):
    @property
    def is_redelivered(self) -> bool:
        return self._broker.is_redelivered(self.proxy)

    @property
    def needs_position(self) -> bool:
        return self.actor is not None and self.actor.is_scheduled

    def is_stopped_by_pause(self, is_paused: Callable[[str], bool]) -> bool:
        return is_paused(self.subject.actor)

    def message_for_first_call(self, has_changed: bool, is_likely_to_wait: bool, most_bytes: int) -> bytes:
        # Most jobs need not wait, so the message is sent with the first call only while recent jobs had to wait.
        if is_likely_to_wait and len(encoded := self.encode()) <= min(most_bytes, _LARGEST_SENT_AHEAD):
            return encoded
        return b""

    def can_wait_with(self, payload: bytes) -> bool:
        return bool(payload)

    def id_and_marks(self) -> tuple[str, str]:
        marks = Mark.PILED_UP if PILED_UP in self.job.message.options else ""
        if self.is_redelivered:
            marks += Mark.REDELIVERED
        return job_id(self.job.message.message_id), marks

    def put_back(self, outcome: PutBack, follow_ups: FollowUps, resend: Resend) -> None:
        again = self.job.message.copy(options={PILED_UP: True} if outcome.is_piled_up else {})
        resend(follow_ups, self.subject, again, outcome.seconds)

    def acknowledgement(self, wait: Waiting | PutBack | None, keys: list[Settlement]) -> list[Step]:
        if isinstance(wait, Waiting) and not wait.is_second_delivery:
            self._broker.count_waiting(self.subject.queue, 1)
        seconds = time.monotonic() - self.began
        if wait is None and self.was_executed:
            self._dispatcher.pace.note(self.subject.actor, seconds)
        steps, settlements = self._acknowledge_message(seconds), keys + self.reservation.give_back()
        return [partial(self._dispatcher.release, settlements), *steps] if settlements else steps

    def leave_thread(self) -> None:
        self._dispatcher.thread_is_free(self)

    def _acknowledge_message(self, seconds: float) -> list[Step]:
        consumer: BrokerConsumer = cast(Any, self.proxy).dq_consumer
        custody: Custody | None = cast(Any, self.proxy).dq_custody
        has_layers = self.actor is not None and self.actor.has_layers
        acknowledge = partial(self._dispatcher.acknowledge, consumer, self.proxy, has_layers, seconds)
        held = custody and custody.release(self.proxy)
        if not (held and held.claim):
            return [acknowledge]
        if not held.is_acknowledged:
            return [acknowledge, *self._end_copy(held.claim, None)]
        dead_letter = (consumer.as_dead_letter(self.proxy) or held.encoded) if self.proxy.failed else None
        return self._end_copy(held.claim, dead_letter)

    def _end_copy(self, claim: Claim, dead_letter: bytes | None) -> list[Step]:
        if dead_letter is None:
            return [partial(self._dispatcher.end_claims, [EndedClaim(claim)], ())]
        return self._dispatcher.dead_letter_steps(EndedClaim(claim, "dead"), self.subject.queue, dead_letter, (), None)


class CopyDelivery(BrokerDelivery):
    """The copy of a broker's message, after the worker that had it has stopped or died. See `custody.py`.

    It is treated as if the broker had delivered it again, since it has no place in any line or `InOrder` key.
    """

    def __init__(self, woken: WokenMessage, actor: ActorSpec | None, broker: BrokerAdapter, write: Write) -> None:
        super().__init__(woken, actor, broker, woken.dispatcher, write)
        self._claim, self._encoded = woken.claim, woken.encoded

    @property
    def is_redelivered(self) -> bool:
        return Mark.REDELIVERED in self._claim.marks

    def _acknowledge_message(self, seconds: float) -> list[Step]:
        return self._end_copy(self._claim, self._encoded if self.proxy.failed else None)


class RoomDelivery(WorkerDelivery):
    def __init__(self, woken: WokenMessage, actor: ActorSpec | None, broker: BrokerAdapter, write: Write) -> None:
        super().__init__(woken, actor, broker, woken.dispatcher, write)
        self._encoded = woken.encoded
        self.claim = claim = woken.claim
        self.claim_token = claim.token
        is_member = Mark.MEMBER in claim.marks
        self.must_rejoin &= is_copy(claim)
        # Its sender did not have the actor.
        lacks_place = is_member and Mark.SCHEDULED not in claim.marks and bool(actor and actor.is_scheduled)
        self.needs_revision = claim.needs_revision or lacks_place
        self.is_in_line = claim.grant is None and claim.rules != "[]"
        self.is_cancelled, self.is_replaced = Mark.CANCELLED in claim.marks, Mark.REPLACED in claim.marks
        self.is_set_cancelled = Mark.SET_CANCELLED in claim.marks
        self.replaced_by = claim.replaced_by and message_id_of(claim.replaced_by)
        self.deaths, self.crashes = claim.deaths, claim.crashes
        self.last_line, self.stored_rules, self.rank = claim.waited_for, claim.rules, claim.rank
        is_unreported = Mark.SCHEDULED in claim.marks or (is_member and claim.seconds_since_return == math.inf)
        self.waited_for = claim.waited_for if is_unreported else ""
        self.snooze_seconds = claim.snooze_seconds
        self.waited_seconds, self.seconds_since_return = claim.waited_seconds, claim.seconds_since_return
        self.reservation = ClaimReservation(claim)

    def id_and_marks(self) -> tuple[str, str]:
        return self.claim.id, self.claim.marks

    def is_stopped_by_pause(self, is_paused: Callable[[str], bool]) -> bool:
        # The waiting room wakes no job of a paused actor.
        return False

    def message_for_first_call(self, has_changed: bool, is_likely_to_wait: bool, most_bytes: int) -> bytes:
        return self.encode() if has_changed else b""

    def can_wait_with(self, payload: bytes) -> bool:
        return True

    def claim_for_retry(self) -> tuple[str, str]:
        return self.claim.id, self.claim.token

    def put_back(self, outcome: PutBack, follow_ups: FollowUps, resend: Resend) -> Waiting | PutBack:
        """Leaves the job in the waiting room, which has it already and is updated once Redis can be reached."""
        if outcome.snooze_again is None:
            return PutBack(0)
        follow_ups.unsent += (outcome.snooze_again,)
        return Waiting(outcome.seconds)

    def acknowledgement(self, wait: Waiting | PutBack | None, keys: list[Settlement]) -> list[Step]:
        claim, dispatcher, settlements = self.claim, self._dispatcher, keys + self.reservation.give_back()
        leaving = None if self.is_in_batch else self
        if isinstance(wait, Waiting):
            # The call that made the job wait has already ended its claim.
            forget = partial(dispatcher.forget, claim)
            if settlements:
                return [forget, partial(dispatcher.release, settlements)]
            return [forget, partial(dispatcher.thread_is_free, leaving)] if leaving else [forget]
        if isinstance(wait, PutBack):
            return [partial(dispatcher.end_claims, [EndedClaim(claim, "return")], settlements)]
        dispatcher.pace.note(self.subject.actor, seconds := time.monotonic() - self.began)
        ended = EndedClaim(claim, self.final_state or "done", seconds)
        finish = partial(dispatcher.finish, leaving=leaving) if leaving else dispatcher.finish_in_batch
        steps: list[Step] = [partial(finish, ended, settlements)]
        if self.proxy.failed:
            # Include the traceback if nothing else tells why the job never ran.
            encoded = self.encode() if self.has_failed_for_good or self.ended_by[0] else self._encoded
            # A job that was too old to run has only expired, so it does not block its InOrder key.
            ending: ClaimEnding = "expired" if self.final_state == "expired" else "dead"
            ended = EndedClaim(claim, ending)
            # It blocks its InOrder key only once the batch's earlier jobs have left that.
            steps = [dispatcher.report] if self.is_in_batch else []
            steps += dispatcher.dead_letter_steps(ended, self.subject.queue, encoded, settlements, leaving)
        return [*steps, partial(self._broker.woken_job_ended, self.proxy)]


class RunningBatch(Protocol):
    """`BatchRun` implements this."""

    def execute(self, actor: ActorSpec, call: Call) -> Outcome: ...
    def take_over(self, call: CallAttempt, finish: Callable[[], Any]) -> Outcome: ...
    def complete(self) -> None: ...


class ThisThread(threading.local):
    """Carries a message's state from one of Dramatiq's calls to the next. The calls share only their thread."""

    #: Set from `before_process_message` until the message is acknowledged.
    delivery: WorkerDelivery | None = None
    #: Set with it, for the first job of a batch.
    batch: RunningBatch | None = None
    #: The same delivery, until it is passed to the executor.
    unstarted: WorkerDelivery | None = None
    outcome: Outcome | None = None
    #: Set once the executor has returned. On a consumer's thread, it is set when a due delayed message is sent.
    follow_ups: FollowUps | None = None
