from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from ..keys import Key, arguments_key
from ..rules import DEDUPLICATE, Rule, microseconds
from ..values import check_choice, seconds_of
from .base import BoundGuard, Duration, Guard


@dataclass(frozen=True)
class Deduplicate(Guard):
    """Of the jobs sent with one key while one is pending, only the first runs.

    No key means the actor and its arguments. The key is free again when the job starts or finishes,
    as `until` says, and `ttl` after it was sent at the latest.
    """

    key: Key = None
    until: Literal["start", "finish"] = "finish"
    ttl: Duration = 3600

    def _rule(self) -> Rule:
        check_choice(self.until, "until", ("start", "finish"))
        ttl = microseconds(seconds_of(self.ttl, "ttl"))
        return Rule(DEDUPLICATE, "s", "", span=ttl, extra=int(self.until == "start"))

    def _bind(self, actor_name: str, parameters: Collection[str] | None) -> BoundGuard:
        if self.key is not None:
            return super()._bind(actor_name, parameters)
        rule = self._rule()
        return BoundGuard(self, rule, lambda job: rule._replace(key=arguments_key(job)))
