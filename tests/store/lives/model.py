"""What the docs promise, in plain Python. The model is told what happens, and asserts that it is allowed."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial

from .app import BATCH_WAIT, DECAY, FIRST_HOUR_ENDS, MAX_AGE, MAX_WAIT, RETRIES, TRIPS_AT, WINDOW, Release, plans_of

# Dramatiq's timestamps are whole milliseconds.
_ROUNDING = 0.002


@dataclass(eq=False)
class Job:
    n: int
    actor: str
    queue: str
    k: str
    tenant: str
    size: int
    #: What the job does in its next runs. It succeeds when nothing is left.
    script: list
    sent: float
    due: float
    #: The job's position on its `InOrder` key, or None if the docs promise it none.
    place: float | None
    #: None while the job is pending. Otherwise `completed`, `skipped`, `failed` or `removed`.
    end: str | None = None
    last_act: str | None = None
    failures: int = 0
    is_cancelled: bool = False
    may_be_cancelled: bool = False
    #: Whether an operator, a deploy or an outage has taken the job off its usual path.
    is_diverted: bool = False
    actors: set = field(default_factory=set)
    #: Whether its place among the jobs of its `Latest` key is that of its send.
    has_ticket: bool = False
    #: Whether it has been a dead letter, and whether it was one when it was removed.
    has_died: bool = False
    is_deleted_letter: bool = False
    #: The most items in its next call, after a failure that it has shared.
    most_items: float = math.inf
    has_paid: bool = False

    @property
    def id(self):
        return f"{self.n:08d}-0000-4000-8000-000000000000"


def matches(name, key):
    return key.startswith(name[:-1]) if name.endswith("*") else key == name


class Model:
    def __init__(self):
        self.plans = plans_of(Release())
        self.jobs = []
        #: The keys of the locks and slots that each running job holds. The first job of a batch holds its call's.
        self.running = {}
        self.starts = defaultdict(list)
        #: What the jobs have paid to each quota, by its key and then by the hour.
        self.charges = defaultdict(Counter)
        self.failures = defaultdict(list)
        #: The times until which a `RetryAfter` or a tripped throttle stops each key.
        self.stopped = {}
        #: The dead letter that blocks each `InOrder` key.
        self.blockers = {}
        #: The newest job that has started on each `Latest` key.
        self.newest = {}
        self.pauses = {}
        self.overrides = {}

    def pending(self):
        return [job for job in self.jobs if job.end is None]

    def key(self, job, layer):
        return getattr(self.plans[job.actor], layer).format(k=job.k)

    def keys(self, job, layers=("rate", "slots", "lock", "throttle", "order", "latest", "quota")):
        return {self.key(job, layer) for layer in layers} - {""}

    def max_of(self, key, configured, now):
        """The newest override that has not ended applies, of the name that is closest to the key."""
        newest = {name: most for name, given in self.overrides.items() for most, ends in given if ends > now}
        names = [name for name in newest if matches(name, key)]
        return newest[max(names, key=lambda name: (name == key, len(name)))] if names else configured

    def start(self, call, now):
        """`call` is the jobs that the function has been called with, which is one job without `Batch`."""
        self._check_batch(call, now)
        for index, job in enumerate(call):
            self._start_job(job, call[:index], now)
        self._take_guards(call, now)

    def _check_batch(self, call, now):
        plan, items = self.plans[call[0].actor], sum(job.size for job in call)
        assert len(call) == 1 or items <= plan.batch, f"A call is above its size: {call}"
        assert len(call) == 1 or all(items <= job.most_items for job in call), f"A call was not halved: {call}"
        # A batch also starts early if a limit, an order or the largest job that could follow it leaves it no room.
        has_room = items + 2 <= plan.batch and not (plan.has_cost or plan.order or plan.quota)
        twins = [job for job in self.jobs if call[0].actor in job.actors]
        if has_room and not any(
            job.last_act or job.is_diverted or job.may_be_cancelled
            for job in twins
            if job in call or job.end != "completed"
        ):
            assert now >= min(job.due for job in call) + BATCH_WAIT - _ROUNDING, f"A batch has not waited: {call}"

    def _start_job(self, job, before, now):
        plan = self.plans[job.actor]
        assert job.end is None, f"A job started after it was {job.end}: {job}"
        assert job not in self.running, f"A job runs twice at once: {job}"
        assert job.last_act != "succeed", f"A job started again after it had succeeded: {job}"
        assert not job.is_cancelled, f"A job started after its cancel: {job}"
        assert now >= job.due - _ROUNDING, f"A job started before it was due: {now}, {job}"
        assert not plan.has_max_age or now <= job.sent + MAX_AGE + _ROUNDING, f"A job started too old: {job}"
        self._check_pauses(job, now)
        self._check_order(job, before)
        if job.has_ticket:
            key = self.key(job, "latest")
            assert self.newest.get(key, job).n <= job.n, f"A job started after a newer one of its key: {job}"
            self.newest[key] = job
        if (key := self.key(job, "quota")) and not job.has_paid:
            job.has_paid = True
            self.charges[key][hour_of(now)] += job.size
            used = self.charges[key][hour_of(now)]
            assert used <= self.max_of(key, plan.quota_max, now), f"A quota was exceeded: {key}, {job}"
        self.running[job] = set()
        job.last_act, job.most_items = None, math.inf

    def _take_guards(self, call, now):
        job, plan = call[0], self.plans[call[0].actor]
        for key in self.keys(job, ("rate", "throttle")):
            assert self.stopped.get(key, 0) <= now + _ROUNDING, f"A job started on a stopped key: {key}, {job}"
        if key := self.key(job, "rate"):
            self.starts[key].append((now, sum(each.size for each in call) if plan.has_cost else 1))
            used = self.used(key, now, WINDOW)
            assert used <= self.max_of(key, plan.rate_max, now), f"A rate limit was exceeded: {key}, {job}"
        for layer in ("slots", "lock", "order", "latest"):
            if key := self.key(job, layer):
                most = self.max_of(key, plan.slots_max, now) if layer == "slots" else 1
                assert sum(key in held for held in self.running.values()) < most, f"Too many holders: {key}, {job}"
        self.running[job] = self.keys(job, ("slots", "lock", "order", "latest"))

    def used(self, key, now, window):
        return sum(cost for at, cost in self.starts[key] if round(now - at, 6) < window)

    def _check_pauses(self, job, now):
        for (kind, name), ends in self.pauses.items():
            is_paused = {
                "actor": name == job.actor,
                "tenant": name == job.tenant and self.plans[job.actor].is_fair,
                "key": any(matches(name, key) for key in self.keys(job)),
            }[kind]
            assert not is_paused or ends <= now + _ROUNDING, f"A job started during a pause of its {kind}: {job}"

    def _check_order(self, job, before):
        if not (key := self.key(job, "order")) or job.place is None:
            return
        assert key not in self.blockers, f"A job passed the dead letter that holds its key: {job}"
        for other in (each for each in self.pending() if each not in before):
            if other.place is not None and not other.may_be_cancelled and self.key(other, "order") == key:
                assert other.place >= job.place, f"A job passed an earlier one of its InOrder key: {job}, {other}"

    def act(self, job, act, seconds, now, is_heard):
        """Notes how a job's function ends. `is_heard` is false if Redis learns of that only after an outage."""
        job.last_act = act
        job.failures += act == "fail"
        if act in ("snooze", "retry_after"):
            job.due = now + seconds
        if act == "retry_after" and is_heard and (key := self.key(job, "rate")):
            self.stopped[key] = max(self.stopped.get(key, 0), now + seconds)
        if key := self.key(job, "throttle"):
            if act == "succeed":
                # The job may be a probe, whose success closes the breaker.
                self.reset(key)
            elif act in ("fail", "die") and is_heard:
                self.failures[key].append(now)
                if sum(now - at < DECAY - 1 for at in self.failures[key]) >= TRIPS_AT:
                    self.stopped[key] = now + DECAY

    def share_failure(self, call, act):
        """Each job spends a retry if it has one. None becomes a dead letter, since `last_act` gives no cause."""
        for job in call:
            job.failures += act == "fail" and job.failures < RETRIES
            job.last_act, job.most_items = "share", sum(each.size for each in call) // 2

    def end(self, job, state, now):
        assert job.end is None, f"A job was {state} after it was {job.end}: {job}"
        allowed = {"completed": self._may_complete, "skipped": self._may_be_skipped, "failed": self._may_fail}
        assert allowed[state](job, now), f"A job was {state} without a cause: {job}"
        job.end, job.has_died = state, job.has_died or state == "failed"
        may_block = self.plans[job.actor].on_dead == "hold" and job.place is not None and not job.may_be_cancelled
        if state == "failed" and may_block:
            self.blockers[self.key(job, "order")] = job

    def _may_complete(self, job, now):
        return job.last_act == "succeed"

    def _may_be_skipped(self, job, now):
        if job.may_be_cancelled:
            return True
        for actor in job.actors:
            plan = self.plans[actor]
            twins = [each for each in self.jobs if each is not job and each.k == job.k and actor in each.actors]
            if plan.deduplicate and twins:
                return True
            if plan.debounce and any(job.is_diverted or each.is_diverted or each.due > job.sent for each in twins):
                return True
            if plan.latest and any(map(partial(self._may_be_newer, job), self.jobs)):
                return True
            if plan.lock_skips and any(self.key(job, "lock") == self.key(each, "lock") for each in self.running):
                return True
        return False

    def _may_be_newer(self, job, other):
        is_rival = other is not job and other.k == job.k and any(self.plans[actor].latest for actor in other.actors)
        return is_rival and (other.n > job.n or not (job.has_ticket and other.has_ticket))

    def _may_fail(self, job, now):
        age, plans = now - job.sent + _ROUNDING, [self.plans[actor] for actor in job.actors]
        return (
            job.last_act == "die"
            or (job.last_act == "fail" and job.failures > RETRIES)
            or (age >= MAX_AGE and any(plan.has_max_age for plan in plans))
            or (age >= MAX_WAIT and any(plan.has_max_wait for plan in plans))
        )

    def cancel(self, job):
        job.may_be_cancelled = True
        job.is_cancelled = job.end is None

    def reset(self, key):
        for counts in (self.starts, self.charges, self.failures, self.stopped):
            counts.pop(key, None)

    def unlock(self, key):
        for held in self.running.values():
            held.discard(key)

    def move(self, job, actor, queue):
        if actor:
            order = self.key(job, "order")
            job.actor, job.has_ticket = actor, False
            job.actors.add(actor)
            if self.key(job, "order") != order:
                job.place = None
        job.queue, job.is_diverted = queue or self.plans[job.actor].queue, True

    def run_now(self, job, now):
        if job.due > now:
            job.due, job.is_diverted = now, True
        if job.place is not None and job.place > now:
            job.place = now + job.place * 1e-8

    def replay(self, letters, now):
        for job in letters:
            key = self.key(job, "order")
            if self.plans[job.actor].on_dead == "hold":
                job.place = -now if self.blockers.get(key) is job else None
            else:
                job.place = None if job.is_diverted else now + job.place * 1e-8
            job.end, job.last_act, job.failures, job.sent, job.due = None, None, 0, now, now
            job.is_cancelled, job.is_diverted, job.most_items = False, True, math.inf
        self.unblock(letters)

    def remove(self, jobs):
        for job in jobs:
            job.end, job.is_deleted_letter = "removed", job.end == "failed"
        self.unblock(jobs)

    def unblock(self, letters):
        self.blockers = {key: job for key, job in self.blockers.items() if job not in letters}

    def deploy(self, release):
        before, self.plans = self.plans, plans_of(release)
        for job in self.pending():
            # Without InOrder, a job that has run or was diverted counts as sent at some later time.
            if before[job.actor].order != self.plans[job.actor].order and (job.last_act or job.is_diverted):
                job.place = None
            job.is_diverted = True


def hour_of(now):
    return round(now - FIRST_HOUR_ENDS, 6) // 3600


def end_of(duration, now):
    return math.inf if duration is None else now + duration
