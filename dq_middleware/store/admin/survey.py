"""Finds the limits that are in use. Redis keeps no list of them, since updating it would slow down every job."""

import heapq
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest

from ...core.kinds import THROTTLE
from ...records.limits import ActiveControl, Backlog, Limit, Status
from ..connection import Connection
from ..format import Key
from ..paging import KEYSPACE, Scan, batches
from ..replies import decode_overview
from . import controls
from .directory import CALLED, Directory, resources_in
from .finding import ROOMS
from .runnable import count_runnable

_ROUTE_LENGTH = 10
_ROUTES_PER_CALL = 50
# The most that one `look` reads from each source, unless the survey is exhaustive.
_ENOUGH, _PAGES, _KEYSPACE_PAGES = 250, 8, 200
_REMEMBERED = 200
_LINE_PAGES, _LONGEST_LINES = 12, 25
# The position of the job count among the fields of a line in lines.lua.
_JOBS_FIELD = 3


class Survey:
    """Searches for limits. Each `look` continues where the last one stopped, and remembers the busiest limits."""

    def __init__(self, connection: Connection, *, is_exhaustive: bool = False, sample: int | None = None) -> None:
        """If a `look` cannot find all limits, it describes at most `sample` of them, plus the busiest known ones."""
        self._connection, self._sample_size = connection, sample
        self._lines: Scan | None = None
        self._effort = math.inf if is_exhaustive else 1
        self._keyspace: Scan | None = None
        self._remembered: list[str] = []

    def look(self, directory: Directory, key: str | None = None) -> Status:
        """Returns the namespace's status. If `key` (a stored key) is given, only that key's limits are included."""
        routes = [route for room in ROOMS for route, _ in Scan(self._connection, f"{room}waiting")]
        if key is None:
            limits, is_complete = self._sample(directory)
        else:
            limits, is_complete = directory.describe(directory.resources_of(key), directory.leases_on(key)), True
        ranked = sorted(limits, key=lambda resource: _urgency(limits[resource]))
        self._remembered = ranked[:_REMEMBERED]
        backlogs = sorted(self._backlogs(directory, routes), key=lambda each: (-each.waiting, each.actor))
        shown, has_all_controls = self._controls(directory, key)
        return Status(
            namespace=self._connection.namespace,
            waiting=sum(backlog.waiting for backlog in backlogs),
            locks=directory.overview.locks,
            tripped=directory.overview.tripped,
            actors=backlogs,
            limits=[limits[resource] for resource in ranked],
            controls=shown,
            complete=is_complete,
            runnable=sum(backlog.runnable for backlog in backlogs),
            unserved=sum(backlog.waiting for backlog in backlogs if backlog.unserved),
            has_all_controls=has_all_controls,
        )

    def _controls(self, directory: Directory, key: str | None) -> tuple[list[ActiveControl], bool]:
        """Returns the active controls, and whether that list is complete.

        If there are too many controls of one kind, the list still includes those on `key`.
        """
        found: dict[str, ActiveControl] = {}
        most, is_complete = None if self._effort == math.inf else _ENOUGH, True
        for kind in controls.KINDS:
            some = list(islice(controls.read_controls(directory, kind), most and most + 1))
            is_complete &= most is None or len(some) <= most
            found |= some[:most]
        if key is not None and not is_complete:
            pause = controls.control_at(directory, controls.key_pause(key))
            found = controls.limits_on(directory, key) | ({controls.key_pause(key): pause} if pause else {}) | found
        return list(found.values()), is_complete

    def _sample(self, directory: Directory) -> tuple[dict[str, Limit], bool]:
        scans = []

        def some(name: str, pattern: str = "*", share: int = 1) -> list[tuple[str, str]]:
            scans.append(Scan(self._connection, name, pattern))
            return scans[-1].some(_ENOUGH * self._effort / share, _PAGES * self._effort / share)

        leases = directory.leases(some("held"))
        long_lines = [line for line, _ in some(f"{Key.ROOM}long-lines")]
        longest = long_lines if scans[-1].is_done else self._longest_lines()
        sources: list[Iterable[str]] = [
            long_lines,
            (lease.resource for lease in leases),
            (line for line, _ in some(f"{Key.ROOM}lines")),
            resources_in(some(CALLED)),
            (f"order:{key}" for key, _ in some(f"{Key.ROOM}order-holds")),
            (field[_ROUTE_LENGTH:] for field, _ in some("common")),
            (f"{THROTTLE}:{key}" for key, _ in some("tripped")),
        ]
        for route in (old_routes := [route for route, _ in Scan(self._connection, "waiting")]):
            sources.append(resource for resource, _ in some(f"agenda:{route}", "[a-z]*", len(old_routes)))

        if self._keyspace is None or self._keyspace.is_done:
            self._keyspace = Scan(self._connection, KEYSPACE)
            scans.append(self._keyspace)
        keys = self._keyspace.some(4 * _ENOUGH * self._effort, _KEYSPACE_PAGES * self._effort)
        is_complete = self._keyspace in scans and all(scan.is_done for scan in scans)
        most = None if is_complete else self._sample_size
        # The sources take turns, so that a large one does not crowd the others out of a sample.
        found = filter(None, chain.from_iterable(zip_longest(*sources, resources_in(keys))))
        resources = chain(self._remembered[: most and most // 2], longest, islice(dict.fromkeys(found), most))
        return directory.describe(resources, leases), is_complete

    def _longest_lines(self) -> list[str]:
        """Returns the longest of the next few thousand lines.

        A line's record has its length, and costs far less to read than the line's limit.
        """
        if self._lines is None or self._lines.is_done:
            self._lines = Scan(self._connection, f"{Key.ROOM}lines")
        lines = self._lines.some(math.inf, _LINE_PAGES)
        return [line for line, _ in heapq.nlargest(_LONGEST_LINES, lines, key=lambda pair: _jobs_in(pair[1]))]

    def _backlogs(self, directory: Directory, routes: list[str]) -> Iterator[Backlog]:
        replies = (
            self._connection.run("admin/overview", routes=batch) for batch in batches(set(routes), _ROUTES_PER_CALL)
        )
        rows = [row for reply in replies for row in decode_overview(reply).routes]
        runnable = count_runnable(self._connection, {row.route: row.waiting for row in rows}, directory.fleet)
        for route, waiting, oldest, overdue, is_paused in rows:
            names, is_unserved = directory.actor_and_queue(route), directory.is_unserved(route)
            yield Backlog(*names, waiting, oldest, overdue, is_paused, runnable[route], is_unserved)


def _jobs_in(line_record: str) -> int:
    # The scripts set a damaged record aside.
    with suppress(ValueError, LookupError, TypeError):
        return int(json.loads(line_record)[_JOBS_FIELD])
    return 0


def _urgency(limit: Limit) -> tuple[object, ...]:
    is_calm = limit.state in ("open", "pending")
    return (
        -limit.waiting - limit.waiting_callers,
        is_calm,
        limit.kind == "deduplicate",
        limit.key,
        limit.kind,
        limit.window or 0,
    )
