"""What became of a job, and its cancel, on the test kit."""

import dataclasses
import uuid

import dramatiq
import pytest
from dramatiq.brokers.stub import StubBroker
from dramatiq.middleware import SkipMessage

from dq_middleware import (
    Control,
    Debounce,
    Deduplicate,
    FairShare,
    InOrder,
    JobMiddleware,
    RateLimited,
    Skip,
    Snooze,
    ThrottlesExceptions,
    UniqueJob,
    current_job,
)
from dq_middleware.errors import NotFoundError
from dq_middleware.testing import Harness


def job(*layers, run=lambda *_: None, name="job", **options):
    return dramatiq.actor(lambda n=0: run(n), actor_name=name, middleware=list(layers), **{"max_retries": 0} | options)


def raising(error):
    def run(_):
        raise error

    return run


def send_as(actor, message_id):
    return actor.broker.enqueue(actor.message().copy(message_id=message_id))


def test_why_gives_a_waiting_jobs_layer_key_place_and_estimate(dq, control):
    call = job(RateLimited(1, 60, key="api"))
    done, _, third = (call.send() for _ in range(3))
    dq.drain()
    found = control.why(third.message_id)
    assert (found.state, found.layer, found.key, found.place) == ("waiting", "RateLimited", "api", 2)
    assert found.starts_in == pytest.approx(120, abs=1)
    assert control.why(done.message_id).state == "completed"
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.state = "running"


def test_why_names_what_skipped_a_job(dq, control):
    def only_weekdays(job, next):
        pass

    once, burst = job(Deduplicate(), name="once"), job(Debounce(5), name="burst")
    owner, duplicate, replaced, _ = once.send(), once.send(), burst.send(), burst.send()
    others = [job(layer, name=f"a{n}").send() for n, layer in enumerate([Skip(lambda job: True), only_weekdays])]
    by_itself = job(run=raising(SkipMessage()), name="itself").send()
    with dq.hold_lock("stock"):
        locked = job(UniqueJob("stock"), name="locked").send()
        dq.advance(10)

    found = [control.why(each.message_id) for each in (duplicate, replaced, *others, by_itself, locked)]
    assert {each.state for each in found} == {"skipped"}
    assert [each.layer for each in found] == [
        *("Deduplicate", "Debounce", "Skip", "only_weekdays", "SkipMessage", "UniqueJob")
    ]
    assert (found[0].ended.duplicate_of, found[-1].key) == (owner.message_id, "stock")
    assert [each.actor for each in control.history(actor="once")] == ["once"]


def test_only_a_final_failure_is_recorded_and_without_arguments_or_passwords(dq, control):
    call = job(run=raising(OSError("no route to\nredis://app:hunter2@db/0")), max_retries=1, min_backoff=60_000)
    message = call.send("a secret argument")
    dq.drain()
    assert control.history() == []
    dq.advance(3600)
    found = control.why(message.message_id)
    assert (found.state, found.cause) == ("failed", "OSError: no route to redis://app:***@db/0")
    assert "secret" not in repr([found, control.history(), control.dead_list()])


def test_failures_by_a_guard_say_what_happened(dq, control):
    throttled = job(ThrottlesExceptions(1, key="api"), run=raising(ConnectionError("carrier is down")), name="ship")
    impatient = job(RateLimited(1, 600, max_wait=5), name="impatient")
    _, refused, _, late = throttled.send(), throttled.send(), impatient.send(), impatient.send()
    dq.advance(10)
    assert control.why(refused.message_id).cause.endswith("It was tripped by ConnectionError: carrier is down")
    assert "has waited its max_wait of 5 s" in control.why(late.message_id).cause
    assert control.why(late.message_id).layer == "RateLimited"


def test_skips_do_not_push_out_failures_and_records_expire():
    dramatiq.set_broker(StubBroker([dramatiq.middleware.Retries(), JobMiddleware(history=3, history_ttl=100)]))
    broken, skipped = job(run=raising(OSError()), name="broken"), job(Skip(lambda job: True))
    with Harness() as dq:
        failure, skips = broken.send(), [skipped.send() for _ in range(5)]
        dq.drain()
        control = Control()
        assert [each.message_id for each in control.history()] == [each.message_id for each in (*skips[:1:-1], failure)]
        assert [each.state for each in control.history(state="failed")] == ["failed"]
        dq.advance(101)
        assert (control.history(), control.why(skips[-1].message_id).state) == ([], "unknown")
        assert control.why(failure.message_id).state == "failed"


def test_the_start_of_an_id_is_enough_if_one_job_has_it(dq, control):
    call, broken = job(RateLimited(1, 60)), job(run=raising(OSError()), name="broken")
    call.send()
    first, second = "abcdef01-2345" + str(uuid.uuid4())[13:], "abcdef01-2346" + str(uuid.uuid4())[13:]
    send_as(call, first), send_as(broken, second), send_as(call, "order 77")
    dq.drain()
    assert [control.why(start).message_id for start in (" ABCDEF01-2345 ", second[:15], "order 7")] == [
        *(first, second, "order 77")
    ]
    assert control.why("abcdef02").state == "unknown"
    for command in (control.why, control.cancel):
        with pytest.raises(NotFoundError, match="Several jobs"):
            command("abcdef01-234")
    with pytest.raises(NotFoundError, match="Give the whole id"):
        control.cancel("abcdef02")
    assert control.cancel(first[:13]).message_id == first


def test_a_cancelled_job_is_known_as_such_before_and_after_its_skip(dq, control):
    call = job(RateLimited(1, 60))
    _, message = call.send(), call.send()
    dq.drain()
    assert control.acting_as("ann").cancel(message.message_id, reason="a slip").state == "cancelled"
    for _ in range(2):
        found = control.why(message.message_id)
        assert (found.state, found.ended.by, found.ended.reason, found.job.actor) == (
            "cancelled",
            "ann",
            "a slip",
            "job",
        )
        dq.advance(100)
    assert dq[message].starts == []


@pytest.mark.parametrize("layers", [[], [Deduplicate("k")]], ids=["no layers", "deduplicate"])
def test_a_job_that_has_not_arrived_is_dropped_within_a_week(dq, control, layers):
    call = job(*layers)
    soon = call.send_with_options(delay=1000)
    assert control.cancel(soon.message_id, reason="a slip").state == "requested"
    assert control.why(soon.message_id).cancel_requested
    dq.advance(10)
    assert (dq[soon].starts, control.why(soon.message_id).ended.reason) == ([], "a slip")
    assert "duplicate_of" not in call.send().options

    control.cancel("late")
    dq.advance(8 * 86400)
    control.cancel("another")
    late = send_as(call, "late")
    dq.drain()
    assert dq[late].state == "completed"


def test_a_cancel_reaches_a_retry_and_a_job_that_is_sent_later(dq, control):
    flaky, fair = job(run=raising(OSError()), max_retries=5), job(FairShare("a"), RateLimited(1, 60), name="fair")
    message = flaky.send()
    dq.drain()
    control.cancel(message.message_id), control.cancel("later")
    later, other = send_as(fair, "later"), fair.send()
    dq.advance(3600)
    assert [dq[each].starts for each in (message, later, other)] == [[0], [], [0]]


@pytest.mark.parametrize("afterwards", [None, OSError(), Snooze(1)], ids=["returns", "raises", "snoozes"])
def test_a_running_job_is_not_retried_whatever_it_does_with_its_interrupt(dq, control, afterwards):
    answers = []

    def run(n):
        try:
            dq.advance(10 if n == 0 else 0)
        except BaseException:
            if afterwards:
                raise afterwards from None

    slow = job(InOrder("k", on_dead="hold"), ThrottlesExceptions(1), run=run, max_retries=5)
    first, second = slow.send(0), slow.send(1)
    job(run=lambda _: answers.append(control.cancel(first.message_id).state), name="operator").send_with_options(
        delay=5000
    )
    dq.advance(3600)
    assert answers == ["interrupting"]
    assert [(dq[each].state, dq[each].starts) for each in (first, second)] == [("skipped", [0]), ("completed", [10])]
    assert (control.why(first.message_id).state, control.dead_list().letters) == ("cancelled", [])


def test_a_job_can_cancel_itself(dq, control):
    reached = []

    def run(_):
        control.cancel(current_job().message.message_id)
        reached.append(True)

    message = job(run=run).send()
    dq.drain()
    assert (reached, control.why(message.message_id).state) == ([], "cancelled")
