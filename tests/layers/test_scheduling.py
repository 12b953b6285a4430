"""`FairShare`, `Priority` and `InOrder`: whose turn it is, and how they meet the other layers."""

from dataclasses import dataclass

import dramatiq
import pytest
from dramatiq.middleware import GroupCallbacks
from dramatiq.rate_limits.backends import StubBackend

from dq_middleware import (
    ConcurrencyLimit,
    ConfigurationError,
    Debounce,
    Deduplicate,
    Dispatchable,
    FairShare,
    InOrder,
    JobMiddleware,
    Priority,
    RateLimited,
    RateLimitExceededError,
    RetryAfter,
    Skip,
    Snooze,
    UniqueJob,
    WaitingLimitError,
    current_job,
)
from dq_middleware.testing import Harness

from .timelines import actor_with, through


@pytest.fixture
def ran():
    return []


@pytest.fixture
def declare(dq, ran):
    """An actor whose job notes its name, and on its first runs does what `script` says."""
    runs = {}

    def work(name, script=()):
        ran.append(name)
        runs[name] = count = runs.get(name, 0) + 1
        step = script[count - 1] if count <= len(script) else None
        if step == "fail":
            raise OSError(name)
        if step in ("snooze", "retry_after"):
            raise (Snooze if step == "snooze" else RetryAfter)(5)

    return lambda *layers, **options: actor_with(list(layers), work, **options)


def tenant(job):
    return job.arguments["name"][0]


def send(actor, names):
    return [actor.send(name) for name in names.split()]


@pytest.mark.parametrize("guards", [[], [RateLimited(1, 1)], [RateLimited(1, 1), through, ConcurrencyLimit(1)]])
def test_tenants_take_turns_and_each_keeps_its_order(dq, declare, ran, guards):
    send(declare(FairShare(tenant), *guards), "a1 a2 a3 a4 b1 b2 c1")
    dq.advance(10)

    assert ran == ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]


def test_a_new_tenant_goes_next(dq, declare, ran):
    actor = declare(FairShare(tenant), RateLimited(1, 1))
    send(actor, "a1 a2 a3 a4")
    dq.advance(1.5)
    send(actor, "b1")
    dq.advance(10)

    assert ran == ["a1", "a2", "b1", "a3", "a4"]


def test_the_latest_weight_wins_across_actors(dq, declare, ran):
    limit = RateLimited(1, 1, "api")
    light, heavy = declare(FairShare(tenant), limit), declare(FairShare(tenant, weight=lambda job: 3), limit)
    for n in range(40):
        send(light, f"a{n} b{n}")
    send(heavy, "b")
    dq.advance(39)

    assert sum(name[0] == "b" for name in ran) in (29, 30, 31)


def test_jobs_without_fair_share_count_as_one_tenant(dq, declare, ran):
    limit = RateLimited(1, 1, "api")
    for plain in (declare(limit), declare(limit)):
        send(plain, " ".join(["plain"] * 20))
    dq.drain()
    send(declare(FairShare(tenant), limit), " ".join(["a"] * 20))
    dq.advance(20)

    assert ran.count("a") == 10


def test_a_lower_level_goes_first_on_a_guard(dq, declare, ran):
    limit = RateLimited(1, 1, "api")
    send(declare(limit), "plain1 plain2")
    dq.drain()
    send(declare(Priority(5), limit), "bulk")
    send(declare(Priority(lambda job: -len(job.arguments["name"])), limit), "u uu")
    dq.advance(10)

    assert ran == ["plain1", "uu", "u", "plain2", "bulk"]


def test_without_a_level_the_actors_priority_decides_and_then_the_messages(dq, declare, ran):
    limit = RateLimited(1, 1, "api")
    late, early = declare(Priority(), limit, priority=10), declare(Priority(), limit, priority=1)
    late.send_with_options(args=["late"], broker_priority=255)
    for urgency in (None, 3, 9):
        early.send_with_options(args=[f"early {urgency}"], broker_priority=urgency)
    dq.advance(10)

    assert ran == ["early 9", "early 3", "early None", "late"]


@pytest.mark.parametrize("order", ["abc", "acb", "bac", "bca", "cab", "cba"])
def test_the_first_turn_among_a_tenants_actors_goes_to_the_oldest_job(dq, declare, ran, order):
    with dq.hold_lock("k"):
        for name in order:
            send(declare(FairShare("t"), UniqueJob("k", on_blocked="wait"), actor_name=name), name)
        dq.drain()
    dq.drain()

    assert (ran[0], sorted(ran)) == (order[0], ["a", "b", "c"])


def test_the_actors_priority_counts_for_threads_but_not_on_a_guard(dq, declare, ran):
    send(declare(FairShare("t"), priority=9), "late")
    send(declare(FairShare("t"), priority=1), "early")
    dq.drain()
    with dq.hold_lock("k"):
        for priority in (9, 1):
            send(declare(FairShare("t"), UniqueJob("k", on_blocked="wait"), priority=priority), f"p{priority}")
        dq.drain()
    dq.drain()

    assert ran == ["early", "late", "p9", "p1"]


@pytest.mark.parametrize(
    "guards", [[], [RateLimited(2, 1, "api")], [FairShare(tenant), Priority(lambda job: -job.attempt)]]
)
@pytest.mark.parametrize("step", ["fail", "snooze", "retry_after"])
def test_a_key_stays_in_order_while_other_keys_go_on(dq, declare, ran, step, guards):
    first, second = (declare(InOrder(tenant), *guards, max_retries=3, min_backoff=9000) for _ in range(2))
    first.send("a1", [step, step])
    waiting = second.send("a2")
    first.send("a3")
    second.send("b1")
    dq.advance(1)
    assert (dq[waiting].state, dq[waiting].layer, dq[waiting].key) == ("waiting", "InOrder", "a")
    dq.advance(200)

    assert [name for name in ran if name != "b1"] == ["a1", "a1", "a1", "a2", "a3"]
    # RetryAfter holds the limit for every key.
    assert ran.index("b1") <= 2 or (step, len(guards)) == ("retry_after", 1)


def test_priority_chooses_only_among_the_first_jobs_of_keys(dq, declare, ran):
    send(declare(InOrder(tenant), Priority(lambda job: int(job.arguments["name"][1]))), "a5 a1 b3")
    dq.drain()

    assert ran == ["b3", "a5", "a1"]


def test_a_delayed_job_joins_its_key_when_it_is_due(dq, declare, ran):
    actor = declare(InOrder("k"))
    delayed = actor.send_with_options(args=["delayed"], delay=2000)
    actor.send("first", ["snooze"])
    dq.advance(1)
    assert dq[delayed].state == "queued"
    actor.send("second")
    dq.advance(2)
    actor.send("last")
    dq.advance(10)

    assert ran == ["first", "first", "second", "delayed", "last"]


def test_however_a_job_ends_the_next_one_goes(dq, declare, ran):
    actor = declare(InOrder("k"), Skip(lambda job: job.arguments["name"] == "skipped"))
    messages = [actor.send("dead", ["fail"]), actor.send("skipped"), actor.send("last")]
    dq.drain()

    assert [dq[message].state for message in messages] == ["failed", "skipped", "completed"]


@pytest.mark.parametrize(
    ("on_dead", "order"), [("hold", ["dead", "dead", "next"]), ("continue", ["dead", "next", "dead"])]
)
def test_a_replayed_dead_letter_goes_first_only_if_it_holds_its_key(dq, broker, declare, ran, on_dead, order):
    actor = declare(InOrder("k", on_dead=on_dead))
    dead = actor.send("dead", ["fail"])
    actor.send("next")
    dq.advance(60)
    broker.enqueue(dead)
    dq.drain()

    assert ran == order


def test_a_retry_keeps_its_place_though_its_key_cannot_be_worked_out_again(dq, declare, ran):
    def key(job):
        return "k" if job.attempt == 1 else 1 / 0

    actor = declare(InOrder(key), max_retries=1, min_backoff=5000)
    first, second = actor.send("first", ["fail"]), actor.send("second")
    dq.advance(100)

    assert (dq[first].state, dq[second].starts[0] >= 2.5) == ("failed", True)


@pytest.mark.parametrize("layers", [[], [FairShare("t")]])
@pytest.mark.parametrize(("step", "order"), [("snooze", "1 2 3 4 5 6 7 1"), ("retry_after", "1 1 2 3 4 5 6 7")])
def test_a_snooze_goes_to_the_back_and_a_retry_after_keeps_its_place(dq, declare, ran, layers, step, order):
    actor = declare(*layers, RateLimited(1, 2))
    actor.send("1", [step])
    send(actor, "2 3 4 5 6 7")
    dq.advance(100)

    assert ran == order.split()


def test_max_wait_starts_at_a_guards_first_refusal(dq, declare):
    actor = declare(InOrder("k"), RateLimited(2, 100, max_wait=3))
    actor.send("first", ["snooze"])
    behind = actor.send("behind")
    dq.advance(7.9)
    assert dq[behind].state == "waiting"
    dq.advance(0.2)

    assert isinstance(dq[behind].error, RateLimitExceededError)


def test_max_wait_ends_every_job_of_a_backlog_on_time(dq, declare):
    actor = declare(FairShare(tenant), RateLimited(1, 100, max_wait=10))
    send(actor, "a1 a2 a3 b1")
    dq.advance(5)
    send(actor, "a4 c1")
    dq.advance(5.1)
    assert len(dq.jobs("failed")) == 3
    dq.advance(5)

    assert len(dq.jobs("failed")) == 5


def test_on_blocked_is_decided_when_the_jobs_turn_comes(dq, declare):
    actor = declare(FairShare("t"), UniqueJob("k"))
    with dq.hold_lock("k"):
        skipped = actor.send("skipped")
        dq.drain()
        later = actor.send("later")
    dq.drain()

    assert (dq[skipped].state, dq[later].state) == ("skipped", "completed")


def test_deduplicate_and_debounce_work_beside_them(dq, declare, ran):
    send(declare(InOrder("k"), Deduplicate()), "same same other")
    send(declare(FairShare("t"), Debounce(2, "k")), "old new")
    dq.advance(10)

    assert sorted(ran) == ["new", "other", "same"]


def test_a_waiting_job_shows_its_guard(dq, declare):
    _, second = send(declare(FairShare(tenant), RateLimited(1, 60, "api")), "a1 a2")
    dq.drain()
    assert (dq[second].state, dq[second].layer, dq[second].key) == ("waiting", "RateLimited", "api")
    dq.advance(60)

    assert (dq[second].state, dq[second].layer) == ("completed", None)


def test_pipelines_hooks_async_actors_and_job_classes_work(dq, broker, ran):
    class Stamp(dramatiq.Middleware):
        def before_enqueue(self, broker, message, delay):
            message.options["tenant"] = "t"

    async def double(n):
        return n * 2

    @dataclass
    class Note(Dispatchable, middleware=[InOrder("{n}")]):
        n: int

        def handle(self):
            ran.append(self.n)

    broker.middleware.insert(0, Stamp())
    doubling = actor_with([FairShare(lambda job: job.message.options["tenant"])], double)
    last = actor_with([InOrder("k")], lambda n: Note.dispatch(n=n) and None)
    (doubling.message(1) | doubling.message() | last.message()).run()
    dq.drain()

    assert ran == [4]


def test_a_function_that_raises_fails_the_job_but_an_in_order_send_itself(dq, declare):
    for layer in (FairShare(lambda job: 1 / 0), FairShare("t", lambda job: -1), Priority(lambda job: "high")):
        message = declare(layer).send("x")
        dq.drain()
        assert dq[message].state == "failed"

    with pytest.raises(TypeError, match="ZeroDivisionError"):
        declare(InOrder(lambda job: 1 / 0)).send("x")


def test_a_send_is_refused_past_the_limits_but_a_workers_follow_up_is_not(ran):
    dramatiq.set_broker(broker := dramatiq.brokers.stub.StubBroker())
    broker.add_middleware(JobMiddleware(max_waiting=2, max_message_bytes=1000))
    with Harness(broker) as dq:
        actor = actor_with([FairShare(tenant), RateLimited(1, 60)], lambda name, result=None: ran.append(name))
        send(actor, "a1 a2 b1")
        with pytest.raises(WaitingLimitError, match=r"tenant 'a' has max_waiting \(2\)"):
            actor.send("a3")
        with pytest.raises(WaitingLimitError, match="max_message_bytes"):
            actor.send("c" * 1000)
        (actor_with([], lambda: "x" * 2000).message() | actor.message("a4")).run()
        dq.advance(600)

    assert sorted(ran) == ["a1", "a2", "a4", "b1"]


@pytest.mark.parametrize("shape", ["function", "list for each job", "scheduled"])
def test_a_changed_max_reaches_the_jobs_that_wait(dq, ran, shape):
    plan = {"max": 1}
    looked_up = RateLimited(lambda job: plan["max"], 600, "k")
    layers = {
        "function": [looked_up],
        "list for each job": lambda job: [RateLimited(plan["max"], 600, "k")],
        "scheduled": [FairShare("t"), looked_up],
    }[shape]
    actor = actor_with(layers, ran.append)
    send(actor, "1 2 3 4 5 6 7 8")
    dq.drain()
    plan["max"] = 4
    actor.send("9")
    dq.drain()
    assert ran == ["1", "2", "3", "4"]

    # Lowered, it is met at the next start.
    plan["max"] = 2
    dq.advance(600)
    assert ran[4:] == ["5", "6"]


def test_a_concurrency_limits_max_may_differ_by_job(dq):
    running, most = [], {}

    def work(plan):
        running.append(plan)
        most[plan] = max(most.get(plan, 0), running.count(plan))
        dq.advance(1)
        running.remove(plan)

    actor = actor_with([ConcurrencyLimit(lambda job: len(job.arguments["plan"]), "{plan}")], work)
    send(actor, "a a a bbb bbb bbb bbb")
    dq.advance(60)

    assert (most, len(dq.jobs("completed"))) == ({"a": 1, "bbb": 3}, 7)


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([FairShare("{missing}")], "not a parameter"),
        ([FairShare(None)], "key must be"),
        ([FairShare("t", 0)], "weight must be"),
        ([FairShare("t", float("nan"))], "weight must be"),
        ([FairShare("t", lambda: 1)], "plain function"),
        ([Priority(1.5)], "level must be"),
        ([Priority(10**20)], "level must be"),
        ([InOrder("k", on_dead="drop")], "on_dead must be"),
        ([InOrder("a"), InOrder("b")], "only one"),
        ([RateLimited(lambda: 1, 1)], "plain function"),
    ],
)
def test_a_bad_value_is_refused_at_import(broker, layers, words):
    with pytest.raises(ConfigurationError, match=f"'named'.*{words}"):
        actor_with(layers, name="named")


@pytest.mark.parametrize("layer", [FairShare("t"), Priority(), InOrder("k")])
def test_they_go_only_in_fixed_lists(dq, layer):
    by_hand = actor_with([], lambda: layer.handle(current_job(), lambda job: None))
    messages = [actor_with(lambda job: [layer]).send(), by_hand.send()]
    dq.drain()

    assert ["acts when a job is sent" in str(dq[message].error) for message in messages] == [True, True]


def test_a_groups_callback_runs_after_its_scheduled_jobs(broker, ran):
    broker.add_middleware(GroupCallbacks(StubBackend()))
    with Harness(broker) as dq:
        member = actor_with([FairShare("{name}"), RateLimited(1, 60)], lambda name: ran.append(name))
        group = dramatiq.group(member.message(name) for name in "ab")
        group.add_completion_callback(actor_with([], ran.append).message("callback"))
        group.run()
        dq.advance(60)

    assert ran == ["a", "b", "callback"]
