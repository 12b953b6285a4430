from dataclasses import dataclass

from ..keys import Key
from ..rules import SLOTS, Rule
from ..values import count_of
from .base import BlockingGuard


@dataclass(frozen=True)
class ConcurrencyLimit(BlockingGuard):
    """At most `max` running jobs a key, across all workers."""

    max: int
    key: Key = None

    def _rule(self) -> Rule:
        return self._blocking_rule(SLOTS, max=count_of(self.max, "max"))
