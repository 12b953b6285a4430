"""The records of single jobs: where each is, and why."""

from dataclasses import dataclass
from typing import Any, Literal

from ..core.progress import JobProgress
from .ended_jobs import EndedJob, EndState
from .limits import Limit


@dataclass(frozen=True)
class WaitingJob:
    """One job in the waiting room. In an `Explanation`, it can also be a job that is running or has ended.

    Attributes:
        state: One of `waiting`, `snoozing`, `delayed`, `due`, `cancelled` and `running`. `Control.why` can also give
            `skipped` and `failed`.
        waited: How long the job has waited, in seconds. It is None if the job is not in the waiting room.
        kind: The kind of the limit in whose line the job waits, as in `Limit.kind`. It is None if the job is in no
            limit's line.
        key: The key of that limit, or None if the job is in no limit's line.
        args: The job's positional arguments. They are None if the message is large, or in an encoding that this process
            does not have.
        kwargs: The job's keyword arguments. They are None whenever `args` is None.
        tenant: The job's tenant, or None if it has no `FairShare`.
        priority: The job's priority level. A lower level goes first.
        job_set: The name of the job's set, or None if it is no member of one.
        snooze_reason: What a snoozing job has given to `Snooze` as its reason, or None.
    """

    message_id: str
    actor: str
    queue: str
    state: str
    waited: float | None
    kind: str | None = None
    key: str | None = None
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None
    tenant: str | None = None
    priority: int = 0
    job_set: str | None = None
    snooze_reason: str | None = None


@dataclass(frozen=True)
class WaitingJobs:
    """One page of waiting jobs, as `Control.waiting_list` returns it.

    Attributes:
        complete: False if there are more matching jobs, or if the search stopped before it had seen every job.
        has_next_page: Whether more matching jobs were found after this page.
    """

    jobs: list[WaitingJob]
    complete: bool
    has_next_page: bool = False


@dataclass(frozen=True)
class Explanation:
    """Where one job is and why, as `Control.why` returns it.

    Attributes:
        job: The job, or None if `state` is `unknown`.
        limits: The limits that the job needs or holds.
        place: The job's position in its line, starting at 1. It is None if no position is known.
        starts_in: About how many seconds remain until the job starts. It is None if the job is not waiting, or if there
            is no estimate.
        gives_up_in: The seconds until the job stops waiting because its time is up, or None if it has no such deadline.
        overdue: How long the job has been due without a worker taking it, in seconds.
        more_urgent: How many of the jobs ahead have a lower priority level.
        predecessor: The message id of the job before this one on its `InOrder` key, or None if there is none.
        state: One of `waiting`, `running`, `skipped`, `cancelled`, `failed` and `unknown`. A job is `unknown` if it has
            succeeded, is on the broker, or runs without a lock or slot, did not come from the waiting room, and has
            reported no progress.
        layer: The layer that the job waits for, or that skipped or failed it. It is None if no such layer is known.
        key: The key that the job waits for, or on which it was skipped or failed. It is None if there is no such key.
        cause: The exception that the job failed with, or None if it has not failed.
        ended: The record of the job's end, or None if no end is recorded.
        cancel_requested: Whether workers have been asked to interrupt the job, or to drop it when it arrives.
        unserved: True if the job waits and no live worker has its actor and its queue.
        progress: What the running job has last given to `report_progress`, or None.
    """

    job: WaitingJob | None
    limits: list[Limit]
    place: int | None = None
    starts_in: float | None = None
    gives_up_in: float | None = None
    overdue: float = 0
    actor_paused: bool = False
    more_urgent: int = 0
    predecessor: str | None = None
    message_id: str = ""
    state: Literal["waiting", "running", "unknown"] | EndState = "unknown"
    layer: str | None = None
    key: str | None = None
    cause: str | None = None
    ended: EndedJob | None = None
    cancel_requested: bool = False
    tenant_paused: bool = False
    unserved: bool = False
    progress: JobProgress | None = None


@dataclass(frozen=True)
class CancelledJob:
    """The result of `Control.cancel`.

    Attributes:
        state: This is `cancelled` if the job was waiting, and `interrupting` if it is running. Otherwise it is
            `requested`, and workers drop the job if it arrives within 7 days.
    """

    message_id: str
    state: Literal["cancelled", "interrupting", "requested"]


@dataclass(frozen=True)
class JobDetails:
    """The details of a job that come from its message and its dead letter.

    Attributes:
        args: The job's positional arguments, or None if the message cannot be read.
        kwargs: The job's keyword arguments, or None if the message cannot be read.
        retries: The message's count of retries. It is 0 if the message cannot be read.
        traceback: The traceback of a failed job, or None if none is stored. It lacks its last line, the exception
            itself, which is in `EndedJob.error`.
        warning: Why the message cannot be read. It is None if the message was read, or if the job neither waits nor is
            a dead letter.
    """

    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None
    retries: int = 0
    is_dead_letter: bool = False
    traceback: str | None = None
    warning: str | None = None
