"""A filter by key stays exact where the search takes its shortcuts: long cohorts, and many keys."""

import pytest

from dq_middleware import RateLimited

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


@pytest.mark.parametrize("user", ["7", "a/b", 'say "hi"\\', "Zoë + 1"])
def test_a_job_in_another_line_is_found_among_many_keys(dq, control, user):
    actor = actor_with([RateLimited(1, 600, "api"), RateLimited(9, 1, "user:{user}")], lambda user: None)
    for each in [*range(70, 400), user, user]:
        actor.send(each)
    dq.drain()

    assert announced_and_cancelled(control, key=f"user:{user}") == ([2], 2)
    assert control.status().waiting == 329
