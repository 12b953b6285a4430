"""A filter by key announces the number of jobs that it then selects."""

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
