"""A job that costs more than an operator's limit waits for a higher one, and holds up no other job."""

import pytest

from dq_middleware import FairShare, RateLimited

from ..layers.timelines import actor_with


@pytest.fixture(params=[[], [FairShare("t")]], ids=["broker", "scheduled"])
def declare(request):
    def declare(**options):
        limit = RateLimited(2000, 10, "tokens", cost=lambda job: job.arguments["n"], **options)
        return actor_with([*request.param, limit], lambda n: None)

    return declare


def starts(dq):
    return [job.starts[0] if job.starts else job.state for job in dq.jobs()]


@pytest.mark.parametrize("key", ["tokens", "tok*"])
def test_the_others_go_on_and_it_starts_when_it_fits(dq, control, declare, key):
    call = declare()
    for n in (2000, 1024, 400, 10):
        call.send(n)
    dq.drain()
    control.set_limit(key, 100)
    dq.advance(15)
    call.send(500), call.send(10)
    dq.advance(85)
    assert starts(dq) == [0, "waiting", "waiting", 10, "waiting", 15]

    control.set_limit(key, 450)
    dq.advance(100)
    control.clear_limit(key)
    dq.advance(100)
    assert starts(dq) == [0, 200, 100, 10, 200, 15]


def test_it_starts_when_the_limit_runs_out_and_in_its_place(dq, control, declare):
    call = declare()
    control.set_limit("tokens", 100, duration=25)
    for n in (1900, 100, 100, 100, 100):
        call.send(n)
    dq.advance(100)

    assert starts(dq) == [25, 0, 10, 20, 30]


def test_operators_see_it_on_its_key_and_can_cancel_it(dq, control, declare):
    control.set_limit("tokens", 100)
    message = declare().send(1024)
    dq.advance(5)
    why = control.why(message.message_id)

    assert (why.state, why.layer, why.key, why.starts_in, why.overdue) == ("waiting", "RateLimited", "tokens", None, 0)
    assert [(each.key, each.waiting, each.max) for each in control.status().limits] == [("tokens", 1, 100)]
    assert control.status().runnable == 0
    assert control.waiting_cancel(key="tokens").done == 1


def test_its_max_wait_still_runs_out(dq, control, declare):
    control.set_limit("tokens", 100)
    message = declare(max_wait=30).send(1024)
    dq.advance(29)
    assert dq[message].state == "waiting"
    dq.advance(1)

    assert dq[message].state == "failed"


def test_a_pause_still_holds_it_when_it_fits_again(dq, control, declare):
    control.set_limit("tokens", 100)
    call = declare()
    call.send(1024)
    dq.drain()
    control.pause(actor=call.actor_name, duration=50)
    control.clear_limit("tokens")
    dq.advance(100)

    assert starts(dq) == [50]
