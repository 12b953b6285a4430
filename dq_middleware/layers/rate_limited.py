import math
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal

from ..core.built_in import BlockingGuard, BoundGuard, Duration, Max, fixed_max, max_for
from ..core.errors import InvalidJobError, RateLimitExceededError
from ..core.job import Job
from ..core.keys import Key, readable_key
from ..core.kinds import RATE
from ..core.rules import Rule, microseconds
from ..core.values import LARGEST_COUNT, check_function, seconds_of

#: Rate limits count in thousandths, so that costs may be fractions.
COST_SCALE = 1000


@dataclass(frozen=True)
class RateLimited(BlockingGuard):
    """At most `max` starts in any `window` seconds, across all workers.

    A job counts as `cost` starts. `smooth` spaces starts evenly over the window.
    `max` and `cost` may be functions of the job.
    """

    max: Max
    window: Duration
    key: Key = None
    _: KW_ONLY
    cost: float | Callable[[Job], float] = 1
    smooth: bool = False

    _error = RateLimitExceededError

    def _rule(self) -> Rule:
        if not isinstance(self.smooth, bool):
            raise ValueError(f"smooth must be True or False, not {self.smooth!r}")
        if callable(self.cost):
            check_function(self.cost, "cost", "job -> number")
        most = fixed_max(self.max)
        return self._blocking_rule(
            RATE,
            max=most * COST_SCALE,
            span=microseconds(seconds_of(self.window, "window")),
            cost=0 if callable(self.cost) else _scaled(self.cost, most or LARGEST_COUNT),
            extra=int(self.smooth),
        )

    def _bind(self, actor_name: str, parameters: Collection[str] | None) -> BoundGuard:
        keyed, cost_of = super()._bind(actor_name, parameters), self.cost
        is_looked_up = parameters is None or callable(self.max)
        if not (callable(cost_of) or callable(self.max)):
            return keyed.looked_up() if is_looked_up else keyed

        def make_rule(job: Job) -> Rule:
            most = max_for(self, self.max, job)
            try:
                cost = _scaled(cost_of(job) if callable(cost_of) else cost_of, most)
            except Exception as error:
                raise InvalidJobError(f"RateLimited has no cost for this job of {job.name!r}: {error!r}") from error
            return keyed.rule_for(job)[0]._replace(max=most * COST_SCALE, cost=cost, is_looked_up=int(is_looked_up))

        return BoundGuard(self, keyed.rule, make_rule)

    def _check_beside(self, rule: Rule, other: BoundGuard) -> None:
        if (other.layer._key, other.rule.span) == (self.key, rule.span) and getattr(
            other.layer, "cost", 1
        ) != self.cost:
            raise ValueError("two limits with one key and window would mix their costs; give each its own key")

    def _merged(self, rule: Rule, same: list[Rule], job: Job) -> Rule:
        if any(other.cost != rule.cost for other in same):
            raise InvalidJobError(
                f"Two rate limits of {job.name!r} have key {readable_key(rule.key)!r} and one window, "
                "but different costs."
            )
        return rule


def _scaled(cost: object, most: int) -> int:
    if isinstance(cost, bool) or not isinstance(cost, int | float | Decimal) or not cost >= 0:
        raise ValueError(f"cost must be a number that is not negative, not {cost!r}")
    if cost > most:
        raise ValueError(f"cost {cost} is above max {most}, so the job could never start")
    # Rounding first keeps 0.1 from becoming 101 thousandths.
    return math.ceil(round(float(cost) * COST_SCALE, 6))
