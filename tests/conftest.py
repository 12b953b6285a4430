import os
import signal

import dramatiq
import pytest
from dramatiq.brokers.stub import StubBroker
from dramatiq.middleware import AsyncIO

from dq_middleware import JobMiddleware

from .support.servers import PostgresServer, RabbitServer, RedisServer, any_redis
from .support.site import Site

# A shell starts background commands with Ctrl-C ignored, which the processes under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    """A developer's own DQ_BROKER_URL must never be reached by a test."""
    for name in list(os.environ):
        if name.startswith("DQ_") and not name.startswith("DQ_TEST_"):
            monkeypatch.delenv(name)
    # Most of the tests' Redis servers keep nothing on disk.
    monkeypatch.setenv("DQ_ALLOW_DATA_LOSS", "1")


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Shared between tests, each in its own namespace. It is the embedded server if Redis is not installed."""
    with any_redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def own_redis(tmp_path):
    """A real Redis that the test may stop, fill or flush."""
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture(scope="session")
def rabbit_server(tmp_path_factory):
    with RabbitServer(tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


_SERVERS = {"redis": "redis_server", "rabbitmq": "rabbit_server", "postgres": "postgres_server"}


def pytest_generate_tests(metafunc):
    if "broker_kind" in metafunc.fixturenames:
        has_third_party = metafunc.definition.get_closest_marker("on_a_third_party_broker")
        metafunc.parametrize("broker_kind", ["redis", "rabbitmq", *["postgres"] * bool(has_third_party)])


@pytest.fixture
def site(request, broker_kind, tmp_path, redis_server):
    """Runs the test on Redis and RabbitMQ, and with the mark `on_a_third_party_broker` also on PostgreSQL."""
    broker = request.getfixturevalue(_SERVERS[broker_kind])
    with Site(tmp_path, broker.url, redis_server.url) as site:
        yield site


@pytest.fixture
def redis_site(tmp_path, redis_server):
    with Site(tmp_path, redis_server.url, redis_server.url) as site:
        yield site


@pytest.fixture
def broker():
    """A new global broker, for actors that a test declares itself."""
    broker = StubBroker()
    broker.add_middleware(AsyncIO())
    broker.add_middleware(JobMiddleware())
    dramatiq.set_broker(broker)
    return broker


@pytest.fixture
def dq(broker, dq):
    """The package's own fixture, on that new broker."""
    return dq
