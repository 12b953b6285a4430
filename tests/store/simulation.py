"""Workers with threads, on the real scripts and a set clock, beside a plain Python account of what may happen."""

import heapq
import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, field

from dq_middleware.store.requests import Arrival, EndedClaim

from .model import LEASE, MILLISECOND, ROUTES, SECOND, Limits, served


@dataclass(eq=False)
class Job:
    arrival: Arrival
    rules: list
    tenant: str = "*"
    level: int = 0
    order: str = ""
    seconds: float = 0.01
    #: What it does at the end of its next runs: `snooze`, `retry` or `die`.
    script: list = field(default_factory=list)
    #: It is delayed, snoozing or claimed by a dead worker until then.
    away_until: int = 0
    starts: list = field(default_factory=list)


@dataclass(eq=False)
class Worker:
    routes: list
    free: int


class Simulation:
    """Every start is checked against the limits and the order of its key. Nothing may be idle when time moves on."""

    def __init__(self, redis, *workers, checks_idleness=True):
        self.redis, self.limits = redis, Limits()
        self.workers = [Worker(routes, threads) for routes, threads in workers or [(ROUTES, 4)]]
        self.waiting, self.started = {}, []
        self._checks_idleness = checks_idleness
        self._running, self._numbers = [], itertools.count()
        self._orders = defaultdict(list)
        self._idle_since = {}

    def send(self, rules, route=ROUTES[0], weight=1, **fields):
        """A job with no tenant, level or order comes through the broker."""
        job = Job(self.redis.arrival(route), list(rules), **fields)
        self.waiting[job.arrival.id] = job
        if job.order:
            self._orders[job.order].append(job)
        if job.tenant != "*" or job.level or job.order:
            assert self._enter(job, job.arrival, weight) == "entered"
        elif (answer := self.redis.admit(job.arrival, job.rules)).verdict == "run":
            self._start(job, answer.holder, None, None)
        else:
            assert answer.verdict == "wait"
        return job

    def run(self, seconds):
        end = self.redis.now + round(seconds * SECOND)
        while True:
            due = min(self._wake_all(), self._running[0][0] if self._running else end, self.redis.now + LEASE // 3)
            if self.redis.now >= end:
                assert self.redis.problems() == []
                return
            self.redis.now = min(end, due, *([self.redis.now + 100 * MILLISECOND] * bool(self._idle_since)))
            self._renew()
            while self._running and self._running[0][0] <= self.redis.now:
                self._end(*heapq.heappop(self._running)[2:])

    def drain(self, seconds=3000):
        for _ in range(seconds // 5):
            if not self.waiting and not self._running:
                return
            self.run(5)
        raise AssertionError(f"These never start: {list(self.waiting.values())[:3]}")

    def _enter(self, job, arrival, weight=None, delay=0):
        return self.redis.enter(arrival, job.rules, job.tenant, weight, job.level, job.order, delay)

    def _wake_all(self):
        """Gives the time when a worker with a free thread is next to look."""
        for _ in range(500):
            replies = [self._wake(worker) for worker in self.workers if worker.free]
            if not any(reply.claims or reply.seconds_until_due == 0 for reply in replies):
                self._check_idleness()
                return self.redis.now + max(1, round(min([5, *(each.seconds_until_due for each in replies)]) * SECOND))
        raise AssertionError("The room is busy for ever, and time stands still.")

    def _wake(self, worker, ended=()):
        return self._take(self.redis.store.wake(served(worker.routes), worker.free, ended), worker)

    def _take(self, woken, worker):
        for claim in woken.claims:
            assert claim.route in worker.routes
            worker.free -= 1
            self._start(self.waiting[claim.id], claim.grant.holder, claim, worker)
        assert worker.free >= 0
        return woken

    def _start(self, job, holder, claim, worker):
        now = self.redis.now
        assert job.away_until <= now
        assert all(self.limits.has_room(guard, now) for guard in job.rules)
        assert not job.order or self._orders[job.order][0] is job
        del self.waiting[job.arrival.id]
        self.limits.take(job.rules, holder, now)
        job.starts.append(now)
        self.started.append(job)
        heapq.heappush(
            self._running, (now + round(job.seconds * SECOND), next(self._numbers), job, holder, claim, worker)
        )

    def _end(self, job, holder, claim, worker):
        now, step = self.redis.now, job.script.pop(0) if job.script and claim else "done"
        if worker:
            worker.free += 1
        if step == "die":
            job.away_until, self.waiting[job.arrival.id] = now + LEASE, job
            return
        for guard in job.rules:
            self.limits.settle(guard, holder, "succeeded", now)
        woken, _ = self.redis.release(job.rules, holder, worker.routes if worker else [], room=int(bool(worker)))
        if worker:
            self._take(woken, worker)
        if step == "done":
            if job.order:
                self._orders[job.order].remove(job)
            return claim and self._wake(worker, [EndedClaim(claim)])
        again = job.arrival._replace(claim=claim.token, marks=claim.marks)
        if step == "retry" and "j" in claim.marks:
            assert self._enter(job, again, delay=0.3) == "entered"
        else:
            self.redis.store.snooze(again, [guard.encode() for guard in job.rules], b"message", 0.3)
        job.away_until, self.waiting[job.arrival.id] = now + 300 * MILLISECOND, job

    def _renew(self):
        held = [(guard, each[3]) for each in self._running for guard in each[2].rules if guard.kind != "r"]
        claims = [each[4] for each in self._running if each[4]]
        if held or claims:
            assert all(
                self.redis.store.renew([(guard.encode(), holder, LEASE / SECOND) for guard, holder in held], claims)
            )
        for guard, holder in held:
            self.limits.leases[guard.resource][holder] = self.redis.now + LEASE

    def _could_start(self, job):
        return (
            job.away_until <= self.redis.now
            and (not job.order or self._orders[job.order][0] is job)
            and any(worker.free and job.arrival.route in worker.routes for worker in self.workers)
            and all(self.limits.has_room(guard, self.redis.now) for guard in job.rules)
        )

    def _check_idleness(self):
        """Room may be saved for a job that would starve, and offered to a queue with no free thread for a time."""
        if not self._checks_idleness:
            return
        lines = b"".join(self.redis.client.hvals(f"{self.redis.connection.prefix}lines"))
        is_saving = any(int(ends) > self.redis.now for ends in re.findall(rb'"ends":"(\d+)"', lines))
        idle = [job for job in self.waiting.values() if not is_saving and self._could_start(job)]
        self._idle_since = {job: self._idle_since.get(job, self.redis.now) for job in idle}
        is_offered = len(self.workers) > 1
        assert not [job for job, since in self._idle_since.items() if self.redis.now - since >= 2 * SECOND * is_offered]
