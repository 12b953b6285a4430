"""`setup()`: one of Dramatiq's brokers with safe options, and this package's middleware on it."""

from typing import Any

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import AsyncIO

from .errors import ConfigurationError
from .metrics.middleware import Metrics
from .runtime.middleware import JobMiddleware, app_of
from .settings import DEFAULT_NAMESPACE, from_environment
from .urls import AMQP_SCHEMES, DEFAULT_REDIS_URL, REDIS_SCHEMES, checked_scheme, redis_client


def setup(
    broker_url: str | None = None,
    *,
    redis_url: str | None = None,
    namespace: str | None = None,
    metrics_host: str | None = None,
    metrics_port: int | None = None,
    **options: Any,
) -> dramatiq.Broker:
    """Builds the broker, makes it Dramatiq's global one and returns it. Call it before declaring actors.

    Arguments win over `DQ_BROKER_URL`, `DQ_REDIS_URL`, `DQ_NAMESPACE`, `DQ_METRICS_HOST` and `DQ_METRICS_PORT`.
    A `metrics_port` of 0 turns metrics off. `options` go to `JobMiddleware`.
    """
    name = "broker_url" if broker_url else "DQ_BROKER_URL"
    broker_url = broker_url or from_environment("DQ_BROKER_URL") or DEFAULT_REDIS_URL
    namespace = namespace or from_environment("DQ_NAMESPACE") or DEFAULT_NAMESPACE
    middleware = JobMiddleware(redis_url and redis_client(redis_url, "redis_url"), namespace=namespace, **options)
    metrics = Metrics(host=metrics_host, port=metrics_port)

    broker: dramatiq.Broker
    if checked_scheme(broker_url.partition(";amqp")[0], name, REDIS_SCHEMES + AMQP_SCHEMES) in AMQP_SCHEMES:
        broker = _rabbitmq_broker(broker_url, name)
    else:
        broker = RedisBroker(client=redis_client(broker_url, name), namespace=namespace)
    broker.add_middleware(middleware)
    broker.add_middleware(metrics)
    broker.add_middleware(AsyncIO())
    app_of(broker)
    dramatiq.set_broker(broker)
    return broker


def _rabbitmq_broker(url: str, name: str) -> dramatiq.Broker:
    from dramatiq.brokers.rabbitmq import RabbitmqBroker

    # Dramatiq takes several servers, with ";" between them.
    for server in url.split(";"):
        checked_scheme(server, name, AMQP_SCHEMES)
    try:
        broker = RabbitmqBroker(url=url, confirm_delivery=True)
    except Exception:
        raise ConfigurationError(f"{name} has a user without a password, or an option that pika refuses.") from None
    for parameters in broker.parameters if isinstance(broker.parameters, list) else [broker.parameters]:
        # A broker that is out of memory would otherwise block a send for ever.
        parameters.blocked_connection_timeout = parameters.blocked_connection_timeout or 30
    return broker
