"""What the built-in layers share, and what the rest of the package may ask of them."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, TypeAlias, get_args

from .costs import RateStart
from .errors import InvalidJobError, LockHeldError, RefusalError
from .job import Job, Next
from .keys import Key, key_maker, stored_key
from .kinds import KINDS
from .placement import Placer
from .rules import Action, OnBlocked, Rule, microseconds
from .values import check_choice, check_function, count_of, optional_seconds_of

Duration: TypeAlias = float | timedelta


class BuiltIn:
    """Its values are checked when an actor lists it, so that the error can name the actor."""

    #: Whether a guard that is listed just inside this layer may be decided outside it.
    _lets_guards_out: ClassVar[bool] = False

    def handle(self, job: Job, next: Next) -> Any:
        """Lets a custom layer apply this one. Its key is then literal text."""
        if job._run_layer is None:
            raise RuntimeError(f"{type(self).__name__} only works in a job that a worker is running")
        return job._run_layer(self, next)

    def _check(self) -> None:
        """Raises ValueError for a bad value. A guard does that in `_rule`."""


class SchedulingLayer(BuiltIn):
    """A layer that says when a job's turn is. Its jobs join the waiting room as they are sent."""

    def _placer(self, parameters: Collection[str]) -> Placer:
        """Checks the values, and gives what works them out for a job."""
        raise NotImplementedError


class Guard(BuiltIn):
    """A layer that may refuse a job. It needs `_rule`, and the other methods are there to be replaced."""

    _error: ClassVar[type[RefusalError]] = LockHeldError

    @property
    def _key(self) -> Key:
        return getattr(self, "key", None)

    def _rule(self) -> Rule:
        """Checks the values, and gives the rule without its key."""
        raise NotImplementedError

    def _bind(self, actor_name: str, parameters: Collection[str] | None) -> "BoundGuard":
        rule = self._rule()
        key = stored_key(actor_name) if self._key is None else key_maker(self._key, parameters)
        if isinstance(key, str):
            return BoundGuard(self, rule._replace(key=key))
        before, after = rule[:2], rule[3:]
        return BoundGuard(self, rule, lambda job: Rule(*before, key(job), *after))

    def _check_beside(self, rule: Rule, other: "BoundGuard") -> None:
        """Raises ValueError if an actor cannot have both this guard and another of its kind."""

    def _merged(self, rule: Rule, same: list[Rule], job: Job) -> Rule:
        """A job's rules on one resource, `same`, take it once. Gives this one as it must be for them to agree."""
        return rule

    def _lifetime(self, rule: Rule) -> float:
        """The seconds after which a running job's lease is no longer renewed."""
        return math.inf

    def _counts(self, error: BaseException) -> bool:
        """Whether Redis is to hear that the job failed with this."""
        return False


@dataclass(frozen=True, kw_only=True)
class BlockingGuard(Guard):
    """A guard whose user chooses what becomes of a blocked job."""

    on_blocked: OnBlocked = "wait"
    max_wait: Duration | None = None

    def _blocking_rule(self, kind: str, **numbers: int) -> Rule:
        check_choice(self.on_blocked, "on_blocked", get_args(OnBlocked))
        if self.max_wait is not None and self.on_blocked != "wait":
            raise ValueError(f'max_wait needs on_blocked="wait", and it is {self.on_blocked!r}')
        max_wait = microseconds(optional_seconds_of(self.max_wait, "max_wait"))
        return Rule(kind, getattr(Action, self.on_blocked.upper()), "", max_wait, **numbers)


Max: TypeAlias = int | Callable[[Job], int]


def fixed_max(most: Max) -> int:
    """Checks a guard's `max`. Gives 0 for a function."""
    if not callable(most):
        return count_of(most, "max")
    check_function(most, "max", "job -> int")
    return 0


def max_for(layer: Guard, most: Max, job: Job) -> int:
    try:
        return count_of(most(job), "max") if callable(most) else most
    except Exception as error:
        raise InvalidJobError(f"{type(layer).__name__} has no max for this job of {job.name!r}: {error!r}") from error


class BoundGuard:
    """A checked guard of one actor. `rule` lacks what differs by job."""

    __slots__ = ("_fixed", "kind", "layer", "make_rule", "name", "rule")

    def __init__(self, layer: Guard, rule: Rule, make_rule: Callable[[Job], Rule] | None = None) -> None:
        self.layer = layer
        self.kind = KINDS[rule.kind]
        self.name = type(layer).__name__
        self.rule = rule
        self.make_rule = make_rule
        self._fixed = (rule, rule.encode())

    def looked_up(self) -> "BoundGuard":
        """The same guard, with a `max` that may differ the next time."""
        make_rule = self.make_rule and (lambda job: self.rule_for(job)[0]._replace(is_looked_up=1))
        return BoundGuard(self.layer, self.rule._replace(is_looked_up=1), make_rule)

    def rate_start(self, rule: Rule, granted_at: int, number: int = 0) -> RateStart:
        key, has_cost = self.layer._key, getattr(self.layer, "cost", 1) != 1
        return RateStart(rule, key if isinstance(key, str) else None, has_cost, granted_at, number)

    def rule_for(self, job: Job) -> tuple[Rule, str]:
        """Gives the job's rule, and the same encoded."""
        if self.make_rule is None:
            return self._fixed
        rule = self.make_rule(job)
        return rule, rule.encode()
