from collections.abc import Callable, Collection
from dataclasses import dataclass

from ..core.built_in import SchedulingLayer
from ..core.errors import InvalidJobError
from ..core.job import Job
from ..core.placement import FURTHEST_LEVEL, STEPS_PER_LEVEL, Placement, Placer
from ..core.values import check_function


@dataclass(frozen=True)
class Priority(SchedulingLayer):
    """Jobs with a lower `level` go first, on guards and for threads.

    With no level it follows the actor's `priority` option, and then the message's `broker_priority`.
    """

    level: int | Callable[[Job], int] | None = None

    def _placer(self, parameters: Collection[str]) -> Placer:
        level = self.level
        if callable(level):
            check_function(level, "level", "job -> int")
        elif level is not None:
            _checked(level)

        def place(job: Job, placement: Placement) -> None:
            if level is None:
                # In RabbitMQ the higher number goes first.
                urgency = job.message.options.get("broker_priority")
                placement.thread_level -= min(max(urgency, 0), STEPS_PER_LEVEL - 1) if type(urgency) is int else 0
            else:
                try:
                    placement.thread_level = _checked(level(job) if callable(level) else level) * STEPS_PER_LEVEL
                except Exception as error:
                    raise InvalidJobError(f"Priority has no level for this job of {job.name!r}: {error!r}") from error
            placement.level = placement.thread_level

        return place


def _checked(level: object) -> int:
    if isinstance(level, bool) or not isinstance(level, int) or abs(level) > FURTHEST_LEVEL:
        raise ValueError(f"level must be a whole number from {-FURTHEST_LEVEL:,} to {FURTHEST_LEVEL:,}, not {level!r}")
    return int(level)
