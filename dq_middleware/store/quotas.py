"""The calls to Redis for `acquire`, `report_cost` and `RetryAfter`. Each call is one script in `lua/worker/`."""

import json
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from ..core.costs import RateStart
from ..core.rules import Rule, microseconds
from . import replies
from .ids import NO_ROUTE
from .operations import Store
from .replies import Permits
from .tentative import ask_until_sure


class Requester(NamedTuple):
    """The job that acquires a permit. The defaults are for code outside any job."""

    id: str = ".(caller)"
    route: str = NO_ROUTE
    rank: str = ""


class PermitRequest(NamedTuple):
    rule: Rule
    requester: Requester
    waited_seconds: float
    #: False if the caller gives up when it is refused.
    may_wait: bool

    def encode(self) -> str:
        fields = {**self.requester._asdict(), "waited": microseconds(self.waited_seconds), "may_wait": self.may_wait}
        return json.dumps({"rule": self.rule.as_list(), **fields})


class Charge(NamedTuple):
    """A part of a start's cost, in thousandths, and when Redis counted it."""

    counted_at: int
    cost: int


class JobRefusal(NamedTuple):
    """One of the refusals that a job has had in a row. hold.lua explains the fields."""

    id: str
    number: int
    earlier_start: int


OUTSIDE_A_JOB = JobRefusal("", 1, 0)


def acquire(
    store: Store, process: str, rule: Rule, first: Sequence[PermitRequest], *, waiting: int, guards: int, gave_up: int
) -> Permits:
    """Asks Redis for permits for the first callers in a process's queue. acquire.lua explains the arguments."""
    ask = partial(
        store.connection.run, "worker/acquire", rule=rule.as_list(), requests=[each.encode() for each in first],
        waiting=waiting, guards=guards, gave_up=gave_up, process=process, worker=store.worker, lease=store.lease,
    )  # fmt: skip
    return replies.decode_permits(*ask_until_sure(ask, lambda: None))


def report_cost(store: Store, rule: Rule, refunds: Iterable[Charge], debt: int, rank: str, *, is_caller: bool) -> int:
    """Applies refunds or a debt to a rate limit's count, and returns the time at which a debt is counted."""
    parts = [refund._asdict() for refund in refunds]
    return int(
        store.connection.run(
            "worker/report_cost",
            rule=rule.as_list(),
            refunds=parts,
            debt=debt,
            rank=rank,
            is_caller=is_caller,
        )
    )


def hold(store: Store, starts: Iterable[RateStart], seconds: float, refusal: JobRefusal = OUTSIDE_A_JOB) -> str:
    """Records that a provider has refused these starts, and returns hold.lua's verdict."""
    items = [json.dumps({"rule": start.rule.as_list(), "granted_at": start.granted_at}) for start in starts]
    with store.tracking_outages():
        verdict: bytes = store.connection.run("worker/hold", starts=items, span=seconds, **refusal._asdict())
    return verdict.decode()
