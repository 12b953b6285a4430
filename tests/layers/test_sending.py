"""`send_many` and the async sends in the test kit, and what they refuse."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

import dramatiq
import pytest

from dq_middleware import Deduplicate, Dispatchable, RateLimited, SendError, send_async, send_many, send_many_async


@pytest.fixture
def job(dq):
    return dramatiq.actor(lambda n: None, actor_name="job", middleware=[Deduplicate(), RateLimited(2, 60)])


def test_the_kit_runs_what_is_sent_in_bulk(dq, job):
    @dataclass
    class Report(Dispatchable):
        def handle(self):
            pass

    sent = send_many([*map(job.message, (1, 2, 1, 3)), Report().message()], delay=timedelta(seconds=5))
    dq.advance(100)

    assert [dq[message].starts for message in sent] == [[5], [5], [], [65], [5]]
    assert send_many([]) == []


def test_async_code_sends_to_the_kit(dq, job):
    @dramatiq.actor
    async def fan_out():
        await send_async(job.message(1))
        await send_many_async([job.message(2)], delay=1000)

    fan_out.send()
    dq.advance(10)

    assert [record.starts for record in dq.jobs(actor="job")] == [[0], [1]]


def test_an_async_source_that_fails_reports_what_it_gave(dq, job):
    async def messages():
        yield job.message(1)
        raise LookupError("no more rows")

    with pytest.raises(SendError, match=r"1 messages sent.*LookupError: no more rows"):
        asyncio.run(send_many_async(messages()))


def test_what_is_no_message_is_named(dq, job):
    with pytest.raises(TypeError, match="put this one in a list"):
        send_many(job.message(1))
    with pytest.raises(SendError, match=r"of type pipeline: write `actor.message"):
        send_many([job.message(1) | job.message()])
    with pytest.raises(TypeError, match="of type Actor"):
        asyncio.run(send_async(job))


@pytest.mark.parametrize("delay", ["5", True, float("nan"), float("inf")])
def test_a_bad_delay_sends_nothing(dq, job, delay):
    with pytest.raises(TypeError, match="delay must be a number of milliseconds"):
        send_many([job.message(1)], delay=delay)

    assert dq.jobs() == []
