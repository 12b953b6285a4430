"""A message that a worker thread is about to run, whether the broker or the waiting room has delivered it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from dramatiq import Message

from ..core.events import Subject
from ..core.job import Job
from ..core.message_options import SENT
from ..core.placement import NO_TENANT
from ..core.rules import Settlement
from ..layers.send_guards import KEY_OPTIONS
from .announcing import key_settlements
from .reservations import NO_RESERVATION

#: A function that makes calls in order: now, or after the outage if they fail in one. It never raises.
Write = Callable[[Sequence[Callable[[], object]]], object]


class MessageKeys:
    """Frees the keys that a job's message has owned since it was sent, at most once."""

    #: Set by `until="start"`.
    is_freed_at_start = False
    is_freed = False

    def __init__(self, job: Job, release: Callable[[Sequence[Settlement]], object], write: Write) -> None:
        self._job = job
        self._release = release
        self._write = write

    @property
    def was_freed_at_end(self) -> bool:
        """Whether the key was freed because the job ended. If the job comes back after all, it needs the key again."""
        return self.is_freed and not self.is_freed_at_start

    def settlements(self) -> list[Settlement]:
        """Returns the settlements that free the key. The list is empty if there is no key left to free."""
        message = self._job.message
        return [] if self.is_freed or KEY_OPTIONS.isdisjoint(message.options) else key_settlements(message)

    def free_now(self, settlements: list[Settlement]) -> None:
        if settlements and not self.is_freed:
            self._release(settlements)
            self.is_freed = True

    def free_soon(self) -> None:
        """Frees the key now, or as soon as Redis can be reached again."""
        if settlements := self.settlements():
            self._write([partial(self.free_now, settlements)])


class Delivery(ABC):
    """A job that a worker has received. The attributes' defaults describe a job that has not waited."""

    job: Job
    subject: Subject
    message_keys: MessageKeys
    #: The order in which the worker received the message. An announcement needs it, since threads may start messages
    #: in another order.
    number: int
    #: When the job got its thread, by `time.monotonic()`.
    began: float

    #: This worker's claim on the job in the waiting room.
    claim_token = ""
    #: Whether the job still has its position in a line, and so blocks those behind it.
    is_in_line = False
    #: Whether a deploy has changed the actor's scheduling layers, so that the job is to be placed anew.
    needs_revision = False
    #: Whether it shares its thread with the other jobs of a batch, and whether it stands for their call.
    is_in_batch = is_call = False
    #: For the jobs of a call that has failed: the delays of their retries, which they share so as to meet again.
    retry_delays: dict[object, int] | None = None
    is_cancelled = False
    #: Whether that is because its job set is cancelled.
    is_set_cancelled = False
    #: Whether a newer job has taken its position, and that job's message id if it is known.
    is_replaced = False
    replaced_by = ""
    #: Whether it is a job set's member that has come back through the broker, so that its set does not count it yet.
    must_rejoin = False
    #: What is left of a snooze.
    snooze_seconds = 0.0
    waited_seconds: float | None = None
    #: If the job has waited for several guards in turn, how long ago its latest wait began.
    seconds_since_return = math.inf
    #: The resource in whose line the job was when it was woken, and its rules as the waiting room has them.
    last_line = ""
    stored_rules = "[]"
    #: The same resource, if the job went to the waiting room when it was sent. In that case, no worker has reported
    #: that the job was refused.
    waited_for = ""
    #: The job's rank in the waiting room, if it has a scheduling layer.
    rank = ""
    #: How many workers have died while they had the job, and how many of those died while the job ran alone.
    deaths = crashes = 0
    reservation = NO_RESERVATION
    #: What tells the job's quotas that it has ended for good, and will not need to pass them again.
    charges: tuple[Settlement, ...] = ()
    #: The layer that has skipped or failed the job, and its stored key.
    ended_by = ("", "")

    @property
    def is_redelivered(self) -> bool:
        """Whether the broker has taken the message back from a worker before."""
        return False

    @property
    def needs_position(self) -> bool:
        """Whether the job has a scheduling layer, and has yet to get its position in the waiting room."""
        return False

    @property
    def known_tenant(self) -> str:
        """The tenant as the waiting room has stored it. It is `NO_TENANT` for a job that has not come from there."""
        return self.rank.rpartition(" ")[2] or NO_TENANT

    def subjects(self) -> list[Subject]:
        """Returns the jobs that an event about this delivery is about."""
        return [self.subject]

    def tenant(self) -> str:
        """Like `known_tenant`, but it may call the user's function to work the tenant out."""
        return self.known_tenant

    @abstractmethod
    def is_stopped_by_pause(self, is_paused: Callable[[str], bool]) -> bool:
        """Tells whether a pause of its actor must still stop the job. `is_paused` takes an actor's name."""

    @abstractmethod
    def message_for_first_call(self, has_changed: bool, is_likely_to_wait: bool, most_bytes: int) -> bytes:
        """Returns the encoded message to send along when the job reaches a group of guards, or nothing."""

    @abstractmethod
    def can_wait_with(self, payload: bytes) -> bool:
        """Tells whether a call that has this payload, which may be empty, is enough to make the job wait."""

    @abstractmethod
    def id_and_marks(self) -> tuple[str, str]:
        """Returns the id and the marks that the job has, or will have, in the waiting room."""

    @abstractmethod
    def encode(self) -> bytes:
        """Returns the message in the form in which the waiting room stores it."""

    @abstractmethod
    def seconds_until_too_old(self) -> float | None:
        """Returns the time until the job is past its `max_age`, or None if it has no `max_age`."""

    @abstractmethod
    def extend_time_limit(self, seconds: float) -> None:
        """Keeps the worker's default time limit from ending the job within `seconds`."""

    @abstractmethod
    def without_time_limit(self) -> AbstractContextManager[None]:
        """Suspends the job's time limit during the block, and restarts it from zero afterwards."""

    @abstractmethod
    def settle_tentative_leases(self) -> None:
        """Has this process release or confirm the leases that it has taken early or has yet to release."""

    @abstractmethod
    def would_be_retried(self, error: BaseException) -> bool:
        """Tells whether Dramatiq is sure to retry the job if it fails with this error."""

    @abstractmethod
    def fail_for_good(self, cause: Exception) -> None:
        """Makes the job go to the dead letters with this cause, even if it has retries left."""


def sent_at(message: Message[Any]) -> int:
    """Returns when the message was sent, in microseconds."""
    sent = message.options.get(SENT)
    if type(sent) is int and 0 < sent < 9 * 10**15:
        return sent
    # The message is from a sender without JobMiddleware. The retry count makes each attempt's time different.
    milliseconds = message.options.get("requeue_timestamp", message.message_timestamp)
    return min(abs(int(milliseconds)), 8 * 10**12) * 1000 + int(message.options.get("retries", 0)) % 1000
