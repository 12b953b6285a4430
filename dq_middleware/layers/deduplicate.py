from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from ..core.built_in import BoundGuard, Duration, Guard
from ..core.job import Job
from ..core.keys import Key
from ..core.kinds import DEDUPLICATE
from ..core.message_options import COPY, UNIQUE_KEY, UNIQUE_UNTIL
from ..core.rules import Action, Rule, microseconds
from ..core.values import check_choice, optional_seconds_of


@dataclass(frozen=True)
class Deduplicate(Guard):
    """Skips a job if another job with the same key is still pending when it is sent.

    `send()` does not raise for a duplicate. It returns a message whose `options["duplicate_of"]` is the message id of
    the pending job, and a worker skips that message.

    The layer acts when a job is sent. So an actor can have only one, and only in a fixed `middleware=[...]` list.

    ```python
    @dramatiq.actor(middleware=[Deduplicate()])
    def send_receipt(order_id: int) -> None: ...
    ```

    Args:
        key: Jobs with the same key are duplicates, whichever actor they belong to. Give plain text, a template over the
            actor's parameters such as `"user:{user_id}"`, or a function of the job that returns text or an `int`. If
            the function returns `None`, the layer does not apply to that job. By default, the key is made from the
            actor's name, all the job's arguments, its callbacks and the rest of its pipeline.
        until: When the key is free again. With `"finish"`, the default, that is when the job has ended for good,
            after any waits and retries. With `"start"`, it is when the job's function starts. A job that is skipped,
            cancelled or becomes a dead letter frees the key in both cases.
        ttl: The longest time for which a job holds the key, in seconds or as a `timedelta`. It counts from when the
            job was sent, or from the end of its delay if it has one. By default, the job holds the key for as long
            as it is pending. If the broker loses the job's message, the key is free seven days after the job was due.

    Raises:
        ConfigurationError: When an actor lists the layer, if a value is invalid.
    """

    key: Key = None
    until: Literal["start", "finish"] = "finish"
    ttl: Duration | None = None

    def _rule(self) -> Rule:
        check_choice(self.until, "until", ("start", "finish"))
        ttl = microseconds(optional_seconds_of(self.ttl, "ttl"))
        return Rule(DEDUPLICATE, Action.SKIP, "", ttl=ttl, frees_at_start=self.until == "start")

    def _bind(self, actor_name: str, parameters: Collection[str] | None) -> BoundGuard:
        keyed = super()._bind(actor_name, parameters)

        def make_rule(job: Job) -> Rule | None:
            options = job.message.options
            # Prefer the key that the message took when it was sent, since a deploy may have changed the template.
            if not (key := options.get(UNIQUE_KEY)):
                if (found := keyed.rule_for(job)) is None:
                    return None
                key = found[0].key
            return keyed.rule._replace(
                key=key, expires_at=int(options.get(UNIQUE_UNTIL, 0)), copy=int(options.get(COPY, 0))
            )

        return BoundGuard(self, keyed.rule, make_rule)
