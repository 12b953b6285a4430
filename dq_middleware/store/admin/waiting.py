"""Finds, explains and cancels the jobs in the waiting room. Keys here are stored keys."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from dramatiq import Message
from dramatiq.errors import DecodeError

from ...core.kinds import KINDS
from ...core.placement import level_of
from ..format import Key, State
from ..ids import actor_id, job_id, message_id_of, queue_id, split_route
from ..paging import Scan, batches, literal
from ..payload import unpack
from ..replies import Cancellation, JobRow, decode, decode_jobs, decode_pairs
from .directory import Directory, kind_and_key, limits_of, tenant_name
from .views import Explanation, WaitingJob

_STATES = {State.SNOOZING: "snoozing", State.DELAYED: "delayed", State.BEHIND_PREDECESSOR: "waiting"}
_JOBS_A_CALL = 10
#: The first release's waiting room, and this one.
ROOMS = ("", Key.ROOM)


def _all_jobs(directory: Directory, pattern: str = "*") -> Iterator[tuple[str, str]]:
    """Each job's route and id."""
    for room in ROOMS:
        records = Scan(directory.connection, f"{room}jobs", pattern)
        yield from ((record[:10], job) for job, record in records if job != Key.PLACEHOLDER)


def _jobs_on_key(directory: Directory, key: str) -> Iterator[tuple[str, str]]:
    scan, resources = partial(Scan, directory.connection, is_sorted=True), []
    for member, _ in scan(f"line:{key}", ""):
        variant, _, position = member.partition("|")
        if position.startswith(Key.ANY_ROUTE):
            resources.append(f"{variant}:{key}")
        else:
            yield position[:10], position[26:]
    # The jobs in a pool need the key too, though they wait for a thread or a pause.
    pools = [pool for pool, _ in Scan(directory.connection, f"{Key.ROOM}pools")]
    for line in resources + pools:
        entries = (member.rpartition(" ")[2] for member, _ in scan(f"{Key.ROOM}entries", f"{line} "))
        for ids in batches((entry[17:] for entry in entries if entry[0] == "1"), 5 * _JOBS_A_CALL):
            for lane, route in decode_pairs(directory.connection.run("admin/lanes", ids=ids, key=key)):
                yield from ((route, member[24:]) for member, _ in scan(f"{Key.ROOM}queued", lane))
    in_order = (member.rpartition(" ")[2] for member, _ in scan(f"{Key.ROOM}orders", f"{key} "))
    yield from ((row.route, row.id) for row in _read(directory, in_order) if not row.is_claimed)


def find(directory: Directory, key: str | None, actor: str | None) -> Iterator[str]:
    """Ids of jobs. Those of a key come lane by lane, each lane in order. One may come twice."""
    found, wanted = _all_jobs(directory) if key is None else _jobs_on_key(directory, key), actor and actor_id(actor)
    return (job for route, job in found if not wanted or split_route(route)[1] == wanted)


def count(directory: Directory, key: str | None, actor: str | None) -> int:
    """About how many jobs `find` would give."""
    recorded = 0
    if key is None:
        for name in ("waiting", f"{Key.ROOM}waiting", f"{Key.ROOM}delayed"):
            counts = dict(Scan(directory.connection, name)).items()
            recorded += sum(int(n) for route, n in counts if not actor or split_route(route)[1] == actor_id(actor))
    elif actor is None:
        recorded = sum(limit.waiting for limit in directory.describe(directory.resources_at_hand(key), []).values())
    # No count is kept for an actor on a key, nor of jobs that a dead worker had woken.
    return recorded or sum(1 for _ in find(directory, key, actor))


def ids_of(directory: Directory, message_id: str) -> list[str]:
    """The message's id in the room, if it is there. A retry may be there under a longer one."""
    job = job_id(message_id)
    if describe(directory, [job]):
        return [job]
    return [other for _, other in _all_jobs(directory, f"{literal(job)}+*")]


def describe(directory: Directory, jobs: Iterable[str]) -> list[WaitingJob]:
    return [_shown(directory, row) for row in _read(directory, jobs)]


def explain(directory: Directory, message_id: str) -> Explanation | None:
    """Gives None for a job that neither waits nor holds a lock."""
    for row in _read(directory, ids_of(directory, message_id)[:1], explains=True):
        job = _shown(directory, row)
        exclusive = [letter for letter, kind in KINDS.items() if kind.is_exclusive]
        keys = {each.resource.partition(":")[2] for each in row.limits if each.used and each.resource[0] in exclusive}
        limits = limits_of(row.limits, (lease for key in keys for lease in directory.leases_on(key)))
        starts_in = None if job.state in ("running", "cancelled") else row.starts_in
        return Explanation(
            job,
            limits,
            row.place,
            starts_in,
            row.gives_up_in,
            row.overdue,
            row.is_actor_paused,
            row.more_urgent,
            row.predecessor and message_id_of(row.predecessor),
        )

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
    ids = _queue_ids(directory, queue)
    return any(split_route(route.decode())[0] in ids for route in directory.connection.run("admin/routes"))


def discard_queue(directory: Directory, queue: str) -> int:
    """Deletes a queue's waiting jobs, and gives how many there were."""
    ids = {queue_id(queue), *_queue_ids(directory, queue)}
    found = (job for route, job in _all_jobs(directory) if split_route(route)[0] in ids)
    messages = ((row.id, _message(row)) for row in _read(directory, found, any_size=True))
    own = (job for job, message in messages if message is None or message.queue_name == queue)
    return cancel(directory, own, discard=True).ended


def _read(
    directory: Directory, jobs: Iterable[str], *, explains: bool = False, any_size: bool = False
) -> Iterator[JobRow]:
    for batch in batches(jobs, _JOBS_A_CALL):
        yield from decode_jobs(directory.connection.run("admin/jobs", ids=batch, explains=explains, any_size=any_size))


def _shown(directory: Directory, row: JobRow) -> WaitingJob:
    state = "cancelled" if row.is_cancelled else _STATES.get(row.state, "waiting" if row.resource else "due")
    if row.is_claimed and row.state == State.OUT_OF_LINE and not row.is_cancelled:
        state = "running"
    kind, key = kind_and_key(row.resource) if row.resource else (None, None)
    message = _message(row)
    args, kwargs = (None, None) if message is None else (list(message.args), message.kwargs)
    return WaitingJob(
        message_id_of(row.id),
        *directory.actor_and_queue(row.route),
        state,
        row.waited,
        kind,
        key,
        args,
        kwargs,
        tenant_name(row.tenant),
        level_of(row.level),
    )


def _message(row: JobRow) -> Message[Any] | None:
    try:
        return Message.decode(unpack(row.payload, row.id))
    except DecodeError:
        return None
