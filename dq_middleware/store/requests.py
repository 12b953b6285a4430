"""The records that workers and senders give to the scripts."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from ..core.outcome import FinalState
from ..core.parcels import Membership
from ..core.placement import Placement
from ..core.rules import microseconds
from ..core.values import LONGEST_SECONDS
from .format import Key
from .replies import Claim

#: How a claim ends. wake.lua explains the values.
ClaimEnding: TypeAlias = FinalState | Literal["done", "unreadable", "return", "aside"]
#: Why a job snoozes. snooze.lua explains the values.
SnoozeCause: TypeAlias = Literal["snooze", "retry_after", "backoff", "other"]


class Arrival(NamedTuple):
    """A job as a worker describes it to Redis. arrival.lua explains the fields."""

    id: str
    route: str
    sent: int
    claim: str
    marks: str = ""
    lifetime: float | None = None
    code: str = Key.UNKNOWN_CODE
    rank: str = "0 0 *"
    send_rules: str = ""
    later_keys: str = ""


class Entry(NamedTuple):
    """A job that goes straight into the waiting room."""

    job: Arrival
    rules: list[str]
    payload: bytes
    #: None for a retry whose place cannot be worked out, and which keeps the one that it has.
    placement: Placement | None
    queue_and_actor: tuple[str, str]
    #: Whether `max_waiting` applies. It always does in `Store.enter_all`.
    has_limit: bool = True
    membership: Membership | None = None

    @property
    def needs_room(self) -> bool:
        """Whether the job must not go through the broker instead."""
        return bool(self.membership or (self.placement and self.placement.order_key))


class FetchedJob(NamedTuple):
    """A job that a worker has fetched from the broker, and that has no thread yet."""

    id: str
    route: str
    sent: int
    #: The encoded rules of its outermost guards.
    rules: list[str]


class Reception(NamedTuple):
    """How a worker has received a message that its sender did not announce. announce.lua explains the fields."""

    sent: int
    received: int
    replayed: int | None


class SendStage(NamedTuple):
    """One stage of a message's send, for the guards that act at send. announce.lua explains the fields."""

    stage: Literal["sending", "sent", "failed", "retrying"]
    id: str
    rules: Iterable[str]
    delay: float
    lifetime: float | None
    reception: Reception | None = None

    def encode(self) -> str:
        # A message's options may have been written by anyone.
        numbers = {} if self.reception is None else self.reception._asdict()
        numbers["lifetime"] = self.lifetime and microseconds(min(self.lifetime, LONGEST_SECONDS))
        rest = "".join(f',"{name}":{value}' for name, value in numbers.items() if type(value) in (int, float))
        rules, delay = ",".join(self.rules), microseconds(self.delay)
        return f'{{"stage":"{self.stage}","id":"{self.id}","rules":[{rules}],"delay":{delay}{rest}}}'


class EndedClaim(NamedTuple):
    claim: Claim
    ending: ClaimEnding = "done"
    #: How long the job had its thread, or 0 if that is not known.
    seconds: float = 0

    def encode(self) -> str:
        claim, ending, seconds = self
        return f'{{"id":"{claim.id}","token":"{claim.token}","ending":"{ending}","run_time":{microseconds(seconds)}}}'


class LateStart(NamedTuple):
    """A job that started later than Redis counted it.

    A worker cannot read Redis's clock, so it gives two upper bounds for the time of the start.
    """

    granted_at: int
    #: The bound that counts from the grant. It is too late by the time that the request took to reach Redis.
    by_grant: int
    #: The bound that counts from this report, and so is negative. It is too late by the report's time to reach Redis.
    from_now: int


class RegisteredActor(NamedTuple):
    id: str
    code: str
    #: An encoded `ActorOutline`.
    outline: str


class SuccessPages(NamedTuple):
    """Lines for the log of successes. They are not sent as JSON, which Redis would take long to decode."""

    lines: str = ""
    #: The number of lines and of bytes of each page.
    sizes: Sequence[tuple[int, int]] = ()
    #: How many lines the log keeps, and for how long.
    most: int = 0
    seconds: float = 0


class CheckIn(NamedTuple):
    """What a worker says about itself. check_in.lua explains the fields."""

    served: str
    version: str
    span: float
    heard: str
    interrupted: list[str]
    report: dict[str, object]
    progress: dict[str, str | bool]
    successes: SuccessPages = SuccessPages()
