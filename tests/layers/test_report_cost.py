"""A job or a permit replaces its estimate with the real cost."""

import asyncio
from collections import Counter
from decimal import Decimal

import pytest

from dq_middleware import (
    ConfigurationError,
    FairShare,
    RateLimited,
    RateLimitExceededError,
    Skip,
    UniqueJob,
    current_job,
)

from .timelines import actor_with, play, through

TOKENS = RateLimited(100, 60, "tokens", cost=40)


def reporting(*costs, key=None):
    for cost in costs:
        current_job().report_cost(cost, key)


def room(limit):
    """The largest whole cost that fits now. It leaves the count as it was."""
    for cost in range(limit.max, -1, -1):
        try:
            with limit.acquire(cost=cost, timeout=0) as permit:
                permit.report_cost(0)
                return cost
        except RateLimitExceededError:
            continue
    return None


@pytest.mark.parametrize(
    ("costs", "left"),
    [((), 60), ((10,), 90), ((0,), 100), ((70,), 30), ((10, 10), 90), ((90, 5), 95), ((5, 90, 50), 50), ((250,), None)],
)
def test_the_last_value_wins(dq, costs, left):
    actor_with([TOKENS], reporting).send(*costs)
    dq.drain()

    assert room(TOKENS) == left
    dq.advance(60)
    assert room(TOKENS) == 100


def test_a_lower_cost_starts_waiting_jobs_at_once(dq):
    def body(seconds):
        dq.advance(seconds)
        reporting(Decimal(10))

    assert play(dq, actor_with([RateLimited(100, 60, cost=90)], body), [(0, 5), (0, 0), (0, 0)]) == [0, 5, 60]


@pytest.mark.parametrize("seconds", [10, 100])
def test_a_debt_stays_for_a_window_from_its_report(dq, seconds):
    with TOKENS.acquire() as permit:
        dq.advance(seconds)
        permit.report_cost(140)

    assert play(dq, actor_with([TOKENS]), [seconds]) == [seconds + 60]


def test_a_start_that_has_left_the_window_frees_no_other_starts_cost(dq):
    with TOKENS.acquire() as permit:
        dq.advance(60)
        with TOKENS.acquire():
            permit.report_cost(0)

    assert room(TOKENS) == 60


def test_a_refund_leaves_later_starts_their_own_time(dq):
    with TOKENS.acquire() as permit:
        dq.advance(20)
        with TOKENS.acquire():
            permit.report_cost(10)

    assert room(TOKENS) == 50
    dq.advance(40)
    assert room(TOKENS) == 60


@pytest.mark.parametrize("smooth", [False, True])
def test_estimates_of_four_times_the_cost_use_the_whole_quota(dq, smooth):
    job = actor_with([RateLimited(400, 60, cost=40, smooth=smooth)], reporting)
    for _ in range(130):
        job.send(10)
    dq.advance(179.9)

    assert 0.9 * 120 <= len(dq.jobs("completed")) <= 120


def test_a_smooth_limit_keeps_the_time_that_a_late_refund_has_saved(dq):
    limit, running, count = RateLimited(400, 60, "smooth", cost=40, smooth=True), [], 0
    while dq.now < 120:
        with limit.acquire() as permit:
            running.append(permit)
            count += 1
        # Three calls end together.
        if len(running) == 3:
            for each in running:
                each.report_cost(10)
            running.clear()

    assert count >= 0.8 * 80


def test_it_corrects_the_tenants_share(dq):
    def body(tenant, cost):
        used[tenant] += cost
        reporting(cost)

    used, job = Counter(), actor_with([FairShare("{tenant}"), RateLimited(200, 60, cost=20)], body)
    for _ in range(120):
        job.send("thrifty", 5)
        job.send("greedy", 40)
    dq.advance(60)
    used.clear()
    dq.advance(240)

    assert used["thrifty"] == pytest.approx(used["greedy"], abs=60)


def test_the_limit_with_a_cost_is_the_one_that_is_corrected(dq):
    requests, daily = RateLimited(10, 1, "tokens"), RateLimited(100, 86400, "tokens", cost=40)
    actor_with([RateLimited(10, 60, "requests"), requests, TOKENS, through, daily], reporting).send(5)
    dq.drain()

    assert [room(each) for each in (requests, TOKENS, daily)] == [9, 95, 95]


@pytest.mark.parametrize("key", ["output:7", "output:{n}"])
def test_several_limits_with_a_cost_need_a_key(dq, key):
    job = actor_with([TOKENS, RateLimited(100, 60, "output:{n}", cost=30)], lambda n, key: reporting(5, key=key))
    named, unnamed = dq[job.send(7, key)], dq[job.send(8, None)]
    dq.drain()

    assert named.state == "completed"
    assert (room(RateLimited(100, 60, "output:7")), room(TOKENS)) == (95, 20)
    assert "needs key=" in str(unnamed.error)
    assert "'tokens', 'output:8'" in str(unnamed.error)


@pytest.mark.parametrize(
    ("layers", "cost", "key", "problem"),
    [
        *(([TOKENS], bad, None, "finite number that is not negative") for bad in (-1, "5", None, True, 10**400)),
        *(([TOKENS], kind(bad), None, "finite") for bad in ("nan", "inf") for kind in (float, Decimal)),
        ([TOKENS], 1, "token", "names key 'token'"),
        ([UniqueJob()], 1, None, "needs a RateLimited"),
        ([], 1, None, "needs a RateLimited"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_named_and_changes_nothing(dq, layers, cost, key, problem):
    job = dq[actor_with(layers, lambda: reporting(cost, key=key)).send()]
    dq.drain()

    assert isinstance(job.error, ConfigurationError)
    assert problem in str(job.error)
    assert room(TOKENS) == (60 if TOKENS in layers else 100)


def test_a_layer_outside_the_limit_may_report_afterwards(dq):
    def report_result(job, next):
        job.report_cost(next(job))

    actor_with([report_result, TOKENS], lambda: 15).send()
    dq.drain()

    assert room(TOKENS) == 85


@pytest.mark.parametrize("is_before", [True, False])
def test_a_skipped_job_is_never_refunded_twice(dq, is_before):
    def report(job, next):
        for step in [next] * (not is_before) + [lambda job: job.report_cost(0)] + [next] * is_before:
            step(job)

    with TOKENS.acquire():
        actor_with([TOKENS, report, Skip(True)] if is_before else [report, TOKENS, Skip(True)]).send()
        dq.drain()

    assert room(TOKENS) == 60


def test_each_attempt_reports_its_own_start(dq):
    def body():
        reporting(10)
        if current_job().attempt == 1:
            raise OSError

    actor_with([TOKENS], body, max_retries=1, min_backoff=1000, max_backoff=1000).send()
    dq.advance(10)

    assert room(TOKENS) == 80


def test_async_jobs_and_permits_report_too(dq):
    async def body():
        reporting(10)
        async with TOKENS.acquire() as permit:
            permit.report_cost(70)
            permit.report_cost(5)
        await asyncio.sleep(0)

    job = dq[actor_with([TOKENS], body).send()]
    dq.drain()

    assert (job.state, room(TOKENS)) == ("completed", 85)
