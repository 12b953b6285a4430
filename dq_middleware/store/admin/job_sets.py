"""Reads and cancels job sets, for `JobSet` and for `Control`."""

import itertools
from typing import Any, NamedTuple

from pydantic_core import from_json

from ...core.errors import NotFoundError
from ...core.job_set import SetReference
from ...core.progress import JobSetProgress
from ...records.job_sets import JobSetList
from ..connection import Connection
from ..job_sets import progress_from, stored_name
from . import notices

_SETS_PER_CALL, _IDS_PER_CALL = 100, 1000


class FoundSet(NamedTuple):
    id: str
    progress: JobSetProgress
    #: The job id of each failed member that was asked for, and when it failed, in microseconds.
    failed: list[tuple[str, int]]


def read(connection: Connection, job_set: SetReference, failed_offset: int = 0, failed_count: int = 0) -> FoundSet:
    reply = _run(connection, "admin/set", job_set, offset=failed_offset, count=failed_count)
    return FoundSet(reply["id"], progress_from(reply["progress"]), [(job, int(at)) for job, at in reply["failed"]])


def cancel(connection: Connection, job_set: SetReference) -> JobSetProgress:
    """Cancels the set, and waits until the workers know, since they may have claimed members that have yet to start."""
    reply = _run(connection, "admin/cancel_set", job_set)
    if "notice" in reply:
        notices.wait_until_heard(connection, reply["notice"].encode())
    return progress_from(reply["progress"])


def members_among(connection: Connection, set_id: str, jobs: set[str]) -> set[str]:
    """Returns those of the job ids that have joined the set, whether or not they have ended. It may read all ids."""
    found: set[str] = set()
    for first in itertools.count(0, _IDS_PER_CALL):
        page = connection.run("admin/set_members", id=set_id, first=first, count=_IDS_PER_CALL)
        found |= jobs.intersection(each.decode() for each in page)
        if len(page) < _IDS_PER_CALL or found == jobs:
            break
    return found


def listed(connection: Connection, limit: int, offset: int = 0) -> JobSetList:
    found: list[JobSetProgress] = []
    for first in range(offset, offset + max(1, limit), _SETS_PER_CALL):
        count = min(_SETS_PER_CALL, offset + limit - first)
        reply = from_json(connection.run("admin/sets", offset=first, count=count))
        found += map(progress_from, reply["sets"])
        if first + count >= reply["active"] + reply["resting"]:
            break
    return JobSetList(found, reply["active"], reply["active"] + reply["resting"])


def _run(connection: Connection, script: str, job_set: SetReference, **arguments: Any) -> Any:
    if reply := connection.run(script, id=job_set.id, name=stored_name(job_set.name), **arguments):
        return from_json(reply)
    which = f"named {job_set.name!r}" if job_set.name else "for this job any more"
    raise NotFoundError(f"There is no job set {which}. A finished set is kept for history_ttl.")
