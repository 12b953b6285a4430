"""Finds the Redis, namespace and broker that a `Control` works on. Nothing connects until a command needs it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property

from dramatiq import Broker

from ..adapters.admin import BrokerAdmin
from ..adapters.broker import BrokerAdapter
from ..adapters.brokers import adapter_for, broker_from_url, redis_broker
from ..adapters.failures import BROKER_ERRORS, describe_failure
from ..adapters.rabbitmq_setup import is_rabbitmq_url
from ..adapters.worker import global_broker
from ..app import App
from ..core.errors import ConfigurationError, StoreError
from ..core.events import Events
from ..core.outage import Outage
from ..core.settings import DEFAULT_NAMESPACE, checked_namespace, from_environment
from ..middleware import JobMiddleware, app_of
from ..store.connection import Connection
from ..store.link import Client
from ..store.outlines import WorkerSettings
from ..store.urls import DEFAULT_REDIS_URL, checked_client, redis_client


class Location:
    def __init__(self, redis: str | Client | None, namespace: str | None, broker: str | Broker | None) -> None:
        if not isinstance(broker, str | Broker | None):
            raise ConfigurationError(f"Control takes a Dramatiq broker or its URL, not a {type(broker).__name__}.")
        self._client = checked_client(redis, "Control")
        self._namespace = None if namespace is None else checked_namespace(namespace)
        self._broker = broker if isinstance(broker, Broker) else None
        self._broker_url = broker if isinstance(broker, str) else None
        self._adapter: BrokerAdapter | None = None

    @property
    def app(self) -> App | None:
        """The app of the broker, if any. It is not cached, since the global broker may be set after the `Control`."""
        is_default = (self._broker, self._broker_url, self._client) == (None, None, None)
        broker = global_broker() if is_default else self._broker
        return app_of(broker) if broker and any(isinstance(each, JobMiddleware) for each in broker.middleware) else None

    @property
    def is_broker_chosen(self) -> bool:
        """Whether the caller gave a broker, instead of leaving it to be discovered."""
        return (self._broker, self._broker_url) != (None, None)

    @property
    def connection(self) -> Connection:
        if (app := self.app) and self._client is None and self._namespace in (None, app.store.connection.namespace):
            return app.store.connection
        return self._own_connection

    @cached_property
    def _own_connection(self) -> Connection:
        """A separate connection to Redis. Missing settings get the same defaults as in `JobMiddleware`."""
        client, namespace = None, None
        if (app := self.app) and app.connection:
            client, namespace = app.connection.client, app.connection.namespace
        elif self._broker:
            client, namespace = self.adapter(WorkerSettings()).own_redis()
            client = None if from_environment("DQ_REDIS_URL") else client
            namespace = from_environment("DQ_NAMESPACE") or namespace
        namespace = self._namespace or namespace or from_environment("DQ_NAMESPACE") or DEFAULT_NAMESPACE
        return Connection(self._client or client or default_client(self._broker_url), checked_namespace(namespace))

    def adapter(self, settings: WorkerSettings) -> BrokerAdapter:
        if (app := self.app) and (self._broker or self.connection is app.connection):
            return app.adapter
        if self._adapter is None:
            broker = self._broker or self._find_broker(settings)
            self._adapter = adapter_for(broker, Outage("broker", Events(), lambda: None))
        return self._adapter

    def _find_broker(self, settings: WorkerSettings) -> Broker:
        """Finds the workers' broker, or raises. It never guesses, since a job sent to the wrong broker is lost."""
        namespace = settings.broker_namespace or self.connection.namespace
        if self._broker_url is not None:
            return broker_from_url(self._broker_url, "The broker's URL", namespace)
        if settings.is_broker_here:
            return redis_broker(self.connection.client, namespace)
        if url := from_environment("DQ_BROKER_URL"):
            return broker_from_url(url, "DQ_BROKER_URL", namespace)
        raise ConfigurationError("The broker is not known: set DQ_BROKER_URL, or give its URL (--broker-url).")


def default_client(broker_url: str | None) -> Client:
    """Returns a client for the Redis that holds the limits, chosen in the same way as in `setup()`."""
    if url := from_environment("DQ_REDIS_URL"):
        return redis_client(url, "DQ_REDIS_URL")
    name = "DQ_BROKER_URL" if broker_url is None else "The broker's URL"
    url = (from_environment("DQ_BROKER_URL") or DEFAULT_REDIS_URL) if broker_url is None else broker_url
    if is_rabbitmq_url(url):
        raise ConfigurationError(f"{name} is RabbitMQ, and limits are in Redis: set DQ_REDIS_URL.")
    return redis_client(url, name)


@contextmanager
def opened(adapter: BrokerAdapter) -> Iterator[BrokerAdmin]:
    """Opens an admin connection to the broker. Failures become a `StoreError` that leaves out the password."""
    try:
        with closing(adapter.open_admin()) as admin:
            yield admin
    except StoreError:
        raise
    except BROKER_ERRORS as error:
        raise StoreError(f"{adapter.describe()}: {describe_failure(error)}") from None
