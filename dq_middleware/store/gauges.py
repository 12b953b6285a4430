"""Reads what the metrics show, at a cost that does not grow with the backlog."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from dramatiq.common import dq_name, xq_name

from ..rules import LOCK, SLOTS
from .caller import Client
from .connection import Connection
from .ids import actor_id, split_route

#: An actor's name, and its queue's.
Route: TypeAlias = tuple[str, str]


class Gauges(NamedTuple):
    waiting: dict[Route, int]
    oldest_seconds: dict[Route, int]
    locks: Counter[Route]
    slots: Counter[Route]
    tripped_throttles: int
    #: The fields of controls.lua that are in force.
    controls: set[str]

    @property
    def paused_keys(self) -> int:
        return sum(field.startswith("pause:") for field in self.controls)

    @property
    def limit_overrides(self) -> int:
        return sum(field.startswith("max:") for field in self.controls)

    def is_paused(self, actor: str) -> bool:
        return f"actor:{actor_id(actor)}" in self.controls


def read_gauges(connection: Connection) -> Gauges:
    names: dict[str, str] = {}
    held: set[str] = set()
    cursor = "0"
    while True:
        page = json.loads(connection.run("gauges", cursor))
        names.update(page["names"])
        held.update(page["held"])
        if (cursor := page["cursor"]) == "0":
            break

    def named(route: str) -> Route:
        queue, actor = split_route(route)
        return names[actor], names[queue]

    def holders(kind: str) -> Counter[Route]:
        return Counter(named(member.rsplit(" ", 2)[1]) for member in held if member.startswith(kind))

    return Gauges(
        {named(route): int(count) for route, count, _ in page["waiting"]},
        {named(route): int(age) for route, _, age in page["waiting"]},
        holders(LOCK),
        holders(SLOTS),
        int(page["tripped"]),
        set(page["controls"]),
    )


def read_queue_depths(client: Client, namespace: str, queues: Sequence[str]) -> list[Sequence[int]]:
    """The ready, delayed and dead messages of each queue of Dramatiq's Redis broker."""
    pipeline: Any = client.pipeline(transaction=False)
    for queue in queues:
        pipeline.llen(f"{namespace}:{queue}")
        # Workers fetch delayed messages early, so the list of that queue is empty.
        pipeline.hlen(f"{namespace}:{dq_name(queue)}.msgs")
        pipeline.zcard(f"{namespace}:{xq_name(queue)}")
    counts = pipeline.execute()
    return [counts[start : start + 3] for start in range(0, len(counts), 3)]
