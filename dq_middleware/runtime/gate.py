"""Takes one attempt through its guards: enters neighbours together, and settles them together."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from dramatiq import RateLimitExceeded, Retry
from dramatiq.middleware import Shutdown, SkipMessage

from ..errors import InvalidJobError, JobTimeoutError, RefusalError, ScriptError, StoreError, WaitingLimitError
from ..events import ThrottleTripped
from ..keys import readable_key
from ..layers.base import BoundGuard
from ..layers.throttles_exceptions import ThrottlesExceptions
from ..message_options import DUPLICATE_OF
from ..rules import DEDUPLICATE, LOCK, RATE, THROTTLE, Rule
from ..store.operations import settlement
from .admission import Admission, Grant, Refusal
from .interrupts import Expired, shielded
from .keeper import Hold, allowed_delay
from .leaving import Waiting

if TYPE_CHECKING:
    from .attempt import Attempt

Outcome = Literal["succeeded", "failed", "ended", "unused"]

_NOT_FAILURES = (
    Waiting,
    Shutdown,
    Retry,
    RefusalError,
    RateLimitExceeded,
    SkipMessage,
    StoreError,
    ScriptError,
    InvalidJobError,
)


@dataclass(eq=False, slots=True)
class Visit:
    """How things stood when the job came to a group of guards."""

    passed: int
    holds: int
    starts: int
    refusals: int


class Gate:
    def __init__(self, attempt: "Attempt") -> None:
        self.admission = Admission(attempt)
        #: The encoded rules of the deepest the job has been.
        self.reached: list[str] = []
        self.rate_keys: set[str] = set()
        self._attempt = attempt
        self._station = attempt.station
        self._passed: list[str] = []
        self._holds: list[Hold] = []

    def around(self, guards: list[BoundGuard], inner: Callable[[], Any], *, is_outermost: bool) -> Any:
        visit = self.begin()
        try:
            result = inner() if self.enter(guards) else self._attempt.skip()
        except BaseException as error:
            self.leave(visit, error)
            raise
        self.leave(visit, None, is_last=is_outermost and not self._attempt.is_leaving)
        return result

    def begin(self) -> Visit:
        return Visit(len(self._passed), len(self._holds), self._attempt.starts, self._attempt.refusals)

    def enter(self, guards: list[BoundGuard]) -> bool:
        """Returns False if the job is skipped."""
        with shielded():
            return self._enter(guards)

    def leave(self, visit: Visit, error: BaseException | None, *, is_last: bool = False) -> None:
        """`is_last` says that the job has ended for good, with no layer left that could fail it."""
        has_started = self._attempt.starts > visit.starts
        is_refused = not has_started and self._attempt.refusals > visit.refusals
        outcome: Outcome = "unused" if is_refused else "succeeded" if has_started and not error else "ended"
        with shielded():
            del self._passed[visit.passed :]
            self._leave(visit.holds, outcome, error, is_last)

    def before_start(self) -> None:
        """Called as the job's function is about to run, or a part of it that a guard was applied to by hand."""
        admission, unique_key = self.admission, self._attempt.unique_key
        if admission.is_seated or (admission.has_unused_grant and not admission.waited_inside_function):
            # A deploy has taken away guards that the job waited for.
            with shielded():
                self._ask([], [])
        if unique_key.is_freed_at_start and not self._attempt.starts:
            with shielded():
                unique_key.free_at_start()
        for hold in self._holds:
            if hold.rule.kind == RATE and not hold.started_at:
                hold.started_at = time.monotonic()
                if hold.started_at - hold.asked_at > allowed_delay(hold.rule):
                    self._station.keeper.report_late_start(hold)
                    hold.started_at = time.monotonic()

    def close(self) -> None:
        """Lets go of whatever an interrupt kept `around` from settling."""
        if self._holds:
            self._attempt.unfinished.when_ended(partial(self._leave, 0, "ended", None, False))

    def _enter(self, guards: list[BoundGuard]) -> bool:
        """Returns False if the job is skipped."""
        attempt = self._attempt
        job, rules, encoded = attempt.job, [], []
        if DUPLICATE_OF in job.message.options:
            # At the first guard of any kind: a duplicate must not take a lock from the job that stands for it.
            for guard in attempt.plan.sender_guards:
                if guard.rule.kind == DEDUPLICATE:
                    attempt.refused(guard.name, "skip", "")
                    return False
        for guard in guards:
            rule, text = guard.rule_for(job)
            rules.append(rule)
            encoded.append(text)
        if len(rules) > 1 and len({(rule.kind, rule.key) for rule in rules}) < len(rules):
            rules = _reconciled(rules, job.name)
            encoded = [rule.encode() for rule in rules]

        is_waiting_already = self.admission.is_seated
        answer = self._ask(rules, encoded)
        if isinstance(answer, Refusal):
            self._refuse(answer, guards[answer.position], rules[answer.position], is_waiting_already)
            return False
        if answer is not None:
            self._hold(guards, rules, encoded, answer)
        return True

    def _ask(self, rules: list[Rule], encoded: list[str]) -> Grant | Refusal | None:
        """Gives None if Redis is unreachable and the job is to run all the same."""
        try:
            return self.admission.ask(self._passed, rules, encoded)
        except StoreError:
            if rules:
                self._attempt.store_failed()
            return None
        except (WaitingLimitError, ScriptError):
            self._attempt.refusals += 1
            raise

    def _hold(self, guards: list[BoundGuard], rules: list[Rule], encoded: list[str], grant: Grant) -> None:
        attempt = self._attempt
        self._passed += encoded
        self.reached = self._passed.copy()
        for guard, rule, text, letter in zip(guards, rules, encoded, grant.letters, strict=True):
            if letter.isupper():
                attempt.refused(guard.name, "run", rule.key)
                letter = letter.lower()
            if rule.kind == RATE:
                self.rate_keys.add(rule.key)
            elif rule.kind == DEDUPLICATE and rule.extra:
                attempt.unique_key.is_freed_at_start = True
                continue
            if letter == "n" and rule.kind != DEDUPLICATE:
                continue
            holder = grant.holder if letter == "l" else ""
            hold = Hold(attempt.subject, guard, rule, text, holder, grant.granted_at, grant.asked_at)
            self._holds.append(hold)
            if holder:
                self._station.keeper.leases.add(hold)
                if rule.kind != THROTTLE:
                    attempt.job.fence = int(holder.partition(" ")[0])

    def _refuse(self, refusal: Refusal, guard: BoundGuard, rule: Rule, is_waiting_already: bool) -> None:
        attempt, verdict = self._attempt, refusal.verdict
        if verdict in ("wait", "elsewhere"):
            if verdict == "wait" and not is_waiting_already:
                attempt.refused(guard.name, "wait", rule.key)
            attempt.leave_to_room(is_second_delivery=verdict == "elsewhere")
        attempt.refused(guard.name, "skip" if verdict == "skip" else "fail", rule.key)
        blocked = f"Job {attempt.job.name!r} is blocked by {guard.name} on key {readable_key(rule.key)!r}"
        if verdict == "crowded":
            limit = self._station.app.settings.max_waiting
            raise WaitingLimitError(f"{blocked}, where max_waiting ({limit:,}) jobs wait already.")
        if verdict == "expired":
            raise guard.layer._error(f"{blocked}, and has waited its max_wait of {rule.max_wait / 1e6:g} s.")
        if verdict == "fail":
            raise guard.layer._error(f"{blocked}.")

    def _leave(self, first: int, outcome: Outcome, error: BaseException | None, is_last: bool) -> None:
        attempt, holds = self._attempt, self._holds[first:]
        is_still_running = attempt.unfinished.is_running()
        now: list[tuple[Hold, str]] = []
        later: list[tuple[Hold, str]] = []
        for hold in holds:
            kind = hold.rule.kind
            holder, own_outcome = hold.holder, outcome
            if kind == THROTTLE and error is not None and _counts(hold, error):
                own_outcome = "failed"
            if holder and is_still_running:
                later.append((hold, settlement(hold.encoded, "ended", holder)))
                holder = ""
            if kind == DEDUPLICATE:
                # The attempt would free it next, in a call of its own.
                now += [(hold, each) for each in attempt.unique_key.release() if is_last]
            elif holder or own_outcome == "failed" or (kind == RATE and outcome == "unused"):
                now.append((hold, settlement(hold.encoded, own_outcome, holder, hold.granted_at)))
        if later:
            attempt.unfinished.when_ended(partial(self._settle, later))
        if now:
            self._settle(now, keeps_leases=is_still_running)
        del self._holds[first:]

    def _settle(self, items: list[tuple[Hold, str]], *, keeps_leases: bool = False) -> None:
        """A failure here never fails the job: the call is made again later, and leases lapse anyway."""
        station, attempt, ended_at = self._station, self._attempt, time.monotonic()
        if not keeps_leases:
            station.keeper.leases.difference_update([hold for hold, _ in items])

        def release() -> None:
            leaving = None if attempt.is_over else attempt.proxy
            with station.app.using_store():
                findings = station.waker.release([text for _, text in items], self.admission.route, leaving)
            for (hold, _), finding in zip(items, findings, strict=True):
                if hold.rule.kind == DEDUPLICATE:
                    attempt.unique_key.is_freed = True
                elif finding == "lost":
                    station.keeper.report_unheld_at_release(hold, ended_at)
                elif finding == "tripped":
                    station.app.events.emit(ThrottleTripped(hold.job, hold.rule.key))

        station.chores.do((release,))


def _counts(hold: Hold, error: BaseException) -> bool:
    layer = hold.guard.layer
    if isinstance(error, _NOT_FAILURES) or not isinstance(layer, ThrottlesExceptions):
        return False
    return layer._counts(JobTimeoutError("The job ran past its timeout.") if isinstance(error, Expired) else error)


def _reconciled(rules: list[Rule], name: str) -> list[Rule]:
    """Rules on one resource take it once, so they must agree on what they take."""
    reconciled = []
    for rule in rules:
        same = [other for other in rules if other.resource == rule.resource]
        if rule.kind == RATE and any(other.cost != rule.cost for other in same):
            raise InvalidJobError(
                f"Two rate limits of {name!r} have key {readable_key(rule.key)!r} and one window, but different costs."
            )
        if rule.kind == LOCK:
            lifetimes = [other.span for other in same]
            rule = rule._replace(span=max(lifetimes) if all(lifetimes) else 0)
        reconciled.append(rule)
    return reconciled
