"""Takes steps on the real app and on the model, and compares them. A step is a method's name and its arguments."""

import logging
import random
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from dramatiq.brokers.stub import StubBroker

from dq_middleware import Control, JobMiddleware, RetryAfter, Snooze, StoreError, current_job

from .app import RETRIES, FatalError, Release, declare
from .kit import FaultyHarness
from .model import Job, Model
from .operator import Operator
from .sets import Sets

# Each step and each send takes this long, so that no two happen at the same time.
_TICK = 0.005
# Jobs that take time are nested calls on one stack.
_MOST_RUNNING = 4
_WORK_IN_OUTAGE = ("send", "advance", "idle", "outage", "meanwhile", "repeat_calls")


class World(Operator, Sets):
    def __init__(self, client):
        self.client, self.model, self.steps = client, Model(), []
        self._faults, self._for_later, self.sets = [], [], []
        self._exits = ExitStack()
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
                self.check_sets()

    def send(self, actor, k="a", tenant="ann", size=1, script=(), delay=0, count=1, job_set=None):
        for _ in range(count):
            self.dq.idle(_TICK)
            now, n, plan = self.dq.now, len(self.model.jobs), self.model.plans[actor]
            job = Job(n, actor, plan.queue, k, tenant, size, list(script), now, now + delay, now + delay)
            job.actors, job.is_diverted = {actor}, self.dq.is_down
            job.has_ticket = bool(plan.latest)
            message = self.broker.actors[actor].message(n, k, tenant, size).copy(message_id=job.id)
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
        # Each dead letter may hold up an InOrder key until it is deleted.
        for _ in range(len(self.model.jobs) + 1):
            self.dq.advance(6 * 3600)
            if not self.dead_delete():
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
            totals = status.waiting, sum(each.waiting for each in status.actors), len(due)
            assert len(set(totals)) == 1, f"The totals of waiting jobs differ: {totals}"
            assert status.locks == 0, "A lock is held although no job runs."

    def _perform(self, n):
        job, message = self.model.jobs[n], current_job().message
        with self._noting_faults():
            assert (message.actor_name, message.queue_name) == (job.actor, job.queue), f"A job went astray: {job}"
            self.model.start(job, self.dq.now)
        if self._faults:
            return
        takes, act, seconds = job.script.pop(0) if job.script else (0, "succeed", 0)
        try:
            if takes and len(self.model.running) <= _MOST_RUNNING:
                with self._noting_faults():
                    self.dq.outside_the_job(partial(self._take_time, takes))
            self.model.act(job, act, seconds, self.dq.now, is_heard=not self.dq.is_down)
        finally:
            del self.model.running[job]
        if act != "succeed":
            errors = {"fail": ValueError, "die": FatalError, "snooze": Snooze, "retry_after": RetryAfter}
            raise errors[act](seconds)

    def _take_time(self, seconds):
        self.dq.advance(seconds / 2)
        while self._for_later:
            self._take(*self._for_later.pop(0))
        self.dq.advance(seconds / 2)

    def _after_attempt(self, record):
        if record.message.actor_name == "on_finish":
            return
        job = self.model.jobs[record.message.args[0]]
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
