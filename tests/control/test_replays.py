"""A retried dead letter runs, in its order, and takes nothing from a newer job."""

from unittest.mock import patch

import pytest

from dq_middleware import (
    ConcurrencyLimit,
    Debounce,
    Deduplicate,
    FairShare,
    InOrder,
    RateLimited,
    UniqueJob,
    WithoutOverlapping,
)
from dq_middleware.adapters.admin import MemoryAdmin

from ..layers.timelines import actor_with, failing_if


class Service:
    """Jobs fail while it is down, and otherwise take a second."""

    def __init__(self, dq):
        self.dq, self.is_down, self.calls = dq, True, []

    def actor(self, *layers, **options):
        def call(n):
            failing_if(self.is_down)
            self.calls.append(n)
            self.dq.advance(1)

        return actor_with(list(layers), call, **options)

    def kill(self, actor, *numbers):
        """Makes a dead letter of each, and then comes back."""
        self.is_down, sent = True, []
        for n in numbers:
            sent.append(actor.send(n))
            self.dq.advance(20)
        self.is_down = False
        return [message.message_id for message in sent]


@pytest.fixture
def service(dq):
    return Service(dq)


@pytest.mark.parametrize("scheduled", [[], [FairShare("t")]], ids=["broker", "scheduled"])
@pytest.mark.parametrize(
    "guard",
    [
        WithoutOverlapping("k"),
        UniqueJob(on_blocked="fail"),
        ConcurrencyLimit(1, on_blocked="skip"),
    ],
    ids=repr,
)
def test_they_take_turns_at_a_lock_that_would_turn_them_away(dq, control, service, guard, scheduled):
    service.kill(service.actor(*scheduled, guard), *range(5))
    assert control.dead_retry().done == 5
    dq.advance(60)

    assert service.calls == [0, 1, 2, 3, 4]
    assert len({job.starts[-1] for job in dq.jobs()}) == 5


def test_the_letters_of_one_key_return_in_order_across_queues_and_ahead_of_later_jobs(dq, control, service):
    actors = [service.actor(InOrder("k"), queue_name=queue) for queue in "ba"]
    ids = [service.kill(actors[n % 2], n)[0] for n in range(6)]
    service.is_down = True
    control.dead_retry(message_ids=ids[:1])
    dq.drain()
    service.is_down = False
    assert control.dead_retry().done == 6
    actors[0].send(6)
    dq.advance(60)

    assert service.calls == list(range(7))
    assert control.dead_list().letters == []


def test_a_letter_goes_behind_the_jobs_that_wait_on_its_key(dq, control, service):
    actor = service.actor(InOrder("k"))
    service.kill(actor, 0)
    actor.send(1), actor.send(2)
    control.dead_retry()
    dq.advance(60)

    assert service.calls == [1, 2, 0]


def test_letters_that_were_too_old_return_in_order_too(dq, control, service):
    actor = service.actor(InOrder("k"), max_age=30_000)
    service.is_down = False
    control.pause(key="k")
    for n in range(4):
        actor.send_with_options(args=[n], max_age=20_000 - n * 1000)
    dq.advance(60)
    control.resume(key="k")
    assert control.dead_retry().done == 4
    dq.advance(60)

    assert service.calls == [0, 1, 2, 3]


def test_an_earlier_letter_stays_ahead_of_the_one_that_holds_the_key(dq, control, service):
    actor = service.actor(InOrder("k", on_dead="hold"))
    service.kill(actor, 0)
    control.end_hold("k")
    service.kill(actor, 1)
    actor.send(2)
    control.dead_retry()
    dq.advance(60)

    assert service.calls == [0, 1, 2]


@pytest.mark.parametrize("fate", ["duplicate", "cancelled", "deleted", "flushed"])
def test_no_key_is_held_for_a_letter_that_is_gone(dq, broker, control, service, fate):
    actor = service.actor(InOrder("k", on_dead="hold"), Deduplicate(), queue_name="first")
    (dead,) = service.kill(actor, 1)
    later = service.actor(InOrder("k", on_dead="hold"))
    if fate == "duplicate":
        actor.send(1)
    later.send(2)
    if fate == "deleted":
        control.dead_delete(everything=True)
    elif fate == "flushed":
        broker.flush("first")
    else:
        control.dead_retry()
    if fate == "cancelled":
        control.cancel(dead)
    dq.advance(60)

    assert service.calls == ([1, 2] if fate == "duplicate" else [2])


def test_a_command_that_was_cut_short_doubles_no_job_when_it_is_repeated(dq, control, service):
    service.kill(service.actor(InOrder("k")), 0)
    with patch.object(MemoryAdmin, "delete", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        control.dead_retry()
    control.dead_retry()
    dq.advance(60)

    assert (service.calls, control.dead_list().letters) == ([0], [])


def test_a_replayed_job_obeys_its_limits_and_its_tenants_pause(dq, control, service):
    service.kill(service.actor(FairShare("acme"), InOrder("k"), RateLimited(1, 10)), 0, 1)
    control.pause(tenant="acme")
    control.dead_retry()
    dq.advance(60)
    assert (service.calls, control.waiting_of_tenant("acme")) == ([], 2)
    control.resume(tenant="acme")
    dq.advance(60)

    assert [job.starts[-1] for job in dq.jobs()] == [100, 110]


@pytest.mark.parametrize("scheduled", [[], [FairShare("t")], [InOrder("k")]], ids=["broker", "fair", "ordered"])
@pytest.mark.parametrize("delay", [None, 500])
def test_a_letter_replaces_no_newer_debounced_job(dq, control, service, scheduled, delay):
    actor = service.actor(*scheduled, Debounce(5, "doc"))
    service.kill(actor, "old")
    actor.send_with_options(args=["new"], delay=delay)
    dq.advance(1)
    control.dead_retry()
    dq.advance(60)

    assert service.calls == ["new"]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_of_two_debounced_letters_the_newer_runs(dq, control, service, order):
    ids = service.kill(service.actor(Debounce(5, "doc")), "old", "new")
    for index in order:
        control.dead_retry(message_ids=[ids[index]])
        dq.advance(1)
    dq.advance(60)

    assert service.calls == ["new"]


def test_a_job_that_was_cancelled_as_a_letter_has_its_key_again_once_it_is_replayed(dq, control, service):
    actor = service.actor(Deduplicate(), RateLimited(1, 3600))
    (dead,) = service.kill(actor, 0)
    control.cancel(dead)
    control.dead_retry()
    dq.drain()

    assert actor.send(0).options["duplicate_of"] == dead
