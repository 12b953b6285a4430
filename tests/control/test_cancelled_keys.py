"""A cancelled job stands for no other job, wherever it is."""

import pytest

from dq_middleware import Debounce, Deduplicate, FairShare, RateLimited, Snooze, current_job

from ..layers.timelines import actor_with, failing_if, through


def snoozing_once(job, next):
    if job.arguments["text"] == "old":
        raise Snooze(100)
    return next(job)


PLACES = {
    "on the broker": ([], None, False),
    "delayed": ([], 60_000, True),
    "delayed in the waiting room": ([FairShare("t")], 60_000, True),
    "waiting": ([RateLimited(1, 60, "api")], None, True),
    "waiting before a custom layer": ([RateLimited(1, 60, "api"), through], None, True),
    "snoozing before it": ([snoozing_once], None, True),
    "in its backoff": ([lambda job, next: failing_if(job.arguments["text"] == "old") or next(job)], None, True),
}


@pytest.mark.parametrize("place", PLACES)
def test_its_deduplicate_key_is_free_at_once(dq, control, place):
    outer, delay, has_arrived = PLACES[place]
    ran = []
    actor = actor_with([*outer, Deduplicate("k")], lambda text: ran.append(text), max_retries=3)
    actor_with([RateLimited(1, 60, "api")]).send()
    old = actor.send_with_options(args=["old"], delay=delay)
    if has_arrived:
        dq.drain()
    assert actor.send("early").options["duplicate_of"] == old.message_id
    control.cancel(old.message_id)
    assert control.limits("k") == []
    new = actor.send_with_options(args=["new"], delay=200_000)
    dq.advance(150)

    assert actor.send("late").options["duplicate_of"] == new.message_id
    dq.advance(150)
    assert ran == ["new"]


def test_a_discarded_job_frees_a_key_that_it_had_not_come_to(dq, control):
    actor = actor_with([RateLimited(1, 60), through, Deduplicate()])
    actor.send(0)
    waiting = actor.send(1)
    dq.drain()
    control.waiting_cancel([waiting.message_id], discard=True)

    assert "duplicate_of" not in actor.send(1).options


def test_a_running_job_frees_its_key_as_it_is_cancelled(dq, control):
    sent = []

    def body(text):
        if text == "old":
            try:
                control.cancel(current_job().message.message_id)
            finally:
                sent.append(actor.send("new"))

    actor = actor_with([Deduplicate("k")], body)
    actor.send("old")
    dq.drain()

    assert dq[sent[0]].state == "completed"


@pytest.mark.parametrize("scheduled", [[], [FairShare("t")]], ids=["broker", "scheduled"])
def test_no_debounced_job_gives_way_to_a_delayed_one_that_was_cancelled(dq, control, scheduled):
    actor = actor_with([*scheduled, Debounce(10, "doc")])
    control.cancel(actor.send_with_options(delay=5000).message_id)
    kept = actor.send()
    dq.advance(60)

    assert dq[kept].starts == [10]
