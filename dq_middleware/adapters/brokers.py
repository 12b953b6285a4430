"""The one place that tells Dramatiq's brokers apart."""

from dramatiq import Broker
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker
from dramatiq.brokers.stub import StubBroker

from ..core.outage import Outage
from ..store.link import Client
from ..store.urls import AMQP_SCHEMES, REDIS_SCHEMES, checked_scheme, redis_client, tidy_url
from .broker import BrokerAdapter
from .generic import GenericAdapter
from .postgres import PostgresAdapter, is_postgres
from .rabbitmq import RabbitmqAdapter
from .rabbitmq_setup import is_rabbitmq_url, rabbitmq_broker
from .redis import RedisAdapter
from .stub import StubAdapter

_ADAPTERS = {RedisBroker: RedisAdapter, RabbitmqBroker: RabbitmqAdapter, StubBroker: StubAdapter}


def adapter_for(broker: Broker, outage: Outage) -> BrokerAdapter:
    for kind, adapter in _ADAPTERS.items():
        if isinstance(broker, kind):
            return adapter(broker, outage)
    return (PostgresAdapter if is_postgres(broker) else GenericAdapter)(broker, outage)


def broker_from_url(url: str, name: str, namespace: str) -> Broker:
    """Builds the broker for a URL. `name` is the setting that gave the URL, for use in error messages."""
    if is_rabbitmq_url(url):
        return rabbitmq_broker(url, name)
    checked_scheme(tidy_url(url), name, REDIS_SCHEMES + AMQP_SCHEMES)
    return redis_broker(redis_client(url, name), namespace)


def redis_broker(client: Client, namespace: str) -> Broker:
    return RedisBroker(client=client, namespace=namespace)
