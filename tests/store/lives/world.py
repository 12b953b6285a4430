"""Takes steps on the real app and on the model, and compares them. A step is a method's name and its arguments."""

import logging
import random
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from dramatiq.brokers.stub import StubBroker

from dq_middleware import Control, JobMiddleware, RetryAfter, Snooze, StoreError, current_job

from .app import RETRIES, WINDOW, FatalError, Release, declare
from .kit import FaultyHarness
from .model import Job, Model, hour_of
from .operator import Operator
from .sets import Sets

# Each step and each send takes this long, so that no two happen at the same time.
_TICK = 0.005
# Jobs that take time are nested calls on one stack.
_MOST_RUNNING = 4
_ERRORS = {"fail": ValueError, "die": FatalError, "snooze": Snooze, "retry_after": RetryAfter}
_WORK_IN_OUTAGE = ("send", "advance", "idle", "outage", "meanwhile", "repeat_calls")


class World(Operator, Sets):
    def __init__(self, client):
        self.client, self.model, self.steps = client, Model(), []
        self._faults, self._for_later, self.sets = [], [], []
        self._exits, self._depth = ExitStack(), 0
        client.flushdb()
        # Dramatiq's backoff has jitter.
        self._exits.callback(random.setstate, random.getstate())
        random.seed(0)
        self.broker = StubBroker()
        self.broker.add_middleware(JobMiddleware())
        declare(self.broker, Release(), self._perform, self.on_finish)
        self.dq = self._exits.enter_context(FaultyHarness(self.broker, client, self._after_attempt))
        self.control = Control(broker=self.broker)
        self._exits.enter_context(_errors_logged(self._faults))
        self.dq.drain()

    def close(self):
        self.dq.is_down = False
        self._exits.close()

    def take(self, *step):
        self.steps.append(step)
        self._take(*step)

    def _take(self, name, *arguments):
        while self.dq.is_down and name not in _WORK_IN_OUTAGE:
            self.dq.recover()
        self.dq.idle(_TICK)
        try:
            getattr(self, name)(*arguments)
        finally:
            if self._faults:
                raise self._faults[0]
        if not self.dq.is_down:
            with self.unchanged():
                assert not (problems := self.control.verify().problems), f"The checker complains: {problems}"
                self._check_totals()
                self._check_charges()
                self.check_sets()

    def send(self, actor, k="a", tenant="ann", size=1, script=(), delay=0, count=1, job_set=None):
        for _ in range(count):
            self.dq.idle(_TICK)
            now, n, plan = self.dq.now, len(self.model.jobs), self.model.plans[actor]
            job = Job(n, actor, plan.queue, k, tenant, size, list(script), now, now + delay, now + delay)
            job.actors, job.is_diverted = {actor}, self.dq.is_down
            job.has_ticket = bool(plan.latest)
            message = self.broker.actors[actor].message([n] * size, k, tenant).copy(message_id=job.id)
            if job_set:
                job_set.add(job, message, delay)
                self.model.jobs.append(job)
                continue
            try:
                self.broker.enqueue(message, delay=delay * 1000 or None)
            except ConnectionError:
                assert self.dq.is_down, "A send failed without an outage."
                assert plan.order, "An outage failed the send of a job without InOrder."
            else:
                self.model.jobs.append(job)

    def advance(self, seconds):
        self.dq.advance(seconds)

    def idle(self, seconds):
        self.dq.idle(seconds)

    def outage(self):
        """Takes Redis away until a step needs it."""
        self.dq.is_down = True

    def repeat_calls(self, repeats):
        self.dq.repeats = repeats

    def meanwhile(self, *step):
        """Leaves a step to be taken while the next job that takes time is running."""
        self._for_later.append(step)

    def deploy(self, changes, overlaps=False):
        release = Release(**changes)
        self.dq.deploy(partial(declare, self.broker, release, self._perform, self.on_finish), overlaps=overlaps)
        self.model.deploy(release)

    def finish(self):
        """Lifts every control, and lets every job end."""
        self._for_later.clear()
        for kind, name in list(self.model.pauses):
            self.resume(kind, name)
        for name in list(self.model.overrides):
            self.clear_limit(name)
        assert self.control.controls() == []
        # Each dead letter may hold up an InOrder key until it is deleted, and a quota lets few jobs through.
        for _ in range(len(self.model.jobs) + 1):
            self.dq.advance(6 * 3600)
            if not (self.dead_delete() or any(self.model.key(job, "quota") for job in self.model.pending())):
                break
        assert not self.model.pending(), f"Jobs are stranded: {self.model.pending()}"
        assert all(each.finishes == 1 for each in self.sets), f"A job set has not finished once: {self.sets}"
        status = self.control.status(everything=True)
        assert (status.waiting, status.locks) == (0, 0), f"Something is still counted: {status}"
        assert not (taken := [each for each in status.limits if each.holders]), f"Keys are still taken: {taken}"
        assert not (kept := [key for key in self.client.keys("*") if self.client.pttl(key) == -1]), f"No expiry: {kept}"

    def _check_totals(self):
        listed = self.control.waiting_list(limit=1000).jobs
        ready, delayed = self.dq.in_broker()
        running = {job.id for job in self.model.running}
        others = running | {each.on_finish_id for each in self.sets}
        found = [each for each in [*ready, *delayed, *(job.message_id for job in listed)] if each not in others]
        pending = {job.id for job in self.model.pending()} - running
        assert pending <= set(found), f"Jobs are lost: {pending - set(found)}"
        assert sorted(found) == sorted(pending), f"Jobs are kept twice, or after their end: {found}, {pending}"
        if not running:
            status = self.control.status()
            due = [job for job in listed if job.state != "delayed"]
            # A member is listed as cancelled at once, and leaves its delay when a worker comes to it.
            unsure = sum(job.state == "cancelled" and job.job_set is not None for job in due)
            totals = status.waiting, sum(each.waiting for each in status.actors), len(due)
            assert len(due) - unsure <= totals[0] == totals[1] <= len(due), f"The waiting jobs differ: {totals}"
            assert status.locks == 0, "A lock is held although no job runs."

    def _check_charges(self):
        """The model sees a limit that is exceeded when a job starts. This sees one that is charged too much."""
        model, now = self.model, self.dq.now
        for limit in self.control.status(everything=True).limits:
            if limit.kind == "quota":
                paid = model.charges[limit.key][hour_of(now)]
                assert (limit.used or 0) == paid, f"A quota has another count than its jobs have paid: {limit}, {paid}"
            elif limit.kind == "rate":
                # A start may count for a thousandth of the window longer.
                used = model.used(limit.key, now, WINDOW * 1.002)
                assert (limit.used or 0) <= used, f"A rate limit has counted more than has started: {limit}, {used}"

    def _perform(self, items, k, tenant):
        """The first job's script decides for the whole call. If it succeeds, each other job has its own result."""
        call, message = [self.model.jobs[n] for n in dict.fromkeys(items)], current_job().message
        with self._noting_faults():
            assert items == [job.n for job in call for _ in range(job.size)], f"A list was split or repeated: {items}"
            assert {(job.k, job.tenant) for job in call} == {(k, tenant)}, f"A call mixes keys or tenants: {call}"
            routes = {(job.actor, job.queue) for job in call}
            assert routes == {(message.actor_name, message.queue_name)}, f"A job went astray: {call}"
            self.model.start(call, self.dq.now)
        if self._faults:
            return None
        takes, act, seconds = _next_act(call[0])
        try:
            if takes and self._depth < _MOST_RUNNING:
                with self._noting_faults():
                    self.dq.outside_the_job(partial(self._take_time, takes))
            acts = {job.n: _next_act(job)[1:] if act == "succeed" else (act, seconds) for job in call[1:]}
            acts[call[0].n] = act, seconds
            if call[1:] and act in ("fail", "die"):
                self.model.share_failure(call, act)
            else:
                self._act(call, acts)
        finally:
            for job in call:
                del self.model.running[job]
        if act != "succeed":
            raise _ERRORS[act](seconds)
        return [_ERRORS[acts[n][0]](acts[n][1]) if acts[n][0] in _ERRORS else None for n in items] if call[1:] else None

    def _act(self, call, acts):
        # A call holds its keys for the first `RetryAfter` among its results, and that one applies to them all.
        refusal = next((acts[job.n] for job in call if acts[job.n][0] == "retry_after"), None)
        for job in call:
            own = refusal if acts[job.n][0] == "retry_after" else acts[job.n]
            self.model.act(job, *own, self.dq.now, is_heard=not self.dq.is_down)

    def _take_time(self, seconds):
        self._depth += 1
        try:
            self.dq.advance(seconds / 2)
            while self._for_later:
                self._take(*self._for_later.pop(0))
            self.dq.advance(seconds / 2)
        finally:
            self._depth -= 1

    def _after_attempt(self, record):
        if record.message.actor_name == "on_finish":
            return
        job = self.model.jobs[record.message.args[0][0]]
        job.is_diverted |= self.dq.is_down
        # The kit sees a retry when it is sent, and that may be after the outage.
        may_retry = job.last_act == "fail" and job.failures <= RETRIES
        is_retry_unsent = self.dq.is_down and record.state == "failed" and may_retry
        if record.state in ("completed", "skipped", "failed") and not is_retry_unsent:
            with self._noting_faults():
                self.model.end(job, record.state, self.dq.now)

    @contextmanager
    def _noting_faults(self):
        """Keeps an error for the end of the step, since the worker would take it for a failure of the job."""
        try:
            yield
        except Exception as error:
            self._faults.append(error)


def _next_act(job):
    return job.script.pop(0) if job.script else (0, "succeed", 0)


@contextmanager
def _errors_logged(faults):
    """Adds a fault for each unexpected exception that a worker catches and logs."""

    class Handler(logging.Handler):
        def emit(self, record):
            error = record.exc_info and record.exc_info[1]
            if error and not isinstance(error, StoreError):
                faults.append(AssertionError(f"The worker logged an error: {record.getMessage()} {error!r}"))

    logger, handler = logging.getLogger("dq_middleware"), Handler(logging.ERROR)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def replay(client, steps):
    """Takes the steps in a new world, and then lets every job end."""
    world = World(client)
    try:
        for step in [*steps, ("finish",)]:
            world.take(*step)
    finally:
        world.close()


def shortest(client, steps, error):
    """Returns the steps without those that the same kind of error does not need."""

    def still_fails(fewer):
        with suppress(Exception):
            try:
                replay(client, fewer)
            except type(error) as again:
                return str(again).partition(":")[0] == str(error).partition(":")[0]
        return False

    steps = [step for step in steps if step != ("finish",)]
    for size in (16, 8, 4, 2, 1, 1):
        for at in reversed(range(0, len(steps), size)):
            if still_fails(fewer := steps[:at] + steps[at + size :]):
                steps = fewer
    return steps
