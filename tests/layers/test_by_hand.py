"""A built-in layer's `handle`, called inside a job."""

import asyncio

import pytest

from dq_middleware import (
    ConfigurationError,
    JobTimeoutError,
    RateLimited,
    Skip,
    Snooze,
    ThrottlesExceptions,
    Timeout,
    UniqueJob,
    current_job,
)

from .outside import directory
from .timelines import actor_with, failing_if


def locks():
    return directory().overview.locks


def as_function(function):
    return function


def as_lambda(function):
    return lambda job: function(job)


FORMS = pytest.mark.parametrize("form", [as_function, as_lambda])


@pytest.mark.parametrize("layers", [None, [Skip(False)]])
def test_it_works_on_an_actor_with_or_without_layers(dq, layers):
    calls = []
    actor = actor_with(layers, lambda: RateLimited(1, 10).handle(current_job(), lambda job: calls.append(dq.now)))
    for _ in range(4):
        actor.send()
    dq.advance(100)

    assert calls == [0, 10, 20, 30]
    # Each is woken once, and uses the room that it was woken with.
    assert [len(job.starts) for job in dq.jobs()] == [1, 2, 2, 2]


def test_a_breaker_closes_when_its_probe_succeeds_and_counts_no_snooze(dq):
    def call(job):
        if dq.now == 0 and job.arguments["snoozes"]:
            raise Snooze(1000)
        failing_if(dq.now == 1)

    breaker = ThrottlesExceptions(1, decay_minutes=1, on_blocked="wait")
    actor = actor_with(None, lambda snoozes=False: breaker.handle(current_job(), call))
    actor.send(True)
    dq.advance(1)
    failed, probe = dq[actor.send()], dq[actor.send()]
    dq.advance(100)

    assert (failed.state, probe.state, probe.starts[-1]) == ("failed", "completed", 61)
    assert directory().describe([f"t:{actor.actor_name}"], []) == {}


@FORMS
def test_a_lock_is_held_until_the_coroutine_has_ended(dq, form):
    async def inner(job):
        await asyncio.sleep(0)
        return locks()

    async def body():
        return await UniqueJob("k").handle(current_job(), form(inner)), locks()

    job = dq[actor_with(None, body).send()]
    dq.drain()

    assert job.result == (1, 0)


@FORMS
@pytest.mark.parametrize(("on_blocked", "state"), [("skip", "skipped"), ("wait", "completed"), ("fail", "failed")])
def test_a_blocked_coroutine_does_not_run(dq, form, on_blocked, state):
    calls = []

    async def inner(job):
        calls.append(dq.now)

    async def body():
        await UniqueJob("k", on_blocked=on_blocked).handle(current_job(), form(inner))

    with dq.hold_lock("k"):
        job = dq[actor_with(None, body).send()]
        dq.advance(10)
    dq.drain()

    assert (job.state, calls) == (state, [10] if on_blocked == "wait" else [])


def test_coroutines_that_end_out_of_order_keep_their_locks(dq):
    async def body():
        first_has_ended = asyncio.Event()

        async def second(job):
            await first_has_ended.wait()
            await asyncio.sleep(0)
            return locks()

        async def first(job):
            await asyncio.sleep(0)
            first_has_ended.set()

        return await asyncio.gather(*(UniqueJob("k").handle(current_job(), each) for each in (first, second)))

    job = dq[actor_with(None, body).send()]
    dq.drain()

    assert (job.result, locks()) == ([None, 1], 0)


@FORMS
def test_a_throttle_counts_what_the_coroutine_raises(dq, form):
    async def inner(job):
        failing_if()

    async def body():
        await ThrottlesExceptions(1).handle(current_job(), form(inner))

    actor = actor_with(None, body)
    actor.send(), actor.send()
    dq.drain()

    assert [type(job.error).__name__ for job in dq.jobs()] == ["OSError", "ThrottledError"]


@FORMS
def test_a_timeout_cancels_the_coroutine(dq, form):
    async def inner(job):
        await asyncio.sleep(60)

    async def body():
        await Timeout(0.05).handle(current_job(), form(inner))

    job = dq[actor_with(None, body).send()]
    dq.drain()

    assert isinstance(job.error, JobTimeoutError)


def test_what_cannot_work_fails_with_the_fix(dq):
    async def inner(job): ...

    in_layer = actor_with([lambda job, next: UniqueJob().handle(job, inner)])
    isolated = actor_with(None, lambda: Timeout(1, isolation="process").handle(current_job(), print))
    jobs = [dq[in_layer.send()], dq[isolated.send()]]
    dq.drain()

    assert [type(job.error) for job in jobs] == [ConfigurationError] * 2
    assert "nothing would run" in str(jobs[0].error)
    assert "cannot be applied inside the job" in str(jobs[1].error)
