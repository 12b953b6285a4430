"""What differs between Dramatiq's brokers: dead letters, queues and the messages on them."""

import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import pika
from dramatiq import Broker, Message
from dramatiq.brokers.redis import RedisBroker
from dramatiq.brokers.stub import StubBroker
from dramatiq.common import dq_name, q_name, xq_name
from dramatiq.errors import DecodeError

from ...errors import ConfigurationError
from ...failures import is_temporary

REDIS_ID = "redis_message_id"


def portable(message: Message[Any]) -> Message[Any]:
    """The message without what only its stay on the broker needed."""
    copy = message.copy()
    copy.options.pop(REDIS_ID, None)
    return copy


def wrap_method(broker: Broker, name: str, wrapper: Callable[..., Any]) -> None:
    """Hooks can neither change what `enqueue` sends nor see what a consumer is told."""
    setattr(broker, name, wrapper)


def is_rabbitmq(broker: Broker) -> bool:
    module = sys.modules.get("dramatiq.brokers.rabbitmq")
    return module is not None and isinstance(broker, module.RabbitmqBroker)


def check_supported(broker: Broker) -> None:
    if not (isinstance(broker, RedisBroker | StubBroker) or is_rabbitmq(broker)):
        raise ConfigurationError(
            f"JobMiddleware works with Dramatiq's Redis, RabbitMQ and stub brokers, not {type(broker).__name__}."
        )


def describe_rabbitmq(broker: Any) -> str:
    servers = broker.parameters if isinstance(broker.parameters, list) else [broker.parameters]
    return "RabbitMQ at " + ", ".join(f"{server.host}:{server.port}" for server in servers)


def bury(broker: Any, queue: str, encoded: bytes) -> None:
    """Puts a message that the broker no longer has where a rejected one goes."""
    try:
        message: Message[Any] | None = Message.decode(encoded)
    except DecodeError:
        message = None
    if isinstance(broker, RedisBroker):
        redis_id, key = str(uuid.uuid4()), f"{broker.namespace}:{xq_name(queue)}"
        encoded = message.copy(options={REDIS_ID: redis_id}).encode() if message else encoded
        broker.client.hset(f"{key}.msgs", redis_id, encoded)
        broker.client.zadd(key, {redis_id: time.time_ns() // 10**6})
    elif is_rabbitmq(broker):
        _publish(broker, xq_name(queue), encoded)


def _publish(broker: Any, queue: str, body: bytes) -> None:
    # RabbitMQ closes a connection that has been idle, so only a failure on a new one is an outage.
    for is_last_try in (False, True):
        try:
            broker.declare_queue(queue, ensure=True)
            properties = pika.BasicProperties(delivery_mode=2)
            broker.channel.basic_publish("", queue, body, properties, broker.confirm_delivery)
            return
        except pika.exceptions.AMQPError as error:
            del broker.connection
            declare_again(broker, queue)
            if is_last_try or not is_temporary(error):
                raise


class RabbitmqBodies:
    """Notes the body of each message that a RabbitMQ consumer reads, which Dramatiq does not keep."""

    def __init__(self, consumer: Any) -> None:
        self.latest = b""
        self._deliveries, consumer.iterator = consumer.iterator, self

    def __next__(self) -> Any:
        delivery = next(self._deliveries)
        self.latest = delivery[2]
        return delivery


def is_connected(rabbitmq_consumer: Any) -> bool:
    return bool(rabbitmq_consumer.channel.is_open)


def declare_again(broker: Any, queue: str) -> None:
    """Has the next use of a queue declare it on RabbitMQ, with its delay and dead-letter queues."""
    if is_rabbitmq(broker):
        broker.queues_pending.add(q_name(queue))


def mutex_of(queue: Any) -> AbstractContextManager[object]:
    """gevent's queues have none, and need none."""
    return getattr(queue, "mutex", None) or nullcontext()


def count_on_stub(broker: Broker, queue: str, change: int) -> None:
    """Changes how many jobs `StubBroker.join` waits for."""
    if not isinstance(broker, StubBroker):
        return
    tasks = broker.queues[queue]
    if change > 0:
        with mutex_of(tasks):
            tasks.unfinished_tasks += change
    for _ in range(min(-change, tasks.unfinished_tasks)):
        tasks.task_done()


def messages_to_flush(broker: Any, queue: str) -> Iterator[Message[Any]]:
    """The messages that `flush(queue)` is about to drop. On RabbitMQ, reading them drops them."""
    for body in _bodies_to_flush(broker, queue):
        with suppress(DecodeError):
            yield Message.decode(body)


def _bodies_to_flush(broker: Any, queue: str) -> Iterator[bytes]:
    if isinstance(broker, StubBroker):
        yield from broker.queues[queue].queue.copy()
        return
    for name in (queue, dq_name(queue)):
        if isinstance(broker, RedisBroker):
            client: Any = broker.client
            yield from (body for _, body in client.hscan_iter(f"{broker.namespace}:{name}.msgs"))
            continue
        try:
            while (body := broker.channel.basic_get(name, auto_ack=True)[2]) is not None:
                yield body
        except pika.exceptions.AMQPChannelError:
            # The queue does not exist.
            del broker.channel
