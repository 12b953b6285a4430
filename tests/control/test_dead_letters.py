"""Dead letters, on the test kit. tests/cli/test_dead.py has the real brokers."""

import dramatiq
import pytest

from dq_middleware import Deduplicate, InOrder, RateLimited, current_job


@pytest.fixture
def errors():
    """By a job's argument, what it raises."""
    return {}


@pytest.fixture
def job(errors):
    def run(n):
        if n in errors:
            raise errors[n]

    return lambda *layers, name="job", **options: dramatiq.actor(
        run, actor_name=name, middleware=list(layers), **{"max_retries": 0} | options
    )


def test_letters_are_listed_grouped_and_chosen(dq, control, job, errors):
    ship, mail = job(name="ship"), job(name="mail", queue_name="mail")
    errors |= {0: OSError("down"), 1: OSError("down"), 2: ValueError("Bad address"), 3: OSError("down")}
    old = [ship.send(0), ship.send(1)]
    dq.advance(3600)
    new = [ship.send(2), mail.send(3)]
    dq.advance(60)

    def listed(**filters):
        return [letter.message_id for letter in control.dead_list(**filters).letters]

    ids = [message.message_id for message in old + new]
    assert listed() == ids[::-1]
    assert (listed(limit=1), control.dead_list(limit=1).complete) == ([ids[3]], False)
    assert listed(actor="mail") == listed(newer_than=600, error="oserror") == [ids[3]]
    assert listed(error="bad ADDRESS") == listed(message_ids=[ids[2][:10]]) == [ids[2]]
    assert listed(older_than=600) == ids[1::-1]
    assert [(each.actor, each.error, each.count) for each in control.dead_list(group=True).groups[:1]] == [
        ("ship", "OSError: down", 2)
    ]

    assert control.dead_delete(error="ValueError").done == 1
    errors.clear()
    assert control.dead_retry(older_than=600).done == 2
    assert (listed(), control.dead_list().unindexed) == ([ids[3]], 0)
    dq.drain()
    assert [dq[message].state for message in old + new] == ["completed", "completed", "failed", "failed"]
    assert [control.why(each).state for each in ids] == ["completed", "completed", "failed", "failed"]


def test_a_retried_job_has_fresh_retries_and_goes_through_its_guards(dq, control):
    attempts = []

    @dramatiq.actor(middleware=[RateLimited(1, 100)], max_retries=1, min_backoff=1, max_backoff=1)
    def call():
        attempts.append((current_job().attempt, round(dq.now)))
        raise OSError

    call.send()
    dq.advance(110)
    assert control.dead_retry().done == 1
    dq.advance(1000)
    assert attempts == [(1, 0), (2, 100), (1, 200), (2, 300)]
    assert len(control.dead_list().letters) == 1


def test_a_retry_is_a_duplicate_of_a_pending_job_and_outlives_an_earlier_cancel(dq, control, job, errors):
    once, errors[0], errors[1] = job(Deduplicate()), OSError(), OSError()
    first, second = once.send(0), once.send(1)
    dq.drain()
    errors.clear()
    pending = once.send_with_options(args=[0], delay=5000)
    assert control.cancel(second.message_id).ended.state == "failed"
    control.dead_retry()
    dq.advance(10)
    assert control.why(first.message_id).ended.duplicate_of == pending.message_id
    assert dq[second].state == "completed"


@pytest.mark.parametrize(("command", "starts"), [("dead_retry", [[0, 10], [10]]), ("dead_delete", [[0], [10]])])
def test_a_key_that_a_letter_holds_up_goes_on(dq, control, job, errors, command, starts):
    hook, errors[0] = job(InOrder("k", on_dead="hold")), OSError()
    messages = [hook.send(0), hook.send(1)]
    dq.advance(10)
    errors.clear()
    getattr(control, command)(actor="job")
    dq.drain()
    assert [dq[message].starts for message in messages] == starts


def test_a_refused_confirmation_changes_nothing(dq, control, job, errors):
    errors[0] = OSError()
    job().send(0)
    dq.drain()

    def refuse(counts):
        raise PermissionError(counts)

    with pytest.raises(PermissionError, match=r"\(1, 0\)"):
        control.dead_delete(everything=True, confirm=refuse)
    assert (len(control.dead_list().letters), control.actions()) == (1, [])
