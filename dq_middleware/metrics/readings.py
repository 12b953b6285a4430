"""The gauges that are read from Redis and the broker, at a scrape and at no other time."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from dramatiq.brokers.redis import RedisBroker

from ..runtime.app import App
from ..runtime.internals import is_rabbitmq
from ..store.gauges import read_gauges, read_queue_depths
from .catalog import Values
from .siblings import ANSWER_SECONDS
from .tally import actors_of

logger = logging.getLogger("dq_middleware")


class Reading:
    """Runs on a thread of its own, one at a time, so that a silent server costs a scrape only these gauges."""

    def __init__(self, up: str, read: Callable[[], Values]) -> None:
        self._up = up
        self._read = read
        self._lock = threading.Lock()
        self._latest: Future[Values] | None = None

    def start(self) -> Callable[[], Values]:
        """Gives what waits for the values."""
        deadline = time.monotonic() + ANSWER_SECONDS
        with self._lock:
            if self._latest is None or self._latest.done():
                self._latest = Future()
                threading.Thread(target=self._fill, args=[self._latest], name="dq-gauges", daemon=True).start()
            future = self._latest
        return lambda: future.result() if wait([future], max(0, deadline - time.monotonic())).done else {}

    def _fill(self, future: "Future[Values]") -> None:
        try:
            future.set_result({**self._read(), (self._up,): 1})
        except Exception:
            # The worker has logged the outage already.
            logger.debug("A reading failed, so %s is 0.", self._up, exc_info=True)
            future.set_result({})


def store_values(app: App) -> Values:
    if app.connection is None:
        return {}
    gauges = read_gauges(app.connection)
    values: Values = {
        ("dq_tripped_throttles",): gauges.tripped_throttles,
        ("dq_paused_keys",): gauges.paused_keys,
        ("dq_limit_overrides",): gauges.limit_overrides,
    }
    # Also of actors that this worker lacks: their jobs may be waiting for a worker that never comes.
    own = [(plan.name, queue) for plan, queue in actors_of(app)]
    for job in {*own, *gauges.waiting, *gauges.locks, *gauges.slots}:
        values["dq_waiting_jobs", *job] = gauges.waiting.get(job, 0)
        values["dq_oldest_waiting_seconds", *job] = gauges.oldest_seconds.get(job, 0)
        values["dq_locks_held", *job] = gauges.locks[job]
        values["dq_slots_held", *job] = gauges.slots[job]
        values["dq_actor_paused", job[0]] = gauges.is_paused(job[0])
    return values


def broker_values(app: App) -> Values:
    broker: Any = app.broker
    queues = sorted(broker.get_declared_queues())
    depths = []
    if isinstance(broker, RedisBroker):
        depths = read_queue_depths(broker.client, broker.namespace, queues)
    elif is_rabbitmq(broker):
        try:
            depths = [broker.get_queue_message_counts(queue) for queue in queues]
        finally:
            del broker.connection
    names = "dq_ready_messages", "dq_delayed_messages", "dq_dead_messages"
    return {
        (name, queue): count
        for queue, counts in zip(queues, depths, strict=False)
        for name, count in zip(names, counts, strict=True)
    }
