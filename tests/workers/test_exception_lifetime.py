"""A failed job's exception refers to all of the job's memory, so it must be freed without the garbage collector."""

import asyncio
import gc
import logging
import time
import uuid
import weakref

import dramatiq
import pytest
from dramatiq.brokers.redis import RedisBroker
from dramatiq.brokers.stub import StubBroker, _StubMessageProxy
from dramatiq.middleware import AsyncIO

from dq_middleware import FairShare, InOrder, JobMiddleware, RateLimited, ThrottlesExceptions, Timeout

from ..support.polling import wait_until

STACKS = {
    "plain": [],
    "scheduled": [FairShare("t")],
    "in_order": [InOrder("k")],
    "woken": [RateLimited(1, 0.1)],
    "watched": [FairShare("t"), ThrottlesExceptions(50, 1), lambda job, next: next(job)],
    "in_time": [FairShare("t"), Timeout(30)],
    "late": [FairShare("t"), Timeout(0.5)],
    "late_on_this_thread": [FairShare("t"), Timeout(0.5, isolation="none")],
}


class Memory:
    pass


@pytest.fixture
def without_collector(caplog):
    # A captured record would keep the exception.
    caplog.set_level(logging.CRITICAL)
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("kind", ["stub", "redis"])
def test_nothing_keeps_a_retried_or_dead_jobs_memory(kind, redis_server, without_collector, monkeypatch):
    # The stub keeps exceptions on purpose, for `join`. Dramatiq's own test turns that off in the same way.
    monkeypatch.delattr(_StubMessageProxy, "clear_exception")
    namespace, attempts = uuid.uuid4().hex, []
    broker = StubBroker() if kind == "stub" else RedisBroker(url=redis_server.url, namespace=namespace)
    broker.add_middleware(AsyncIO())
    broker.add_middleware(JobMiddleware(redis_server.url, namespace=namespace))

    def fail(name):
        attempts.append((name, weakref.ref(memory := Memory())))
        for _ in range(500 * name.startswith("late")):
            time.sleep(0.01)
        raise OSError(memory)

    async def fail_async(name):
        attempts.append((name, weakref.ref(memory := Memory())))
        await asyncio.sleep(5 * name.startswith("late"))
        raise OSError(memory)

    options = {"broker": broker, "max_retries": 1, "min_backoff": 1, "max_backoff": 5}
    for name, layers in STACKS.items():
        for function in (fail, fail_async):
            dramatiq.actor(function, actor_name=name + function.__name__, middleware=layers, **options).send(name)
    worker = dramatiq.Worker(broker, worker_threads=2, worker_timeout=20)
    worker.start()

    def kept():
        return [name for name, memory in attempts if memory()]

    try:
        wait_until(lambda: len(attempts) == 4 * len(STACKS) and not kept(), 20, kept)
    finally:
        worker.stop()
