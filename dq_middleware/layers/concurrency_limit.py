from collections.abc import Collection
from dataclasses import dataclass

from ..core.acquiring import Acquirable
from ..core.built_in import BlockingGuard, BoundGuard, Max, fixed_max, max_for
from ..core.job import Job
from ..core.keys import Key
from ..core.kinds import SLOTS
from ..core.rules import Rule


@dataclass(frozen=True)
class ConcurrencyLimit(BlockingGuard, Acquirable):
    """At most `max` jobs with one key run at once, across all workers. `max` may be a function of the job."""

    max: Max
    key: Key = None

    def _rule(self) -> Rule:
        return self._blocking_rule(SLOTS, max=fixed_max(self.max))

    def _bind(self, actor_name: str, parameters: Collection[str] | None) -> BoundGuard:
        keyed = super()._bind(actor_name, parameters)
        if not callable(self.max):
            return keyed.looked_up() if parameters is None else keyed

        def make_rule(job: Job) -> Rule:
            return keyed.rule_for(job)[0]._replace(max=max_for(self, self.max, job), is_looked_up=1)

        return BoundGuard(self, keyed.rule, make_rule)
