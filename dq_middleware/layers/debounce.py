from collections.abc import Collection
from dataclasses import dataclass

from ..core.built_in import BoundGuard, Duration, Guard
from ..core.keys import Key
from ..core.kinds import DEBOUNCE
from ..core.message_options import TICKET
from ..core.rules import Action, Rule, microseconds
from ..core.values import optional_seconds_of, seconds_of


@dataclass(frozen=True)
class Debounce(Guard):
    """Runs only the last job of a burst, once no new job has been sent with its key for `seconds`.

    The other jobs of the burst are skipped. A delayed job counts as sent when it is due. A newer job also replaces
    one that waits for another guard, and takes its place in line. A job that is sent during a run starts a new burst;
    add `UniqueJob` if the two runs must not overlap. The job then waits for that lock, whatever its `on_blocked`.

    The layer acts when a job is sent. So an actor can have only one, and only in a fixed `middleware=[...]` list.

    ```python
    @dramatiq.actor(middleware=[Debounce(5, key="reindex:{product_id}", max_wait=60)])
    def reindex(product_id: int) -> None: ...
    ```

    Args:
        seconds: How long the key must be quiet before the last job runs, in seconds or as a `timedelta`.
        key: Jobs with the same key replace each other, whichever actor they belong to. Give plain text, a template over
            the actor's parameters such as `"user:{user_id}"`, or a function of the job that returns text or an `int`.
            If the function returns `None`, the layer does not apply to that job. By default, the key is made from the
            actor's name, all the job's arguments, its callbacks and the rest of its pipeline.
        max_wait: If a burst goes on for this long, its latest job runs then. It is in seconds or a `timedelta`, and
            must be at least `seconds`. By default, no job runs until the burst ends.

    Raises:
        ConfigurationError: When an actor lists the layer, if a value is invalid.
    """

    seconds: Duration
    key: Key = None
    max_wait: Duration | None = None

    def _rule(self) -> Rule:
        quiet, longest = seconds_of(self.seconds, "seconds"), optional_seconds_of(self.max_wait, "max_wait")
        if 0 < longest < quiet:
            raise ValueError(f"max_wait must be at least seconds ({quiet:g}), not {longest:g}")
        return Rule(DEBOUNCE, Action.WAIT, "", longest_burst=microseconds(longest), quiet_time=microseconds(quiet))

    def _bind(self, actor_name: str, parameters: Collection[str] | None) -> BoundGuard:
        keyed = super()._bind(actor_name, parameters)
        return keyed.adjusted(lambda rule, job: rule._replace(ticket=int(job.message.options.get(TICKET, 0))))
