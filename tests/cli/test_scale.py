"""A look at the status costs the same however much waits, and says when it is a sample."""

import pytest

from dq_middleware.store.admin.directory import Directory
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


def test_many_keys_are_sampled_with_the_long_line_first_and_top_works_through_them(own_redis, dqm):
    room = Room(own_redis)
    for n in range(1500):
        room.present(rate(f"tenant:{n}", 1))
        room.present(rate(f"tenant:{n}", 1))
    for _ in range(5):
        room.present(rate("busy", 1))

    status = dqm.at(room).json("status")
    assert (status["waiting"], status["complete"], status["limits"][0]["key"]) == (1504, False, "busy")
    assert len(status["limits"]) < 1200
    assert "a sample" in dqm("status").out
    status = dqm.json("status", "--all")
    assert (len(status["limits"]), status["complete"]) == (1501, True)

    survey, connection = Survey(room.store.connection), room.store.connection
    assert len({limit.key for _ in range(4) for limit in survey.look(Directory(connection)).limits}) == 1501
