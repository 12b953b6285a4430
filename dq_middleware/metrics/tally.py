"""Counts one process's events. This runs for every job, so it is plain additions to one dictionary."""

import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from .. import events
from ..layers.base import BoundGuard
from ..layers.skip import Skip
from ..layers.throttles_exceptions import ThrottlesExceptions
from ..layers.timeout import Timeout
from ..rules import DEBOUNCE, DEDUPLICATE
from ..runtime.app import App
from ..runtime.plan import Plan
from .catalog import OF_COMMAND, RUN_BUCKETS, WAIT_BUCKETS, Series, Values

_BUCKET = [str(index) for index in range(max(len(RUN_BUCKETS), len(WAIT_BUCKETS)) + 1)]
_ACTIONS = ("wait", "skip", "fail", "run")
_BLOCKING_GUARDS = ("RateLimited", "UniqueJob", "WithoutOverlapping", "ConcurrencyLimit", "ThrottlesExceptions")
_ANY_LAYER = {
    *((layer, action) for layer in _BLOCKING_GUARDS for action in _ACTIONS),
    ("Skip", "skip"),
    ("Timeout", "wait"),
}


class Tally:
    def __init__(self, source: events.Events) -> None:
        self._lock = threading.Lock()
        self._values: Values = defaultdict(float)
        source.listen(events.AttemptEnded, self._attempt_ended)
        source.listen(events.Refused, self._refused)
        source.listen(events.CallFailed, lambda event: self._add((f"dq_{event.service}_errors_total",)))
        source.listen(events.ThrottleTripped, partial(self._add_for_job, "dq_throttle_trips_total", 1))
        source.listen(events.TimedOut, partial(self._add_for_job, "dq_timeouts_total", 1))
        source.listen(events.LockLost, partial(self._add_for_job, "dq_locks_lost_total", 1))
        source.listen(events.JobStuck, partial(self._add_for_job, "dq_stuck_jobs", 1))
        source.listen(events.JobUnstuck, partial(self._add_for_job, "dq_stuck_jobs", -1))

    def values(self) -> Values:
        with self._lock:
            return dict(self._values)

    def _add(self, series: Series, amount: int = 1) -> None:
        with self._lock:
            self._values[series] += amount

    def _add_for_job(self, name: str, amount: int, event: Any) -> None:
        self._add((name, event.job.actor, event.job.queue), amount)

    def _attempt_ended(self, event: events.AttemptEnded) -> None:
        (actor, queue, _), outcome, ran, waited = event
        values = self._values
        with self._lock:
            if outcome != "waiting":
                values["dq_jobs_total", actor, queue, outcome] += 1
            if ran is not None:
                values["dq_job_run_seconds", actor, queue, _BUCKET[bisect_left(RUN_BUCKETS, ran)]] += 1
                values["dq_job_run_seconds", actor, queue, "sum"] += ran
            if waited is not None:
                values["dq_job_wait_seconds", actor, queue, _BUCKET[bisect_left(WAIT_BUCKETS, waited)]] += 1
                values["dq_job_wait_seconds", actor, queue, "sum"] += waited

    def _refused(self, event: events.Refused) -> None:
        job = event.job.actor, event.job.queue
        self._add(("dq_refusals_total", *job, event.layer, event.action))
        if event.action == "wait":
            self._add(("dq_rate_limit_requeues_total", *job, event.layer))
        if event.action != "run" and event.layer in _class_names(ThrottlesExceptions):
            self._add(("dq_throttle_rejections_total", *job))


def _class_names(layer: type[ThrottlesExceptions]) -> Iterator[str]:
    yield layer.__name__
    for subclass in layer.__subclasses__():
        yield from _class_names(subclass)


def actors_of(app: App) -> list[tuple[Plan, str]]:
    """Each actor's plan, and its queue."""
    return [(plan, app.broker.get_actor(plan.name).queue_name) for plan in list(app.plans.values())]


def expected_series(app: App) -> Iterator[Series]:
    """What is shown as zero before it first happens, since `increase()` misses a series' first value."""
    yield from ((name,) for name, family in OF_COMMAND.items() if not family.labels)
    for plan, queue in actors_of(app):
        job = plan.name, queue
        for name, family in OF_COMMAND.items():
            if family.labels == ("actor", "queue"):
                yield (name, *job, "sum") if family.buckets else (name, *job)
        for outcome in ("completed", "failed", "skipped"):
            yield "dq_jobs_total", *job, outcome
        for layer, action in _possible_refusals(plan):
            yield "dq_refusals_total", *job, layer, action
            if action == "wait":
                yield "dq_rate_limit_requeues_total", *job, layer


def _possible_refusals(plan: Plan) -> set[tuple[str, str]]:
    possible = {("Snooze", "wait"), ("RetryAfter", "wait")}
    for guard in plan.fixed.guards:
        possible.update((guard.name, action) for action in _possible_actions(guard))
    for step in plan.fixed.steps:
        if isinstance(step, Skip):
            possible.add((type(step).__name__, "skip"))
        elif isinstance(step, Timeout):
            possible.add(("Timeout", "wait"))
        elif not isinstance(step, list):
            # A custom layer may apply any built-in one.
            possible |= _ANY_LAYER
    return possible | _ANY_LAYER if plan.is_dynamic else possible


def _possible_actions(guard: BoundGuard) -> set[str]:
    # A pause makes the jobs of any guard wait, and a wait can run into `max_wait` or `max_waiting`.
    own = "skip" if guard.rule.kind in (DEBOUNCE, DEDUPLICATE) else getattr(guard.layer, "on_blocked", "wait")
    return {own, "wait", "fail"}
