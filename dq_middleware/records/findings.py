"""What needs an operator's attention, as it follows from the status, the workers and the broker's queues."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from .fleet import QueueStatus, WorkerStatus
from .limits import OVERDUE_SECONDS, Backlog, Limit, Status

FindingKind: TypeAlias = Literal[
    "broker not asked",
    "no worker",
    "unserved queue",
    "unserved actor",
    "held key",
    "tripped key",
    "silent workers",
    "saturated queue",
    "queue backlog",
    "overdue actor",
    "stuck jobs",
    "paused actor",
    "paused tenant",
    "paused key",
    "stopped key",
    "dead letters",
]
_SERIOUS = ("broker not asked", "no worker", "unserved queue", "unserved actor", "held key", "tripped key")


@dataclass(frozen=True)
class Finding:
    """One thing that needs attention.

    Attributes:
        kind: What is the matter.
        subject: The queue, actor, key or tenant that `kind` names. It is empty for any other kind.
        count: The number of jobs that it concerns, or of silent workers.
        seconds: For an overdue actor, how long no thread has been free. Otherwise it is None.
        cause: The error that has tripped a key, or None.
        problem: Why the broker was not asked, or None.
        held_by: The message id of the dead letter that holds up a key, or None.
    """

    kind: FindingKind
    subject: str = ""
    count: int = 0
    seconds: float | None = None
    cause: str | None = None
    problem: str | None = None
    held_by: str | None = None

    @property
    def is_serious(self) -> bool:
        return self.kind in _SERIOUS


@dataclass(frozen=True)
class Health:
    """Whether anything needs attention, as `Control.health` returns it.

    Attributes:
        findings: What needs attention, the serious things first.
        workers: The number of worker processes that are reporting.
        waiting: The number of jobs in the waiting room.
        ready: The number of jobs that are ready on the broker, or None if that is not known.
        has_all_keys: False if only a sample of the keys was looked at.
    """

    findings: list[Finding]
    workers: int
    waiting: int
    ready: int | None
    has_all_keys: bool


def health_of(
    status: Status, workers: Sequence[WorkerStatus], queues: Sequence[QueueStatus] | None, broker_problem: str | None
) -> Health:
    """Judges what has been read. `queues` is None if the broker has not answered."""
    live = [worker for worker in workers if not worker.is_silent]
    findings = [
        *([Finding("broker not asked", problem=broker_problem)] if broker_problem else []),
        *_of_workers(live, len(workers) - len(live)),
        *(finding for queue in queues or () for finding in _of_queue(queue, live)),
        *(finding for backlog in status.actors for finding in _of_backlog(backlog, has_workers=bool(live))),
        *_of_limits(status.limits),
    ]
    if dead := sum(queue.dead or 0 for queue in queues or ()):
        findings.append(Finding("dead letters", count=dead))
    is_counted = queues is not None and all(queue.ready is not None for queue in queues)
    ready = sum(queue.ready or 0 for queue in queues or ()) if is_counted else None
    findings.sort(key=lambda finding: not finding.is_serious)
    return Health(findings, len(live), status.waiting, ready, status.complete)


def _of_workers(live: Sequence[WorkerStatus], silent: int) -> Iterator[Finding]:
    if not live:
        yield Finding("no worker")
    elif silent:
        yield Finding("silent workers", count=silent)
    if stuck := sum(worker.stuck for worker in live):
        yield Finding("stuck jobs", count=stuck)


def _of_queue(queue: QueueStatus, live: Sequence[WorkerStatus]) -> Iterator[Finding]:
    serving = [worker for worker in live if worker.serves(queue.name)]
    if not queue.ready:
        return
    if not serving:
        yield Finding("unserved queue", queue.name, queue.ready)
    elif all(worker.is_busy for worker in serving):
        yield Finding("saturated queue", queue.name, queue.ready)
    elif queue.ready > sum(worker.threads for worker in serving):
        yield Finding("queue backlog", queue.name, queue.ready)


def _of_backlog(backlog: Backlog, *, has_workers: bool) -> Iterator[Finding]:
    if backlog.unserved:
        yield Finding("unserved actor", backlog.actor, backlog.waiting)
    elif backlog.overdue >= OVERDUE_SECONDS and has_workers:
        yield Finding("overdue actor", backlog.actor, backlog.waiting, backlog.overdue)
    if backlog.paused:
        yield Finding("paused actor", backlog.actor, backlog.waiting)


def _of_limit(limit: Limit) -> Iterator[Finding]:
    if limit.is_held:
        yield Finding("held key", limit.key, limit.waiting, held_by=limit.holders[0].message_id)
    elif limit.state in ("tripped", "probing"):
        yield Finding("tripped key", limit.key, limit.waiting, cause=limit.cause)
    elif limit.waiting and limit.state == "paused":
        yield Finding("paused tenant" if limit.kind == "tenant" else "paused key", limit.key, limit.waiting)
    elif limit.waiting and limit.is_stopped:
        yield Finding("stopped key", limit.key, limit.waiting)


def _of_limits(limits: Sequence[Limit]) -> Iterator[Finding]:
    """Gives one finding of a kind per key. A job may wait for several of its limits, so the longest line counts."""
    behind_first = {limit.key: limit.waiting for limit in limits if limit.kind == "order" and not limit.is_held}
    seen = set[tuple[str, str]]()
    for limit in (each for each in limits if each.kind != "order" or each.is_held):
        for finding in _of_limit(limit):
            if (finding.kind, finding.subject) not in seen:
                seen.add((finding.kind, finding.subject))
                later = behind_first.get(limit.key, 0) if finding.kind == "paused key" else 0
                yield replace(finding, count=finding.count + later)
