"""Redis is killed halfway through writing a script's changes to its file, and later restarts a second time."""

import os

import pytest

from ..store.model import ROUTES, SECOND, ClockedStore, rate
from .outages import start_after_kill

RULES = [rate("a", 1, 1)]
# Putting the first job of a line to wait writes MULTI, eleven changes or more, and EXEC.
CHANGES_WRITTEN = range(1, 11)


def kill_while_a_job_is_put_to_wait(server, redis, changes):
    """Returns that job. No reply has reached its worker, so the broker still has it."""
    first, job = redis.arrival(), redis.arrival()
    assert [redis.admit(each, RULES).verdict for each in (first, job)] == ["run", "wait"]
    server.stop()
    (file,) = server.folder.glob("appendonlydir/*.incr.aof")
    before, multi, commands = file.read_bytes().rpartition(b"MULTI\r\n")
    os.truncate(file, len(before + multi + b"\r\n*".join(commands.split(b"\r\n*")[:changes]) + b"\r\n*"))
    return job


def deliver_again_and_restart(server, redis, job):
    redis.now += SECOND
    assert redis.admit(job, RULES).verdict == "run"
    server.stop()
    server.start()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("changes", CHANGES_WRITTEN)
def test_half_a_script_holds_up_no_later_job(server, changes, route):
    redis = ClockedStore(server.client)
    job = kill_while_a_job_is_put_to_wait(server, redis, changes)
    server.start()
    # A worker does this each time that it sees that Redis has restarted.
    redis.problems(repair=True)
    deliver_again_and_restart(server, redis, job)
    redis.problems(repair=True)

    later, started = [redis.arrival(route) for _ in range(2)], []
    assert [redis.admit(each, RULES).verdict for each in later] == ["wait", "wait"]
    for _ in range(5):
        redis.now += SECOND
        for claim in redis.wake(1).claims:
            started.append(claim.id)
            redis.wake(0, claim=claim)

    assert [name for name in started if name != job.id] == [each.id for each in later]
    assert redis.problems() == []
    assert not server.client.hexists(f"{redis.connection.prefix}waiting", route)


@pytest.mark.parametrize("changes", CHANGES_WRITTEN)
def test_a_rewrite_after_the_first_restart_leaves_nothing_of_it(server, changes):
    redis = ClockedStore(server.client)
    job = kill_while_a_job_is_put_to_wait(server, redis, changes)
    start_after_kill(server)
    deliver_again_and_restart(server, redis, job)

    assert redis.keys_without_expiry() == []
