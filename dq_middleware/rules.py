"""A guard as it applies to one job, in the form that the store's scripts read."""

import json
from typing import Literal, NamedTuple, TypeAlias

OnBlocked: TypeAlias = Literal["wait", "skip", "fail", "run"]

RATE, LOCK, SLOTS, THROTTLE, DEBOUNCE, DEDUPLICATE = "r", "l", "c", "t", "d", "u"

#: Rate limits count in thousandths, so that costs may be fractions.
COST_SCALE = 1000


def microseconds(seconds: float) -> int:
    return round(seconds * 1_000_000)


class Rule(NamedTuple):
    """Times are microseconds. Each kind's Lua file says what it makes of the numbers."""

    kind: str
    #: The first letter of `on_blocked`.
    action: str
    #: As `stored_key` gives it.
    key: str
    max_wait: int = 0
    max: int = 0
    span: int = 0
    cost: int = 0
    extra: int = 0

    @property
    def resource(self) -> str:
        """Rules with one resource share their count, and their line."""
        return f"{self.kind}{self.span if self.kind == RATE else ''}:{self.key}"

    def encode(self) -> str:
        kind, action, key, max_wait, max, span, cost, extra = self
        tail = f",{cost},{extra}" if extra else f",{cost}" if cost else ""
        return f'["{kind}","{action}","{key}",{max_wait},{max},{span}{tail}]'


def decode_rules(encoded: str) -> list[Rule]:
    return [Rule(*fields) for fields in json.loads(encoded)]
