"""Builds the report of a worker process's activity, which the process sends when it checks in with Redis."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import islice
from typing import Any

from dramatiq.common import q_name

from ..core.outcome import State
from ..core.rules import microseconds
from ..execution.delivery import Delivery
from ..store.ids import job_id
from ..store.logs import encode_record
from ..store.operations import Store

_MOST_JOBS_LISTED = 500


class Activity:
    def __init__(
        self,
        *,
        store: Store,
        threads: int,
        queues: Callable[[], list[str]],
        stuck: Callable[[], Collection[object]],
        running: dict[Any, Delivery],
        outcomes: Mapping[State, int],
    ) -> None:
        """The executor keeps `running` and `outcomes` up to date."""
        self._store, self._threads, self._queues, self._stuck = store, threads, queues, stuck
        self._running, self._outcomes = running, outcomes
        self._began = self._counted_at = time.monotonic()
        self._counted = {"completed": 0, "failed": 0}
        self._reported: dict[str, object] = {}
        self._with_progress: list[str] = []

    @property
    def has_reported_progress(self) -> bool:
        return bool(self._with_progress)

    def has_news(self) -> bool:
        if self._running or self._totals() != self._counted or self._state([]) != self._reported:
            return True
        # Restart the count, so that the next jobs are not averaged over this idle time.
        self._counted_at = time.monotonic()
        return False

    def report(self) -> dict[str, object]:
        """Returns the report in the form that check_in.lua takes. It counts what happened since the last report."""
        running = list(self._running.copy().values())
        now, totals, self._reported = time.monotonic(), self._totals(), self._state(running)
        seconds = now - self._counted_at
        counts = {name: totals[name] - self._counted[name] for name in totals}
        self._counted_at, self._counted = now, totals
        details = {
            "uptime": round(now - self._began),
            "jobs": "\n".join(islice(self._job_lines(running), _MOST_JOBS_LISTED)),
            "job_count": sum(len(call.job.batch) for call in running),
        }
        return {
            "record": encode_record(self._reported | details),
            "counts": {**counts, "running": len(running) * seconds, "span": microseconds(seconds)},
        }

    def progress(self) -> dict[str, str | bool]:
        """Returns the running jobs' progress in the form that check_in.lua takes."""
        records = {
            job_id(job.message.message_id): encode_record(
                {"actor": job.name, "queue": q_name(job.message.queue_name), **progress._asdict()}
            )
            for call in self._running.copy().values()
            for job in call.job.batch
            if (progress := job._progress or call.job._progress)
        }
        ended, self._with_progress = dict.fromkeys(self._with_progress, False), [*records]
        return {**ended, **records}

    def _totals(self) -> dict[str, int]:
        return {"completed": self._outcomes["completed"], "failed": self._outcomes["failed"]}

    def _job_lines(self, running: list[Delivery]) -> Iterator[str]:
        """Yields `ID BEGAN_AT ROUTE TENANT` for each job, the one that has run longest first."""
        now, now_in_redis = time.monotonic(), self._store.precise_now()
        for call in sorted(running, key=lambda call: call.began):
            began_at = now_in_redis - microseconds(now - call.began)
            route = self._store.route(q_name(call.subject.queue), call.subject.actor)
            for job in call.subjects():
                yield f"{job_id(job.message_id)} {began_at} {route} {call.known_tenant}"

    def _state(self, running: list[Delivery]) -> dict[str, object]:
        counts = Counter((call.job.name, q_name(call.subject.queue)) for call in running)
        return {
            "threads": self._threads,
            "stuck": len(self._stuck()),
            "queues": sorted(self._queues()),
            "running": sorted([*route, count] for route, count in counts.items()),
        }
