"""Other middleware wraps `actor.fn`, as libraries for dependency injection and tracing do."""

from dataclasses import dataclass
from functools import wraps

import dramatiq
import pytest
from dramatiq.brokers.stub import StubBroker
from dramatiq.middleware import AsyncIO

from dq_middleware import Deduplicate, Dispatchable, JobMiddleware, RateLimited, Timeout
from dq_middleware.testing import Harness

from .timelines import actor_with


class Inject(dramatiq.Middleware):
    def __init__(self, hook, **extra):
        self.calls, self._extra = [], extra
        setattr(self, hook, self.wrap)

    def wrap(self, broker, actor):
        inner = actor.fn

        @wraps(inner)
        def wrapper(*args, trace=None, **kwargs):
            self.calls.append(trace)
            return inner(*args, **kwargs, **self._extra)

        actor.fn = wrapper


def broker_with(*middleware):
    dramatiq.set_broker(broker := StubBroker())
    for each in (*middleware, AsyncIO()):
        broker.add_middleware(each)
    return broker


def plain(order, db):
    return order, db


async def coroutine(order, db):
    return order, db


@pytest.mark.parametrize("hook", ["before_declare_actor", "after_declare_actor"])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("function", [plain, coroutine])
@pytest.mark.parametrize("layers", [None, [Deduplicate(), RateLimited(1, 10), Timeout(60)]])
def test_a_wrapper_runs_once_per_start_wherever_its_middleware_stands(hook, step, function, layers):
    inject = Inject(hook, db="given")
    with Harness(broker_with(*[inject, JobMiddleware()][::step])) as dq:
        actor = actor_with(layers, function)
        actor.send(1), actor.send(2, trace="taken away")
        dq.advance(60)

        assert [job.result for job in dq.jobs()] == [(1, "given"), (2, "given")]
        assert inject.calls == [None, "taken away"]
        assert actor(3) == (3, "given")


def test_a_wrapper_that_is_added_after_jobs_have_run_is_inside_the_layers_too(broker, dq):
    actor, inject = actor_with([RateLimited(1, 10, "{order}")], lambda order, db=None: db), Inject("unused", db="given")
    actor.send(1)
    dq.drain()
    inject.wrap(broker, actor)
    actor.send(1)
    dq.advance(60)

    assert [(job.starts, job.result) for job in dq.jobs()] == [([0], None), ([10], "given")]
    assert inject.calls == [None]


def test_a_job_class_is_wrapped_too():
    inject = Inject("after_declare_actor")
    with Harness(broker_with(JobMiddleware(), inject)) as dq:

        @dataclass
        class Double(Dispatchable):
            number: int

            def handle(self):
                return 2 * self.number

        job = dq[Double.dispatch(4)]
        dq.drain()

    assert (job.result, inject.calls) == (8, [None])


def test_an_actor_class_may_add_arguments(dq):
    class Injecting(dramatiq.Actor):
        def __call__(self, *args, **kwargs):
            return super().__call__(*args, **kwargs, db="given")

    job = dq[actor_with([RateLimited(1, 1)], plain, actor_class=Injecting).send(1)]
    dq.drain()

    assert job.result == (1, "given")


def test_an_actor_class_may_rename_an_argument(dq):
    class Renaming(dramatiq.Actor):
        def __call__(self, old):
            return super().__call__(new=old)

    job = dq[actor_with([RateLimited(1, 1)], lambda new: new, actor_class=Renaming).send(old=1)]
    dq.drain()

    assert job.result == 1
