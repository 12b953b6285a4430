"""A guard as it applies to one job, in the form that the store's scripts read."""

import json
from typing import Literal, NamedTuple, TypeAlias

from .kinds import KINDS

OnBlocked: TypeAlias = Literal["wait", "skip", "fail", "run"]


class Action:
    """`on_blocked` as it is stored."""

    WAIT, SKIP, FAIL, RUN = "w", "s", "f", "r"


def microseconds(seconds: float) -> int:
    return round(seconds * 1_000_000)


class Rule(NamedTuple):
    """Times are microseconds. Each kind's Lua file says what it makes of the numbers."""

    kind: str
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
        return f"{self.kind}{self.span if KINDS[self.kind].has_window else ''}:{self.key}"

    def encode(self) -> str:
        kind, action, key, max_wait, max, span, cost, extra = self
        tail = f",{cost},{extra}" if extra else f",{cost}" if cost else ""
        return f'["{kind}","{action}","{key}",{max_wait},{max},{span}{tail}]'


def decode_rules(encoded: str) -> list[Rule]:
    return [Rule(*fields) for fields in json.loads(encoded)]
