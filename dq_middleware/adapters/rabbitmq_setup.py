"""Builds a RabbitMQ broker from a URL, and gives any RabbitMQ broker the settings without which it loses messages."""

import threading
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import pika
from dramatiq import Broker
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from ..core.errors import ConfigurationError
from ..store.urls import AMQP_SCHEMES, checked_scheme, tidy_url

# In Celery, these choose a client library. The server is the same.
_CELERY_SCHEMES = {"pyamqp": "amqp", "librabbitmq": "amqp", "pyamqps": "amqps"}
_BLOCKED_SECONDS = 30


def is_rabbitmq_url(url: str) -> bool:
    return tidy_url(url).partition("://")[0] in (*AMQP_SCHEMES, *_CELERY_SCHEMES)


def rabbitmq_broker(url: str, name: str) -> Broker:
    """Builds a RabbitMQ broker. `name` is the setting that gave the URL, for use in error messages."""
    # Dramatiq and Celery take several servers, with ";" between them.
    urls = [_as_pika_spells_it(server, name) for server in tidy_url(url).rstrip("; ").split(";")]
    try:
        broker = RabbitmqBroker(url=";".join(urls))
    except Exception:
        raise ConfigurationError(
            f"{name} has an option that pika refuses. "
            "For TLS, start it with amqps:// and leave out Celery's ssl options."
        ) from None
    confirm_sends(broker)
    return broker


def _as_pika_spells_it(url: str, name: str) -> str:
    scheme, separator, rest = tidy_url(url).partition("://")
    url = _CELERY_SCHEMES.get(scheme, scheme) + separator + rest
    checked_scheme(url, name, AMQP_SCHEMES)
    parts = urlsplit(url)
    # Celery takes all that follows the first slash as the virtual host, and pika would stop at the second.
    virtual_host = unquote(parts.path[1:].removesuffix("/")) or "/"
    address = parts.netloc
    if parts.username is not None and parts.password is None:
        if parts.username != "guest":
            raise ConfigurationError(f"{name} has a user without a password.")
        address = address.replace("@", ":guest@", 1)
    return parts._replace(netloc=address, path=f"/{quote(virtual_host, safe='')}").geturl()


def servers_of(broker: Any) -> list[Any]:
    return broker.parameters if isinstance(broker.parameters, list) else [broker.parameters]


def confirm_sends(broker: Any) -> None:
    """Makes each send wait until RabbitMQ has taken the message. It does nothing to another kind of broker."""
    if not isinstance(broker, RabbitmqBroker):
        return
    for parameters in servers_of(broker):
        # A broker that is out of memory would otherwise block a send for ever.
        parameters.blocked_connection_timeout = parameters.blocked_connection_timeout or _BLOCKED_SECONDS
    if not broker.confirm_delivery:
        broker.confirm_delivery = True
        _confirm_on_open_channels(broker)


def _confirm_on_open_channels(broker: Any) -> None:
    # Only its own thread may touch a channel, so the other threads are made to open new ones.
    own, broker.state = vars(broker.state), threading.local()
    vars(broker.state).update(own)
    if channel := own.get("channel"):
        try:
            channel.confirm_delivery()
        except pika.exceptions.AMQPError:
            del broker.connection
