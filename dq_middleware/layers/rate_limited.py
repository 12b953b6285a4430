from collections.abc import Callable, Collection
from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Self

from ..core.acquiring import Acquirable
from ..core.built_in import BlockingGuard, BoundGuard, Duration, Max, fixed_max, max_for
from ..core.costs import COST_SCALE, scaled_cost
from ..core.errors import InvalidJobError, RateLimitExceededError
from ..core.job import Job
from ..core.keys import Key, readable_key
from ..core.kinds import RATE
from ..core.rules import Rule, microseconds
from ..core.values import LARGEST_COUNT, check_function, seconds_of


@dataclass(frozen=True)
class RateLimited(BlockingGuard, Acquirable):
    """At most `max` starts in any `window` seconds, across all workers.

    A job counts as `cost` starts. `smooth` spaces starts evenly over the window.
    `max` and `cost` may be functions of the job. With `adaptive`, `max` is a ceiling: `RetryAfter` lowers the working
    limit, which then creeps back up while jobs wait for it.
    """

    max: Max
    window: Duration
    key: Key = None
    _: KW_ONLY
    cost: float | Callable[[Job], float] = 1
    smooth: bool = False
    adaptive: bool = False

    _error = RateLimitExceededError

    def _rule(self) -> Rule:
        for name, flag in (("smooth", self.smooth), ("adaptive", self.adaptive)):
            if not isinstance(flag, bool):
                raise ValueError(f"{name} must be True or False, not {flag!r}")
        if callable(self.cost):
            check_function(self.cost, "cost", "job -> number")
        most = fixed_max(self.max)
        return self._blocking_rule(
            RATE,
            max=most * COST_SCALE,
            span=microseconds(seconds_of(self.window, "window")),
            cost=0 if callable(self.cost) else scaled_cost(self.cost, most or LARGEST_COUNT),
            extra=self.smooth + 2 * self.adaptive,
        )

    def _bind(self, actor_name: str, parameters: Collection[str] | None) -> BoundGuard:
        keyed, cost_of = super()._bind(actor_name, parameters), self.cost
        is_looked_up = parameters is None or callable(self.max)
        if not (callable(cost_of) or callable(self.max)):
            return keyed.looked_up() if is_looked_up else keyed

        def make_rule(job: Job) -> Rule:
            most = max_for(self, self.max, job)
            try:
                cost = scaled_cost(cost_of(job) if callable(cost_of) else cost_of, most)
            except Exception as error:
                raise InvalidJobError(f"RateLimited has no cost for this job of {job.name!r}: {error!r}") from error
            return keyed.rule_for(job)[0]._replace(max=most * COST_SCALE, cost=cost, is_looked_up=int(is_looked_up))

        return BoundGuard(self, keyed.rule, make_rule)

    def _with_cost(self, cost: float) -> Self:
        # `dataclasses.replace` would call a subclass's own `__init__` with other arguments than it takes.
        costed = copy(self)
        object.__setattr__(costed, "cost", cost)
        return costed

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
