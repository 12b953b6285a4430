"""The records that scripts reply with, in JSON with the same field names.

A time is microseconds on Redis's clock, and comes as text, since cjson keeps 14 of its 16 digits. Spans are seconds.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar
from urllib.parse import unquote

from pydantic_core import from_json

from ..core.rules import Settlement, decode_rules, settlement

#: What a guard has taken for a job, which says when it is settled: a `lease` always, a `start` if it goes unused,
#: and a `watch` if the job fails.
Taken: TypeAlias = Literal["lease", "start", "watch", "nothing"]
#: What a settlement has brought to light.
Finding: TypeAlias = Literal["lost", "tripped", ""]

R = TypeVar("R")


class Grant(NamedTuple):
    """Redis has taken a job's guards."""

    #: By `time.monotonic()`, and no later than `granted_at`.
    asked_at: float
    granted_at: str
    #: Empty unless a lease was taken.
    holder: str
    #: One for each guard.
    taken: Sequence[Taken]
    #: Whether each had no room, and lets the job run all the same.
    over_limit: Sequence[bool]
    verdict: Literal["run"] = "run"

    @property
    def fence(self) -> int:
        return int(self.holder.partition(" ")[0])

    def part(self, start: int, end: int | None = None) -> "Grant":
        return self._replace(taken=self.taken[start:end], over_limit=self.over_limit[start:end])

    def unused(self, encoded_rules: Sequence[str]) -> list[Settlement]:
        """The settlements that give it all back."""
        return [
            settlement(rule, "unused", self.holder if taken == "lease" else "", self.granted_at)
            for rule, taken in zip(encoded_rules, self.taken, strict=True)
            if taken != "nothing"
        ]


class Refusal(NamedTuple):
    #: `expired` is past `max_wait`, and `crowded` past `max_waiting`. With `unsent` the job must wait, and the call
    #: is to be repeated with its message. With `elsewhere` the waiting room has the job already.
    verdict: Literal["wait", "skip", "fail", "expired", "crowded", "unsent", "elsewhere"]
    #: Of the guard, among those that were asked about.
    position: int = 0
    seconds_until_room: float = 0
    #: Percent-encoded: the failure that has tripped a throttle.
    cause: str = ""


class NoRoom(NamedTuple):
    """Redis has refused a caller its permit."""

    #: None if that is not known.
    retry_after: float | None


class Permits(NamedTuple):
    #: For the requests in their order, up to the first that waits.
    answers: Sequence[Grant | NoRoom]
    #: When to ask again, if one waits.
    seconds_until_due: float | None = None
    #: That one waits only because a call gives no more permits.
    has_more: bool = False


class Claim(NamedTuple):
    """A woken job, which is this worker's while it renews the claim."""

    id: str
    route: str
    token: str
    marks: str
    waited_seconds: float
    #: As JSON.
    rules: str
    payload: bytes
    #: None if the worker is to decide them.
    grant: Grant | None = None
    #: What is left of the job's snooze, if it is woken early to be checked against its `max_age`.
    snooze_seconds: float = 0
    #: How many claims on it have lapsed, and how many of them while it ran alone.
    deaths: int = 0
    crashes: int = 0
    #: The resource in whose line it was, if it joined at its send.
    waited_for: str = ""
    #: The token of the running job that must end before this one starts.
    follows: str = ""
    #: As jobs.lua has it, for a job with a scheduling layer.
    rank: str = ""

    def unused_grant(self, used: int = 0) -> list[Settlement]:
        """The settlements that give back what Redis took for the rules from index `used` on."""
        if self.grant is None or len(self.grant.taken) <= used:
            return []
        return self.grant.part(used).unused([rule.encode() for rule in decode_rules(self.rules)[used:]])


class Woken(NamedTuple):
    claims: Sequence[Claim] = ()
    seconds_until_due: float = math.inf
    #: The calling thread is to wait a little for a job that would otherwise starve.
    keeps_thread: bool = False
    #: From a release: one for each settlement.
    findings: Sequence[Finding] = ()
    #: The rest are from a wake. This is what scripts have set aside and no worker has logged yet.
    set_aside: Sequence[str] = ()
    now: str = ""
    format_record: str = ""
    alias_count: int = 0
    #: The caller's routes that have jobs in the first release's waiting room.
    format_1_routes: Sequence[str] = ()
    #: The number of the latest notice, if the call reported no job's end.
    notice: str = ""


class Notice(NamedTuple):
    #: Up to which it tells all.
    number: str = "0"
    #: When each pause ends, by the actor's id.
    paused_actors: Mapping[str, str] = {}
    #: A job's id, and when it was cancelled.
    cancels: Sequence[tuple[str, str]] = ()


class Registration(NamedTuple):
    now: str
    #: It changes when Redis has lost it, and workers then register again.
    format_record: str
    #: By queue, the id to use in place of one that another queue has too.
    aliases: Mapping[str, str]


class Announcement(NamedTuple):
    #: `busy` while another sender with the same key is between stages.
    verdict: Literal["ok", "duplicate", "busy"]
    #: The id of the job that has the key.
    owner: str = ""
    ticket: int = 0
    copy: int = 0
    now: int = 0


class RouteSummary(NamedTuple):
    route: str
    waiting: int
    oldest: float
    overdue: float
    is_paused: bool


class Overview(NamedTuple):
    now: str
    #: Whether a worker, a sender or a caller has used the namespace.
    is_known: bool
    locks: int
    tripped: int
    routes: Sequence[RouteSummary]
    #: No record in a log is later.
    fence: str
    #: Whether any worker has said what it serves. Those of the first release do not.
    has_check_ins: bool
    #: A `WorkerSettings`.
    settings: str = "[]"


class TenantRow(NamedTuple):
    """A tenant's jobs at one level, in steps."""

    name: str
    weight: float
    level: int
    waiting: int
    waited: float | None = None


class Usage(NamedTuple):
    """`views.Limit` explains the fields."""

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


class JobRow(NamedTuple):
    id: str
    route: str
    state: str
    is_claimed: bool
    is_cancelled: bool
    tenant: str
    level: int
    waited: float
    sent: str
    payload: bytes
    #: Of the line that it is in.
    resource: str | None = None
    #: The rest are for `views.Explanation`.
    limits: Sequence[Usage] = ()
    place: int | None = None
    starts_in: float | None = None
    gives_up_in: float | None = None
    overdue: float = 0
    is_actor_paused: bool = False
    is_tenant_paused: bool = False
    more_urgent: int = 0
    predecessor: str | None = None


class Cancellation(NamedTuple):
    ended: int
    running: int


class Withdrawal(NamedTuple):
    id: str
    #: `later` if the reply was full, and the job is to be asked for again.
    state: Literal["taken", "running", "cancelled", "gone", "later"]
    payload: bytes
    sent: str = "0"
    #: What is left of its delay or snooze.
    delay: float = 0


class LaneRoom(NamedTuple):
    id: str
    route: str
    #: Its jobs, less those that a lock of their own holds.
    jobs: float
    #: For each limit that they share: its resource, how much of it is free, and what a job takes.
    limits: Sequence[tuple[str, float, float]]


class GaugePage(NamedTuple):
    cursor: str
    held: Sequence[str]
    #: By id.
    names: Mapping[str, str]
    #: The rest are only on the last page, whose cursor is 0. These two are by route.
    waiting: Mapping[str, int] = {}
    oldest_seconds: Mapping[str, int] = {}
    tripped: int = 0
    held_orders: int = 0
    paused_keys: int = 0
    limit_overrides: int = 0
    #: By the actor's id.
    paused_actors: Mapping[str, str] = {}
    #: By the letter of the guard's kind. For `permits`, a space and the outcome follow it.
    waiting_callers: Mapping[str, int] = {}
    permits: Mapping[str, int] = {}


def decode(record: type[R], reply: bytes) -> R:
    """For a record that has no others in it."""
    return record(**from_json(reply))


def decode_rows(record: type[R], reply: bytes) -> list[R]:
    return [record(**row) for row in from_json(reply)]


def decode_withdrawals(reply: list[bytes]) -> list[Withdrawal]:
    return [Withdrawal(**row, payload=payload) for row, payload in zip(from_json(reply[0]), reply[1:], strict=True)]


def decode_flags(reply: bytes) -> list[bool]:
    return list(from_json(reply))


def decode_pairs(reply: list[bytes]) -> list[tuple[str, str]]:
    return [(first.decode(), second.decode()) for first, second in zip(reply[::2], reply[1::2], strict=True)]


def decode_admission(reply: bytes, asked_at: float) -> Grant | Refusal:
    fields = from_json(reply)
    return Refusal(**fields) if "verdict" in fields else Grant(asked_at, **fields)


def decode_permits(reply: bytes, asked_at: float) -> Permits:
    fields = from_json(reply)
    answers = [
        Grant(asked_at, **each) if "taken" in each else NoRoom(each["retry_after"] or None)
        for each in fields["answers"]
    ]
    return Permits(**fields | {"answers": answers})


def decode_woken(reply: list[bytes], asked_at: float) -> Woken:
    fields = from_json(reply[0])
    claims = fields["claims"] = list(fields.get("claims", ()))
    for index, claim in enumerate(claims):
        grant = claim.pop("grant", None)
        claims[index] = Claim(**claim, grant=grant and Grant(asked_at, **grant), payload=reply[index + 1])
    if "set_aside" in fields:
        fields["set_aside"] = unquote(fields["set_aside"]).split("\n")[:-1]
    return Woken(**fields)


def decode_overview(reply: bytes) -> Overview:
    fields = from_json(reply)
    return Overview(**fields | {"routes": [RouteSummary(**row) for row in fields["routes"]]})


def _usage(row: dict[str, Any]) -> Usage:
    return Usage(**row)._replace(tenants=[TenantRow(**each) for each in row.get("tenants", ())])


def decode_usages(reply: bytes) -> list[Usage]:
    return [_usage(row) for row in from_json(reply)]


def decode_jobs(reply: list[bytes]) -> list[JobRow]:
    rows = list(from_json(reply[0]))
    for row in rows:
        row["limits"] = [_usage(each) for each in row.get("limits", ())]
    return [JobRow(**row, payload=payload) for row, payload in zip(rows, reply[1:], strict=True)]
