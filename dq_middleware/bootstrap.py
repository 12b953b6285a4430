"""`setup()`: one of Dramatiq's brokers with safe options, and this package's middleware on it."""

from typing import Any

import dramatiq
from dramatiq.middleware import AsyncIO

from .adapters.brokers import broker_from_url
from .core.settings import DEFAULT_NAMESPACE, from_environment
from .metrics.middleware import Metrics
from .middleware import JobMiddleware, app_of
from .store.urls import DEFAULT_REDIS_URL, redis_client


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

    broker = broker_from_url(broker_url, name, namespace)
    broker.add_middleware(middleware)
    broker.add_middleware(metrics)
    broker.add_middleware(AsyncIO())
    app_of(broker)
    dramatiq.set_broker(broker)
    return broker
