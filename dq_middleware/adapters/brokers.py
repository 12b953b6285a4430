"""The one place that tells Dramatiq's brokers apart."""

from dramatiq import Broker
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker
from dramatiq.brokers.stub import StubBroker

from ..core.errors import ConfigurationError
from ..core.outage import Outage
from ..store.urls import AMQP_SCHEMES, REDIS_SCHEMES, checked_scheme, redis_client
from .broker import BrokerAdapter
from .rabbitmq import RabbitmqAdapter, rabbitmq_broker
from .redis import RedisAdapter
from .stub import StubAdapter

_ADAPTERS = {RedisBroker: RedisAdapter, RabbitmqBroker: RabbitmqAdapter, StubBroker: StubAdapter}


def adapter_for(broker: Broker, outage: Outage) -> BrokerAdapter:
    for kind, adapter in _ADAPTERS.items():
        if isinstance(broker, kind):
            return adapter(broker, outage)
    raise ConfigurationError(
        f"JobMiddleware works with Dramatiq's Redis, RabbitMQ and stub brokers, not {type(broker).__name__}."
    )


def broker_from_url(url: str, name: str, namespace: str) -> Broker:
    """`name` is what the user called the URL."""
    if checked_scheme(url.partition(";amqp")[0], name, REDIS_SCHEMES + AMQP_SCHEMES) in AMQP_SCHEMES:
        return rabbitmq_broker(url, name)
    return RedisBroker(client=redis_client(url, name), namespace=namespace)
