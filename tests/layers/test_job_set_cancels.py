"""Cancelling a job set, wherever its members are."""

import pytest

from dq_middleware import (
    ConcurrencyLimit,
    Control,
    Deduplicate,
    FairShare,
    InOrder,
    JobSet,
    NotFoundError,
    RateLimited,
    Snooze,
    current_job,
)
from dq_middleware.middleware import app_of

from .job_sets import ONE_RETRY, WAYS, counts, sent_as
from .timelines import actor_with, failing_if

pytestmark = pytest.mark.usefixtures("leaves_sound_data")


@WAYS
def test_members_end_at_once_wherever_they_are_and_use_no_limit(dq, finishes, outer):
    def snoozes():
        raise Snooze(9000)

    limited, plain = actor_with([*outer, RateLimited(1, 3600, key="api")]), actor_with(outer, name="plain")
    paused, ordered = actor_with(outer, name="paused"), actor_with([InOrder("key"), RateLimited(1, 3600)])
    retried = actor_with(outer, failing_if, max_retries=1, min_backoff=9_000_000)
    dq.drain()
    Control().pause(actor="paused")
    with JobSet("all", on_finish=finishes.actor.message()) as jobs:
        jobs.send(actor.message() for actor in [limited] * 100 + [ordered] * 3 + [paused, retried])
        jobs.send([actor_with(outer, snoozes).message()])
        jobs.send(plain.message(), delay=9_000_000)
        dq.drain()
        outsider = limited.send()
        jobs.send(plain.message())
        assert JobSet("all").cancel().is_cancelled
        jobs.send(plain.message())
    dq.drain()

    assert [(final["is_cancelled"], counts(final)) for _, final in finishes] == [
        (True, {"completed": 2, "cancelled": 107})
    ]
    assert [job.starts for job in dq.jobs(actor="plain")] == [[]] * 3
    dq.advance(4000)
    assert round(dq[outsider].starts[0]) == 3600


def test_a_member_at_the_front_does_not_start_before_the_cancel_has_come_to_it(dq):
    actor = actor_with([ConcurrencyLimit(1000)])
    jobs = sent_as("many", *(actor.message() for _ in range(200)))
    jobs.cancel()
    dq.advance(1)

    assert (counts(jobs.progress()), [job for job in dq.jobs() if job.starts]) == ({"cancelled": 200}, [])


def test_a_running_member_is_interrupted_and_is_not_retried_and_its_pipeline_ends(dq):
    def body():
        try:
            current_job().job_set.cancel()
            seen.append("went on")
        finally:
            seen.append("cleaned up")

    seen = []
    first = actor_with([], body, **ONE_RETRY).message()
    jobs = sent_as("self", first | actor_with([], lambda _: seen.append("next")).message())
    dq.advance(10)

    assert (seen, counts(jobs.progress())) == (["cleaned up"], {"cancelled": 1})
    assert [(job.message_id, job.layer) for job in Control().history()] == [(first.message_id, "JobSet")]
    assert Control().actions() == []


def test_a_running_member_is_interrupted_however_many_sets_are_cancelled_before_its_worker_hears(dq, broker):
    def body():
        connection.run("admin/cancel_set", id="", name="first")
        connection.client.zadd(connection.prefix + "cancelled-sets", {f"later{n}": 2**53 for n in range(1000)})
        dq.advance(1)
        seen.append("went on")

    seen, connection = [], app_of(broker).connection
    jobs = sent_as("first", actor_with([], body).message())
    dq.drain()

    assert (seen, counts(jobs.progress())) == ([], {"cancelled": 1})


def test_a_cancel_leaves_other_sets_and_frees_keys(dq):
    actor = actor_with([FairShare("tenant"), Deduplicate()], lambda number: None)
    cancelled, other = sent_as("a", actor.message(1), delay=5000), sent_as("b", actor.message(2), delay=5000)
    cancelled.cancel()
    dq.advance(1)
    again = actor.send(1)
    dq.advance(10)

    assert (counts(cancelled.progress()), counts(other.progress())) == ({"cancelled": 1}, {"completed": 1})
    assert dq[again].state == "completed"


def test_a_finished_set_stays_as_it_is_and_an_unknown_one_is_named(dq):
    jobs = sent_as("done", actor_with([]).message())
    dq.drain()

    assert not jobs.cancel().is_cancelled
    with pytest.raises(NotFoundError, match="'other'"):
        JobSet("other").cancel()


def test_a_dead_letter_or_a_requeued_member_of_a_cancelled_set_does_not_run(dq):
    failing, waiting = actor_with([], failing_if).message(), actor_with([]).message()
    with JobSet("gone") as jobs:
        jobs.send(failing)
        jobs.send(waiting, delay=5000)
    dq.drain()
    Control().waiting_requeue()
    progress = jobs.cancel()
    assert (counts(progress), progress.is_finished) == ({"failed": 1, "cancelled": 1}, True)

    Control().dead_retry()
    dq.advance(10)
    assert (counts(jobs.progress()), dq[failing].starts, dq[waiting].starts) == ({"cancelled": 2}, [0], [])


def test_an_operator_lists_shows_and_cancels(dq):
    actor, control = actor_with([], lambda fails: failing_if(fails), name="work"), Control()
    sent_as("done")
    failed = [actor.message(True) for _ in range(3)]
    sent_as("running", *failed).send(actor.message(False), delay=60_000)
    sent_as("newer", actor.message(False), delay=60_000)
    dq.drain()

    listed = control.job_sets()
    assert ([each.name for each in listed.sets], listed.active, listed.total) == (["newer", "running", "done"], 2, 3)
    assert [each.name for each in control.job_sets(limit=2, offset=1).sets] == ["running", "done"]
    assert [each.name for each in control.status().job_sets] == ["newer", "running"]
    first, rest = control.job_set(" running ", limit=2), control.job_set("running", offset=2)
    assert (first.has_more_failures, rest.has_more_failures) == (True, False)
    assert {(job.message_id, job.actor, job.error) for job in first.failures + rest.failures} == {
        (message.message_id, "work", "OSError: down") for message in failed
    }

    assert control.job_set_cancel("running", reason="wrong file").is_cancelled
    assert not control.job_set_cancel("done").is_cancelled
    assert [(each.command, each.subject, each.reason) for each in control.actions()] == [
        ("sets cancel", "set running", "wrong file")
    ]
