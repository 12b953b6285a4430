"""A filter by key also selects the jobs that have not come to their guard on that key."""

import pytest

from dq_middleware import FairShare, RateLimited, Skip, Snooze, WithoutOverlapping

from ..layers.timelines import actor_with, through

FULL = RateLimited(1, 60, "api")


def snoozing(job, next):
    raise Snooze(100)


def by_user(job):
    return f"user:{job.arguments['user']}"


LAYERS = {
    "a custom layer": [FULL, through, RateLimited(9, 1, "user:{user}")],
    "a Skip": [FULL, Skip(lambda job: False), WithoutOverlapping(by_user, on_blocked="wait")],
    "a snooze": [snoozing, RateLimited(9, 1, by_user)],
    "a snooze after a guard": [RateLimited(9, 1), snoozing, RateLimited(9, 1, by_user)],
    "a scheduling layer": [FairShare("ann"), FULL, through, RateLimited(9, 1, by_user)],
    "a list per job": lambda job: [FULL, through, RateLimited(9, 1, by_user(job))],
}


@pytest.mark.parametrize("before", LAYERS)
def test_cancel_takes_exactly_the_jobs_of_the_key(dq, control, before):
    actor_with([FULL]).send()
    dq.drain()
    actor = actor_with(LAYERS[before], lambda user: None)
    sent = [actor.send(user) for user in (1, 12, 1, 2, 1)]
    dq.advance(1)

    assert [job.args for job in control.waiting_list(key="user:1").jobs] == [[1]] * 3
    assert control.waiting_cancel(key="user:1").done == 3
    dq.drain()
    assert {job.message_id for job in control.waiting_list().jobs} == {sent[1].message_id, sent[3].message_id}


def test_a_job_is_still_found_after_it_has_moved_on_to_another_guard(dq, control):
    second = RateLimited(1, 600, "second")
    actor_with([FULL, second]).send()
    actor_with([FULL, through, second, through, RateLimited(9, 1, by_user)], lambda user: None).send(1)
    dq.advance(100)

    assert [job.key for job in control.waiting_list(key="user:1").jobs] == ["second"]


def test_a_key_that_needs_the_custom_layer_fails_no_job_and_no_max_is_looked_up_early(dq):
    state, looked_up = {}, []

    def preparing(job, next):
        state["key"] = "user"
        return next(job)

    def most(job):
        looked_up.append(dq.now)
        return 9

    actor_with([FULL]).send()
    message = actor_with([FULL, preparing, RateLimited(most, 1, lambda job: state["key"])]).send()
    dq.advance(100)

    assert (dq[message].starts, looked_up) == ([60], [pytest.approx(60, abs=0.1)])
