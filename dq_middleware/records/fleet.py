"""The records of an app's actors, queues and workers."""

from dataclasses import dataclass, field

from ..core.key_templates import could_give


@dataclass(frozen=True)
class KeyTemplate:
    """The key of one of an actor's guards, as it is written in the code.

    Attributes:
        kind: The kind of limit, with the same values as `Limit.kind`.
        text: The key or its template, such as `sync:{customer}`.
        window: The limit's window in seconds, or None if it has no window.
    """

    kind: str
    text: str
    window: float | None = None

    def could_give(self, key: str) -> bool:
        """Tells whether this template could produce `key` for some job."""
        return could_give(self.text, key, False)


@dataclass(frozen=True)
class ActorInfo:
    """An actor, as the most recently started worker has recorded it.

    Attributes:
        layers: The actor's layers as they are written, the outermost first.
        is_dynamic: Whether the actor has further layers, which are built for each job.
        keys: The keys of the actor's guards, except those that come from a function or from all the arguments.
        parameters: The names of the actor's parameters.
    """

    name: str
    queue: str
    layers: list[str]
    is_dynamic: bool
    keys: list[KeyTemplate]
    parameters: list[str]

    def may_use(self, key: str, kind: str | None = None) -> bool:
        """Tells whether one of `keys` could produce `key`. If `kind` is given, only keys of that kind count."""
        return any(kind in (None, each.kind) and each.could_give(key) for each in self.keys)


@dataclass(frozen=True)
class RunningJobs:
    """The number of jobs of one actor and one queue that a worker process is running."""

    actor: str
    queue: str
    count: int


@dataclass(frozen=True)
class HeldLock:
    """A lock or a slot that a running job holds.

    Attributes:
        kind: `lock` or `slots`, as in `Limit.kind`.
    """

    kind: str
    key: str


@dataclass(frozen=True)
class RunningJob:
    """A job that a worker process was running at its latest report.

    Attributes:
        tenant: The job's tenant, or None if it has no `FairShare`.
        worker: The name of the process, as `HOST:PID`.
        began_at: When the job got its thread, as a Unix time in seconds.
        running_for: How long ago that was, in seconds.
        locks: The locks and slots that the job holds now. Those of a batch's call are listed with its first job.
    """

    message_id: str
    actor: str
    queue: str
    tenant: str | None
    worker: str
    began_at: float
    running_for: float
    locks: list[HeldLock]


@dataclass(frozen=True)
class WorkerStatus:
    """One worker process, as of its latest report.

    Attributes:
        name: The process's name, as `HOST:PID`.
        threads: The number of worker threads.
        stuck: How many threads are still occupied by jobs that have timed out.
        queues: The names of the queues that the process takes jobs from.
        running: The running jobs, counted per actor and queue.
        uptime: How long ago the process started, in seconds.
        age: The age of the report, in seconds.
        is_silent: Whether the next report is overdue, as it is when the process has died or is frozen.
        jobs: Up to 50 of the running jobs, the one that has run longest first. Each job of a batch is listed.
        unlisted_jobs: How many more jobs are running.
        has_all_locks: False if the workers hold too many locks to read them all, so that a job may hold more than its
            `locks` show.
    """

    name: str
    threads: int
    stuck: int
    queues: list[str]
    running: list[RunningJobs]
    uptime: float
    age: float
    is_silent: bool
    jobs: list[RunningJob] = field(default_factory=list)
    unlisted_jobs: int = 0
    has_all_locks: bool = True

    @property
    def is_busy(self) -> bool:
        """Whether every thread had a job."""
        return sum(each.count for each in self.running) >= self.threads

    def serves(self, queue: str) -> bool:
        """Tells whether the process is reporting and takes jobs from this queue."""
        return not self.is_silent and queue in self.queues


@dataclass(frozen=True)
class QueueStatus:
    """The numbers of ready messages and dead letters that the broker has for one queue.

    Attributes:
        ready: The number of messages that are ready for a worker. It is None for a third-party broker, which cannot be
            asked.
        dead: The number of dead letters. It is None for a third-party broker.
    """

    name: str
    ready: int | None
    dead: int | None


@dataclass(frozen=True)
class ActivityStep:
    """What all the workers did in one step of five seconds.

    Attributes:
        at: The end of the step, as a Unix time in seconds.
        running: How many jobs ran at once, on average.
        completed: The completed attempts per second.
        failed: The failed attempts per second. A failed attempt may still be retried.
        waiting: The number of waiting jobs, or None if no worker reported in this step.
    """

    at: float
    running: float
    completed: float
    failed: float
    waiting: int | None = None
