"""The number of jobs that a key is said to have, and the number that a filter by that key then selects."""

import dramatiq
import pytest

from dq_middleware import FairShare, RateLimited

from ..layers.timelines import actor_with


def announced_and_cancelled(control, **filters):
    announced = []
    tally = control.waiting_cancel(**filters, discard=True, confirm=announced.append)
    return announced, tally.done


def test_a_long_cohort_is_counted_once_beside_other_jobs_of_its_key(dq, control):
    actor = actor_with([RateLimited(1, 600, "user:{user}")], lambda user: None)
    for user in [1] * 251 + [12] * 120:
        actor.send(user)
    actor_with([RateLimited(1, 600, "user:1")]).send()
    dq.drain()

    assert announced_and_cancelled(control, key="user:1", actor=actor.actor_name) == ([250], 250)
    assert announced_and_cancelled(control, key="user:1") == ([1], 1)


@pytest.mark.parametrize(("tenants", "has_more"), [(50, False), (150, True)])
def test_a_count_from_a_sample_says_that_more_may_wait(dq, control, tenants, has_more):
    layers = [FairShare("{tenant}"), RateLimited(1000, 60, "crm")]
    sync = dramatiq.actor(lambda tenant: None, actor_name="sync", middleware=layers)
    sync.send("first")
    dq.drain()
    control.pause(actor="sync")
    for tenant in range(tenants):
        sync.send(tenant)
    dq.drain()
    (limit,) = control.limits("crm")
    assert (limit.has_more_waiting, limit.waiting < tenants) == (has_more, has_more)
