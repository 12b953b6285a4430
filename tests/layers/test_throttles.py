import time
from datetime import timedelta

import dramatiq
import pytest
from dramatiq.middleware import Shutdown

from dq_middleware import JobTimeoutError, Snooze, ThrottlesExceptions, Timeout, UniqueJob

from .timelines import actor_with, failing_if, play, taking, through

FAILS, WORKS = True, False


@pytest.mark.parametrize("decay", [1, timedelta(seconds=60)])
@pytest.mark.parametrize(
    ("sends", "starts"),
    [
        ([(0, FAILS), (0, FAILS), (0, WORKS), (59, WORKS), (60, WORKS)], [0, 0, "failed", "failed", 60]),
        # Each exception restarts the decay.
        ([(0, FAILS), (50, FAILS), (109, WORKS), (110, WORKS)], [0, 50, "failed", 110]),
        # A success changes nothing.
        ([(0, FAILS), (1, WORKS), (2, FAILS), (3, WORKS)], [0, 1, 2, "failed"]),
        # After the decay, the count starts again.
        ([(0, FAILS), (60, FAILS), (61, WORKS)], [0, 60, 61]),
        ([(0, FAILS), (0, FAILS), (60, FAILS), (61, FAILS), (62, WORKS)], [0, 0, 60, 61, "failed"]),
    ],
)
def test_starts(dq, decay, sends, starts):
    assert play(dq, actor_with([ThrottlesExceptions(2, decay)], failing_if), sends) == starts
    assert isinstance(dq.jobs()[0].error, OSError)


def test_the_defaults_are_ten_exceptions_and_ten_minutes(dq):
    sends = [(0, FAILS)] * 11 + [(599, WORKS), (600, WORKS)]

    assert play(dq, actor_with([ThrottlesExceptions()], failing_if), sends) == [0] * 10 + ["failed", "failed", 600]


def is_tripped_by(dq, layers, body):
    actor_with(layers, body).send()
    return play(dq, actor_with([ThrottlesExceptions(1, key="k")]), [1], until=1) == ["failed"]


def raising(error):
    def body():
        raise error

    return body


@pytest.mark.parametrize(
    ("when", "error", "counts"),
    [
        (None, ValueError(), True),
        (None, Shutdown(), False),
        (None, dramatiq.Retry(), False),
        (None, Snooze(5), False),
        (OSError, ConnectionError(), True),
        (OSError, ValueError(), False),
        ((KeyError, ValueError), ValueError(), True),
        (lambda error: error.args[0] >= 500, OSError(503), True),
        (lambda error: error.args[0] >= 500, OSError(404), False),
        (lambda error: error.status >= 500, OSError("has no status"), True),
    ],
)
def test_which_exceptions_count(dq, when, error, counts):
    assert is_tripped_by(dq, [ThrottlesExceptions(1, key="k", when=when)], raising(error)) == counts


def test_another_guards_refusal_does_not_count(dq):
    with dq.hold_lock("lock"):
        layers = [ThrottlesExceptions(1, key="k"), through, UniqueJob("lock", on_blocked="fail")]
        assert not is_tripped_by(dq, layers, lambda: None)


def test_an_exception_from_a_layer_counts_only_inside_it(dq):
    def broken(job, next):
        next(job)
        raise OSError

    assert not is_tripped_by(dq, [broken, ThrottlesExceptions(1, key="k")], lambda: None)
    actor_with([ThrottlesExceptions(1, key="k"), broken]).send()
    assert is_tripped_by(dq, [], lambda: None)


@pytest.mark.parametrize("between", [[], [through]], ids=["neighbours", "parted"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_timeout_counts_on_either_side(dq, between, step):
    def busy():
        for _ in range(10_000):
            time.sleep(0.005)

    layers = [ThrottlesExceptions(1, key="k", when=TimeoutError), *between, Timeout(0.3)][::step]
    assert is_tripped_by(dq, layers, busy)
    assert type(dq.jobs()[0].error) is JobTimeoutError


def breaker(dq, is_down, seconds=0, max_attempts=2, **options):
    def call():
        was_down = is_down()
        taking(dq)(seconds)
        failing_if(was_down)

    return actor_with([ThrottlesExceptions(max_attempts, 1, on_blocked="wait")], call, **options)


def test_the_breaker_sends_one_probe_a_decay_and_lets_the_backlog_go_on_success(dq):
    assert play(dq, breaker(dq, lambda: dq.now < 150), [0] * 7) == [0, 0, 60, 120, 180, 180, 180]
    assert [job.state for job in dq.jobs()] == ["failed"] * 4 + ["completed"] * 3


def test_no_job_starts_while_the_probe_runs(dq):
    assert play(dq, breaker(dq, lambda: dq.now < 1, 10, max_attempts=1), [0, 20, 20, 75]) == [0, 70, 80, 80]


def test_a_closed_breaker_counts_from_nothing(dq):
    actor = breaker(dq, lambda: dq.now in (0, 70))

    assert play(dq, actor, [0, 0, 0, 70, 71]) == [0, 0, 60, 70, 71]


def test_a_probe_that_proves_nothing_is_replaced_at_once(dq):
    errors = iter([OSError(), ValueError("not the service's fault"), OSError()])
    layer = ThrottlesExceptions(1, 1, when=OSError, on_blocked="wait")

    def call():
        if error := next(errors, None):
            raise error

    assert play(dq, actor_with([layer], call), [0, 0, 0, 0]) == [0, 60, 60, 120]
