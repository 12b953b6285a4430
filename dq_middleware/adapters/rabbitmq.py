"""The adapter for Dramatiq's RabbitMQ broker."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

import pika
from dramatiq import MessageProxy
from dramatiq.brokers.rabbitmq import DEAD_MESSAGE_TTL
from dramatiq.common import dq_name, q_name, xq_name

from .broker import BrokerAdapter, BrokerConsumer, QueueDepth
from .failures import BROKER_ERRORS, is_temporary
from .rabbitmq_admin import RabbitmqAdmin
from .rabbitmq_setup import servers_of


class _RabbitmqConsumer(BrokerConsumer):
    """A consumer that publishes dead letters itself, with a confirmation.

    RabbitMQ moves a rejected message to the dead letters with no confirmation, so a crash can lose it.
    """

    def __init__(self, adapter: BrokerAdapter, consumer: Any) -> None:
        super().__init__(adapter, consumer)
        # Dramatiq does not keep a message's body, so this object sits between Dramatiq and pika to capture it.
        self._deliveries, consumer.iterator = consumer.iterator, self
        self._latest_body = b""

    def __next__(self) -> Any:
        delivery = next(self._deliveries)
        self._latest_body = delivery[2]
        return delivery

    def receive(self) -> MessageProxy | None:
        if (message := super().receive()) is not None:
            cast(Any, message).dq_body = self._latest_body
        return message

    def acknowledge(self, message: Any, has_layers: bool) -> None:
        consumer: Any = self._consumer
        if message.failed and has_layers and consumer.channel.is_open:
            # If publishing fails, fall back to rejecting the message.
            with suppress(*BROKER_ERRORS):
                self._adapter.dead_letter(q_name(message.queue_name), message.dq_body)
                consumer.ack(message)
                return
        super().acknowledge(message, has_layers)


class RabbitmqAdapter(BrokerAdapter):
    kind = "rabbitmq"
    counts_prefetched_messages = False
    can_peek = False

    @property
    def dead_letter_seconds(self) -> float:
        return DEAD_MESSAGE_TTL / 1000

    def open_admin(self) -> RabbitmqAdmin:
        return RabbitmqAdmin(self.broker)

    def describe(self) -> str:
        return "RabbitMQ at " + ", ".join(f"{server.host}:{server.port}" for server in servers_of(self.broker))

    def compatibility_checks(self) -> dict[str, Callable[[], object]]:
        return {"its RabbitMQ broker's queues": lambda: isinstance(self.broker.queues_pending, set)}

    def consume(self, queue: str, prefetch: int, timeout: int) -> BrokerConsumer:
        # RabbitMQ can restart without a queue. Dramatiq would not notice a missing dead-letter queue, and would lose
        # rejected messages.
        self._declare_again(queue)
        return _RabbitmqConsumer(self, self._open_consumer(queue, prefetch, timeout))

    def is_redelivered(self, message: MessageProxy) -> bool:
        return getattr(message, "redelivered", False)

    def set_redelivered(self, woken: Any, is_redelivered: bool) -> None:
        woken.redelivered = is_redelivered

    def dead_letter(self, queue: str, encoded: bytes) -> None:
        broker, dead_letters = self.broker, xq_name(queue)
        # RabbitMQ closes idle connections, so only a failure on a new connection is an outage.
        for is_last_try in (False, True):
            try:
                broker.declare_queue(dead_letters, ensure=True)
                properties = pika.BasicProperties(delivery_mode=2, timestamp=int(time.time()))
                broker.channel.basic_publish("", dead_letters, encoded, properties, broker.confirm_delivery)
                return
            except pika.exceptions.AMQPError as error:
                self.close_thread()
                self._declare_again(queue)
                if is_last_try or not is_temporary(error):
                    raise

    def close_thread(self) -> None:
        del self.broker.connection

    def queue_depths(self, queues: Sequence[str]) -> dict[str, QueueDepth]:
        try:
            return {queue: QueueDepth(*self.broker.get_queue_message_counts(queue)) for queue in queues}
        finally:
            self.close_thread()

    def ping(self) -> None:
        self.broker.connection.process_data_events()

    def delete_queue(self, queue: str) -> None:
        # Ctrl-C may have cut the old connection off in the middle of a call.
        self.close_thread()
        for name in (queue, dq_name(queue), xq_name(queue)):
            self.broker.channel.queue_delete(name)

    def _bodies_to_flush(self, queue: str) -> Iterator[bytes]:
        for name in (queue, dq_name(queue)):
            try:
                while (body := self.broker.channel.basic_get(name, auto_ack=True)[2]) is not None:
                    yield body
            except pika.exceptions.AMQPChannelError:
                # The queue does not exist.
                del self.broker.channel

    def _declare_again(self, queue: str) -> None:
        """Makes the next use of a queue declare it again, with its delay and dead-letter queues."""
        self.broker.queues_pending.add(q_name(queue))
