"""Which Redis, namespace and broker a `Control` takes."""

import dramatiq
import pytest
from dramatiq.brokers.redis import RedisBroker

from dq_middleware import ConfigurationError, Control, JobMiddleware, setup
from dq_middleware.errors import StoreError

from ..cli.room import Room
from ..support.servers import free_port


def test_it_takes_the_global_brokers_middleware_even_one_that_is_set_later(redis_server, monkeypatch):
    monkeypatch.setattr(dramatiq.broker, "global_broker", None)
    control = Control()
    setup(redis_server.url, namespace="shop", metrics_port=0)
    assert control.namespace == "shop"
    assert control.server == control.broker
    assert Control(namespace="other").server == control.server


def test_without_one_it_reads_the_environment_and_makes_no_global_broker(redis_server, monkeypatch):
    monkeypatch.setattr(dramatiq.broker, "global_broker", None)
    room = Room(redis_server)
    for name, value in room.env.items():
        monkeypatch.setenv(name, value)
    assert Control().is_in_use()
    assert dramatiq.broker.global_broker is None


def test_a_given_broker_gives_the_rest(redis_server, broker):
    plain, with_middleware = (RedisBroker(url=redis_server.url, namespace=name) for name in ("plain", "own"))
    with_middleware.add_middleware(JobMiddleware(namespace="limits"))
    assert [Control(broker=each).namespace for each in (plain, with_middleware)] == ["plain", "limits"]
    assert Control(broker=redis_server.url).server == Control(redis_server.client).server


def test_it_never_guesses_the_broker(redis_server, broker):
    control = Control(redis_server.url, namespace=Room(redis_server).namespace)
    with pytest.raises(ConfigurationError, match="The broker is not known"):
        control.waiting_requeue()
    assert control.dead_list().unindexed is None


@pytest.mark.parametrize("scheme", ["redis", "amqp"])
def test_a_broker_that_is_away_is_named_without_its_password(redis_server, scheme):
    address = f"127.0.0.1:{free_port()}"
    control = Control(
        redis_server.url, namespace=Room(redis_server, actors=()).namespace, broker=f"{scheme}://u:hunter2@{address}"
    )
    with pytest.raises(StoreError, match=address) as raised:
        control.dead_retry()
    assert "hunter2" not in str(raised.value) + control.dead_list().warning
