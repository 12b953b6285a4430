"""Rules: guards as they apply to one job, in the form that the store's Lua scripts read."""

import json
from typing import Literal, NamedTuple, NewType, TypeAlias
from urllib.parse import quote

from .kinds import KINDS

OnBlocked: TypeAlias = Literal["wait", "skip", "fail", "run"]
#: How a job ended, for a guard. `ended` is neither a success nor a failure. `unused` gives back what was taken for a
#: job that never started.
Ending: TypeAlias = Literal["succeeded", "failed", "ended", "unused"]
#: Tells Redis that a job is done with one guard.
Settlement = NewType("Settlement", str)


class Action:
    """The letters that stand for the values of `on_blocked` in Redis."""

    WAIT, SKIP, FAIL, RUN = "w", "s", "f", "r"


def microseconds(seconds: float) -> int:
    return round(seconds * 1_000_000)


class Rule(NamedTuple):
    """One guard as it applies to one job. core/kinds.py says which fields each kind has.

    Times are in microseconds, and 0 means that there is none.
    """

    kind: str
    action: str
    #: In the form that `stored_key` returns.
    key: str
    max_wait: int = 0
    #: A rate limit's `max` and `cost` are in thousandths.
    max: int = 0
    #: Whether `max` may change without a deploy. The latest `max` then applies to the jobs that already wait.
    is_looked_up: bool = False
    window: int = 0
    cost: int = 0
    is_smooth: bool = False
    is_adaptive: bool = False
    release_after: int = 0
    #: How long a throttle counts a failure.
    decay: int = 0
    #: `Debounce`'s `seconds` and `max_wait`, and the job's ticket.
    quiet_time: int = 0
    longest_burst: int = 0
    ticket: int = 0
    #: `Deduplicate`'s `ttl`, and when the job's key runs out. That is 0 if the job does not own the key.
    ttl: int = 0
    expires_at: int = 0
    #: Tells apart the copies of a message that is enqueued again under its own id.
    copy: int = 0
    frees_at_start: bool = False
    #: Whether the message that is being sent has had a `Deduplicate` key before.
    had_key: bool = False

    @property
    def resource(self) -> str:
        """The name of what the rule limits. Rules with the same resource share their count and their line."""
        return f"{self.kind}{self.window if KINDS[self.kind].is_named_by_window else ''}:{self.key}"

    def encode(self) -> str:
        # TEMPORARY: the old scripts' form.
        span = self.window or self.release_after or self.decay or self.quiet_time or self.ttl
        most, cost = self.max or self.longest_burst or self.expires_at or int(self.had_key), self.cost or self.copy
        extra = self.is_smooth + 2 * self.is_adaptive + self.ticket + self.frees_at_start
        tail = (
            f",{cost},{extra},1" if self.is_looked_up else f",{cost},{extra}" if extra else f",{cost}" if cost else ""
        )
        return f'["{self.kind}","{self.action}","{self.key}",{self.max_wait},{most},{span}{tail}]'


def decode_rules(encoded: str) -> list[Rule]:
    return [_old(*fields) for fields in json.loads(encoded)]


def _old(k: str, a: str, key: str, wait: int, most: int, span: int, cost: int = 0, x: int = 0, up: int = 0) -> Rule:
    rule = Rule(k, a, key, wait, is_looked_up=bool(up))
    if k == "d":
        return rule._replace(longest_burst=most, quiet_time=span, ticket=x)
    if k == "u":
        return rule._replace(expires_at=most, ttl=span, copy=cost, frees_at_start=bool(x))
    if k == "r":
        return rule._replace(max=most, window=span, cost=cost, is_smooth=x % 2 == 1, is_adaptive=x >= 2)
    return rule._replace(max=most, decay=span) if k == "t" else rule._replace(max=most, release_after=span)


def settlement(
    encoded_rule: str, ending: Ending, holder: str = "", granted_at: str = "0", rank: str = "", cause: str = ""
) -> Settlement:
    """Encodes the message that tells Redis that a job is done with one guard.

    `rank` is the rank of the job that acquired a permit, whose tenant is charged for that permit. `cause` is the text
    of the job's failure.
    """
    tail = f'"granted_at":{granted_at},"rank":"{rank}"' if rank else f'"granted_at":{granted_at}'
    if cause:
        tail += f',"cause":"{quote(cause, errors="replace")}"'
    return Settlement(f'{{"rule":{encoded_rule},"ending":"{ending}","holder":"{holder}",{tail}}}')
