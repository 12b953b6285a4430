"""The gauges that are read from Redis and the broker. They are read only during a scrape."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait

from ..adapters.broker import BrokerAdapter
from ..core.acquiring import CALLER
from ..core.errors import MigrationPendingError
from ..core.logs import logger
from ..execution.actor_spec import ActorSpec
from ..store.admin.gauges import read_gauges
from ..store.operations import Store
from .registry import Gauges
from .siblings import ANSWER_SECONDS


class Reading:
    """Reads one server's gauges on a separate thread. If that server hangs, a scrape loses only these gauges."""

    def __init__(self, up: str, read: Callable[[], Gauges]) -> None:
        self._up = up
        self._read = read
        self._lock = threading.Lock()
        self._latest: Future[Gauges] | None = None

    def start(self) -> Callable[[], Gauges]:
        """Starts a read unless one is in progress, and returns a function that waits for the values."""
        deadline = time.monotonic() + ANSWER_SECONDS
        with self._lock:
            if self._latest is None or self._latest.done():
                self._latest = Future()
                threading.Thread(target=self._fill, args=[self._latest], name="dq-gauges", daemon=True).start()
            future = self._latest
        return lambda: future.result() if wait([future], max(0, deadline - time.monotonic())).done else {}

    def _fill(self, future: "Future[Gauges]") -> None:
        try:
            future.set_result({**self._read(), (self._up,): 1})
        except Exception:
            # The worker has logged the outage already.
            logger.debug("A reading failed, so %s is 0.", self._up, exc_info=True)
            future.set_result({})


def store_gauges(store: Store, actors: Mapping[str, ActorSpec]) -> Gauges:
    if not store.has_redis:
        return {}
    try:
        gauges = read_gauges(store.connection)
    except MigrationPendingError:
        return {("dq_migration_pending",): 1}
    values: Gauges = {
        ("dq_migration_pending",): 0,
        ("dq_tripped_throttles",): gauges.tripped_throttles,
        ("dq_held_order_keys",): gauges.blocked_orders,
        ("dq_paused_keys",): gauges.paused_keys,
        ("dq_limit_overrides",): gauges.limit_overrides,
        ("dq_active_job_sets",): gauges.active_sets,
    }
    values |= {("dq_permits_total", *labels): count for labels, count in gauges.permits.items()}
    values |= {("dq_waiting_callers", kind): count for kind, count in gauges.waiting_callers.items()}
    # This includes actors that this worker lacks, since their jobs may be waiting for a worker that never comes.
    own = [(spec.name, spec.actor.queue_name) for spec in list(actors.values())]
    for job in sorted({*own, *gauges.waiting, *gauges.locks, *gauges.slots}):
        values["dq_locks_held", *job] = gauges.locks[job]
        values["dq_slots_held", *job] = gauges.slots[job]
        if job[0] != CALLER:
            values["dq_waiting_jobs", *job] = gauges.waiting.get(job, 0)
            values["dq_runnable_jobs", *job] = gauges.runnable.get(job, 0)
            values["dq_unserved_jobs", *job] = gauges.unserved.get(job, 0)
            values["dq_oldest_waiting_seconds", *job] = gauges.oldest_seconds.get(job, 0)
            values["dq_actor_paused", job[0]] = gauges.is_paused(job[0])
    return values


def broker_gauges(adapter: BrokerAdapter) -> Gauges:
    depths = adapter.queue_depths(sorted(adapter.broker.get_declared_queues()))
    return {
        (f"dq_{kind}_messages", queue): count for queue in depths for kind, count in depths[queue]._asdict().items()
    }
