"""A message that a worker thread is about to run, whether the broker or the waiting room has delivered it."""

from abc import ABC, abstractmethod
from typing import Any

from dramatiq import Message

from ..core.events import Subject
from ..core.job import Job
from ..core.message_options import SENT
from ..store.replies import Claim, Grant
from ..store.settlements import Settlement
from .deduplication_key import DeduplicationKey


class Reservation:
    """The guards that Redis took for a job as it woke it. The job uses them as it comes to them, in order."""

    def __init__(self, claim: Claim | None) -> None:
        self._claim = claim
        self._rules_left = len(claim.grant.taken) if claim and claim.grant else 0
        self._rules_used, self._text_used = 0, len("[")

    def peek(self, encoded_rules: list[str]) -> Grant | None:
        """The grant for these rules, if they come next. A deploy may have changed them."""
        claim = self._claim
        if self.is_left and claim and claim.grant and claim.rules.startswith(",".join(encoded_rules), self._text_used):
            return claim.grant.part(self._rules_used, self._rules_used + len(encoded_rules))
        return None

    @property
    def is_left(self) -> bool:
        return self._rules_left > 0

    def use(self, encoded_rules: list[str]) -> None:
        self._rules_used += len(encoded_rules)
        self._rules_left -= len(encoded_rules)
        self._text_used += len(",".join(encoded_rules)) + 1

    def give_back(self) -> list[Settlement]:
        if self._claim is None or not self.is_left:
            return []
        self._rules_left = 0
        return self._claim.unused_grant(self._rules_used)


class Delivery(ABC):
    """The defaults are those of a job that has not waited."""

    job: Job
    subject: Subject
    deduplication_key: DeduplicationKey

    #: This worker's claim on the job in the waiting room.
    claim_token = ""
    #: Whether the waiting room has the message, so that it need not be sent along.
    is_stored = False
    #: Whether the job still has its position in a line, and so holds up those behind it.
    is_in_line = False
    is_cancelled = False
    #: What is left of a snooze.
    snooze_seconds = 0.0
    waited_seconds: float | None = None
    reservation = Reservation(None)

    @abstractmethod
    def id_and_marks(self) -> tuple[str, str]:
        """As the waiting room knows the job, or is to know it."""

    @abstractmethod
    def number(self) -> int:
        """Threads may start messages in another order than the worker received them, and `Debounce` needs to know."""

    @abstractmethod
    def encode(self) -> bytes:
        """The message as the waiting room is to keep it."""

    @abstractmethod
    def seconds_until_too_old(self) -> float | None:
        """Until it is past its `max_age`, if it has one."""

    @abstractmethod
    def extend_time_limit(self, seconds: float) -> None:
        """Keeps the worker's default time limit from ending the job before then."""


def sent_at(message: Message[Any]) -> int:
    """In microseconds."""
    sent = message.options.get(SENT)
    if type(sent) is int and 0 < sent < 9 * 10**15:
        return sent
    # It is from a sender without JobMiddleware. The retry count keeps its attempts apart.
    milliseconds = message.options.get("requeue_timestamp", message.message_timestamp)
    return min(abs(int(milliseconds)), 8 * 10**12) * 1000 + int(message.options.get("retries", 0)) % 1000
