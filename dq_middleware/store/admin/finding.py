"""Finds jobs in the waiting room by key, actor, tenant, queue or id. Keys and tenants here are stored keys."""

import json
import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from ...core.placement import NO_TENANT
from ..format import Key
from ..ids import actor_id, job_id, queue_id, split_route
from ..paging import Scan, batches, literal
from ..replies import JobRow, decode_jobs, decode_pairs
from .controls import read_controls
from .directory import Directory

JOBS_PER_CALL = 10
#: The key prefixes of the first release's waiting room and of the current one.
ROOMS = ("", Key.ROOM)

# A waiting room with at most this many pages is read completely.
_FEW_PAGES = 4
_FEW_CALLS = 20
_TENANT_FIELD = 16


class Found(NamedTuple):
    id: str
    route: str
    place: str
    tenant: str


class _Lane(NamedTuple):
    id: str
    route: str
    tenant: str
    jobs: int


class Selection(NamedTuple):
    """A filter that selects the jobs which match every field that is not None."""

    key: str | None = None
    actor: str | None = None
    tenant: str | None = None
    queue: str | None = None


class Finder:
    def __init__(self, directory: Directory, selection: Selection, *, is_exhaustive: bool = True) -> None:
        """Unless `is_exhaustive` is set, the finder gives up on jobs that only a long search would find."""
        self.has_given_up = False
        self._is_exhaustive = is_exhaustive
        self._directory = directory
        self._key, self._tenant = selection.key, selection.tenant
        self._actor_id = selection.actor and actor_id(selection.actor)
        self._queue_ids = None if selection.queue is None else queue_ids(directory, selection.queue)

    def every(self) -> Iterator[Found]:
        """Yields every selected job, some perhaps twice. The jobs of a key come lane by lane, each lane in order."""
        return filter(self._fits, all_jobs(self._directory) if self._key is None else self._on_key(self._key))

    def quickly(self) -> Iterator[str]:
        """Yields the ids of the selected jobs, for a caller that stops early.

        Unlike `every`, in a large waiting room it may leave out jobs that a worker has claimed.
        """
        if self._key is not None or not any((self._actor_id, self._tenant, self._queue_ids is not None)):
            yield from (job.id for job in self.every())
            return
        seen: set[str] = set()

        def unseen(jobs: Iterable[Found]) -> Iterator[str]:
            for job in filter(self._fits, jobs):
                if job.id not in seen:
                    seen.add(job.id)
                    yield job.id

        yield from unseen(self._in_lanes())
        # The remaining jobs are delayed, snoozing, behind an `InOrder` predecessor, or claimed by a worker.
        scans = [Scan(self._directory.connection, f"{room}jobs") for room in ROOMS]
        yield from unseen(_parsed(record for scan in scans for record in scan.some(math.inf, _FEW_PAGES)))
        if len(seen) < (expected := self._recorded_count()) and not all(scan.is_done for scan in scans):
            if not self._is_exhaustive:
                self.has_given_up = True
                return
            for job in unseen(_parsed(chain(*scans))):
                yield job
                if len(seen) >= expected:
                    return

    def count(self) -> int:
        """Returns about how many jobs `every` would yield."""
        if self._key is not None:
            parts = self._lanes_and_jobs_on(self._key)
            return sum(part.jobs if isinstance(part, _Lane) else self._fits(part) for part in parts)
        # No count is kept for most combinations, nor of jobs that a dead worker had woken.
        is_counted = not (self._tenant and (self._actor_id or self._queue_ids is not None))
        return (is_counted and self._recorded_count()) or sum(1 for _ in self.every())

    def _recorded_count(self) -> int:
        directory = self._directory
        names = ("waiting", f"{Key.ROOM}waiting", f"{Key.ROOM}delayed")
        counts = (pair for name in names for pair in dict(Scan(directory.connection, name)).items())
        on_routes = sum(int(count) for route, count in counts if self._fits_route(route))
        return on_routes if self._tenant is None else min(on_routes, count_of_tenant(directory, self._tenant))

    def _fits_route(self, route: str) -> bool:
        queue, actor = split_route(route)
        return self._actor_id in (None, actor) and (self._queue_ids is None or queue in self._queue_ids)

    def _fits(self, job: Found) -> bool:
        return self._fits_route(job.route) and self._tenant in (None, job.tenant)

    def _in_lanes(self) -> Iterator[Found]:
        connection = self._directory.connection
        for route in filter(self._fits_route, dict(Scan(connection, f"{Key.ROOM}waiting"))):
            beginning = f"{route} {self._tenant} " if self._tenant else route
            for member, _ in Scan(connection, f"{Key.ROOM}lane-owners", beginning, is_sorted=True):
                _, tenant, lane = member.split(" ")
                yield from self._in_lane(lane, route, tenant)

    def _in_lane(self, lane: str, route: str, tenant: str) -> Iterator[Found]:
        members = Scan(self._directory.connection, f"{Key.ROOM}queued", lane, is_sorted=True)
        return (Found(member[24:], route, member[8:24], tenant) for member, _ in members)

    def _on_key(self, key: str) -> Iterator[Found]:
        for part in self._lanes_and_jobs_on(key):
            yield from self._in_lane(part.id, part.route, part.tenant) if isinstance(part, _Lane) else [part]

    def _lanes_and_jobs_on(self, key: str) -> Iterator[_Lane | Found]:
        """Yields the key's lanes that match the selection, and the key's jobs that are in no lane."""
        directory = self._directory
        scan, lines = partial(Scan, directory.connection, is_sorted=True), []
        for member, _ in scan(f"line:{key}", ""):
            variant, _, position = member.partition("|")
            if position.startswith(Key.ANY_ROUTE):
                lines.append(f"{variant}:{key}")
            else:
                yield Found(position[26:], position[:10], position[10:26], NO_TENANT)
        # The jobs in these lines need the key too, though they wait for a thread or for the end of a pause.
        lines += (pool for pool, _ in Scan(directory.connection, f"{Key.ROOM}pools"))
        lines += (field for field, _ in read_controls(directory, "tenant:"))
        fruitless = 0
        entries = (member.rpartition(" ")[2] for line in lines for member, _ in scan(f"{Key.ROOM}entries", f"{line} "))
        for ids in batches((entry[17:] for entry in entries if entry[0] == "1"), 5 * JOBS_PER_CALL):
            owned = decode_pairs(directory.connection.run("admin/lanes", ids=ids, key=key))
            fields = ((lane, *text.split(" ")) for lane, text in owned)
            lanes = [_Lane(lane, route, tenant, int(jobs)) for lane, route, tenant, jobs in fields]
            lanes = [lane for lane in lanes if self._fits(Found("", lane.route, "", lane.tenant))]
            yield from lanes
            fruitless += len(lanes) < JOBS_PER_CALL
            if fruitless > _FEW_CALLS and not self._is_exhaustive:
                self.has_given_up = True
                break
        in_order = (member.rpartition(" ")[2] for member, _ in scan(f"{Key.ROOM}orders", f"{key} "))
        rows = (row for row in read_jobs(directory, in_order) if not row.is_claimed)
        yield from (Found(row.id, row.route, row.sent, row.tenant) for row in rows)


def _parsed(records: Iterable[tuple[str, str]]) -> Iterator[Found]:
    """Parses stored job records, whose fields jobs.lua and format_1.lua describe.

    A job of the first release has fewer fields, and no tenant.
    """
    for job, record in records:
        fields = record.partition("\n")[0].split(" ")
        if job != Key.PLACEHOLDER:
            tenant = fields[_TENANT_FIELD] if len(fields) > _TENANT_FIELD else NO_TENANT
            yield Found(job, record[:10], "".join(fields[1:2]).zfill(16), tenant)


def all_jobs(directory: Directory) -> Iterator[Found]:
    return _parsed(chain.from_iterable(Scan(directory.connection, f"{room}jobs") for room in ROOMS))


def count_of_tenant(directory: Directory, tenant: str) -> int:
    """Returns how many of the tenant's jobs are in the waiting room and not claimed by a worker."""
    record = directory.connection.run("admin/tenant", name=tenant)
    jobs, _, running, *_ = json.loads(record or "[0,0,0]")
    return int(jobs - running)


def ids_of(directory: Directory, message_id: str) -> list[str]:
    """Returns the ids under which a message is in the waiting room. A retry may be there under a longer id."""
    job = job_id(message_id)
    return [job] if any(read_jobs(directory, [job])) else resent_ids(directory, job)


def resent_ids(directory: Directory, job: str) -> list[str]:
    resent = Scan(directory.connection, f"{Key.ROOM}resent", f"{job}+", is_sorted=True)
    return [other for other, _ in chain(resent, Scan(directory.connection, "jobs", f"{literal(job)}+*"))]


def queue_ids(directory: Directory, queue: str) -> set[str]:
    """Returns the ids under which a queue's jobs may be stored.

    A queue that shares its id with another queue has an alias, and may still have jobs under both ids.
    """
    own = queue_id(queue)
    aliases = {alias for _, alias in Scan(directory.connection, "queue-aliases", literal(queue))}
    return {own, *aliases} if aliases or directory.name(own) in (queue, f"#{own}") else set()


def read_jobs(
    directory: Directory, jobs: Iterable[str], *, explains: bool = False, any_size: bool = False
) -> Iterator[JobRow]:
    # A message may be megabytes long.
    for batch in batches(jobs, 1 if any_size else JOBS_PER_CALL):
        yield from decode_jobs(directory.connection.run("admin/jobs", ids=batch, explains=explains, any_size=any_size))
