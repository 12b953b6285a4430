"""Jobs that a pause has piled up take turns on locks and slots. tests/faults has outages and `max_stuck`."""

import dramatiq
import pytest

from dq_middleware import (
    ConcurrencyLimit,
    RateLimited,
    Snooze,
    ThrottlesExceptions,
    UniqueJob,
    WithoutOverlapping,
    current_job,
)
from dq_middleware.store.admin import controls

from .outside import directory, pass_without_workers, paused
from .timelines import actor_with, failing_if, outcome, taking, through

LOCKS = [
    UniqueJob("k"),
    UniqueJob("k", on_blocked="fail"),
    WithoutOverlapping("k"),
    ConcurrencyLimit(1, "k", on_blocked="skip"),
    ConcurrencyLimit(1, "k", on_blocked="fail"),
]


def outcomes(dq):
    return [outcome(job) for job in dq.jobs()]


@pytest.mark.parametrize("lock", LOCKS)
@pytest.mark.parametrize("before", [[], [RateLimited(9, 1, "api")], [RateLimited(9, 1, "api"), through]])
@pytest.mark.parametrize("what", ["actor", "first key"])
def test_jobs_sent_during_a_pause_take_turns_afterwards(dq, lock, before, what):
    actor = actor_with([*before, lock], taking(dq))
    with paused(actor=actor) if what == "actor" else paused(key="api" if before else "k"):
        for _ in range(3):
            actor.send(10)
        dq.advance(100)
    dq.advance(100)

    assert outcomes(dq) == [100, 110, 120]


def test_a_job_sent_after_the_pause_is_skipped_as_usual(dq):
    actor = actor_with([UniqueJob()], taking(dq))
    with paused(actor=actor):
        actor.send(10), actor.send(10)
        dq.advance(100)
    actor.send_with_options(args=[0], delay=5000)
    dq.advance(100)

    assert outcomes(dq) == [100, 110, "skipped"]


def test_jobs_that_reach_a_worker_only_after_the_pause_take_turns_too(dq):
    actor = actor_with([UniqueJob()], taking(dq))
    with paused(actor=actor):
        actor.send(10), actor.send(10)
        pass_without_workers(dq, 100)
    dq.advance(100)

    assert outcomes(dq) == [100, 110]


def test_a_pause_that_ends_by_itself_is_the_same(dq):
    actor = actor_with([UniqueJob()], taking(dq))
    controls.set_control(directory(), controls.actor_pause(actor.actor_name), 100, "test", None)
    actor.send(10), actor.send(10)
    dq.advance(200)

    assert outcomes(dq) == [100, 110]


@pytest.mark.parametrize(("snooze", "starts"), [(50, [0, 0, 100, 110]), (200, [0, 0, 200])])
def test_a_snooze_counts_only_if_it_ended_during_the_pause(dq, snooze, starts):
    def body():
        if dq.now == 0:
            raise Snooze(snooze)
        dq.advance(10)

    actor = actor_with([UniqueJob()], body)
    actor.send(), actor.send()
    dq.advance(1)
    with paused(actor=actor):
        dq.advance(99)
    dq.advance(300)

    assert sorted(start for job in dq.jobs() for start in job.starts) == starts


def test_jobs_that_waited_for_a_rate_limit_before_the_pause_take_turns(dq):
    actor = actor_with([RateLimited(2, 10), UniqueJob()], taking(dq))
    for seconds in (0, 0, 3, 3):
        actor.send(seconds)
    dq.advance(1)
    with paused(actor=actor):
        dq.advance(99)
    dq.advance(100)

    assert outcomes(dq) == [0, 0, 100, 103]


@pytest.mark.parametrize(
    ("guard", "state"),
    [
        (RateLimited(1, 60, on_blocked="skip"), "skipped"),
        (RateLimited(1, 60, on_blocked="fail"), "failed"),
        (ThrottlesExceptions(1, on_blocked="skip"), "skipped"),
    ],
)
def test_other_guards_keep_their_on_blocked(dq, guard, state):
    actor = actor_with([guard], failing_if)
    with paused(actor=actor):
        actor.send(), actor.send()
        dq.advance(100)
    dq.advance(100)

    assert outcomes(dq) == [100, state]


def test_a_pause_of_something_else_changes_nothing(dq):
    actor = actor_with([UniqueJob("k")], taking(dq))
    with paused(actor=actor_with([UniqueJob()])), paused(key="other"):
        actor.send(10), actor.send(10)
        dq.advance(100)

    assert outcomes(dq) == [0, "skipped"]


@pytest.mark.parametrize("again", [dramatiq.Retry(delay=5000), Snooze(5)])
def test_a_job_that_has_had_its_turn_is_skipped_as_usual(dq, again):
    def body():
        if current_job().attempt == 1 and dq.now == 100:
            raise again

    actor = actor_with([UniqueJob("k")], body, max_retries=1)
    with paused(actor=actor):
        job = dq[actor.send()]
        dq.advance(100)
    dq.advance(1)
    with dq.hold_lock("k"):
        dq.advance(100)

    assert (job.starts, job.state) == ([100], "skipped")
