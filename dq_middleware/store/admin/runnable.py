"""Estimates how many waiting jobs could start now if threads were free, from a sample of bounded size."""

import json
from collections import Counter
from collections.abc import Mapping

from ..connection import Connection
from ..paging import batches
from ..replies import LaneRoom, decode_rows
from .fleet import Fleet

_LANES_PER_CALL = 8


def count_runnable(connection: Connection, waiting: Mapping[str, int], fleet: Fleet) -> Counter[str]:
    """Estimates for each route how many of its `waiting` jobs could start now.

    Jobs that no live worker serves are left out, since more of the same workers would not help them.
    """
    sample: dict[str, float] = dict(json.loads(connection.run("admin/runnable", lanes=[]))) if waiting else {}
    lanes = [
        lane
        for batch in batches(sample, _LANES_PER_CALL)
        for lane in decode_rows(LaneRoom, connection.run("admin/runnable", lanes=batch))
        if fleet.is_empty or fleet.serves(lane.route)
    ]
    users = Counter(resource for lane in lanes for resource, _, _ in lane.limits)
    room: dict[str, float] = {}
    runnable: dict[str, float] = {}
    for lane in lanes:
        count = lane.jobs * sample[lane.id]
        for resource, free, cost in lane.limits:
            # If only one sampled lane uses a limit, assume that each lane that it represents has such a limit.
            room.setdefault(resource, free // cost * cost * sample[lane.id] if users[resource] == 1 else free)
            count = min(count, max(0, round(room[resource], 6) // cost))
        for resource, _, cost in lane.limits:
            room[resource] -= count * cost
        runnable[lane.route] = runnable.get(lane.route, 0) + count
    return Counter({route: min(round(count), waiting.get(route, 0)) for route, count in runnable.items()})
