import dramatiq
import pytest
from dramatiq import Message

from dq_middleware import (
    ConfigurationError,
    Control,
    Debounce,
    FairShare,
    InOrder,
    Latest,
    RateLimited,
    Snooze,
    UniqueJob,
    current_job,
    events,
)
from dq_middleware.middleware import app_of

from .timelines import actor_with, failing_if, outcome, send_at, through

pytestmark = pytest.mark.usefixtures("leaves_sound_data")

RETRIES = {"max_retries": 3, "min_backoff": 10_000, "max_backoff": 10_000}
WAYS = pytest.mark.parametrize("outer", [[], [FairShare("tenant")], [InOrder("key")]], ids=["plain", "fair", "ordered"])


@WAYS
def test_only_the_newest_of_a_key_runs_and_the_others_name_a_successor(dq, outer):
    actor = actor_with([*outer, Latest("doc:{doc}")], lambda doc: None)
    sent = [actor.send(doc) for doc in (1, 1, 2, 1)]
    dq.drain()

    assert [outcome(dq[message]) for message in sent] == ["skipped", "skipped", 0, 0]
    ended = Control().why(sent[1].message_id).ended
    assert (ended.state, ended.layer, ended.key, ended.replaced_by) == (
        "skipped",
        "Latest",
        "doc:1",
        sent[3].message_id,
    )


@WAYS
@pytest.mark.parametrize("cancel_running", [False, True])
def test_a_newer_job_waits_for_the_running_one_or_interrupts_it(dq, outer, cancel_running):
    def body(version):
        try:
            if version == 1:
                sent.extend(actor.send(each) for each in (2, 3))
                dq.advance(10)
            log.append(f"{version} done")
        finally:
            log.append(f"{version} ended")

    log, cancels = [], []
    events.listen(events.JobCancelled, cancels.append)
    actor = actor_with([*outer, Latest("doc", cancel_running=cancel_running)], body, **RETRIES)
    sent = [actor.send(1)]
    dq.advance(100)

    assert log == ["1 done"] * (not cancel_running) + ["1 ended", "3 done", "3 ended"]
    assert [dq[message].state for message in sent] == [
        "skipped" if cancel_running else "completed",
        "skipped",
        "completed",
    ]
    if cancel_running:
        assert Control().why(sent[0].message_id).ended.replaced_by == sent[1].message_id
    assert (cancels, Control().actions(), Control().history(state="cancelled")) == ([], [], [])


@pytest.mark.parametrize(
    "layers",
    [
        [Latest("{key}"), RateLimited(1, 10)],
        [RateLimited(1, 10), Latest("{key}")],
        [RateLimited(1, 10), through, Latest("{key}")],
        [Latest("{key}"), through, RateLimited(1, 10)],
        [FairShare("tenant"), Latest("{key}"), RateLimited(1, 10)],
    ],
    ids=range(5),
)
def test_a_newer_job_takes_the_place_in_line(dq, layers):
    actor = actor_with(layers, lambda key: None)
    starts = send_at(dq, actor, [(0, "a"), (1, "b"), (2, "c"), (3, "b"), (4, "b")], until=5)
    assert starts == [0, "skipped", "waiting", "skipped", "waiting"]

    dq.advance(100)
    assert [round(job.starts[0]) for job in dq.jobs("completed")] == [0, 20, 10]


@WAYS
@pytest.mark.parametrize("error", [OSError(), Snooze(10)], ids=["retry", "snooze"])
def test_an_older_job_does_not_come_back_after_a_newer(dq, outer, error):
    def body(version):
        if version == 1:
            raise error

    actor = actor_with([*outer, Latest("doc")], body, **RETRIES)
    send_at(dq, actor, [(0, 1), (1, 2)])

    assert [(job.state, len(job.starts)) for job in dq.jobs()] == [("skipped", 1), ("completed", 1)]


@pytest.mark.parametrize("outer", [[], [FairShare("tenant")]], ids=repr)
def test_only_the_newest_dead_letter_runs_again(dq, outer):
    actor = actor_with([*outer, Latest("doc")], lambda: failing_if(dq.now < 100))
    send_at(dq, actor, [0, 1, 2], until=30 * 86400)
    assert Control().dead_retry().done == 3
    dq.drain()

    assert [job.state for job in dq.jobs()] == ["skipped", "skipped", "completed"]


def test_the_newest_job_is_retried(dq):
    actor = actor_with([Latest("doc")], lambda: failing_if(current_job().attempt < 3), **RETRIES)
    message = actor.send()
    dq.advance(100)

    assert (dq[message].state, len(dq[message].starts)) == ("completed", 3)


@WAYS
@pytest.mark.parametrize("beside", [[], [Debounce(5, key="doc")]], ids=["alone", "with Debounce"])
@pytest.mark.parametrize("delays", [(3000, 0), (0, 3000), (60_000, 0), (0, 60_000)], ids=str)
def test_the_order_of_the_sends_decides_whatever_the_delays(dq, outer, beside, delays):
    actor = actor_with([*outer, *beside, Latest("doc")])
    sent = [actor.send_with_options(delay=delay or None) for delay in delays]
    dq.advance(1000)

    assert [dq[message].state for message in sent] == ["skipped", "completed"]


def test_with_debounce_the_last_of_a_burst_runs_after_the_quiet_time(dq):
    actor = actor_with([Debounce(5, key="doc"), Latest("doc")])

    assert send_at(dq, actor, [0, 2, 4, 100]) == ["skipped", "skipped", 9, 105]


def test_no_lock_turns_the_newest_job_away(dq):
    message = actor_with([UniqueJob("lock"), Latest("doc")]).send()
    with dq.hold_lock("lock"):
        dq.advance(5)
    dq.drain()

    assert dq[message].starts == [5]


def test_a_job_that_is_cancelled_expires_or_fails_to_be_sent_replaces_none(dq):
    actor = actor_with([Latest("{doc}")], lambda doc, extra=None: None)
    older = [actor.send(doc) for doc in "abc"]
    Control().cancel(actor.send("a").message_id)
    actor.send_with_options(args=("b",), delay=10_000, max_age=1000)
    with pytest.raises(TypeError):
        actor.send("c", object())
    dq.advance(100)

    assert [dq[message].state for message in older] == ["completed"] * 3


def test_a_paused_backlog_shrinks_to_its_newest_job(dq):
    actor = actor_with([Latest("doc")], name="index")
    dq.drain()
    Control().pause(actor="index")
    assert send_at(dq, actor, [0, 1, 2], until=10) == ["skipped", "skipped", "waiting"]

    Control().resume(actor="index")
    dq.drain()
    assert dq.jobs()[-1].starts == [10]


def test_messages_of_a_sender_without_the_middleware_keep_their_order(dq, broker):
    order = []
    actor_with([Latest("doc"), RateLimited(1, 10)], order.append, name="index")
    for version in range(5):
        app_of(broker).transport(Message("default", "index", (version,), {}, {}))
    dq.advance(100)

    assert order == [0, 4]


@pytest.mark.parametrize("detour", ["delay", "dead letter"])
def test_a_message_that_redis_has_not_heard_of_stays_older_on_a_detour(dq, broker, detour):
    seen = []
    actor = actor_with([Latest("doc")], lambda version: seen.append(version), max_age=50_000)
    dq.drain()
    old = actor.message_with_options(args=(1,), dq_sent=app_of(broker).store.now())
    app_of(broker).transport(old, delay=10_000 if detour == "delay" else 60_000)
    dq.advance(1)
    actor.send(2)
    dq.advance(100)
    assert Control().dead_retry().done == (detour == "dead letter")
    dq.drain()

    assert (seen, dq[old].state) == ([2], "skipped")


def test_a_message_that_is_sent_again_is_newer(dq, broker):
    seen = []
    actor = actor_with([Latest("doc")], lambda version: seen.append(version))
    first = actor.send(1)
    actor.send(2)
    broker.enqueue(first)
    dq.drain()

    assert seen == [1]


def test_a_key_function_may_exempt_a_job(dq):
    actor = actor_with([Latest(lambda job: None)])

    assert [outcome(dq[message]) for message in [actor.send(), actor.send()] if not dq.drain()] == [0, 0]


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ([Latest(None)], "needs a key"),
        ([Latest("{missing}")], "missing"),
        ([Latest("a", cancel_running="yes")], "True or False"),
        ([Latest("a"), Latest("b")], "only one"),
    ],
)
def test_a_bad_value_is_refused_at_import(layers, cause):
    with pytest.raises(ConfigurationError, match=f"'index', layer Latest.*{cause}"):
        dramatiq.actor(lambda: None, actor_name="index", middleware=layers)
