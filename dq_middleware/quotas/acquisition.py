"""The life of one permit from `acquire`: waiting for it, using it and releasing it."""

import itertools
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from types import TracebackType
from typing import Any, Self

from ..core.acquiring import CALLER
from ..core.built_in import BoundGuard
from ..core.costs import RateStart, reported_cost, starts_on, starts_to_correct
from ..core.errors import ConfigurationError, RetryAfter, StoreError
from ..core.events import Subject
from ..core.keys import readable_key, stored_key
from ..core.kinds import RATE
from ..core.rules import Action, Rule
from ..execution.permits import Permit, is_stale
from ..store import quotas
from ..store.quotas import OUTSIDE_A_JOB, JobRefusal, Requester
from ..store.replies import Grant
from ..timeouts.interrupts import shielded
from .background import is_in_async_task
from .caller_queues import Request
from .cost_reports import CostReport
from .owner_calls import OwnerCall
from .permit_keeper import PermitKeeper

# How long a caller waits for Redis to answer at all, however short its timeout. Silence then counts as an outage.
_ANSWER_SECONDS = 2.0


class SharedLease:
    """A lock or slot, which is released when the last block that uses it has ended."""

    def __init__(self, permit: Permit) -> None:
        self.permit = permit
        self._users = 1
        self._lock = threading.Lock()

    def add_user(self) -> bool:
        """Returns False if the lease has already been released."""
        with self._lock:
            if self._users > 0:
                self._users += 1
            return self._users > 0

    def remove_user(self) -> bool:
        """Returns whether that was the last user."""
        with self._lock:
            self._users -= 1
            return self._users == 0


class CallerPermit:
    fence: int | None = None
    is_open = is_watched = False
    start: RateStart | None = None
    lease: SharedLease | None = None

    _was_entered = _is_closing = False
    _request: Request | None = None
    # It is set together with `start`.
    _report: Callable[[int], None]

    def __init__(self, keeper: PermitKeeper, guard: BoundGuard, rule: Rule, timeout: float) -> None:
        self.guard = guard
        self.rule = rule
        self._keeper = keeper
        self._background = keeper.background
        self._timeout = timeout
        self._pid = os.getpid()
        self._subject, self._requester = Subject(CALLER, "", ""), Requester()
        self._writes: list[Future[None]] = []

    def __del__(self) -> None:
        if not self._was_entered:
            text = f"{self.guard.name}.acquire() took no permit: use it in `with` or `async with`."
            warnings.warn(text, RuntimeWarning, stacklevel=2)

    def __enter__(self) -> Self:
        self._open()
        try:
            if is_in_async_task():
                raise ConfigurationError(
                    f"`with {self.guard.name}.acquire()` would block the event loop: use `async with`."
                )
            for answer, until in self._waits():
                self._background.wait(answer, until)
        except BaseException:
            self.close(None)
            raise
        return self

    async def __aenter__(self) -> Self:
        self._open()
        try:
            for answer, until in self._waits():
                await self._background.wait_async(answer, until)
        except BaseException:
            self.close(None)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None, /) -> None:
        self.close(error)

    async def __aexit__(self, _: object, error: BaseException | None, __: TracebackType | None, /) -> None:
        self.close(error)
        until = self._background.now() + _ANSWER_SECONDS
        # A coroutine that is being closed cannot wait. The writes go on without it, as they do if it is cancelled.
        while self._writes and not isinstance(error, GeneratorExit):
            await self._background.wait_async(self._writes.pop(), until)

    def report_cost(self, cost: float, key: str | None = None) -> None:
        scaled = reported_cost(cost)
        starts_to_correct(key, [self.start] if self.start else [], "this permit")
        self._report(scaled)

    def hold_key(self, error: RetryAfter) -> bool:
        """Holds this permit's key for the error's `seconds`. Returns False if the error is not about that key."""
        if not self.start or (error._key is not None and not starts_on(error._key, [self.start])):
            return False
        self._note_refusal(self.start, error)
        error._has_held_key = True
        return True

    def close(self, error: BaseException | None) -> None:
        with shielded():
            # A fork that leaves the block must not release what its parent still uses.
            if self._is_closing or os.getpid() != self._pid:
                return
            self._is_closing = True
            if self._request and (grant := self._keeper.queues.withdraw(self._request)):
                self._keeper.give_back(self.rule, grant)
            if isinstance(error, RetryAfter) and not self.hold_key(error):
                self._hold_other_key(error)
            self.leave_lease()
            self.is_open = False

    def leave_lease(self) -> None:
        if self.lease and self.lease.remove_user():
            self._writes.append(self._keeper.release(self.lease.permit, self._requester.rank))

    def _hold_other_key(self, error: RetryAfter) -> None:
        """Holds the key that the error names, when that is not this permit's key.

        Outside a job there is no list of keys to check the name against. A template is left alone, since it belongs to
        another permit.
        """
        if error._key is not None and not error._has_held_key and "{" not in error._key:
            self._hold(RateStart(Rule(RATE, Action.WAIT, stored_key(error._key)), None, False, 0), error.seconds)

    def _note_refusal(self, start: RateStart, error: RetryAfter) -> None:
        self._hold(start, error.seconds)

    def _hold(self, start: RateStart, seconds: float, refusal: JobRefusal = OUTSIDE_A_JOB) -> None:
        self._writes.append(self._keeper.write(partial(quotas.hold, self._keeper.store, [start], seconds, refusal)))

    def _open(self) -> None:
        if self._was_entered:
            raise RuntimeError("A permit is used once: call acquire() again.")
        self._was_entered = self.is_open = True
        if os.getpid() != self._pid:
            raise RuntimeError("This permit was made before a fork: call acquire() in the process that uses it.")

    def _waits(self) -> Iterator[tuple["Future[Any]", float]]:
        """Takes the permit, yielding each future to wait for with its deadline.

        It is a generator so that `with` and `async with` can share it.
        """
        began = self._background.now()
        for tries in itertools.count():
            request = self._request = Request(self.rule, self._requester, began, deadline=began + self._timeout)
            answer_by = self._background.now() + _ANSWER_SECONDS
            with shielded():
                self._keeper.queues.add(request)
            yield request.answer, request.deadline
            if not request.was_refused:
                yield request.answer, answer_by
            with shielded():
                if self._take(request, is_first_try=not tries):
                    return

    def _take(self, request: Request, *, is_first_try: bool) -> bool:
        """Uses the answer to a request, or returns False if the caller must ask again.

        That happens if the grant came too long ago to be used, as it does after the event loop was blocked.
        """
        grant, self._request = self._keeper.queues.withdraw(request), None
        # A window may be too short for any start to be fresh. A lease that may have lapsed is never used.
        if grant and (is_first_try or grant.holder) and is_stale(grant, [self.rule], self._keeper.store.lease):
            self._keeper.give_back(self.rule, grant)
            if is_first_try or self._background.now() < request.deadline:
                return False
            grant, request.was_refused = None, True
        if grant:
            self._keep(grant)
        else:
            self._go_without(request)
        return True

    def _keep(self, grant: Grant) -> None:
        rule, holder = self.rule, grant.holder
        permit = Permit(
            job=self._subject, guard=self.guard, rule=rule, encoded=rule.encode(), taken=grant.taken[0], grant=grant,
            holder=holder, renewed_at=grant.asked_at,
        )  # fmt: skip
        if holder:
            self.lease, self.fence = SharedLease(permit), grant.fence
        else:
            self._note_start(int(grant.granted_at))
            self.is_watched = grant.is_watched
        self._keeper.keep(permit)

    def _note_start(self, granted_at: int) -> None:
        self.start = self.guard.rate_start(self.rule, granted_at)
        report = CostReport(self._keeper.store, self.start, self._requester.rank, is_caller=True)
        self._report = OwnerCall(partial(_send_report, self._keeper, report, self._writes))

    def _go_without(self, request: Request) -> None:
        """Raises the error for a caller that got no permit, unless Redis is down and `on_store_error` is "run"."""
        failure = None if request.answer.cancelled() else request.answer.exception()
        if not (failure or request.was_refused):
            request.outage = StoreError(f"Redis has not answered in {_ANSWER_SECONDS:g} s.")
            failure = None if self._keeper.on_store_error == "wait" else request.outage
        if isinstance(failure, StoreError) and self._keeper.on_store_error == "run":
            if self.guard.kind.counts_starts:
                self._note_start(0)
            return
        if failure:
            raise failure
        error = self.guard.layer._error(
            f"{self.guard.name} has given no permit on key {readable_key(self.rule.key)!r} within {self._timeout:g} s"
            f"{', since Redis is away' if request.outage else ''}."
        )
        if request.capacity_at is not None:
            error.retry_after = max(0.0, request.capacity_at - self._background.now())
        raise error from request.outage


def _send_report(keeper: PermitKeeper, report: CostReport, writes: "list[Future[None]]", cost: int) -> None:
    report.set(cost)
    writes[:] = [keeper.write(report.send)]
