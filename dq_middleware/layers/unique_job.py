from dataclasses import KW_ONLY, dataclass

from ..core.acquiring import Acquirable
from ..core.built_in import BlockingGuard
from ..core.keys import Key
from ..core.kinds import LOCK
from ..core.rules import OnBlocked, Rule


@dataclass(frozen=True)
class UniqueJob(BlockingGuard, Acquirable):
    """One running job a key, for as long as the job lives."""

    key: Key = None
    _: KW_ONLY
    on_blocked: OnBlocked = "skip"

    def _rule(self) -> Rule:
        return self._blocking_rule(LOCK, max=1)
