"""The names of job sets: which are valid, and when one is in use."""

import pytest

from dq_middleware import (
    ConfigurationError,
    Control,
    Deduplicate,
    JobSet,
    JobSetError,
    NotFoundError,
    current_job,
)

from .job_sets import counts, sent_as
from .timelines import actor_with

pytestmark = pytest.mark.usefixtures("leaves_sound_data")


@pytest.mark.parametrize(("name", "cause"), [("x" * 201, "200 characters"), ("", "blank"), (" ", "blank"), (7, "text")])
def test_a_bad_name_is_refused(name, cause):
    with pytest.raises(ConfigurationError, match=cause):
        JobSet(name)


def test_an_open_a_finished_and_an_unknown_set_refuse_and_nothing_is_sent(dq):
    actor = actor_with([Deduplicate()])
    with pytest.raises(NotFoundError, match="'new'"):
        JobSet("new").send(actor.message())
    with pytest.raises(ConfigurationError, match="on_finish must be a message"):
        JobSet("new", on_finish=actor)
    with pytest.raises(JobSetError, match="open it first"):
        JobSet("new", on_finish=actor.message()).send(actor.message())
    with JobSet("new") as jobs:
        for again in (JobSet("new"), jobs):
            with pytest.raises(JobSetError, match="'new' is already open"), again:
                pass
    for finished in (jobs, JobSet("new")):
        with pytest.raises(JobSetError, match="'new' has finished"):
            finished.send(actor.message())
    assert dq.jobs() == []

    message = actor.send()
    dq.drain()
    assert dq[message].state == "completed"


def test_a_name_is_in_use_until_its_members_have_ended_and_others_may_add_until_then(dq):
    actor = actor_with([])
    sent_as("shared", actor.message(), delay=1000)
    with pytest.raises(JobSetError), JobSet("shared"):
        pass
    JobSet("shared").send(actor.message())
    dq.advance(2)
    assert counts(JobSet("shared").progress()) == {"completed": 2}

    assert sent_as("shared").progress().total == 0


@pytest.mark.parametrize(
    "name", ['a"b\\', "{x} *?[", "line\nbreak\x1b[31m", "%41 %", "ü𝄞\ud800", "'); redis.call('x", "𝄞" * 200]
)
def test_a_name_stays_text(dq, finishes, name):
    message = actor_with([], lambda: current_job().job_set.name).message()
    sent_as(name, message, on_finish=finishes.actor.message())
    assert Control().why(message.message_id).job.job_set == name
    dq.drain()

    assert [dq[message].result, finishes[0][1]["name"], Control().job_sets().sets[0].name] == [name] * 3
