"""`Control`: all that `dqm` can do, from Python. The records that it returns are here for type annotations."""

from ..store.admin.views import (
    Action,
    ActiveControl,
    ActivityStep,
    ActorInfo,
    Backlog,
    CancelledJob,
    DeadLetterGroup,
    DeadLetters,
    EndedJob,
    Explanation,
    Holder,
    JobDetails,
    KeyTemplate,
    Limit,
    QueueStatus,
    Resumed,
    RunningJobs,
    Status,
    Tally,
    Tenant,
    WaitingJob,
    WaitingJobs,
    WorkerStatus,
)
from .dead_letters import DeadLetterCommands
from .fleet import FleetCommands
from .jobs import JobCommands
from .keys import KeyCommands
from .limits import LimitCommands
from .waiting import WaitingCommands


class Control(KeyCommands, LimitCommands, JobCommands, WaitingCommands, DeadLetterCommands, FleetCommands):
    """Shows and steers a namespace's limits, waiting jobs and dead letters. One can serve many threads.

    Each change takes a `reason` for the action log. One that destroys something also takes `confirm`, which is
    called first with what is about to change, and may raise to stop it.

    Args:
        redis: A URL or client. Default: that of `broker`'s JobMiddleware, else of the global broker's, else
            `DQ_REDIS_URL` or `DQ_BROKER_URL`.
        namespace: Default: that middleware's, else `DQ_NAMESPACE`, else `dramatiq`.
        broker: A broker or its URL, for dead letters and `waiting_requeue`. Default: the global one, if its
            middleware is used; else the same Redis, if the workers have that as their broker; else `DQ_BROKER_URL`.
    """


__all__ = [
    "Action",
    "ActiveControl",
    "ActivityStep",
    "ActorInfo",
    "Backlog",
    "CancelledJob",
    "Control",
    "DeadLetterGroup",
    "DeadLetters",
    "EndedJob",
    "Explanation",
    "Holder",
    "JobDetails",
    "KeyTemplate",
    "Limit",
    "QueueStatus",
    "Resumed",
    "RunningJobs",
    "Status",
    "Tally",
    "Tenant",
    "WaitingJob",
    "WaitingJobs",
    "WorkerStatus",
]
