"""Time in a pause does not count towards `max_wait`, and all other time does."""

import pytest

from dq_middleware import ConcurrencyLimit, FairShare, RateLimited

from ..layers.timelines import actor_with, taking

PAUSES = [{"actor": "job"}, {"tenant": "acme"}, {"key": "api"}, {"key": "ap*"}, {"key": "other"}]


def blocked_job(dq):
    """A job that has begun to wait for up to 10 s, on a limit that is full for a day."""
    layers = [FairShare("acme"), RateLimited(1, 86400, "api", max_wait=10), RateLimited(99, 1, "other")]
    actor = actor_with(layers, name="job")
    actor.send()
    message = actor.send()
    dq.drain()
    return message


def fails_at(dq, message):
    while dq[message].state != "failed" and dq.now < 1000:
        dq.advance(1)
    return dq.now


@pytest.mark.parametrize("pause", PAUSES, ids=str)
@pytest.mark.parametrize("ending", ["resumed", "runs out", "resumed early"])
def test_only_the_time_outside_a_pause_counts(dq, control, pause, ending):
    message = blocked_job(dq)
    dq.advance(4)
    control.pause(**pause, duration={"resumed": None, "runs out": 50, "resumed early": 500}[ending])
    dq.advance(50)
    control.resume(**pause)

    assert fails_at(dq, message) == 60


def test_pauses_that_overlap_count_once_and_all_of_several_count(dq, control):
    message = blocked_job(dq)
    control.pause(actor="job", duration=20)
    dq.advance(10)
    control.pause(key="api", duration=20)
    dq.advance(22)
    for _ in range(2):
        control.pause(actor="job", duration=30)
        dq.advance(32)

    assert fails_at(dq, message) == 30 + 2 * 30 + 10


def test_a_pause_of_something_else_changes_nothing(dq, control):
    message = blocked_job(dq)
    control.pause(key="elsewhere")

    assert fails_at(dq, message) == 10


@pytest.mark.parametrize("scheduled", [[], [FairShare("acme")]], ids=["broker", "scheduled"])
@pytest.mark.parametrize("pause", [{"actor": "job"}, {"key": "api"}, {"key": "*"}], ids=str)
def test_jobs_that_were_sent_during_a_long_pause_get_their_turn(dq, control, pause, scheduled):
    actor = actor_with([*scheduled, ConcurrencyLimit(1, "api", max_wait=3)], taking(dq), name="job")
    control.pause(**pause)
    for _ in range(10):
        actor.send(0.1)
    dq.advance(3600)
    control.resume(**pause)
    dq.advance(5)

    assert [job.state for job in dq.jobs()] == ["completed"] * 10
