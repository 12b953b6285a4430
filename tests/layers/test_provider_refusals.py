"""A job that a provider always refuses harms no other job, and a provider that refuses all costs no retry."""

from itertools import pairwise

import pytest

from dq_middleware import Control, FairShare, RateLimited, RateLimitExceededError, RetryAfter, Snooze, current_job

from .timelines import actor_with

by_layer = pytest.mark.parametrize("how", ["layer", "scheduled", "acquire"])


def calling(provider, how, limit=None, **options):
    """An actor that calls `provider(name)` under the limit."""
    limit = limit or RateLimited(100, 1, "api")

    def with_permit(name):
        with limit.acquire():
            provider(name)

    if how == "acquire":
        return actor_with([], with_permit, **options)
    return actor_with([FairShare("{name}"), limit] if how == "scheduled" else [limit], provider, **options)


def refusing_the_bad(name):
    if name.startswith("bad"):
        raise RetryAfter(10)


def steady_traffic(dq, actor, seconds):
    """Sends a job every five seconds. Returns how long after its send each had ended."""
    delays = []
    for _ in range(seconds // 5):
        sent_at, message = dq.now, actor.send("good")
        dq.drain()
        delays.append(dq.now - sent_at if dq[message].state == "completed" else None)
        dq.advance(5)
    return delays


@pytest.mark.parametrize(("how", "hopeless"), [("layer", 1), ("layer", 3), ("scheduled", 3), ("acquire", 1)])
def test_hopeless_jobs_stop_holding_the_key_and_end_as_dead_letters(dq, how, hopeless):
    actor = calling(refusing_the_bad, how, max_retries=2, min_backoff=1000, max_backoff=1000)
    bad = [actor.send(f"bad {n}") for n in range(hopeless)]
    dq.advance(45 * hopeless)
    delays = steady_traffic(dq, actor, 400)

    assert set(delays[2:]) == {0}, delays
    assert [(dq[each].state, type(dq[each].error)) for each in bad] == [("failed", RateLimitExceededError)] * hopeless
    assert all(later - earlier >= 10 for each in bad for earlier, later in pairwise(dq[each].starts))


@by_layer
def test_the_fifth_refusal_holds_no_key_when_no_other_job_has_been_tried(dq, how):
    actor = calling(refusing_the_bad, how)
    bad = actor.send("bad")
    dq.advance(41)
    assert dq[bad].starts == [0, 10, 20, 30, 40]

    assert steady_traffic(dq, actor, 5) == [0]


@by_layer
@pytest.mark.parametrize("jobs", [1, 4])
def test_a_provider_that_refuses_everything_for_hours_costs_no_retry(dq, how, jobs):
    calls = []

    def provider(name):
        calls.append(dq.now)
        if dq.now < 3 * 3600:
            raise RetryAfter(240)

    actor = calling(provider, how)
    for n in range(jobs):
        actor.send(f"job {n}")
    dq.advance(4 * 3600)

    assert [job.state for job in dq.jobs()] == ["completed"] * jobs
    assert len(calls) <= 3 * 3600 / 240 + 3 * jobs


def test_successes_on_a_shared_key_do_not_blame_a_customer_that_is_refused_as_a_whole(dq):
    actor = actor_with([RateLimited(100, 1, "all"), RateLimited(10, 1, "of:{name}")], refusing_the_bad)
    bad = actor.send("bad")
    steady_traffic(dq, actor, 400)

    assert dq[bad].state == "waiting"


@by_layer
def test_a_run_of_refusals_lowers_an_adaptive_limit_once(dq, how):
    calling(refusing_the_bad, how, RateLimited(100, 1, "api", adaptive=True)).send("bad")
    dq.advance(600)

    assert [limit.working_max for limit in Control().limits("api")] == [50]


def test_only_refusals_in_a_row_count(dq):
    def provider(name):
        raise Snooze(10) if len(dq[current_job().message].starts) % 4 == 3 else RetryAfter(10)

    message = calling(provider, "layer").send("job")
    dq.advance(115)

    assert dq[message].starts == list(range(0, 120, 10))


@pytest.mark.parametrize("layers", [[], [RateLimited(500, 60)]])
def test_a_wait_of_zero_is_no_hot_loop(dq, layers):
    def refused():
        raise RetryAfter(0)

    message = actor_with(layers, refused).send()
    dq.advance(10)

    assert dq[message].starts == [0, 0, 0, 0, 0, 2, 6]
