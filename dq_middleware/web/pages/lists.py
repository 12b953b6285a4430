"""What several pages show: one page of a list, and the counts of jobs by actor and by queue."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ...control import ActorInfo, DeadLetters, QueueStatus, Status, WaitingJob, WaitingJobs, WorkerStatus
from ..visit import ROWS_PER_PAGE, Asked, Visit

T = TypeVar("T")

# Grouping reads every dead letter's record.
_GROUPS_FRESH_SECONDS, _MOST_GROUPS = 5, 10_000
# A search reads the name of every tenant.
_TENANTS_FRESH_SECONDS = 10


@dataclass(frozen=True)
class Rows(Generic[T]):
    rows: Sequence[T]
    offset: int
    has_more: bool

    @classmethod
    def of_all(cls, every: Sequence[T], offset: int) -> "Rows[T]":
        return cls.of_rest(every[offset:], offset)

    @classmethod
    def of_rest(cls, rest: Sequence[T], offset: int) -> "Rows[T]":
        """Builds a page from the rows that start at `offset`. Pass one extra row to show that more rows follow."""
        return cls(rest[:ROWS_PER_PAGE], offset, len(rest) > ROWS_PER_PAGE)

    @property
    def page(self) -> int:
        return self.offset // ROWS_PER_PAGE + 1


class WaitingList:
    """Asks for a page of waiting jobs, and for the names of their arguments."""

    def __init__(self, visit: Visit, **filters: str) -> None:
        self.filters, self._offset, self._visit = filters, visit.offset(), visit
        self._actors = visit.ask(visit.control.actors)
        self._jobs: Asked[WaitingJobs] = visit.ask(
            visit.control.waiting_list, **filters, limit=ROWS_PER_PAGE, offset=self._offset, search=False
        )

    @property
    def jobs(self) -> list[WaitingJob]:
        return self._jobs.required().jobs

    def context(self) -> dict[str, object]:
        found = self._jobs.required()
        return {
            "jobs": Rows(found.jobs, self._offset, found.has_next_page),
            "jobs_are_missing": not (found.complete or found.has_next_page),
            "is_by_age": found.is_by_age,
            "similar_names": [] if found.jobs else self._similar_names(),
            "filters": self.filters,
            "parameters": {actor.name: actor.parameters for actor in self._actors.required()},
        }

    def _similar_names(self) -> list[tuple[str, str]]:
        """Returns the pages and the names that the filters may have meant, in another case or without spaces."""
        actor, key = self.filters.get("actor", ""), self.filters.get("key", "")
        actors = [each.name for each in self._actors.required() if each.name.casefold() == actor.strip().casefold()]
        similar = [("actor", name) for name in actors if actor not in actors]
        similar += [("key", key.strip())] if key.strip() not in ("", key) else []
        return similar + similar_tenants(self._visit, self.filters.get("tenant"))


def similar_tenants(visit: Visit, name: str | None) -> list[tuple[str, str]]:
    found = (ask_tenants(visit, name).optional() if name else None) or []
    return [] if name in found else [("tenant", each) for each in found]


def ask_tenants(visit: Visit, part: str) -> Asked[list[str]]:
    return visit.ask_as(
        ("tenants", part), lambda: visit.control.tenants(part, limit=ROWS_PER_PAGE + 1), _TENANTS_FRESH_SECONDS
    )


def ask_dead_groups(visit: Visit) -> Asked[DeadLetters]:
    return visit.ask_as(
        "dead groups", lambda: visit.control.dead_list(group="type", limit=_MOST_GROUPS), _GROUPS_FRESH_SECONDS
    )


@dataclass
class Counts:
    """The job counts of an actor or a queue. A count is None if the broker has not reported it, or cannot."""

    name: str
    ready: int | None = None
    runnable: int = 0
    waiting: int = 0
    running: int = 0
    dead: int | None = None
    oldest: float = 0
    overdue: float = 0
    unserved: int = 0
    is_paused: bool = False
    queues: set[str] = field(default_factory=set)


def _counted(names: Iterable[str], by: str, status: Status, workers: list[WorkerStatus]) -> dict[str, Counts]:
    """Counts the jobs per actor or per queue. `by` is `actor` or `queue`."""
    counts = {name: Counts(name) for name in names}

    def row_of(record: object) -> Counts:
        return counts.setdefault(name := getattr(record, by), Counts(name))

    for backlog in status.actors:
        row = row_of(backlog)
        row.waiting, row.runnable = row.waiting + backlog.waiting, row.runnable + backlog.runnable
        row.oldest, row.overdue = max(row.oldest, backlog.oldest), max(row.overdue, backlog.overdue)
        if backlog.unserved:
            row.unserved += backlog.waiting
        row.queues.add(backlog.queue)
    for running in (each for worker in workers if not worker.is_silent for each in worker.running):
        row_of(running).running += running.count
    return counts


def _busiest_first(counts: dict[str, Counts]) -> list[Counts]:
    return sorted(counts.values(), key=lambda row: (-row.waiting - (row.ready or 0), -(row.dead or 0), row.name))


def count_by_actor(
    actors: list[ActorInfo], status: Status, workers: list[WorkerStatus], dead: DeadLetters | None
) -> list[Counts]:
    letters, queues = Counter[str](), {actor.name: actor.queue for actor in actors}
    for group in dead.groups if dead else ():
        letters[group.actor] += group.count
    counts = _counted([*queues, *letters], "actor", status, workers)
    paused = {control.actor for control in status.controls}
    for row in counts.values():
        row.dead, row.is_paused = letters[row.name] if dead else None, row.name in paused
        row.queues.update(filter(None, [queues.get(row.name)]))
    return _busiest_first(counts)


def count_by_queue(
    queues: list[QueueStatus] | None, actors: list[ActorInfo], status: Status, workers: list[WorkerStatus]
) -> list[Counts]:
    names = [*(actor.queue for actor in actors), *(queue.name for queue in queues or ())]
    counts = _counted(names, "queue", status, workers)
    for queue in queues or ():
        counts[queue.name].ready, counts[queue.name].dead = queue.ready, queue.dead
    return _busiest_first(counts)
