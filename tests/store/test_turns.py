"""Who goes next, and how much one call does, whatever the backlog."""

import pytest

from dq_middleware.core.costs import RateStart
from dq_middleware.store.admin.controls import clear
from dq_middleware.store.quotas import hold

from .model import ROUTES, SECOND, ClockedStore, lock, rate


def fill(redis, rules, count, route=ROUTES[0]):
    jobs = [redis.arrival(route) for _ in range(count)]
    return [job.id for job in jobs if redis.admit(job, rules).verdict == "wait"]


@pytest.mark.parametrize("routes", [[ROUTES[0]] * 3, [*ROUTES, ROUTES[0]]])
@pytest.mark.parametrize("room", [1, 6])
def test_keys_that_are_due_take_turns(redis, routes, room):
    key_of = {}
    for key, count, route in zip("abc", (60, 16, 16), routes, strict=True):
        key_of |= dict.fromkeys(fill(redis, [rate(key, 10, 1)], count, route), key)
    redis.now += SECOND
    woken = []
    while len(woken) < 12:
        redis.now += 1000
        woken += [key_of[claim.id] for claim in redis.wake(room).claims]

    assert min(map(woken.count, "abc")) >= 3


def test_a_release_claims_the_next_job_in_the_same_call(redis):
    holder = redis.admit(redis.arrival(), [lock("a")]).holder
    waiting = fill(redis, [lock("a")], 3)
    woken, _ = redis.release([lock("a")], holder, ROUTES[0], room=1)

    assert [(claim.id, claim.grant.taken) for claim in woken.claims] == [(waiting[0], ["lease"])]


def test_a_backlog_on_one_key_holds_up_no_other(redis):
    assert len(fill(redis, [rate("big", 1, 60)], 50)) == 49
    assert fill(redis, [rate("small", 1, 60)], 1) == []


def test_the_commands_for_a_job_do_not_grow_with_the_backlog(own_redis):
    def commands_to_wait_and_wake(backlog):
        redis = ClockedStore(own_redis.client)
        fill(redis, [rate("a", 1, 1), lock("b")], backlog)
        own_redis.client.config_resetstat()
        fill(redis, [rate("a", 1, 1), lock("b")], 1)
        redis.now += 20 * SECOND
        (claim,) = redis.wake(8).claims
        redis.wake(8, claim=claim)
        return own_redis.client.info("stats")["total_commands_processed"]

    commands_to_wait_and_wake(5)
    assert commands_to_wait_and_wake(500) == commands_to_wait_and_wake(5)


def test_a_job_does_not_start_with_the_job_before_it_until_its_retry_after_is_over(redis):
    jobs, rule = [redis.arrival(), redis.arrival()], rate("a", 100, 1)
    for job, seconds in zip(jobs, (14, 15), strict=True):
        hold(redis.store, [RateStart(rule, "a", has_cost=False, granted_at=redis.now)], seconds)
        redis.store.snooze(job, [rule.encode()], b"message", seconds, "retry_after")
    redis.now += 14_500_000
    assert not redis.wake(8).claims
    assert clear(redis.connection, ["hold:a"]) == [True]
    early = [claim.id for claim in redis.wake(8).claims]
    redis.now += SECOND

    assert (early, [claim.id for claim in redis.wake(8).claims]) == ([jobs[0].id], [jobs[1].id])
