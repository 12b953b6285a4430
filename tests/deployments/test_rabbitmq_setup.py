"""The URLs of RabbitMQ, and the settings that any RabbitMQ broker gets."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import dramatiq
import pytest
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.errors import ConnectionClosed

from dq_middleware import ConfigurationError, JobMiddleware
from dq_middleware.adapters.brokers import broker_from_url
from dq_middleware.adapters.rabbitmq_setup import servers_of


@pytest.mark.parametrize(
    ("url", "servers"),
    [
        ("amqp://u:p@host//", ["u:p@host:5672 /"]),
        ("amqp://u:p@host:1//?heartbeat=5", ["u:p@host:1 /"]),
        ("amqp://host", ["guest:guest@host:5672 /"]),
        ("amqp://host/", ["guest:guest@host:5672 /"]),
        ("amqp://u:p%40@[::1]/%2f", ["u:p@@::1:5672 /"]),
        ("amqp://u:p@host/shop/", ["u:p@host:5672 shop"]),
        ("amqp://u:p@host//shop", ["u:p@host:5672 /shop"]),
        ("amqp://u:p@host/shop/eu%20west", ["u:p@host:5672 shop/eu west"]),
        ("amqps://u:p@host//", ["u:p@host:5671 /"]),
        ("pyamqp://guest@host//", ["guest:guest@host:5672 /"]),
        (" 'LibRabbitMQ://u:p@a//; pyamqp://u:p@b/shop;' ", ["u:p@a:5672 /", "u:p@b:5672 shop"]),
    ],
)
def test_a_url_means_what_it_does_in_celery(url, servers):
    assert [
        f"{each.credentials.username}:{each.credentials.password}@{each.host}:{each.port} {each.virtual_host}"
        for each in servers_of(broker_from_url(url, "URL", "test"))
    ] == servers


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("pyamqp://u:secret@host//?ssl=1", "start it with amqps://"),
        ("pyamqp://admin@host//", "a user without a password"),
        ("pyamqp://", "no valid host"),
        ("amqp+ssl://u:secret@host", "must start with .* amqps://"),
        ("amqp://u:secret@a;redis://b", "must start with amqp://"),
    ],
)
def test_any_other_spelling_gets_a_clear_error(url, cause):
    with pytest.raises(ConfigurationError, match=cause) as raised:
        broker_from_url(url, "URL", "test")
    assert "secret" not in str(raised.value)


class WithRoomForOne(RabbitmqBroker):
    def _build_queue_arguments(self, queue_name):
        return super()._build_queue_arguments(queue_name) | {"x-max-length": 1, "x-overflow": "reject-publish"}


def message():
    return dramatiq.Message(f"q{uuid.uuid4().hex}", "job", (), {}, {})


def test_a_refused_send_raises_on_channels_that_were_open_before(rabbit_server, redis_server):
    with closing(WithRoomForOne(url=rabbit_server.url)) as broker, ThreadPoolExecutor(1) as other_thread:
        sent = broker.enqueue(message())
        other_thread.submit(lambda: broker.channel).result()
        broker.add_middleware(JobMiddleware(redis_server.url))
        plain = dramatiq.actor(lambda: None, actor_name="job", queue_name=sent.queue_name, broker=broker)

        with pytest.raises(ConnectionClosed):
            other_thread.submit(plain.send).result()
        with pytest.raises(ConnectionClosed):
            plain.send()
        assert broker.parameters.blocked_connection_timeout == 30


def test_a_refused_send_raises_in_a_process_that_declares_no_actor(rabbit_server, redis_server):
    # This is how django-dramatiq builds its broker.
    with closing(WithRoomForOne(url=rabbit_server.url, middleware=[JobMiddleware(redis_server.url)])) as broker:
        sent = broker.enqueue(message())
        with pytest.raises(ConnectionClosed):
            broker.enqueue(sent)
