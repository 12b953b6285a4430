"""Finds, explains and cancels the jobs in the waiting room. Keys here are stored keys."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from dramatiq import Message
from dramatiq.errors import DecodeError

from ...core.kinds import KINDS
from ..format import State
from ..ids import actor_id, job_id, message_id_of, queue_id, split_route
from ..paging import Scan, batches, literal
from ..payload import unpack
from ..replies import Cancellation, JobRow, decode, decode_jobs
from .directory import Directory, kind_and_key, limits_of
from .views import Explanation, WaitingJob

_STATES = {State.IN_LINE: "waiting", State.SNOOZING: "snoozing", State.OUT_OF_LINE: "due", State.CANCELLED: "cancelled"}
_JOBS_A_CALL = 10


def find(directory: Directory, key: str | None, actor: str | None) -> Iterator[str]:
    """Ids of jobs. Those of a key come line by line, each line in order. One may come twice."""
    if key is None:
        found = ((record[:10], job) for job, record in Scan(directory.connection, "jobs"))
    else:
        positions = (member.partition("|")[2] for member, _ in Scan(directory.connection, f"line:{key}"))
        found = ((position[:10], position[26:]) for position in positions)
    wanted = actor and actor_id(actor)
    return (job for route, job in found if not wanted or split_route(route)[1] == wanted)


def count(directory: Directory, key: str | None, actor: str | None) -> int:
    """About how many jobs `find` would give."""
    recorded = 0
    if key is None:
        routes = dict(Scan(directory.connection, "waiting"))
        recorded = sum(int(routes[route]) for route in routes if not actor or split_route(route)[1] == actor_id(actor))
    elif actor is None:
        recorded = sum(limit.waiting for limit in directory.describe(directory.resources_at_hand(key), []).values())
    # No count is kept for an actor on a key, nor of jobs that a dead worker had woken.
    return recorded or sum(1 for _ in find(directory, key, actor))


def ids_of(directory: Directory, message_id: str) -> list[str]:
    """The message's id in the room, if it is there. A retry may be there under a longer one."""
    job = job_id(message_id)
    if describe(directory, [job]):
        return [job]
    return [other for other, _ in Scan(directory.connection, "jobs", f"{literal(job)}+*")]


def describe(directory: Directory, jobs: Iterable[str]) -> list[WaitingJob]:
    return [_shown(directory, row) for row in _read(directory, jobs)]


def explain(directory: Directory, message_id: str) -> Explanation | None:
    """Gives None for a job that neither waits nor holds a lock."""
    for row in _read(directory, ids_of(directory, message_id)[:1], explains=True):
        job = _shown(directory, row)
        keys = {
            each.resource.partition(":")[2] for each in row.limits if each.used and KINDS[each.resource[0]].is_exclusive
        }
        limits = limits_of(row.limits, (lease for key in keys for lease in directory.leases_on(key)))
        starts_in = None if job.state in ("running", "cancelled") else row.starts_in
        return Explanation(job, limits, row.place, starts_in, row.gives_up_in, row.overdue, row.is_actor_paused)

    held = directory.leases(Scan(directory.connection, "held", f"* {literal(job_id(message_id))} *"))
    if not held:
        return None
    job = WaitingJob(message_id, *directory.actor_and_queue(held[0].route), "running", None)
    return Explanation(job, list(directory.describe((lease.resource for lease in held), held).values()))


def cancel(directory: Directory, jobs: Iterable[str], *, discard: bool) -> Cancellation:
    """Leaves alone what began to wait after `directory` was made."""
    run = partial(directory.connection.run, "admin/cancel", until_at=directory.now, discards=discard)
    parts = [decode(Cancellation, run(ids=batch)) for batch in batches(jobs, _JOBS_A_CALL)]
    return Cancellation(sum(part.ended for part in parts), sum(part.running for part in parts))


def _queue_ids(directory: Directory, queue: str) -> set[str]:
    """A queue that shares its id with another has an alias, and may still have jobs under both."""
    own = queue_id(queue)
    aliases = {alias for _, alias in Scan(directory.connection, "queue-aliases", literal(queue))}
    return {own, *aliases} if aliases or directory.name(own) in (queue, f"#{own}") else set()


def has_jobs(directory: Directory, queue: str) -> bool:
    """Woken jobs count until they have ended."""
    patterns = [f"{literal(each)}*" for each in _queue_ids(directory, queue)]
    return any(True for pattern in patterns for _ in Scan(directory.connection, "routes", pattern))


def discard_queue(directory: Directory, queue: str) -> int:
    """Deletes a queue's waiting jobs, and gives how many there were."""
    ids = {queue_id(queue), *_queue_ids(directory, queue)}
    found = (job for job, record in Scan(directory.connection, "jobs") if split_route(record)[0] in ids)
    messages = ((row.id, _message(row)) for row in _read(directory, found, any_size=True))
    own = (job for job, message in messages if message is None or message.queue_name == queue)
    return cancel(directory, own, discard=True).ended


def _read(
    directory: Directory, jobs: Iterable[str], *, explains: bool = False, any_size: bool = False
) -> Iterator[JobRow]:
    for batch in batches(jobs, _JOBS_A_CALL):
        yield from decode_jobs(directory.connection.run("admin/jobs", ids=batch, explains=explains, any_size=any_size))


def _shown(directory: Directory, row: JobRow) -> WaitingJob:
    state = "running" if row.is_claimed and row.state == State.OUT_OF_LINE else _STATES[row.state]
    kind, key = kind_and_key(row.resource) if row.resource else (None, None)
    message = _message(row)
    arguments = (None, None) if message is None else (list(message.args), message.kwargs)
    return WaitingJob(
        message_id_of(row.id), *directory.actor_and_queue(row.route), state, row.waited, kind, key, *arguments
    )


def _message(row: JobRow) -> Message[Any] | None:
    try:
        return Message.decode(unpack(row.payload, row.id))
    except DecodeError:
        return None
