from dataclasses import dataclass

from ..core.built_in import BlockingGuard
from ..core.keys import Key
from ..core.kinds import SLOTS
from ..core.rules import Rule
from ..core.values import count_of


@dataclass(frozen=True)
class ConcurrencyLimit(BlockingGuard):
    """At most `max` running jobs a key, across all workers."""

    max: int
    key: Key = None

    def _rule(self) -> Rule:
        return self._blocking_rule(SLOTS, max=count_of(self.max, "max"))
