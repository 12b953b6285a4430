"""Reading changes nothing, an empty choice chooses nothing, and no cap is applied in silence."""

from unittest.mock import patch

import pytest

from dq_middleware import ConfigurationError, RateLimited
from dq_middleware.store.admin import notices

from ..layers.timelines import actor_with, failing_if


def test_a_status_after_a_cancel_strands_no_job(dq, control):
    actors = [actor_with([RateLimited(1, 60, key="api")]) for _ in range(4)]
    actors[0].send()
    sent = [actor.send() for _ in range(3) for actor in actors]
    dq.drain()
    control.waiting_cancel([sent[0].message_id, sent[1].message_id], discard=True)
    assert control.status().waiting == 10
    dq.advance(7200)

    assert [dq[message].starts for message in sent[2:]] == [[60 * n] for n in range(1, 11)]


@pytest.mark.parametrize("nothing", [list, tuple, set, lambda: iter(())])
@pytest.mark.parametrize("others", [{}, {"actor": "bad"}, {"error": "down"}])
def test_no_ids_choose_no_dead_letter(dq, control, nothing, others):
    actor_with([], failing_if, name="bad").send()
    dq.drain()

    assert control.dead_list(message_ids=nothing(), **others).letters == []
    assert control.dead_retry(message_ids=nothing(), **others).done == 0
    assert control.dead_delete(message_ids=nothing(), **others).done == 0
    assert control.dead_delete(message_ids=nothing(), everything=True, **others).done == 0
    assert (len(control.dead_list().letters), control.actions()) == (1, [])


def test_ids_may_come_from_a_generator(dq, control):
    first, second = (actor_with([], failing_if).send() for _ in range(2))
    dq.drain()

    assert control.dead_delete(message_ids=(each.message_id for each in [first])).done == 1
    assert [letter.message_id for letter in control.dead_list().letters] == [second.message_id]


@pytest.mark.parametrize("blank", [{"actor": ""}, {"error": " "}, {"error_type": ""}, {"message_ids": ""}])
def test_a_blank_filter_is_refused(control, blank):
    for command in (control.dead_retry, control.dead_delete):
        with pytest.raises(ConfigurationError):
            command(**blank)


def test_no_ids_choose_no_waiting_job(dq, control):
    actor = actor_with([RateLimited(1, 60)], name="slow")
    actor.send(), actor.send()
    dq.drain()

    assert control.waiting_cancel([]).done == 0
    with pytest.raises(ConfigurationError, match="not both"):
        control.waiting_cancel([], actor="slow")
    assert len(control.waiting_list().jobs) == 1


def test_a_cancel_that_would_push_out_an_earlier_one_is_refused(dq, control):
    actor = actor_with([])
    sent = [actor.send_with_options(delay=5000) for _ in range(3)]
    with patch.object(notices, "CANCELS", notices.CANCELS._replace(most=2)):
        for message in (sent[0], sent[1], sent[0]):
            control.cancel(message.message_id)
        with pytest.raises(ConfigurationError, match="was not cancelled"):
            control.cancel(sent[2].message_id)
    dq.advance(10)

    assert [job.state for job in dq.jobs()] == ["skipped", "skipped", "completed"]
