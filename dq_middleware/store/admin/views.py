"""What operators are shown. The fields of these classes are `dqm`'s JSON; spans of time are seconds."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from ...core.key_templates import could_give

EndState: TypeAlias = Literal["skipped", "cancelled", "failed"]


@dataclass(frozen=True)
class Holder:
    """A job that has a lock, a slot or a `Deduplicate` key. Of the last, only its id is known.

    For a permit that was acquired outside a job, `message_id` and `actor` are `(caller)`.
    """

    message_id: str
    actor: str | None = None
    worker: str | None = None
    age: float | None = None


@dataclass(frozen=True)
class Tenant:
    """The jobs of one tenant that wait for a limit, at one level of priority."""

    #: None for the jobs without `FairShare`.
    name: str | None
    weight: float
    priority: int
    waiting: int
    #: The part of the limit that it gets while these tenants wait, from 0 to 1. A lower level leaves it none.
    share: float
    #: How long its first job has waited, and when its last should start. Only `Control.limits` gives these.
    waited: float | None = None
    clears_in: float | None = None


@dataclass(frozen=True)
class Limit:
    #: `rate`, `lock`, `slots`, `throttle`, `debounce`, `deduplicate`, `retry_after`, `order` or a paused `tenant`.
    kind: str
    key: str
    window: float | None
    #: `open`, `full`, `tripped`, `probing`, `held`, `pending` or `paused`.
    state: str
    used: float | None
    #: With any live control, and the working limit, applied.
    max: float | None
    configured_max: float | None
    waiting: int
    room_in: float | None
    #: For an `order`: the job that is first, or the dead letter that has it `held`.
    holders: list[Holder]
    #: Empty unless a waiting job has `FairShare` or `Priority`. If there are too many to read, these are a sample.
    tenants: list[Tenant] = field(default_factory=list)
    has_more_tenants: bool = False
    #: The working limit of an adaptive key, while a provider's refusals have it below the configured one.
    working_max: float | None = None
    #: How many wait in `acquire`. They are not part of `waiting`.
    waiting_callers: int = 0
    #: For a rate limit: when its last waiting job should start, if no more come and nothing else holds them.
    clears_in: float | None = None


@dataclass(frozen=True)
class Backlog:
    """The waiting jobs of one actor on one queue."""

    actor: str
    queue: str
    waiting: int
    oldest: float
    #: How long work has been due without a worker taking it.
    overdue: float
    paused: bool
    #: About how many could start now if threads were free.
    runnable: int = 0
    #: Whether no live worker has this actor and this queue.
    unserved: bool = False


@dataclass(frozen=True)
class ActiveControl:
    """A pause, or a limit, that an operator has set."""

    #: `pause` or `limit`.
    kind: str
    actor: str | None
    key: str | None
    #: A limit is for the rate limit with this window, or for the slots; with neither, for all that the key has.
    window: float | None
    slots: bool
    max: int | None
    by: str
    #: None if it stays until it is lifted.
    ends_in: float | None
    tenant: str | None = None
    reason: str = ""
    #: When it has just been set: why it may have no effect. `windows` then has the limits that the key is known to
    #: have, with None for its slots.
    warning: str | None = None
    windows: list[float | None] = field(default_factory=list)


@dataclass(frozen=True)
class Resumed:
    lifted: list[ActiveControl]
    #: The `InOrder` key that now goes on past its dead letter.
    released: str | None


@dataclass(frozen=True)
class Status:
    namespace: str
    waiting: int
    locks: int
    tripped: int
    actors: list[Backlog]
    limits: list[Limit]
    controls: list[ActiveControl]
    #: False if `limits` is a sample.
    complete: bool
    runnable: int = 0
    unserved: int = 0
    has_all_controls: bool = True


@dataclass(frozen=True)
class WaitingJob:
    message_id: str
    actor: str
    queue: str
    #: `waiting`, `snoozing`, `delayed`, `due`, `cancelled` or `running`. `why` adds `skipped` and `failed`.
    state: str
    waited: float | None
    #: Of the limit in whose line it stands.
    kind: str | None = None
    key: str | None = None
    #: None if the message is large, or in an encoding that this process does not have.
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None
    tenant: str | None = None
    priority: int = 0


@dataclass(frozen=True)
class WaitingJobs:
    jobs: list[WaitingJob]
    #: False if there are more, or may be among those that were not searched.
    complete: bool
    has_next_page: bool = False


@dataclass(frozen=True)
class EndedJob:
    """A job that ended for good without succeeding."""

    message_id: str
    actor: str
    queue: str
    state: EndState
    #: As `time.time()` gives it, and how long ago that was.
    at: float
    age: float
    #: What skipped or failed it.
    layer: str | None = None
    key: str | None = None
    #: The exception's type and text.
    error: str | None = None
    #: The id of the job that this one was a duplicate of.
    duplicate_of: str | None = None
    #: Who cancelled it, and why.
    by: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Explanation:
    #: None if the state is `unknown`.
    job: WaitingJob | None
    limits: list[Limit]
    #: 1 for the first in its line.
    place: int | None = None
    starts_in: float | None = None
    gives_up_in: float | None = None
    overdue: float = 0
    actor_paused: bool = False
    #: How many of the jobs ahead have a lower level.
    more_urgent: int = 0
    #: The message id of the job before it on its `InOrder` key.
    predecessor: str | None = None
    message_id: str = ""
    #: A job that has succeeded, is on the broker, or runs without a lock, slot or claim is `unknown`.
    state: Literal["waiting", "running", "unknown"] | EndState = "unknown"
    #: What it waits for, or was skipped or failed by.
    layer: str | None = None
    key: str | None = None
    #: The exception that it failed with.
    cause: str | None = None
    ended: EndedJob | None = None
    #: Whether workers are to interrupt it, or to drop it when it arrives.
    cancel_requested: bool = False
    tenant_paused: bool = False
    unserved: bool = False


@dataclass(frozen=True)
class CancelledJob:
    message_id: str
    state: Literal["cancelled", "interrupting", "requested"]


@dataclass(frozen=True)
class Tally:
    """What a command on many jobs has done."""

    done: int = 0
    #: The jobs that it left alone, since a worker had them or their messages could not be decoded.
    running: int = 0
    unreadable: int = 0


@dataclass(frozen=True)
class DeadLetterGroup:
    actor: str
    error: str
    count: int
    #: Their ages.
    newest: float
    oldest: float
    #: The message id of the newest.
    example: str
    latest_error: str = ""


@dataclass(frozen=True)
class DeadLetters:
    letters: list[EndedJob]
    groups: list[DeadLetterGroup]
    #: False if there are more.
    complete: bool
    #: How many the broker has that are not in the index. If it could not be asked, `warning` says why.
    unindexed: int | None
    warning: str | None = None


@dataclass(frozen=True)
class Action:
    at: float
    age: float
    #: None while the command runs, and if it was cut off.
    result: str | None
    command: str
    subject: str
    by: str
    reason: str
    id: str = ""
    #: How many jobs a long command has dealt with, and about how many there are.
    done: int | None = None
    total: int | None = None
    #: What stopped it.
    error: str | None = None


@dataclass(frozen=True)
class JobDetails:
    """What a job's own message and its dead letter tell."""

    #: None if the message cannot be read. `warning` then says why, unless the job neither waits nor is a dead letter.
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None
    retries: int = 0
    is_dead_letter: bool = False
    #: Up to the line with the exception itself, which is the job's `error`.
    traceback: str | None = None
    warning: str | None = None


@dataclass(frozen=True)
class KeyTemplate:
    #: As a `Limit` has it.
    kind: str
    text: str
    window: float | None = None

    def could_give(self, key: str) -> bool:
        return could_give(self.text, key, False)


@dataclass(frozen=True)
class ActorInfo:
    """An actor, as the worker that started last has it. The first release records only its name."""

    name: str
    queue: str | None
    #: As they are written, the outermost first.
    layers: list[str]
    #: Whether it has more layers, which are built for each job.
    is_dynamic: bool
    #: Of its guards, but for those that a function or all the arguments give.
    keys: list[KeyTemplate]
    parameters: list[str]

    def may_use(self, key: str, kind: str | None = None) -> bool:
        return any(kind in (None, each.kind) and each.could_give(key) for each in self.keys)


@dataclass(frozen=True)
class RunningJobs:
    actor: str
    queue: str
    count: int


@dataclass(frozen=True)
class WorkerStatus:
    """One process, at its last report."""

    #: `HOST:PID`.
    name: str
    threads: int
    #: Threads that a job which timed out still has.
    stuck: int
    queues: list[str]
    running: list[RunningJobs]
    uptime: float
    #: Of the report.
    age: float
    #: Whether the next is overdue, as when the process has died or is frozen.
    is_silent: bool


@dataclass(frozen=True)
class QueueStatus:
    """What the broker has."""

    name: str
    ready: int
    dead: int


@dataclass(frozen=True)
class ActivityStep:
    """What all the workers did in the five seconds up to `at`."""

    at: float
    #: How many jobs ran at once, on average.
    running: float
    #: Attempts per second. One that has failed may be retried.
    completed: float
    failed: float
    #: None if no worker reported in this step.
    waiting: int | None = None
