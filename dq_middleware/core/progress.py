"""How far a job set, or one job, has come."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import NamedTuple


@dataclass(frozen=True)
class JobSetProgress:
    """The state of a job set at one moment. The five counts from `pending` to `cancelled` add up to `total`.

    Attributes:
        total: How many members the set has had so far. It rises while members are added.
        pending: The members that wait or run, or that will be retried.
        completed: The members that have succeeded.
        skipped: The members that a layer has skipped. Duplicates and replaced jobs are among them.
        failed: The members that have failed for good, were past their `max_age`, or could not be decoded.
        cancelled: The members that were cancelled, with the set or on their own, or that were flushed.
        is_finished: Whether the `with` block and all members have ended. It stays True if a dead letter is retried.
        is_cancelled: Whether the set was cancelled. It finishes once its running members have stopped.
        is_abandoned: Whether the `with` block ended with an error, or its process died. Some jobs may never have been
            added.
        is_open: Whether the `with` block is still running.
        age: The seconds since the set was opened.
        seconds_left: About how long the pending members will take, at the pace of the last few minutes. It is None
            until there is a pace to go by.
        seconds_taken: The seconds from the set's opening to its finish, or None if it has not finished.
    """

    name: str
    total: int
    pending: int
    completed: int
    skipped: int
    failed: int
    cancelled: int
    is_finished: bool
    is_cancelled: bool
    is_abandoned: bool
    is_open: bool
    age: float
    seconds_left: float | None = None
    seconds_taken: float | None = None


class JobProgress(NamedTuple):
    """What a running job has last given to `report_progress`."""

    done: float
    total: float | None = None


def checked_progress(done: object, total: object) -> JobProgress:
    return JobProgress(_amount(done, "done"), None if total is None else _amount(total, "total"))


def _amount(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"report_progress: {name} must be a number from 0 up, not {value!r}.")
    return int(value) if isinstance(value, Integral) else float(value)
