"""What operators are shown. The fields of these classes are `dqm`'s JSON; spans of time are seconds."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Holder:
    """A job that has a lock, a slot or a `Deduplicate` key. Of the last, only its id is known.

    For a permit that was acquired outside a job, `message_id` and `actor` are `(caller)`.
    """

    message_id: str
    actor: str | None = None
    worker: str | None = None
    age: float | None = None


@dataclass(frozen=True)
class Tenant:
    """The jobs of one tenant that wait for a limit, at one level of priority."""

    #: None for the jobs without `FairShare`.
    name: str | None
    weight: float
    priority: int
    waiting: int
    #: The part of the limit that it gets while these tenants wait, from 0 to 1. A lower level leaves it none.
    share: float


@dataclass(frozen=True)
class Limit:
    #: `rate`, `lock`, `slots`, `throttle`, `debounce`, `deduplicate`, `retry_after` or `order`.
    kind: str
    key: str
    window: float | None
    #: `open`, `full`, `tripped`, `probing`, `held`, `pending` or `paused`.
    state: str
    used: float | None
    #: With any live control, and the working limit, applied.
    max: float | None
    configured_max: float | None
    waiting: int
    room_in: float | None
    #: For an `order`: the job that is first, or the dead letter that has it `held`.
    holders: list[Holder]
    #: Empty unless a waiting job has `FairShare` or `Priority`. If there are too many to read, these are a sample.
    tenants: list[Tenant] = field(default_factory=list)
    has_more_tenants: bool = False
    #: The working limit of an adaptive key, while a provider's refusals have it below the configured one.
    working_max: float | None = None
    #: How many wait in `acquire`. They are not part of `waiting`.
    waiting_callers: int = 0


@dataclass(frozen=True)
class Backlog:
    """The waiting jobs of one actor on one queue."""

    actor: str
    queue: str
    waiting: int
    oldest: float
    #: How long work has been due without a worker taking it.
    overdue: float
    paused: bool


@dataclass(frozen=True)
class Control:
    """A pause, or a limit, that an operator has set."""

    #: `pause` or `limit`.
    kind: str
    actor: str | None
    key: str | None
    #: A limit is for the rate limit with this window, or for the slots; with neither, for all that the key has.
    window: float | None
    slots: bool
    max: int | None
    by: str
    ends_in: float | None


@dataclass(frozen=True)
class Status:
    namespace: str
    waiting: int
    locks: int
    tripped: int
    actors: list[Backlog]
    limits: list[Limit]
    controls: list[Control]
    #: False if `limits` is a sample.
    complete: bool


@dataclass(frozen=True)
class WaitingJob:
    message_id: str
    actor: str
    queue: str
    #: `waiting`, `snoozing`, `delayed`, `due`, `cancelled` or `running`.
    state: str
    waited: float | None
    #: Of the limit in whose line it stands.
    kind: str | None = None
    key: str | None = None
    #: None if the message is large, or in an encoding that this process does not have.
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None
    tenant: str | None = None
    priority: int = 0


@dataclass(frozen=True)
class Explanation:
    job: WaitingJob
    limits: list[Limit]
    #: 1 for the first in its line.
    place: int | None = None
    starts_in: float | None = None
    gives_up_in: float | None = None
    overdue: float = 0
    actor_paused: bool = False
    #: How many of the jobs ahead have a lower level.
    more_urgent: int = 0
    #: The message id of the job before it on its `InOrder` key.
    predecessor: str | None = None
