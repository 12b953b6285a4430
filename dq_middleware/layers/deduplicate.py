from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from ..core.built_in import BoundGuard, Duration, Guard
from ..core.job import Job
from ..core.keys import Key, arguments_key
from ..core.kinds import DEDUPLICATE
from ..core.message_options import COPY, UNIQUE_KEY, UNIQUE_UNTIL
from ..core.rules import Action, Rule, microseconds
from ..core.values import check_choice, seconds_of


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
        return Rule(DEDUPLICATE, Action.SKIP, "", span=ttl, extra=int(self.until == "start"))

    def _bind(self, actor_name: str, parameters: Collection[str] | None) -> BoundGuard:
        rule = self._rule()
        by_arguments = BoundGuard(self, rule, lambda job: rule._replace(key=arguments_key(job)))
        keyed = by_arguments if self.key is None else super()._bind(actor_name, parameters)

        def make_rule(job: Job) -> Rule:
            options = job.message.options
            # The key that the message took, even if a deploy has changed the template since.
            key = options.get(UNIQUE_KEY) or keyed.rule_for(job)[0].key
            return keyed.rule._replace(key=key, max=int(options.get(UNIQUE_UNTIL, 0)), cost=int(options.get(COPY, 0)))

        return BoundGuard(self, keyed.rule, make_rule)
