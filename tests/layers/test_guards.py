"""What all guards have in common: `on_blocked`, waiting, order, and all or nothing."""

import logging
from functools import partial

import dramatiq
import pytest

from dq_middleware import (
    ConcurrencyLimit,
    LockHeldError,
    RateLimited,
    RateLimitExceededError,
    Skip,
    ThrottledError,
    ThrottlesExceptions,
    Timeout,
    UniqueJob,
    WithoutOverlapping,
    current_job,
)

from .timelines import actor_with, failing_if, play, taking, through

GUARDS = {
    "RateLimited": (partial(RateLimited, 1, 60, "k"), "wait", RateLimitExceededError),
    "UniqueJob": (partial(UniqueJob, "k"), "skip", LockHeldError),
    "WithoutOverlapping": (partial(WithoutOverlapping, "k"), "skip", LockHeldError),
    "ConcurrencyLimit": (partial(ConcurrencyLimit, 1, "k"), "wait", LockHeldError),
    "ThrottlesExceptions": (partial(ThrottlesExceptions, 1, 1, "k"), "fail", ThrottledError),
}


@pytest.fixture(params=GUARDS)
def name(request):
    return request.param


def block_for_a_minute(dq, name):
    body = failing_if if name == "ThrottlesExceptions" else partial(dq.advance, 60)
    actor_with([GUARDS[name][0]()], lambda: body()).send()


@pytest.mark.parametrize("on_blocked", ["wait", "skip", "fail", "run", None])
def test_on_blocked(dq, name, on_blocked):
    guard, default, error = GUARDS[name]
    block_for_a_minute(dq, name)
    actor = actor_with([guard(on_blocked=on_blocked) if on_blocked else guard()])
    expected = {"wait": 60, "skip": "skipped", "fail": "failed", "run": 1}[on_blocked or default]

    assert play(dq, actor, [1]) == [expected]
    record = dq.jobs()[-1]
    assert (record.layer, record.key) == ((None, None) if expected == 60 else (name, "k"))
    if expected == "failed":
        assert type(record.error) is error
        assert f"{actor.actor_name!r} is blocked by {name} on key 'k'" in str(record.error)


def test_the_errors_have_the_documented_bases():
    assert issubclass(RateLimitExceededError, dramatiq.RateLimitExceeded)
    assert issubclass(ThrottledError, RuntimeError)


def test_a_failed_refusal_is_an_ordinary_attempt_and_is_retried(dq, name):
    block_for_a_minute(dq, name)
    guard = GUARDS[name][0](on_blocked="fail")
    message = actor_with([guard], lambda: current_job().attempt, max_retries=1, min_backoff=200_000).send()
    dq.advance(61)
    assert dq[message].state == "retrying"

    dq.advance(1000)
    assert (dq[message].state, dq[message].result) == ("completed", 2)


def test_max_wait_fails_the_job_when_it_runs_out(dq, name):
    guard, _, error = GUARDS[name]
    block_for_a_minute(dq, name)
    failed_at = []
    on_failure = actor_with([], lambda message, error: failed_at.append(dq.now)).actor_name

    assert play(dq, actor_with([guard(on_blocked="wait", max_wait=30)], on_failure=on_failure), [5, 40]) == [
        "failed",
        60,
    ]
    assert failed_at == [35]
    assert type(dq.jobs("failed")[-1].error) is error
    assert "max_wait of 30 s" in str(dq.jobs("failed")[-1].error)


def test_max_wait_counts_from_when_the_job_first_waited_for_any_guard(dq):
    actor = actor_with([UniqueJob("lock", on_blocked="wait"), RateLimited(1, 100, key="api", max_wait=60)])
    actor_with([RateLimited(1, 100, key="api")]).send()
    with dq.hold_lock("lock"):
        message = actor.send()
        dq.advance(50)
    dq.advance(9)
    assert (dq[message].state, dq[message].key) == ("waiting", "lock")

    dq.advance(1)
    assert dq[message].state == "failed"


def test_waiting_is_invisible(dq, name, caplog):
    seen = []

    def watching(job, next):
        seen.append("entered")
        try:
            return next(job)
        except Exception as error:
            seen.append(error)

    callback = actor_with([], lambda message, outcome: seen.append(dq.now))
    layers = [watching, GUARDS[name][0](on_blocked="wait")]
    actor = actor_with(layers, lambda: seen.append(f"attempt {current_job().attempt}"))
    block_for_a_minute(dq, name)
    message = actor.send_with_options(on_success=callback, on_failure=callback)
    with caplog.at_level(logging.INFO):
        dq.advance(100)

    assert seen == ["entered", "entered", "attempt 1", 60]
    assert [each for each in caplog.messages if message.message_id in each or actor.actor_name + "(" in each] == []


def test_a_layer_cannot_keep_a_job_from_waiting_or_run_it_twice(dq):
    def stubborn(job, next):
        try:
            return next(job)
        except BaseException:
            return next(job)

    assert play(dq, actor_with([stubborn, RateLimited(1, 10)]), [0, 0]) == [0, 10]
    assert [job.starts for job in dq.jobs()] == [[0], [10]]


@pytest.mark.parametrize("between", [[], [through]], ids=["neighbours", "parted"])
def test_a_waiting_job_holds_no_lock(dq, between):
    limited = actor_with([UniqueJob("lock"), *between, RateLimited(1, 60)])

    assert play(dq, limited, [0, 0], until=1) == [0, "waiting"]
    assert play(dq, actor_with([UniqueJob("lock")]), [1]) == [1]
    assert dq.jobs()[1].starts == [60]


@pytest.mark.parametrize(
    "between", [[], [Timeout(60)], [through], [Skip(False)]], ids=["none", "timeout", "custom", "skip"]
)
@pytest.mark.parametrize("on_blocked", ["wait", "skip", "fail"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_job_that_one_guard_refuses_spends_nothing_of_another(dq, between, on_blocked, step):
    limit = RateLimited(1, 60, key="api")
    refused = actor_with([limit, *between, UniqueJob("lock", on_blocked=on_blocked)][::step])
    with dq.hold_lock("lock"):
        refused.send()

        assert play(dq, actor_with([limit]), [1], until=1) == [1]
        assert dq.jobs()[0].layer == "UniqueJob"


@pytest.mark.parametrize(("skipping", "next_start"), [(Skip(True), 1), (lambda job, next: None, 60)])
def test_skip_gives_a_start_back_but_a_custom_layer_may_have_used_it(dq, skipping, next_start):
    limit = RateLimited(1, 60, key="api")
    actor_with([limit, skipping]).send()

    assert play(dq, actor_with([limit]), [1]) == [next_start]


def test_waiting_jobs_start_in_the_order_sent_across_actors_and_new_ones_do_not_overtake(dq):
    actors = [actor_with([RateLimited(1, 10, key="api")]) for _ in range(3)]
    for n in range(7):
        actors[n % 3].send()
    dq.drain()
    actors[0].send_with_options(delay=10_000)
    dq.advance(100)

    assert [job.starts for job in dq.jobs()] == [[n * 10] for n in range(8)]


def test_a_retry_goes_to_the_back_of_the_line(dq):
    def body(fails=False):
        failing_if(fails and current_job().attempt == 1)

    play(dq, actor_with([RateLimited(1, 10)], body, max_retries=1, min_backoff=1000), [(0, True), 0, 0])

    assert [job.starts for job in dq.jobs()] == [[0, 30], [10], [20]]


def test_one_keys_backlog_delays_no_other_key(dq):
    actor = actor_with([RateLimited(1, 10, key="tenant:{key}")], taking(dq))

    assert play(dq, actor, [(0, 0, "big")] * 4 + [(1, 0, "small")] * 2) == [0, 10, 20, 30, 1, 11]
