import math
from dataclasses import KW_ONLY, dataclass

from ..core.acquiring import Acquirable
from ..core.built_in import BlockingGuard, Duration
from ..core.job import Job
from ..core.keys import Key
from ..core.kinds import LOCK
from ..core.rules import OnBlocked, Rule, microseconds
from ..core.values import optional_seconds_of


@dataclass(frozen=True)
class WithoutOverlapping(BlockingGuard, Acquirable):
    """One running job a key. The lock is let go after `release_after` even if the job still runs."""

    key: Key
    release_after: Duration | None = 300
    _: KW_ONLY
    on_blocked: OnBlocked = "skip"

    def _rule(self) -> Rule:
        lifetime = optional_seconds_of(self.release_after, "release_after")
        return self._blocking_rule(LOCK, max=1, span=microseconds(lifetime))

    def _merged(self, rule: Rule, same: list[Rule], job: Job) -> Rule:
        lifetimes = [other.span for other in same]
        return rule._replace(span=max(lifetimes) if all(lifetimes) else 0)

    def _lifetime(self, rule: Rule) -> float:
        return rule.span / 1e6 or math.inf
