"""The permits that one job holds, from their grant until Redis has settled them."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from dramatiq import RateLimitExceeded, Retry
from dramatiq.middleware import Shutdown, SkipMessage

from ..core.built_in import BoundGuard
from ..core.errors import InvalidJobError, JobTimeoutError, JobWaits, RefusalError, ScriptError, StoreError
from ..core.events import Events, Subject, ThrottleTripped
from ..core.failure_text import failure_text
from ..core.keys import readable_key
from ..core.kinds import DEDUPLICATE, KINDS
from ..core.rules import Ending, Rule, Settlement, settlement
from ..store.replies import Finding, Grant, Taken
from ..timeouts.interrupts import Cancelled, Expired
from ..timeouts.threads import UnfinishedWork
from .delivery import Delivery, Write

# Half of the margin in rate_log.lua.
_ALWAYS_FRESH_SECONDS = 0.0025


@dataclass(eq=False, slots=True)
class Permit:
    job: Subject
    guard: BoundGuard
    rule: Rule
    encoded: str
    taken: Taken
    grant: Grant
    #: The id of the lease's holder. It is empty if the permit is not a lease.
    holder: str
    #: These two times are by `time.monotonic()`.
    renewed_at: float
    started_at: float = 0.0
    is_lost: bool = False
    #: The job's exception, if the guard counts it.
    failure: str = ""

    @property
    def seconds_left(self) -> float:
        """The time until the permit reaches its `release_after`."""
        return self.grant.asked_at + self.guard.layer._lifetime(self.rule) - time.monotonic()

    @property
    def allowed_delay(self) -> float:
        """How long after its grant a job may start without being reported as late: half of rate_log.lua's margin."""
        return max(0.005, self.rule.window / 2000e6) / 2

    @property
    def is_late(self) -> bool:
        return self.started_at - self.grant.asked_at > self.allowed_delay


def is_stale(grant: Grant, rules: Iterable[Rule], lease: float) -> bool:
    """Tells whether a grant is too old to use.

    A lease must still be live, and a rate limit's start must still be well inside its window when its correction
    reaches Redis.
    """
    age = time.monotonic() - grant.asked_at
    return age > _ALWAYS_FRESH_SECONDS and (
        age > lease / 3 or any(KINDS[rule.kind].counts_starts and age > rule.window / 4e6 for rule in rules)
    )


class Renewer(Protocol):
    """The worker's `LeaseRenewer`."""

    leases: set[Permit]

    def report_late_start(self, permit: Permit) -> None: ...
    def report_unheld_at_release(self, permit: Permit, ended_at: float) -> None: ...


#: The worker's `Dispatcher.release`.
Release = Callable[[Sequence[Settlement], Delivery | None], Sequence[Finding]]

_NOT_FAILURES = (
    JobWaits, Shutdown, Retry, RefusalError, RateLimitExceeded, SkipMessage, StoreError, ScriptError, InvalidJobError,
    Cancelled,
)  # fmt: skip


@dataclass(eq=False, repr=False)
class HeldPermits:
    _renewer: Renewer
    _release: Release
    _write: Write
    _events: Events
    _delivery: Delivery
    _unfinished: UnfinishedWork

    def __post_init__(self) -> None:
        #: In order, from the outermost guard to the innermost.
        self.permits: list[Permit] = []
        #: Set once the job has reported a cost, after which the estimate is no longer what Redis has counted.
        self.keeps_starts = False
        self._key = self._delivery.message_keys
        # Until the job has left its thread, a release may claim the next job for that thread.
        self._leaving: Delivery | None = self._delivery

    def add(self, permit: Permit) -> None:
        self.permits.append(permit)
        if permit.holder:
            self._renewer.leases.add(permit)

    def note_start(self) -> None:
        for permit in self.permits:
            if permit.taken == "start" and not permit.started_at:
                permit.started_at = time.monotonic()
                if permit.is_late:
                    self._renewer.report_late_start(permit)
                    permit.started_at = time.monotonic()

    def release(self, first: int, ending: Ending, error: BaseException | None = None, is_last: bool = False) -> None:
        """Settles the permits from index `first` on. A lease is kept while any part of the job is still running."""
        is_still_running = self._unfinished.is_running()
        now: list[tuple[Permit, Settlement]] = []
        later: list[tuple[Permit, Settlement]] = []
        for permit in self.permits[first:]:
            holder = permit.holder
            permit.failure = "" if error is None else _counted_failure(permit, error)
            own_ending = "failed" if permit.failure else ending
            if holder and is_still_running:
                later.append((permit, settlement(permit.encoded, "ended", holder)))
                holder = ""
            if permit.rule.kind == DEDUPLICATE:
                # Freeing the key here saves the executor a separate call.
                now += [(permit, each) for each in self._key.settlements() if is_last]
            elif (
                holder
                or own_ending == "failed"
                or (permit.taken == "start" and ending == "unused" and not self.keeps_starts)
                or (permit.guard.kind.counts_starts and ending == "succeeded" and permit.grant.is_watched)
            ):
                granted_at = permit.grant.granted_at
                now.append((permit, settlement(permit.encoded, own_ending, holder, granted_at, cause=permit.failure)))
        if later:
            self._unfinished.when_ended(partial(self._settle, later))
        if now:
            self._settle(now, keeps_leases=is_still_running)
        del self.permits[first:]

    def close(self) -> None:
        """Releases any permits that an interrupt has kept from being released."""
        if self.permits:
            self._unfinished.when_ended(partial(self.release, 0, "ended"))
        self._leaving = None

    def _settle(self, items: list[tuple[Permit, Settlement]], *, keeps_leases: bool = False) -> None:
        """Sends settlements to Redis.

        A failure never fails the job: the call is repeated later, and leases expire anyway.
        """
        ended_at = time.monotonic()
        permits, settlements = zip(*items, strict=True)
        if not keeps_leases:
            self._renewer.leases.difference_update(permits)

        def call() -> None:
            for permit, finding in zip(permits, self._release(settlements, self._leaving), strict=True):
                if permit.rule.kind == DEDUPLICATE:
                    self._key.is_freed = True
                elif finding == "lost":
                    self._renewer.report_unheld_at_release(permit, ended_at)
                elif finding == "tripped":
                    self._events.emit(ThrottleTripped(permit.job, readable_key(permit.rule.key), permit.failure))

        self._write((call,))


def _counted_failure(permit: Permit, error: BaseException) -> str:
    """Returns the error's text if the guard counts the error as a failure, and otherwise an empty string."""
    if type(error) is Expired:
        error = JobTimeoutError("The job ran past its timeout.")
    return failure_text(error) if not isinstance(error, _NOT_FAILURES) and permit.guard.layer._counts(error) else ""
