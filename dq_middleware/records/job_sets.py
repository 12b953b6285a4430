"""The records of job sets."""

from dataclasses import dataclass

from ..core.progress import JobSetProgress
from .ended_jobs import EndedJob


@dataclass(frozen=True)
class JobSetList:
    """One page of job sets, as `Control.job_sets` returns it.

    Attributes:
        sets: The active sets come first, the newest first. The finished ones follow, the last to finish first.
        active: How many sets are open or have pending members.
        total: How many sets there are, with the finished ones.
    """

    sets: list[JobSetProgress]
    active: int
    total: int


@dataclass(frozen=True)
class JobSetDetails:
    """One job set and a page of its failed members, as `Control.job_set` returns it.

    Attributes:
        failures: The failed members, the latest first. If no record of a failure is left, its `actor` and `queue` are
            empty and its `error` is None.
        has_more_failures: Whether there are more after this page.
    """

    progress: JobSetProgress
    failures: list[EndedJob]
    has_more_failures: bool
