"""A look at the status costs the same however much waits, and says when it is a sample."""

import uuid

import pytest

from dq_middleware import Control
from dq_middleware.store.admin.directory import Directory
from dq_middleware.store.admin.gauges import read_gauges
from dq_middleware.store.admin.survey import Survey

from .room import Room, rate


def commands_run(server, action):
    server.client.config_resetstat()
    action()
    stats = server.client.info("commandstats")
    assert "cmdstat_keys" not in stats
    return sum(each["calls"] for each in stats.values())


def test_a_long_line_costs_no_more_to_show_than_a_short_one(own_redis, dqm):
    room, costs = Room(own_redis), []
    for more in (100, 2000):
        last = [room.present(rate("a", 1)) for _ in range(more)][-1]
        for command in (["status"], ["why", last], ["waiting", "list", "--key", "a"]) * 2:
            costs.append(commands_run(own_redis, lambda: dqm.at(room)(*command)))  # noqa: B023
    assert costs[9:] == pytest.approx(costs[3:6], abs=5)
    assert dqm.json("why", last)["place"] == 2099


def test_a_few_jobs_are_found_among_many_without_reading_those(own_redis, dqm):
    room, costs = Room(own_redis), []
    for _ in range(4):
        room.present(rate("b", 1), actor="other")
    for more in (2500, 5000):
        for _ in range(more):
            room.present(rate("a", 1))
        for command in (["waiting", "list", "--actor", "other"], ["why", str(uuid.uuid4())]) * 2:
            costs.append(commands_run(own_redis, lambda: dqm.at(room)(*command, code=None)))  # noqa: B023
    assert costs[6:] == pytest.approx(costs[2:4], abs=5)
    assert len(dqm.json("waiting", "list", "--actor", "other")["jobs"]) == 3


def test_a_job_and_a_change_cost_the_same_however_many_controls_there_are(own_redis):
    room, costs = Room(own_redis), []
    control = Control(own_redis.url, namespace=room.namespace)
    for first, last in ((0, 300), (300, 1500)):
        for n in range(first, last):
            control.set_limit(f"sync:{n}", 5, window=3600)
        room.present(rate(f"sync:{first}", 1))
        costs.append(commands_run(own_redis, lambda: room.present(rate(f"sync:{first}", 1))))  # noqa: B023
        costs.append(commands_run(own_redis, lambda: control.pause(tenant="a")))
        costs.append(commands_run(own_redis, lambda: read_gauges(room.store.connection)))
        assert read_gauges(room.store.connection).limit_overrides == last
    assert costs[3:] == pytest.approx(costs[:3], abs=5)
    assert control.status().waiting == 0
    assert [key for key in own_redis.client.scan_iter() if own_redis.client.ttl(key) < 0] == []


def test_many_keys_are_sampled_with_the_long_line_first_and_top_works_through_them(own_redis, dqm):
    room = Room(own_redis)
    for n in range(1500):
        room.present(rate(f"tenant:{n}", 1))
        room.present(rate(f"tenant:{n}", 1))
    for _ in range(5):
        room.present(rate("busy", 1))

    status = dqm.at(room).json("status")
    assert (status["waiting"], status["complete"], status["limits"][0]["key"]) == (1504, False, "busy")
    # Two scans each end with a whole page, and Redis's hash order decides how much they overlap.
    assert len(status["limits"]) < 1450
    assert "a sample" in dqm("status").out
    status = dqm.json("status", "--all")
    assert (len(status["limits"]), status["complete"]) == (1501, True)

    survey, connection = Survey(room.store.connection), room.store.connection
    assert len({limit.key for _ in range(4) for limit in survey.look(Directory(connection)).limits}) == 1501


def test_a_small_sample_finds_the_longest_line_among_thousands_of_long_ones(own_redis):
    room = Room(own_redis)
    for key, jobs in [*((f"tenant:{n}", 4) for n in range(3500)), ("busy", 9)]:
        for _ in range(jobs):
            room.present(rate(key, 1))

    watch = Control(own_redis.url, namespace=room.namespace).watch(sample=20)
    looks = [next(watch) for _ in range(5)]
    assert [(look.limits[0].key, look.limits[0].waiting) for look in looks[1:]] == [("busy", 8)] * 4
    assert max(len(look.limits) for look in looks) < 60
