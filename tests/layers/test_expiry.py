"""A job that is too old has expired. It has not failed."""

import dramatiq
import pytest

from dq_middleware import InOrder


@pytest.mark.parametrize("seconds", [10, 10.001, 11])
def test_a_job_that_is_woken_at_or_after_its_max_age_does_not_hold_its_key(dq, seconds):
    @dramatiq.actor(middleware=[InOrder("key", on_dead="hold")])
    def step(takes):
        dq.advance(takes)

    step.send(seconds)
    expired, last = step.send_with_options(args=[0], max_age=10_000), step.send(0)
    dq.advance(60)

    assert dq[expired].starts == []
    assert dq[last].starts == [pytest.approx(seconds)]
