"""Turns among tenants and among a tenant's actors, and the places of delayed jobs."""

import dramatiq
import pytest

from dq_middleware import Control, FairShare, InOrder, RateLimited, Snooze
from dq_middleware.middleware import app_of

from .outside import pass_without_workers


def declare(name, ran, *layers, **options):
    return dramatiq.actor(lambda who, n=0: ran.append((name, who, n)), actor_name=name, middleware=[*layers], **options)


def test_a_stream_of_new_tenants_starves_no_older_one(dq):
    ran = []
    job = declare("job", ran, FairShare("{who}"), RateLimited(1, 1))
    for n in range(3):
        job.send("old", n)
    for second in range(60):
        job.send(f"new {second}")
        job.send(f"other {second}")
        dq.advance(1)

    assert [n for _, who, n in ran if who == "old"] == [0, 1, 2]


@pytest.mark.parametrize("guards", [[], [RateLimited(1, 1, "api")]], ids=["threads", "rate"])
def test_a_tenants_actors_take_turns_and_each_keeps_its_order(dq, guards):
    ran = []
    imports, webhook = (declare(name, ran, FairShare("{who}"), *guards) for name in ("import", "webhook"))
    for n in range(50):
        imports.send("ann", n)
    for n in range(2):
        webhook.send("ann", n)
    dq.advance(60)

    assert [n for name, _, n in ran[:5] if name == "webhook"] == [0, 1]
    assert [n for name, _, n in ran if name == "import"] == list(range(50))


def test_jobs_without_a_tenant_keep_their_order_across_actors(dq):
    ran = []
    first, second = (declare(name, ran, RateLimited(1, 1, "api")) for name in ("first", "second"))
    for n in range(12):
        (first if n < 10 else second).send("", n)
    dq.advance(20)

    assert [n for _, _, n in ran] == list(range(12))


def test_the_ledgers_forget_tenants_that_have_left(dq):
    job = declare("job", [], FairShare("{who}"), RateLimited(10, 1))
    for n in range(400):
        job.send("stays", n)
    for second in range(60):
        for n in range(5):
            job.send(f"{second} {n}")
        dq.advance(1)

    client = app_of(dramatiq.get_broker()).connection.client
    assert 0 < max(client.zcard(key) for key in client.keys("*:used:*")) < 100


def test_a_delayed_job_takes_its_place_when_it_is_due_although_no_worker_runs(dq):
    ran = []
    job = declare("job", ran, InOrder("k"))
    job.send_with_options(args=["", 1], delay=10_000)
    job.send_with_options(args=["", 3], delay=30_000)
    job.send("", 0)
    pass_without_workers(dq, 20)
    job.send("", 2)
    dq.advance(20)

    assert [n for _, _, n in ran] == [0, 1, 2, 3]


def test_expired_jobs_that_no_worker_serves_cost_nothing(dq):
    job = declare("job", [], FairShare("{who}"), max_age=1000)
    for n in range(50):
        dramatiq.get_broker().enqueue(job.message("ann", n).copy(queue_name="unserved"))
    store = app_of(dramatiq.get_broker()).store
    pass_without_workers(dq, 2)
    waits = [store.wake(" ", 1).seconds_until_due for _ in range(10)]

    assert waits[-1] > 86400


@pytest.mark.parametrize("pause", [{"actor": "job"}, {"tenant": "ann"}, {"key": "other"}, None], ids=str)
def test_a_filter_by_key_finds_the_jobs_that_wait_for_something_else(dq, pause):
    @dramatiq.actor(
        actor_name="job", middleware=[FairShare("ann"), RateLimited(9, 1, "other"), RateLimited(9, 1, "{who}")]
    )
    def job(who):
        raise Snooze(60)

    control = Control()
    dq.drain()
    if pause:
        control.pause(**pause)
    for who in "aab":
        job.send(who)
    dq.advance(1)

    assert control.waiting_cancel(key="a").done == 2
    dq.drain()
    assert [each.args for each in control.waiting_list().jobs] == [["b"]]
