"""A job's level, tenant and order key, which `Priority`, `FairShare` and `InOrder` set to decide when it starts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from .job import Job

#: Levels are stored in finer steps, so that `broker_priority` (0 to 255) can order the jobs within one level.
STEPS_PER_LEVEL = 256
FURTHEST_LEVEL = 2**32
#: The tenant of jobs without `FairShare`. No stored key has this character.
NO_TENANT = "*"


@dataclass(slots=True)
class Placement:
    #: Both levels are in steps. `thread_level` applies when the job waits for a thread, and `level` on a guard.
    thread_level: int
    level: int = 0
    #: In the form that `stored_key` returns.
    tenant: str = NO_TENANT
    weight: float = 1
    #: The `InOrder` key, in the same form, and whether the job's dead letter would block that key.
    order_key: str = ""
    blocks_order: bool = False

    @property
    def rank(self) -> str:
        return f"{self.level} {self.thread_level} {self.tenant}"


#: Fills in the part of a job's placement that one layer decides.
Placer: TypeAlias = Callable[[Job, Placement], None]


def placement_at(actor_priority: float) -> Placement:
    return Placement(round(max(-FURTHEST_LEVEL, min(actor_priority, FURTHEST_LEVEL)) * STEPS_PER_LEVEL))


def level_of(steps: int) -> int:
    return math.ceil(steps / STEPS_PER_LEVEL)
