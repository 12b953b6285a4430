"""The calls that workers and senders make to Redis. Each call is one script in `lua/worker/`, which has the details."""

import json
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Literal, NamedTuple, TypeAlias

from ..core.errors import ConfigurationError, ScriptError, StoreError
from ..core.events import Events
from ..core.logs import logger
from ..core.outage import Outage
from ..core.placement import Placement
from ..core.rules import Settlement, microseconds
from ..core.values import LONGEST_SECONDS
from . import replies
from .connection import Connection
from .ids import actor_id, queue_id, route_id
from .lanes import lane_of
from .link import seconds_left_to_send
from .paging import batches
from .replies import Announcement, Claim, Grant, Notice, Refusal, Registration, Woken

NO_REDIS = (
    "Locks and counters need a Redis, and this broker has none: "
    'set DQ_REDIS_URL, or pass it as JobMiddleware("redis://...") or setup(redis_url=...).'
)

#: A worker checks in at least this often.
CHECK_IN_SECONDS = 10
#: A worker checks in this often while it runs jobs.
REPORT_SECONDS = 2

_RENEWALS_PER_CALL = 250

#: How a claim ends. wake.lua explains the values.
ClaimEnding: TypeAlias = Literal["done", "dead", "expired", "return", "aside", "move"]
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
    code: str = "********"
    rank: str = "0 0 *"
    send_rules: str = ""


class Reception(NamedTuple):
    """How a worker has received a message that its sender did not announce. announce.lua explains the fields."""

    sent: int
    received: int
    replayed: int | None


class EndedClaim(NamedTuple):
    claim: Claim
    ending: ClaimEnding = "done"
    #: The job's new route, if `ending` is `move`.
    route: str = ""
    #: How long the job had its thread, or 0 if that is not known.
    seconds: float = 0

    def encode(self) -> str:
        claim, ending, route, seconds = self
        names = f'"id":"{claim.id}","token":"{claim.token}","ending":"{ending}","route":"{route}"'
        return f'{{{names},"run_time":{microseconds(seconds)}}}'


class LateStart(NamedTuple):
    """A job that started later than Redis counted it.

    A worker cannot read Redis's clock, so it gives two upper bounds for the time of the start.
    """

    granted_at: int
    #: The bound that counts from the grant. It is too late by the time that the request took to reach Redis.
    by_grant: int
    #: The bound that counts from this report, and so is negative. It is too late by the report's time to reach Redis.
    from_now: int


@dataclass(slots=True)
class _TrackedCall:
    """Records whether a call met an outage. It is a class, since `contextmanager` would cost microseconds per job."""

    outage: Outage
    probe: "threading.Lock | None"

    def __enter__(self) -> None:
        if self.probe and not self.probe.acquire(blocking=False):
            raise StoreError(self.outage.cause)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.outage.succeeded()
        elif isinstance(error, StoreError):
            self.outage.failed(str(error), error)
        if self.probe:
            self.probe.release()


class Store:
    """The operations of one worker or sender on Redis.

    Only a stub broker's store may lack a connection. Such a store raises `ConfigurationError` when it is used.
    """

    def __init__(
        self, connection: Connection | None, worker: str, lease: float, max_waiting: int, outage: Outage | None = None
    ) -> None:
        self.has_redis = connection is not None
        self.outage = outage or Outage("store", Events(), lambda: None)
        self.lease = lease
        self.max_waiting = max_waiting
        #: How long the broker keeps a dead letter, or None if that is not known.
        self.dead_letter_seconds: float | None = None
        #: The values from Redis's latest reply.
        self.format_record, self.alias_count = "", 0
        self.aliases: Mapping[str, str] = {}
        self._connection = connection
        self.worker = worker
        # Redis's clock minus this machine's, in microseconds. It is 0 unless they differ by more than a second.
        self._skew = 0
        self._reported_hold_up = 0.0
        self._probe = threading.Lock()
        self._logged_errors: set[str] = set()
        self._named_routes: set[str] = set()

    @property
    def connection(self) -> Connection:
        if self._connection is None:
            raise ConfigurationError(NO_REDIS)
        return self._connection

    def tracking_outages(self) -> _TrackedCall:
        """Returns a context manager for a job's calls to Redis, which records whether they meet an outage.

        After a failure, it lets only one thread try at a time.
        """
        return _TrackedCall(self.outage, self._probe if self.outage.just_failed else None)

    def note_failure(self, error: StoreError | ScriptError) -> None:
        """Records the failure of a call that is repeated on a timer, so that each error is logged only once."""
        if isinstance(error, StoreError):
            self.outage.failed(str(error), error)
        elif str(error) not in self._logged_errors:
            self._logged_errors.add(str(error))
            logger.error("A call to Redis has failed, and not for an outage: %r", str(error))

    def now(self) -> int:
        """Returns an estimate of Redis's time in microseconds, without a call to Redis."""
        clock = self.connection.clock
        return clock() if clock else time.time_ns() // 1000 + self._skew

    def route(self, queue: str, actor: str) -> str:
        alias = self.aliases.get(queue)
        return route_id(queue, actor) if alias is None else alias + actor_id(actor)

    def admit(
        self, job: Arrival, rules: Iterable[str], passed: int, message: bytes, give_back: Iterable[Settlement]
    ) -> Grant | Refusal:
        """Asks Redis whether the job may start. The job has already passed the first `passed` of the encoded rules."""
        connection = self._reporting_outage()
        asked_at = time.monotonic()
        reply = connection.run(
            "worker/admit", **_in_lane(_arrival(job, rules, message), job, bool(message) and not passed, True),
            passed=passed, give_back=give_back,
            worker=self.worker, lease=self.lease, max_waiting=self.max_waiting,
        )  # fmt: skip
        return replies.decode_admission(reply, asked_at)

    def join(
        self,
        job: Arrival,
        rules: Iterable[str],
        message: bytes,
        placement: Placement | None,
        delay: float = 0,
        queue_and_actor: tuple[str, str] | None = None,
        has_limit: bool = True,
    ) -> str:
        """Puts a job straight into the waiting room, and returns join.lua's verdict.

        The names of the queue and actor are sent the first time, so that `dqm` knows them before any worker has run.
        """
        names, is_plain = [], bool(placement and not placement.order and not delay)
        if queue_and_actor and job.route not in self._named_routes:
            queue, actor = queue_and_actor
            names = [json.dumps([queue_id(queue), queue]), json.dumps([actor_id(actor), actor])]
        join = partial(
            self.connection.run, "worker/join", **_in_lane(_arrival(job, rules, message), job, is_plain, False),
            weight=placement and placement.weight, names=names,
            order=placement.order if placement else "", delay=min(delay, LONGEST_SECONDS),
            max_waiting=self.max_waiting if has_limit else None,
        )  # fmt: skip
        seconds = None if self.connection.clock else seconds_left_to_send(self.connection.client)
        asked_on_clock = time.time_ns() // 1000
        verdict: bytes = join(until_at=None if seconds is None else self.now() + microseconds(seconds))
        if verdict.isdigit():
            # The answer has come in time after all, so this machine's clock is behind.
            self._note_skew(asked_on_clock, int(verdict))
            verdict = join(until_at=None)
        self._named_routes.add(job.route)
        return verdict.decode()

    def snooze(
        self, job: Arrival, rules: Iterable[str], message: bytes, seconds: float, cause: SnoozeCause = "snooze"
    ) -> None:
        self.connection.run("worker/snooze", **_arrival(job, rules, message), span=seconds, cause=cause)

    def release(self, settlements: Iterable[Settlement], served: str = " ", free_threads: int = 0) -> Woken:
        asked_at = time.monotonic()
        reply = self.connection.run(
            "worker/release", settlements=settlements, served=served,
            worker=self.worker, lease=self.lease, free_threads=free_threads, ahead=0,
        )  # fmt: skip
        return replies.decode_woken(reply, asked_at)

    def run_alone(self, job: str, claim: str) -> None:
        self.connection.run("worker/run_alone", id=job, claim=claim)

    def adopt(self, route: str) -> int:
        """Moves some of the route's jobs out of the first release's waiting room, and returns how many it moved."""
        return int(self.connection.run("worker/adopt", route=route))

    def wake(
        self,
        served: str,
        free_threads: int,
        ended: Iterable[EndedClaim] = (),
        settlements: Iterable[Settlement] = (),
        ahead: int = 0,
        running: Iterable[Claim] = (),
    ) -> Woken:
        connection = self._reporting_outage()
        asked_at, asked_on_clock = time.monotonic(), time.time_ns() // 1000
        reply = connection.run(
            "worker/wake", served=served, worker=self.worker, lease=self.lease, free_threads=free_threads,
            ahead=ahead, endings=map(EndedClaim.encode, ended), settlements=settlements,
            running=[_as_running(claim) for claim in running], dead_letter_span=self.dead_letter_seconds,
        )  # fmt: skip
        woken = replies.decode_woken(reply, asked_at)
        self.format_record, self.alias_count = woken.format_record, woken.alias_count
        self._note_skew(asked_on_clock, int(woken.now))
        return woken

    def renew(self, leases: Iterable[tuple[str, str, float]], claims: Iterable[Claim]) -> list[bool]:
        """Renews leases and claims, and returns for each lease whether it was still live.

        Each lease is given as an encoded rule, its holder and the number of seconds to renew it for.
        """
        items = [f'{{"rule":{rule},"holder":"{holder}","span":{microseconds(span)}}}' for rule, holder, span in leases]
        tokens = [{"id": claim.id, "token": claim.token} for claim in claims]
        parts = zip_longest(batches(items, _RENEWALS_PER_CALL), batches(tokens, _RENEWALS_PER_CALL), fillvalue=())
        renew = partial(self.connection.run, "worker/renew", lease=self.lease)
        return [flag for some, more in parts for flag in replies.decode_flags(renew(leases=some, claims=more))]

    def correct_starts(self, starts: Mapping[str, list[LateStart]]) -> None:
        """Moves late starts to when they really happened in their rate limits. `starts` is keyed by encoded rule."""
        limits = [
            dict(zip(LateStart._fields, map(sorted, zip(*late, strict=True)), strict=True), rule=json.loads(rule))
            for rule, late in starts.items()
        ]
        self.connection.run("worker/correct_starts", limits=limits)

    def announce(
        self,
        stage: Literal["sending", "sent", "failed", "retrying"],
        job: str,
        rules: Iterable[str],
        delay: float,
        lifetime: float | None,
        reception: Reception | None = None,
    ) -> Announcement:
        reply = self.connection.run(
            "worker/announce", stage=stage, id=job, rules=f"[{','.join(rules)}]", delay=delay,
            lifetime=lifetime and min(lifetime, LONGEST_SECONDS), worker=self.worker,
            **(reception._asdict() if reception else dict.fromkeys(Reception._fields)),
        )  # fmt: skip
        return replies.decode(Announcement, reply)

    def register(
        self,
        names: Iterable[tuple[str, str]],
        fingerprints: Iterable[tuple[str, ...]] = (),
        is_leaving: bool = False,
        settings: str = "",
    ) -> str:
        """Records a worker's queues, actors and settings in Redis, and returns the format record.

        Each item of `names` is `(id, name)`, and each item of `fingerprints` is `(id, code, fingerprint, outline)`.
        """
        asked_on_clock = time.time_ns() // 1000
        reply = self.connection.run(
            "worker/register",
            names=[{"id": id, "name": name} for id, name in names],
            fingerprints=[
                dict(zip(("id", "code", "fingerprint", "outline"), each, strict=False)) for each in fingerprints
            ],
            is_leaving=is_leaving,
            settings=settings,
        )
        now, self.format_record, aliases = replies.decode(Registration, reply)
        self.aliases, self.alias_count = dict(aliases), len(aliases)
        self._note_skew(asked_on_clock, int(now))
        return self.format_record

    def check_in(
        self, served: str, seconds: float, heard: str, interrupted: list[str], report: Mapping[str, object]
    ) -> Notice:
        reply = self.connection.run(
            "worker/check_in", worker=self.worker, served=served, span=seconds, heard=heard, interrupted=interrupted,
            report=report,
        )  # fmt: skip
        return replies.decode(Notice, reply)

    def has_lapsed(self, format_record: str) -> bool:
        """Returns whether a format record is old enough to have expired by itself, or is within a day of that.

        A record holds the time when it was made, and expires after 30 days.
        """
        return self.now() - int(format_record.split()[1]) > 29 * 86400e6

    def _reporting_outage(self) -> Connection:
        """Tells Redis about any outage that has not been reported yet, and returns the connection.

        This must come before any call that could skip a job which the outage has held up.
        """
        connection = self.connection
        if (held_up_at := connection.held_up_at) != self._reported_hold_up:
            connection.run("worker/outage")
            self._reported_hold_up = held_up_at
        return connection

    def _note_skew(self, asked_at: int, redis_time: int) -> None:
        # Only the part that the call's own duration cannot explain is a difference between the clocks.
        skew = redis_time - min(max(redis_time, asked_at), time.time_ns() // 1000)
        self._skew = skew if abs(skew) > 1_000_000 else 0


def _arrival(job: Arrival, rules: Iterable[str], message: bytes) -> dict[str, object]:
    return dict(zip(job._fields, job, strict=True), rules=f"[{','.join(rules)}]", message=message)


def _as_running(claim: Claim) -> str:
    return json.dumps({"id": claim.id, "token": claim.token, "holder": claim.grant and claim.grant.holder})


def _in_lane(arrival: dict[str, object], job: Arrival, may_append: bool, is_checked_now: bool) -> dict[str, object]:
    may_append = may_append and not job.send_rules
    arrival["lane"] = lane_of(job.route, job.code, job.rank, arrival["rules"], is_checked_now) if may_append else ""
    return arrival
