from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dq_middleware import RateLimited, RetryAfter, Snooze, UniqueJob, current_job

from ..support.history import most_in_any_window
from .timelines import actor_with, fresh_harness, play, through


def cost(job):
    return job.arguments["cost"]


@pytest.mark.parametrize(
    ("layer", "sends", "starts"),
    [
        (RateLimited(2, 10), [0, 0, 0, 0, 0], [0, 0, 10, 10, 20]),
        # The window slides: a fixed one would start all four by 10.
        (RateLimited(2, 10), [9, 9, 10, 10], [9, 9, 19, 19]),
        (RateLimited(2, 10), [0, 4, 5, 6, 30], [0, 4, 10, 14, 30]),
        (RateLimited(1, 0.25), [0, 0, 0], [0, 0.25, 0.5]),
        (RateLimited(1, timedelta(hours=1)), [0, 0], [0, 3600]),
        (RateLimited(4, 8, smooth=True), [0, 0, 0, 0, 0, 30, 31], [0, 2, 4, 6, 8, 30, 32]),
        (RateLimited(10, 10, cost=4), [0, 0, 0], [0, 0, 10]),
        (RateLimited(1, 10, cost=0.1), [0] * 11, [0] * 10 + [10]),
        (RateLimited(1, 10, on_blocked="skip"), [0, 5, 10], [0, "skipped", 10]),
        (RateLimited(1, 10, on_blocked="fail"), [0, 5, 10], [0, "failed", 10]),
        (RateLimited(1, 10, max_wait=15), [0, 0, 0, 6], [0, 10, "failed", 20]),
    ],
)
def test_starts(dq, layer, sends, starts):
    assert play(dq, actor_with([layer]), sends) == starts


@pytest.mark.parametrize(
    ("options", "sends", "starts"),
    [
        ({}, [(0, 60), (0, 40), (0, 1)], [0, 0, 10]),
        # Small jobs that would fit do not pass the big one.
        ({}, [(0, 30), (1, 100), (2, 1), (3, 1)], [0, 10, 20, 20]),
        ({}, [(0, 100), (0, 0)], [0, 0]),
        ({"smooth": True}, [(0, 50), (0, 10), (0, 10)], [0, 5, 6]),
    ],
)
def test_costs_that_differ_by_job(dq, options, sends, starts):
    actor = actor_with([RateLimited(100, 10, cost=cost, **options)], lambda cost: None)

    assert play(dq, actor, sends) == starts


@pytest.mark.parametrize(("bad", "cause"), [(101, "above max"), (-1, "not negative"), ("5", "number"), (None, "None")])
def test_a_bad_cost_fails_its_job_and_holds_up_no_other(dq, bad, cause):
    actor = actor_with([RateLimited(100, 10, cost=cost)], lambda cost: None)

    assert play(dq, actor, [(0, bad), (0, 100)]) == ["failed", 0]
    assert cause in str(dq.jobs("failed")[0].error)


@pytest.mark.parametrize("between", [[], [through]], ids=["neighbours", "parted"])
@pytest.mark.parametrize("step", [1, -1], ids=["short first", "long first"])
def test_two_limits_give_five_a_second_until_twenty_a_minute(dq, between, step):
    actor = actor_with([RateLimited(5, 1), *between, RateLimited(20, 60)][::step])

    assert play(dq, actor, [0] * 45) == [at for at in (0, 1, 2, 3, 60, 61, 62, 63, 120) for _ in range(5)]


def test_a_count_is_shared_by_key_and_window(dq):
    first, same, other_window = (actor_with([RateLimited(1, window, key="api")]) for window in (10, 10, 20))
    messages = [actor.send() for actor in (first, same, other_window)]
    dq.advance(60)

    assert [dq[message].starts for message in messages] == [[0], [10], [0]]


def test_a_job_that_runs_in_spite_of_the_limit_is_reported_and_counted(dq):
    trial = actor_with([RateLimited(1, 10, key="api", on_blocked="run")])
    enforced = actor_with([RateLimited(1, 10, key="api")])

    assert play(dq, trial, [0, 5], until=6) == [0, 5]
    assert [job.layer for job in dq.jobs()] == [None, "RateLimited"]
    assert play(dq, enforced, [6]) == [15]


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(0, 30), min_size=5, max_size=20).map(sorted), st.integers(1, 4), st.integers(1, 9))
def test_each_job_starts_as_early_as_the_limit_and_its_turn_allow(sends, limit, window):
    with fresh_harness() as dq:
        starts = play(dq, actor_with([RateLimited(limit, window)]), sends)

    assert most_in_any_window(starts, window) <= limit
    assert starts == [max(at, starts[n - limit] + window if n >= limit else 0) for n, at in enumerate(sends)]


def raising_once(error):
    raised = []

    def body(key="a", raises=False):
        if raises and not raised:
            raised.append(error)
            raise error
        return current_job().attempt

    return body


@pytest.mark.parametrize("layers", [[], [UniqueJob()], [RateLimited(9, 1)], [through]])
def test_snooze_runs_the_job_again_later_with_no_retry_spent_and_no_lock_held(dq, layers):
    actor = actor_with(layers, raising_once(Snooze(timedelta(seconds=30))))

    assert play(dq, actor, [(0, "a", True), (1, "a")], until=29) == [0, 1]
    snoozed = dq.jobs()[0]
    assert (snoozed.state, snoozed.layer) == ("waiting", "Snooze")
    dq.advance(1)
    assert (snoozed.state, snoozed.starts, snoozed.result) == ("completed", [0, 30], 1)


def test_a_layer_may_snooze_its_job(dq):
    def office_hours(job, next):
        if dq.now < 100:
            raise Snooze(100 - dq.now)
        return next(job)

    assert play(dq, actor_with([office_hours, RateLimited(1, 10)]), [0, 105, 200]) == [100, 110, 200]


def test_retry_after_holds_the_jobs_keys_for_all_and_leaves_other_keys(dq):
    actor = actor_with([RateLimited(100, 1, key="api:{key}")], raising_once(RetryAfter(30)))
    other_actor = actor_with([RateLimited(5, 60, key="api:a")])
    late = other_actor.send_with_options(delay=2000)

    assert play(dq, actor, [(0, "a", True), (1, "a"), (1, "b")]) == [0, 30, 1]
    assert (dq.jobs()[1].starts, dq.jobs()[1].result, dq[late].starts) == ([0, 30], 1, [30])


def test_retry_after_without_a_rate_limit_is_a_snooze(dq):
    assert play(dq, actor_with([], raising_once(RetryAfter(30))), [(0, "a", True), (1, "a")]) == [0, 1]
    assert dq.jobs()[0].starts == [0, 30]


@pytest.mark.parametrize("seconds", [-1, "30", None, float("nan"), float("inf")])
def test_a_snooze_needs_a_duration(seconds):
    with pytest.raises(ValueError, match="Snooze's seconds must be"):
        Snooze(seconds)
