from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from ..core.built_in import Guard, SchedulingLayer
from ..core.job import Job
from ..core.keys import Key, key_function
from ..core.kinds import LOCK
from ..core.placement import Placement, Placer
from ..core.rules import Action, Rule
from ..core.values import check_choice


@dataclass(frozen=True)
class InOrder(Guard, SchedulingLayer):
    """Jobs with one key run one at a time and in order, through retries, snoozes, waits and crashes.

    With `on_dead="hold"`, a dead letter holds up its key until an operator resumes it.
    """

    key: Key
    _: KW_ONLY
    on_dead: Literal["continue", "hold"] = "continue"

    def _rule(self) -> Rule:
        """The key's lock keeps the next job from starting beside one that has timed out and is still running."""
        check_choice(self.on_dead, "on_dead", ("continue", "hold"))
        return Rule(LOCK, Action.WAIT, "", max=1)

    def _placer(self, parameters: Collection[str]) -> Placer:
        key_of = key_function(self.key, parameters)

        def place(job: Job, placement: Placement) -> None:
            placement.order = self.on_dead[0] + key_of(job)

        return place
