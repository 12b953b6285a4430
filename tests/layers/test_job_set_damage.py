"""What the data check makes of a damaged job set or member."""

import pytest

from dq_middleware import (
    Control,
    JobSet,
)
from dq_middleware.middleware import app_of
from dq_middleware.store.ids import job_id

from .job_sets import counts, sent_as
from .timelines import actor_with

pytestmark = pytest.mark.usefixtures("leaves_sound_data")


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("'ZREM', KEYS[1] .. 'active-sets', ARGV[1]", "is a member of a set that is not active"),
        ("'ZREM', KEYS[1] .. 'schedule', '%' .. ARGV[1]", "would stay open if its sender died"),
        ("'ZREM', KEYS[1] .. 'schedule', '^' .. ARGV[1]", "is cancelled, but its members are left to wait"),
        ("'HSET', KEYS[1] .. 'set:' .. ARGV[1], 'total', 1", "has another count of pending members than there are"),
        ("'ZADD', KEYS[1] .. 'active-sets', 1, 'unknown'", "stands for no active set"),
    ],
)
def test_the_data_check_finds_and_repairs_a_damaged_set(dq, broker, finishes, command, problem):
    actor, connection = actor_with([]), app_of(broker).connection
    with JobSet("damaged", on_finish=finishes.actor.message()) as jobs:
        sent = jobs.send([actor.message(), actor.message()], delay=3_600_000)
        jobs.cancel()
        connection.client.eval(f"redis.call({command})", 1, connection.prefix, sent[0].options["dq_set"])
        assert {each.text for each in Control().verify(repair=True).problems} == {problem}
    dq.advance(1)

    assert [counts(final) for _, final in finishes] == [{"cancelled": 2}]


def test_a_damaged_member_is_rebuilt_or_counts_as_failed(dq, broker, finishes):
    actor, connection = actor_with([]), app_of(broker).connection
    rebuilt, lost, garbled = messages = [actor.message() for _ in range(3)]
    jobs = sent_as("damaged", *messages, on_finish=finishes.actor.message(), delay=1000)
    for message, change in (
        (rebuilt, "text:gsub('^(%[\"[^\"]*\"),', '%1;')"),
        (lost, "'?'"),
        (garbled, "text:match('^[^\\n]*\\n[^\\n]*\\n') .. 'no message'"),
    ):
        script = f"local text = redis.call('HGET', KEYS[1], ARGV[1]) redis.call('HSET', KEYS[1], ARGV[1], ({change}))"
        connection.client.eval(script, 1, connection.prefix + "jobs", job_id(message.message_id))
    dq.advance(2)
    assert counts(jobs.progress()) == {"pending": 1, "completed": 1, "failed": 1}

    assert "active-sets" in [problem.collection for problem in Control().verify(repair=True).problems]
    dq.drain()
    assert [counts(final) for _, final in finishes] == [{"completed": 1, "failed": 2}]
