"""Finds, explains and cancels the jobs in the waiting room. Keys here are stored keys."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from dramatiq import Message
from dramatiq.errors import DecodeError

from .directory import Directory, kind_and_key, limits_of
from .ids import actor_id, job_id, message_id_of, queue_id, split_route
from .paging import Scan, batches, literal
from .payload import unpack
from .views import Explanation, WaitingJob

_STATES = {"w": "waiting", "s": "snoozing", "g": "due", "x": "cancelled"}
_JOBS_A_CALL = 10


def find(directory: Directory, key: str | None, actor: str | None) -> Iterator[str]:
    """Ids of jobs. Those of a key come line by line, each line in order. One may come twice."""
    if key is None:
        found = ((record[:10], job) for job, record in Scan(directory.connection, "jobs"))
    else:
        seats = (member.partition("|")[2] for member, _ in Scan(directory.connection, f"line:{key}"))
        found = ((seat[:10], seat[26:]) for seat in seats)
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
    return [job for batch in batches(jobs, _JOBS_A_CALL) for job, _ in _read(directory, "", batch)]


def explain(directory: Directory, message_id: str) -> Explanation | None:
    """Gives None for a job that neither waits nor holds a lock."""
    for job, row in _read(directory, "why", ids_of(directory, message_id)[:1]):
        rows = row["limits"] or []
        keys = {each["resource"].partition(":")[2] for each in rows if each.get("used") and each["resource"][0] in "lc"}
        limits = limits_of(rows, (lease for key in keys for lease in directory.leases_on(key)))
        place, starts_in, gives_up_in = map(row.get, ("place", "starts_in", "gives_up_in"))
        if job.state in ("running", "cancelled"):
            starts_in = None
        return Explanation(job, limits, place, starts_in, gives_up_in, row["overdue"], row["is_actor_paused"])

    held = directory.leases(Scan(directory.connection, "held", f"* {literal(job_id(message_id))} *"))
    if not held:
        return None
    job = WaitingJob(message_id, *directory.actor_and_queue(held[0].member.split(" ")[4]), "running", None)
    return Explanation(job, list(directory.describe((lease.resource for lease in held), held).values()))


def cancel(directory: Directory, jobs: Iterable[str], *, discard: bool) -> tuple[int, int]:
    """Leaves alone what began to wait after `directory` was made. Gives how many it ended, and how many ran."""
    letters: Counter[str] = Counter()
    for batch in batches(jobs, _JOBS_A_CALL):
        reply = directory.connection.run("cancel", "discard" if discard else "cancel", directory.now, *batch)
        letters.update(reply.decode())
    return letters["y"], letters["r"]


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

    def own_jobs() -> Iterator[str]:
        for batch in batches(found, _JOBS_A_CALL):
            rows, *payloads = directory.connection.run("jobs", "whole", *batch)
            for row, payload in zip(json.loads(rows), payloads, strict=True):
                message = _decoded(unpack(payload, row["id"]))
                if message is None or message.queue_name == queue:
                    yield row["id"]

    return cancel(directory, own_jobs(), discard=True)[0]


def _read(directory: Directory, mode: str, jobs: list[str]) -> Iterator[tuple[WaitingJob, dict[str, Any]]]:
    rows, *payloads = directory.connection.run("jobs", mode, *jobs)
    for row, payload in zip(json.loads(rows), payloads, strict=True):
        state = "running" if row["is_claimed"] and row["state"] == "g" else _STATES[row["state"]]
        kind, key = kind_and_key(row["resource"]) if row.get("resource") else (None, None)
        names = directory.actor_and_queue(row["route"])
        message = _decoded(unpack(payload, row["id"]))
        arguments = (None, None) if message is None else (list(message.args), message.kwargs)
        yield WaitingJob(message_id_of(row["id"]), *names, state, row["waited"], kind, key, *arguments), row


def _decoded(encoded: bytes) -> Message[Any] | None:
    try:
        return Message.decode(encoded)
    except DecodeError:
        return None
