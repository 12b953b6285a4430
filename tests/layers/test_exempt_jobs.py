"""A key function that returns None leaves its job out of that layer."""

import pytest
from dramatiq.middleware import AsyncIO

from dq_middleware import (
    ConcurrencyLimit,
    Control,
    Debounce,
    Deduplicate,
    FairShare,
    InOrder,
    RateLimited,
    RetryAfter,
    Snooze,
    ThrottlesExceptions,
    UniqueJob,
    WithoutOverlapping,
    current_job,
)
from dq_middleware.core.errors import StoreError
from dq_middleware.core.events import WaitEnded
from dq_middleware.middleware import app_of
from dq_middleware.store.operations import Store

from .timelines import actor_with, failing_if, play, send_at, through


def own_key(job):
    return job.arguments["key"]


def never(job):
    raise AssertionError("The layer does not apply to this job.")


def nothing(key=None):
    pass


def first_attempt_fails(key=None):
    failing_if(current_job().attempt == 1)


GUARDS = [
    RateLimited(1, 60, own_key),
    RateLimited(never, 60, own_key, cost=never),
    ConcurrencyLimit(never, own_key),
    UniqueJob(own_key),
    WithoutOverlapping(own_key, 5),
    ThrottlesExceptions(1, 1, own_key),
]
AT_SEND = [Deduplicate(own_key), Debounce(5, own_key)]
SCHEDULING = [InOrder(own_key, on_dead="hold"), FairShare(own_key, weight=never)]


def name_of(layer):
    return type(layer).__name__


@pytest.fixture
def calls(monkeypatch):
    """The names of the store's methods that have been called for a job's guards."""
    made = []

    def recording(name, method):
        return lambda *args, **options: made.append(name) or method(*args, **options)

    for name in ("admit", "announce", "release"):
        monkeypatch.setattr(Store, name, recording(name, getattr(Store, name)))
    return made


@pytest.mark.parametrize("layer", GUARDS + AT_SEND + SCHEDULING, ids=name_of)
def test_jobs_run_and_retry_without_a_call_for_the_layer(dq, calls, layer):
    actor = actor_with([layer], first_attempt_fails, max_retries=1, min_backoff=1000, max_backoff=1000)
    actor.send(), actor.send(), actor.send()
    dq.advance(3)

    assert [(job.state, job.starts[0], len(job.starts)) for job in dq.jobs()] == [("completed", 0, 2)] * 3
    assert calls == []


@pytest.mark.parametrize("layer", GUARDS, ids=name_of)
def test_a_guard_drops_out_when_it_is_applied_by_hand(dq, calls, layer):
    actor = actor_with([lambda job, next: layer.handle(job, next)], lambda key=None: layer.handle(current_job(), repr))

    assert play(dq, actor, [0, 0]) == [0, 0]
    assert [job.state for job in dq.jobs()] == ["completed"] * 2
    assert calls == []


@pytest.mark.parametrize("layer", GUARDS[:5], ids=name_of)
def test_the_block_of_acquire_runs_without_a_permit(dq, broker, layer):
    def body(key=None):
        with layer.acquire(timeout=0) as outer, layer.acquire(timeout=0):
            outer.report_cost(5)
            return [outer.fence]

    async def async_body(key=None):
        async with layer.acquire(timeout=0) as permit:
            return [permit.fence]

    broker.add_middleware(AsyncIO())
    actor_with([], body).send(), actor_with([], async_body).send()
    dq.drain()

    assert [job.result for job in dq.jobs()] == [[None], [None]]


@pytest.mark.parametrize(
    ("layer", "outcomes"),
    [
        (RateLimited(1, 10, own_key), [0, 0, 10, 0]),
        (Debounce(5, own_key), ["skipped", 0, 5, 0]),
        (Deduplicate(own_key), [0, 0, "skipped", 0]),
    ],
    ids=["RateLimited", "Debounce", "Deduplicate"],
)
def test_the_layer_still_applies_to_the_other_jobs(dq, layer, outcomes):
    sends = [(0, "k"), (0, None), (0, "k"), (0, None)]

    assert send_at(dq, actor_with([layer], nothing), sends) == pytest.approx(outcomes, abs=0.01)


@pytest.mark.parametrize("between", [[], [through]], ids=["one group", "three groups"])
@pytest.mark.parametrize("layer", GUARDS + AT_SEND + SCHEDULING, ids=name_of)
def test_a_job_waits_for_the_guards_around_it(dq, layer, between):
    actor = actor_with([UniqueJob("outer"), *between, layer, *between, RateLimited(1, 10, "inner")], nothing)
    actor.send(), actor.send(), actor.send()
    dq.advance(1)
    assert [(job.layer, job.key) for job in dq.jobs("waiting")] == [("RateLimited", "inner")] * 2

    dq.advance(30)
    assert [job.starts for job in dq.jobs()] == [[0], [10], [20]]


def test_the_end_of_a_wait_names_the_guard_that_applied(dq, broker):
    ended = []
    app_of(broker).events.listen(WaitEnded, ended.append)
    with dq.hold_lock("held"):
        actor_with([UniqueJob(own_key), WithoutOverlapping("held", on_blocked="wait")], nothing).send()
        dq.drain()
    dq.drain()

    assert [(event.layer, event.key) for event in ended] == [("WithoutOverlapping", "held")]


@pytest.mark.parametrize("layer", GUARDS[:1] + AT_SEND + SCHEDULING, ids=name_of)
def test_a_pause_of_the_actor_still_stops_the_job(dq, layer):
    actor = actor_with([layer], nothing)
    dq.drain()
    Control().pause(actor=actor.actor_name, duration=30)
    actor.send()
    dq.advance(60)

    assert dq.jobs()[0].starts == [30]


@pytest.mark.parametrize("layer", GUARDS[-1:] + AT_SEND + SCHEDULING, ids=name_of)
def test_dead_letters_block_nothing_and_can_be_replayed(dq, layer):
    is_down = [True]
    actor = actor_with([layer], lambda key=None: failing_if(is_down))
    actor.send(), actor.send()
    dq.drain()
    is_down.clear()

    assert Control().dead_retry().done == 2
    dq.drain()
    assert [(job.state, job.starts) for job in dq.jobs()] == [("completed", [0, 0])] * 2


@pytest.mark.parametrize("layer", AT_SEND, ids=name_of)
def test_a_flush_has_nothing_to_free(dq, broker, calls, monkeypatch, layer):
    message = actor_with([layer], nothing).send()
    monkeypatch.setattr(app_of(broker).adapter, "messages_to_flush", lambda queue: [message])
    broker.flush("default")

    assert calls == []


def test_a_job_without_an_order_passes_one_that_snoozes(dq):
    def body(key=None):
        if dq.now == 0:
            raise Snooze(10)

    sends = [(0, "k"), (0, None), (1, "k"), (1, None)]

    assert send_at(dq, actor_with([InOrder(own_key)], body), sends) == [0, 0, 10, 1]


def test_a_job_without_an_order_goes_through_the_broker_in_an_outage(dq, monkeypatch):
    def unreachable(*args, **options):
        raise StoreError("Redis is down.")

    actor = actor_with([InOrder(own_key)], nothing)
    with monkeypatch.context() as outage:
        outage.setattr(Store, "enter", unreachable)
        message = actor.send()
        with pytest.raises(ConnectionError):
            actor.send("k")
    dq.advance(5)

    assert dq[message].state == "completed"


def test_a_job_without_a_tenant_is_listed_without_one(dq):
    actor = actor_with([FairShare(own_key)], nothing)
    actor.send(), actor.send(7)

    assert {job.tenant for job in Control().waiting_list().jobs} == {None, "7"}


@pytest.mark.parametrize("key", [None, "tokens"])
@pytest.mark.parametrize("others", [[], [RateLimited(3, 60, "requests")]], ids=["alone", "beside another limit"])
def test_a_reported_cost_goes_to_no_other_limit(dq, others, key):
    def body(key=None, reported=None):
        current_job().report_cost(900, reported)

    actor = actor_with([RateLimited(1000, 60, own_key, cost=100), *others], body)

    assert play(dq, actor, [(0, None, key)] * 3) == [0, 0, 0]
    assert [job.state for job in dq.jobs()] == ["completed"] * 3


@pytest.mark.parametrize("named", [None, "tokens"])
def test_retry_after_puts_no_key_on_hold(dq, named):
    def body(key=None, is_refused=False):
        if is_refused and dq.now == 0:
            raise RetryAfter(10, key=named)

    play(dq, actor_with([RateLimited(9, 60, own_key)], body), [(0, None, True), (1, None), (1, "tokens")])

    assert [job.starts for job in dq.jobs()] == [[0, 10], [1], [1]]
