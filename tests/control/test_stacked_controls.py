"""A change to a pause or a limit does what was asked, and leaves the other controls alone."""

import dramatiq
import pytest

from dq_middleware import ConcurrencyLimit, ConfigurationError, FairShare, InOrder, Quota, RateLimited
from dq_middleware.control import Maximum


def job(*layers, name="job"):
    return dramatiq.actor(lambda who="a", n=1: 1 / n, actor_name=name, middleware=list(layers), max_retries=0)


def starts(dq):
    return [round(at) for record in dq.jobs() for at in record.starts]


class DeclinedError(Exception):
    pass


def decline(question):
    raise DeclinedError(question)


@pytest.mark.parametrize("key", ["api:a", "api:*"])
@pytest.mark.parametrize(("temporary", "expected"), [(3, [0, 0, 0, 100, 200]), (0, [50, 150, 250, 350, 450])])
def test_a_standing_limit_is_back_when_a_temporary_one_ends(dq, control, key, temporary, expected):
    call = job(RateLimited(50, 100, "api:{who}"))
    standing = control.set_limit(key, 1, reason="the contract")
    changed = control.set_limit(key, temporary, duration=50)
    assert (changed.followed_by.id, changed.replaced) == (standing.id, [])
    assert [(each.max, each.ends_in, each.applies_in) for each in control.controls()] == [
        (temporary, 50, None),
        (1, None, 50),
    ]
    for _ in range(5):
        call.send()
    dq.advance(1000)
    assert starts(dq) == expected
    assert [(each.id, each.reason, each.applies_in) for each in control.controls()] == [
        (standing.id, "the contract", None)
    ]
    assert control.verify().problems == []


def test_the_slots_of_a_longer_limit_are_back_too(dq, control):
    call = job(ConcurrencyLimit(5, "render"))
    control.set_limit("render", 0, duration=100)
    control.set_limit("render", 5, duration=10)
    first = call.send()
    dq.advance(20)
    second = call.send()
    dq.advance(200)
    assert (dq[first].starts, dq[second].starts) == ([0], [100])


@pytest.mark.parametrize("subject", [{"actor": "job"}, {"key": "api"}, {"key": "a*"}, {"tenant": "a"}], ids=str)
def test_a_standing_pause_outlasts_a_temporary_one(dq, control, subject):
    call = job(FairShare("{who}"), RateLimited(5, 60, "api", max_wait=100))
    standing = control.pause(**subject, reason="legal")
    assert control.pause(**subject, duration=60).followed_by.reason == "legal"
    message = call.send()
    dq.advance(3600)
    assert (starts(dq), control.why(message.message_id).starts_in) == ([], None)
    assert [each.id for each in control.pauses(**subject)] == [standing.id]
    control.resume(**subject)
    dq.drain()
    assert (starts(dq), dq[message].state) == ([3600], "completed")


def test_a_control_that_lasts_longer_replaces_the_shorter_ones_and_says_so(control):
    job(RateLimited(50, 60, "api"))
    short, long = control.set_limit("api", 1, duration=100), control.set_limit("api", 2)
    assert ([each.id for each in long.replaced], long.followed_by) == ([short.id], None)
    assert [each.max for each in control.controls()] == [2]


def test_more_than_ten_controls_on_one_subject_are_refused(control):
    for seconds in range(100, 90, -1):
        control.pause(key="api", duration=seconds)
    with pytest.raises(ConfigurationError, match="10 longer controls"):
        control.pause(key="api", duration=1)
    assert len(control.controls()) == 10


def test_each_control_is_ended_alone_by_its_id(dq, control):
    for_any = control.set_limit("api", 7)
    call = job(RateLimited(5, 1, "api"), RateLimited(50, 60, "api"))
    standing = control.set_limit("api", 0, window=60)
    temporary = control.set_limit("api", 9, window=60, duration=600)
    pauses = control.pause(key="api"), control.pause(key="api", duration=60)
    call.send()

    assert [each.id for each in control.clear_limit("api", id=for_any.id)] == [for_any.id]
    assert [each.id for each in control.clear_limit("api", id=f" {temporary.id.upper()} ")] == [temporary.id]
    assert control.clear_limit("api", id=temporary.id) == []
    resumed = control.resume(key="api", id=pauses[0].id)
    assert ([each.id for each in resumed.lifted], resumed.remaining[0].id) == ([pauses[0].id], pauses[1].id)
    dq.advance(100)
    assert ([each.id for each in control.controls()], starts(dq)) == ([standing.id], [])


def test_a_resume_names_the_pattern_that_still_pauses_the_key(control):
    control.pause(key="sync:*"), control.pause(key="sync:a")
    assert [each.key for each in control.resume(key="sync:a").remaining] == ["sync:*"]


def test_a_resume_ends_only_the_pause_of_a_key_that_a_dead_letter_holds(dq, control):
    ordered = job(InOrder("account", on_dead="hold"))
    letter, later = ordered.send(n=0), ordered.send()
    dq.drain()
    control.pause(key="account")
    assert [each.kind for each in control.health().findings if each.subject == "account"] == ["held key"]

    for lifted in (1, 0):
        resumed = control.resume(key="account")
        assert (len(resumed.lifted), resumed.held_by) == (lifted, letter.message_id)
    with pytest.raises(DeclinedError):
        control.end_hold("account", confirm=decline)
    dq.advance(100)
    assert dq[later].state == "waiting"

    assert control.end_hold("account", reason="not needed").waiting == 1
    dq.drain()
    assert (dq[later].state, control.end_hold("account")) == ("completed", None)
    assert control.actions()[0].previous == f"held by dead letter {letter.message_id}"


def test_a_hold_that_began_after_the_question_stays(dq, control):
    ordered = job(InOrder("account", on_dead="hold"))
    later = [ordered.send(n=n) for n in (0, 0, 1)][-1]
    dq.drain()

    def meanwhile(order):
        control.dead_delete(message_ids=[order.holders[0].message_id])
        dq.drain()

    assert control.end_hold("account", confirm=meanwhile) is None
    dq.drain()
    assert dq[later].state == "waiting"


def test_a_key_has_its_idle_limits_too_so_none_is_chosen_by_chance(dq, control):
    job(RateLimited(5, 1, "api"), RateLimited(50, 60, "api", cost=2), ConcurrencyLimit(3, "api")).send()
    dq.advance(10)
    with pytest.raises(ConfigurationError, match="several limits"):
        control.set_limit("api", 9)
    control.set_limit("a*", 4, window=1)
    assert control.maxima("api") == [
        Maximum("slots", None, 3, 3, None),
        Maximum("rate", 1, 4, 5, 1),
        Maximum("rate", 60, 50, 50, 2),
    ]


def test_a_max_that_a_function_gives_is_known_only_while_it_is_in_use(dq, control):
    call = job(Quota(lambda job: 30, "day", key="plan:{who}"))
    assert [each.max for each in control.maxima("plan:a")] == [None]
    call.send()
    dq.drain()
    assert [each.max for each in control.maxima("plan:a")] == [30]


@pytest.mark.parametrize(("most", "question"), [(0, "stops every job"), (4, "that cost 5"), (5, None)])
def test_a_max_that_stops_the_key_is_asked_about(control, most, question):
    job(RateLimited(50, 60, "api", cost=5))
    if question is None:
        assert control.set_limit("api", most, confirm=decline).max == most
    else:
        with pytest.raises(DeclinedError, match=question):
            control.set_limit("api", most, confirm=decline)
        assert (control.controls(), control.actions()) == ([], [])


def test_a_reason_is_kept_whole(control):
    reason = "x" * 117 + " Do NOT resume " + "é" * 368
    assert control.pause(key="api", reason=reason).reason == control.controls()[0].reason == reason


def test_the_log_has_times_in_words_and_what_applied_before(dq, control):
    job(RateLimited(50, 60, "api")).send(n=0)
    dq.advance(7200)
    ann = control.acting_as("ann")
    ann.set_limit("api", 1000), ann.set_limit("api", 5, duration=3600), ann.clear_limit("api")
    ann.pause(actor="job", duration=900), ann.resume(actor="job"), ann.dead_delete(older_than=3600)
    assert [(each.subject, each.previous) for each in reversed(control.actions())] == [
        ("key api, max 1,000 per 1m", "max 50 per 1m in the code"),
        ("key api, max 5 per 1m, lasting 1h", "limit of 1,000 per 1m set by ann, with no end"),
        ("key api", "limit of 5 per 1m set by ann, with 1h left; limit of 1,000 per 1m set by ann, with no end"),
        ("actor job, lasting 15m", "no pause"),
        ("actor job", "pause set by ann, with 15m left"),
        ("older than 1h", None),
    ]
