"""Stored data that cannot be read is set aside and reported once, and stops nothing else."""

import pytest

from dq_middleware.core.errors import StoreError
from dq_middleware.store.admin.controls import read_controls, set_control
from dq_middleware.store.admin.directory import Directory
from dq_middleware.store.admin.gauges import read_gauges
from dq_middleware.store.admin.survey import Survey

from .model import ROUTES, SECOND, ClockedStore, lock, name, rate, throttle

RULES = [rate("a", 1, 1), lock("b"), throttle("c", 5, 60)]
OTHER = [rate("other", 1, 1)]


@pytest.fixture
def redis(own_redis):
    return ClockedStore(own_redis.client)


def fill(redis, rules, count, route=ROUTES[0]):
    """Gives the ids of those that wait."""
    jobs = [redis.arrival(route) for _ in range(count + 1)]
    encoded = [rule.encode() for rule in rules]
    answers = [redis.store.admit(job, encoded, 0, b"zmessage", []) for job in jobs]
    redis.release(rules, answers[0].holder, route)
    return [job.id for job in jobs[1:]]


def drain(redis):
    """Gives the jobs that were woken, each with the second, and what was reported. It repairs as a worker would."""
    woken, reported = {}, []
    for second in range(1, 30):
        redis.now += SECOND
        reply = redis.wake(4)
        reported += [*reply.set_aside, *reply.errors]
        for claim in reply.claims:
            assert claim.payload == b"zmessage"
            woken[claim.id] = second
            reported += redis.wake(0, claim=claim, settlements=claim.unused_grant(1)).set_aside
        if redis.client.delete(name(redis, "needs-repair")):
            redis.problems(repair=True)
    return woken, reported


DAMAGE_TO_A_RECORD = {
    "cut short": lambda header, rules: (header[:30], rules),
    "no JSON": lambda header, rules: (header, rules[:-1] + b",]"),
    "unknown guard": lambda header, rules: (header, rules.replace(b'["r"', b'["?"')),
    "text for a number": lambda header, rules: (header, rules.replace(b",1000,", b',"x",')),
    "no such line": lambda header, rules: (header.replace(b'"w"', b'"g"'), rules),
    "no such route": lambda header, rules: (header[:2] + b"?" + header[3:], rules),
    "not text": lambda header, rules: (header, rules.replace(b'"a"', b'"\xff"')),
}


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("damage", DAMAGE_TO_A_RECORD)
def test_a_job_with_a_damaged_record_goes_to_a_worker_with_its_message(redis, damage, position):
    jobs = fill(redis, RULES, 3)
    header, rules, message = redis.client.hget(name(redis, "jobs"), jobs[position]).split(b"\n")
    damaged = b"\n".join([*DAMAGE_TO_A_RECORD[damage](header, rules), message])
    redis.client.hset(name(redis, "jobs"), jobs[position], damaged)
    jobs += fill(redis, OTHER, 1)
    woken, reported = drain(redis)

    assert (sorted(woken), reported) == (jobs, [f"jobs {jobs[position]}"])
    assert redis.client.hvals(name(redis, "set-aside")) == [damaged]
    assert redis.keys_without_expiry() == []


def test_a_record_with_nothing_left_is_only_set_aside(redis):
    first, *others = fill(redis, RULES, 3)
    redis.client.hset(name(redis, "jobs"), first, b"\xff garbage")
    woken, reported = drain(redis)

    assert (sorted(woken), reported) == (others, [f"jobs {first}"])
    assert redis.keys_without_expiry() == []


@pytest.mark.parametrize(
    ("command", "key", "arguments"),
    [
        ("SET", "r1000000:a", ["text"]),
        ("RPUSH", "r1000000:a", ["garbage"]),
        ("SET", "l:b", ["text"]),
        ("SET", "t:c", ["garbage"]),
        ("SET", "leases", ["text"]),
        ("SET", "controls", ["text"]),
        ("SET", "waiting", ["text"]),
        ("SET", "pools", ["text"]),
        ("HSET", "controls", ["pause:a", "{"]),
        ("HSET", "controls", ["max:a", '{"until": "9000000000000000", "max": "many"}']),
        ("HSET", "controls", [f"actor:{ROUTES[0][12:]}", "[]"]),
        ("HSET", "waiting", [ROUTES[0], "many"]),
        ("ZADD", "entries", [0, "r1000000:a 0 garbage"]),
        ("HSET", "lines", ["r1000000:a", "{"]),
        ("ZADD", "schedule", [0, "garbage"]),
        ("LPUSH", "hold:a", ["garbage"]),
    ],
    ids=str,
)
def test_other_damage_holds_up_no_job_and_exceeds_no_limit(redis, command, key, arguments):
    jobs, others = fill(redis, RULES, 3), fill(redis, OTHER, 2, ROUTES[1])
    # Scripts read the controls only while there is one.
    set_control(Directory(redis.connection), "pause:unused", 60, "ann", None)
    redis.client.execute_command(command, name(redis, key), *arguments)
    woken, reported = drain(redis)

    assert sorted(woken) == sorted(jobs + others)
    assert len({woken[job] for job in jobs}) == 3
    assert [each.partition(" ")[0] for each in reported] == [key]
    assert redis.keys_without_expiry() == []


@pytest.mark.parametrize("index", [0, -1])
def test_a_rate_limit_whose_count_is_lost_is_full_for_one_window(redis, index):
    rules = [rate("a", 3, 60)]
    for _ in range(3):
        redis.now += SECOND
        redis.admit(redis.arrival(), rules)
    redis.client.lset(name(redis, "r60000000:a"), index, "garbage")

    assert redis.admit(redis.arrival(), rules)[:3] == ("wait", 0, 60)


def test_without_the_right_to_rename_a_damaged_key_is_deleted(redis):
    redis.client.execute_command("ACL", "SETUSER", "default", "-rename")
    redis.client.set(name(redis, "l:b"), "text")

    assert redis.admit(redis.arrival(), RULES).verdict == "run"


def test_a_missing_right_is_an_outage_and_sets_nothing_aside(redis):
    fill(redis, RULES, 1)
    redis.client.execute_command("ACL", "SETUSER", "default", "-lindex")
    redis.now += SECOND

    with pytest.raises(StoreError):
        redis.wake(1)
    assert not redis.client.exists(name(redis, "set-aside"))


def test_an_error_in_one_line_stops_no_other_and_loses_no_job(redis):
    jobs, others = fill(redis, RULES, 1), fill(redis, OTHER, 2)
    record = redis.client.hget(name(redis, "jobs"), jobs[0])
    # A lock with a max of 0 passes for a record, and raises an error in the script.
    redis.client.hset(name(redis, "jobs"), jobs[0], record.replace(b'"b",1]', b'"b"]'))
    woken, reported = drain(redis)
    assert (sorted(woken), len(set(reported))) == (others, 1)
    assert not redis.client.exists(name(redis, "set-aside"))

    redis.client.hset(name(redis, "jobs"), jobs[0], record)
    assert list(drain(redis)[0]) == jobs


def test_dqm_and_the_metrics_read_on(redis):
    jobs = fill(redis, RULES, 3)
    redis.client.hset(name(redis, "jobs"), jobs[0], "garbage")
    redis.client.hset(name(redis, "controls"), "pause:unused", "garbage")
    directory = Directory(redis.connection)

    assert list(read_controls(directory, "")) == []
    assert Survey(redis.connection).look(directory).waiting == 3
    assert sum(read_gauges(redis.connection).waiting.values()) == 3


def test_the_jobs_of_a_cohort_whose_record_is_damaged_run_in_order(redis):
    jobs = fill(redis, RULES, 3)
    (cohort,) = redis.client.hkeys(name(redis, "cohorts"))
    redis.client.hset(name(redis, "cohorts"), cohort, "garbage")

    assert list(drain(redis)[0]) == jobs
    assert redis.keys_without_expiry() == []
