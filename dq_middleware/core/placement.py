"""What `FairShare`, `Priority` and `InOrder` say about a job's turn."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from .job import Job

#: Levels are stored in steps, so that `broker_priority` (0 to 255) can order the jobs within one.
STEPS_PER_LEVEL = 256
FURTHEST_LEVEL = 2**32
#: The tenant of jobs without `FairShare`. No stored key has this character.
NO_TENANT = "*"


@dataclass(slots=True)
class Placement:
    #: In steps: for threads, and on guards.
    thread_level: int
    level: int = 0
    #: As `stored_key` gives it.
    tenant: str = NO_TENANT
    weight: float = 1
    #: As join.lua takes it.
    order: str = ""

    @property
    def rank(self) -> str:
        return f"{self.level} {self.thread_level} {self.tenant}"


#: Fills in one layer's part.
Placer: TypeAlias = Callable[[Job, Placement], None]


def placement_at(actor_priority: float) -> Placement:
    return Placement(round(max(-FURTHEST_LEVEL, min(actor_priority, FURTHEST_LEVEL)) * STEPS_PER_LEVEL))


def level_of(steps: int) -> int:
    return math.ceil(steps / STEPS_PER_LEVEL)
