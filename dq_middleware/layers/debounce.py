from collections.abc import Collection
from dataclasses import dataclass

from ..core.built_in import BoundGuard, Duration, Guard
from ..core.job import Job
from ..core.keys import Key
from ..core.kinds import DEBOUNCE
from ..core.message_options import TICKET
from ..core.rules import Action, Rule, microseconds
from ..core.values import optional_seconds_of, seconds_of


@dataclass(frozen=True)
class Debounce(Guard):
    """Of a burst, only the last job to fall due runs, once the key has been quiet for `seconds`.

    A burst that goes on for `max_wait` has its latest job run then.
    """

    seconds: Duration
    key: Key = None
    max_wait: Duration | None = None

    def _rule(self) -> Rule:
        quiet, longest = seconds_of(self.seconds, "seconds"), optional_seconds_of(self.max_wait, "max_wait")
        if 0 < longest < quiet:
            raise ValueError(f"max_wait must be at least seconds ({quiet:g}), not {longest:g}")
        return Rule(DEBOUNCE, Action.WAIT, "", max=microseconds(longest), span=microseconds(quiet))

    def _bind(self, actor_name: str, parameters: Collection[str] | None) -> BoundGuard:
        keyed = super()._bind(actor_name, parameters)

        def make_rule(job: Job) -> Rule:
            return keyed.rule_for(job)[0]._replace(extra=int(job.message.options.get(TICKET, 0)))

        return BoundGuard(self, keyed.rule, make_rule)
