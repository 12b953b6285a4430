"""A stub broker needs no Redis as long as no actor has a guard."""

import logging

import dramatiq
import pytest
from dramatiq.brokers.stub import StubBroker

from dq_middleware import JobMiddleware, Skip, Snooze, Timeout

from ..support.polling import wait_until


@pytest.fixture
def broker(monkeypatch):
    monkeypatch.delenv("DQ_REDIS_URL", raising=False)
    broker = StubBroker()
    broker.add_middleware(JobMiddleware())
    return broker


@pytest.mark.parametrize(
    "layers",
    [[], [Timeout(60)], [Skip(lambda job: False)], [lambda job, next: next(job)]],
    ids=["none", "timeout", "skip", "custom"],
)
def test_jobs_run_snooze_and_are_delayed_with_nothing_logged(broker, caplog, layers):
    runs = []

    @dramatiq.actor(broker=broker, middleware=layers)
    def job(name):
        runs.append(name)
        if runs.count("snoozing") == 1 and name == "snoozing":
            raise Snooze(0.1)

    worker = dramatiq.Worker(broker, worker_threads=1, worker_timeout=10)
    worker.start()
    try:
        job.send("plain")
        job.send("snoozing")
        job.send_with_options(args=["delayed"], delay=100)
        wait_until(lambda: len(runs) == 4)
        broker.join("default", timeout=30_000)
    finally:
        worker.stop()

    assert sorted(runs) == ["delayed", "plain", "snoozing", "snoozing"]
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING] == []
