from dataclasses import KW_ONLY, dataclass

from ..keys import Key
from ..rules import LOCK, OnBlocked, Rule, microseconds
from ..values import optional_seconds_of
from .base import BlockingGuard, Duration


@dataclass(frozen=True)
class WithoutOverlapping(BlockingGuard):
    """One running job a key. The lock is let go after `release_after` even if the job still runs."""

    key: Key
    release_after: Duration | None = 300
    _: KW_ONLY
    on_blocked: OnBlocked = "skip"

    def _rule(self) -> Rule:
        lifetime = optional_seconds_of(self.release_after, "release_after")
        return self._blocking_rule(LOCK, max=1, span=microseconds(lifetime))
