"""The records that the operators' scripts reply with, in the form that `store/replies.py` describes."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json


class RouteSummary(NamedTuple):
    route: str
    waiting: int
    oldest: float
    overdue: float
    is_paused: bool


class Overview(NamedTuple):
    now: str
    #: A lease is live if it ends after this time (silences.lua).
    lease_time: str
    #: Whether a worker, a sender or a caller has used the namespace.
    is_known: bool
    locks: int
    tripped: int
    routes: Sequence[RouteSummary]
    #: A time that is no earlier than any record in any log.
    fence: str
    #: An encoded `WorkerSettings`.
    settings: str = "[]"


class TenantRow(NamedTuple):
    """A tenant's waiting jobs at one priority level. `level` is in steps, as in `Placement`."""

    name: str
    weight: float
    level: int
    waiting: int
    waited: float | None = None
    #: Whether some of these jobs are neither paused nor without a worker.
    is_moving: bool = False


class LimitRow(NamedTuple):
    """The current use of one limit. `records.Limit` explains the fields."""

    resource: str
    state: str
    waiting: int
    used: float | None = None
    max: float | None = None
    configured_max: float | None = None
    room_in: float | None = None
    owner: str | None = None
    tenants: Sequence[TenantRow] = ()
    has_more_tenants: bool = False
    working_max: float | None = None
    waiting_callers: int = 0
    clears_in: float | None = None
    resets_in: float | None = None
    paused: int = 0
    unserved: int = 0
    overdue: float = 0
    has_more_waiting: bool = False
    cost: float | None = None
    #: Percent-encoded.
    cause: str | None = None


class JobRow(NamedTuple):
    id: str
    route: str
    state: str
    is_claimed: bool
    is_cancelled: bool
    tenant: str
    level: int
    waited: float
    age: float
    sent: str
    payload: bytes
    #: Whether a worker is to end it without running it.
    is_ending: bool = False
    #: Whether a dead letter holds its `InOrder` key.
    is_held: bool = False
    is_actor_paused: bool = False
    is_tenant_paused: bool = False
    paused_key: str | None = None
    #: The resource of the line that the job is in.
    resource: str | None = None
    #: This field and the later ones are for `records.Explanation`.
    limits: Sequence[LimitRow] = ()
    earliest_place: int | None = None
    latest_place: int | None = None
    earliest_start: float | None = None
    latest_start: float | None = None
    gives_up_in: float | None = None
    overdue: float = 0
    more_urgent: int = 0
    predecessor: str | None = None
    #: The stored name of its job set.
    job_set: str | None = None
    #: Percent-encoded.
    snooze_reason: str | None = None


class Cancellation(NamedTuple):
    ended: int
    running: int


class Withdrawal(NamedTuple):
    id: str
    #: `later` means that the reply was full, and the job must be asked for again.
    state: Literal["taken", "running", "cancelled", "gone", "later"]
    payload: bytes
    sent: str = "0"
    #: What is left of the job's delay or snooze.
    delay: float = 0
    #: As in `Claim`.
    final_progress: str = ""


class FoundPage(NamedTuple):
    #: The id, the route, the place, the tenant and the state of each job. A row for a whole cohort also has its size.
    jobs: Sequence[Sequence[Any]]
    #: None at the end.
    cursor: object = None


class CheckedPage(NamedTuple):
    cursor: str
    checked: int
    #: Each has its subject, and what is wrong with it.
    problems: Sequence[tuple[str, str]]


class CohortCapacity(NamedTuple):
    id: str
    route: str
    #: The number of the cohort's jobs, without those that are blocked by a lock of their own.
    jobs: float
    #: For each limit that the jobs share: its resource, how much of it is free, and how much one job takes.
    limits: Sequence[tuple[str, float, float]]


class GaugePage(NamedTuple):
    cursor: str
    #: The kind's letter and the route of each live lease, by its member in the listing.
    leases: Mapping[str, tuple[str, str]]
    #: The names of queues and actors, by id.
    names: Mapping[str, str]
    #: This field and the later ones are only on the last page, whose cursor is 0. The first two are by route.
    waiting: Mapping[str, int] = {}
    oldest_seconds: Mapping[str, int] = {}
    tripped: int = 0
    blocked_orders: int = 0
    paused_keys: int = 0
    limit_overrides: int = 0
    active_sets: int = 0
    #: By the actor's id.
    paused_actors: Mapping[str, str] = {}
    #: By the letter of the guard's kind. For `permits`, a space and the outcome follow it.
    waiting_callers: Mapping[str, int] = {}
    permits: Mapping[str, int] = {}


def decode_withdrawals(reply: list[bytes]) -> list[Withdrawal]:
    return [Withdrawal(**row, payload=payload) for row, payload in zip(from_json(reply[0]), reply[1:], strict=True)]


def decode_pairs(reply: list[bytes]) -> list[tuple[str, str]]:
    return [(first.decode(), second.decode()) for first, second in zip(reply[::2], reply[1::2], strict=True)]


def decode_overview(reply: bytes) -> Overview:
    fields = from_json(reply)
    return Overview(**fields | {"routes": [RouteSummary(**row) for row in fields["routes"]]})


def _limit(row: dict[str, Any]) -> LimitRow:
    return LimitRow(**row)._replace(tenants=[TenantRow(**each) for each in row.get("tenants", ())])


def decode_limits(reply: bytes) -> list[LimitRow]:
    return [_limit(row) for row in from_json(reply)]


def decode_jobs(reply: list[bytes]) -> list[JobRow]:
    rows = list(from_json(reply[0]))
    for row in rows:
        row["limits"] = [_limit(each) for each in row.get("limits", ())]
    return [JobRow(**row, payload=payload) for row, payload in zip(rows, reply[1:], strict=True)]
