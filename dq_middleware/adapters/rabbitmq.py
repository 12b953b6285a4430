"""The adapter for Dramatiq's RabbitMQ broker."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import pika
from dramatiq import MessageProxy
from dramatiq.brokers.rabbitmq import DEAD_MESSAGE_TTL
from dramatiq.common import dq_name, q_name, xq_name
from dramatiq.errors import ConnectionClosed

from ..core.parcels import Parcel
from .broker import BrokerAdapter, BrokerConsumer, QueueDepth
from .failures import BROKER_ERRORS, is_temporary
from .rabbitmq_admin import RabbitmqAdmin
from .rabbitmq_consumer import RabbitmqConsumer
from .rabbitmq_publishing import Publication
from .rabbitmq_setup import servers_of


class RabbitmqAdapter(BrokerAdapter):
    kind = "rabbitmq"
    counts_prefetched_messages = False
    can_peek = False
    takes_messages_back = True
    expires_dead_letters = True
    can_be_marked = True
    #: In seconds. This is RabbitMQ's default, which is replaced if RabbitMQ ever names another value.
    consumer_timeout = 1800.0

    @property
    def dead_letter_seconds(self) -> float:
        return DEAD_MESSAGE_TTL / 1000

    def open_admin(self) -> RabbitmqAdmin:
        return RabbitmqAdmin(self.broker)

    def describe(self) -> str:
        return "RabbitMQ at " + ", ".join(f"{server.host}:{server.port}" for server in servers_of(self.broker))

    def address(self) -> str:
        return f"{self.describe()} {servers_of(self.broker)[0].virtual_host}"

    def find_marks(self, ids: Collection[str]) -> set[str] | None:
        try:
            with pika.BlockingConnection(self.broker.parameters) as connection:
                return {each for each in ids if _declare_mark(connection, each, only_if_there=True)}
        except BROKER_ERRORS:
            return None

    def put_marks(self, ids: Collection[str]) -> bool | None:
        try:
            with pika.BlockingConnection(self.broker.parameters) as connection:
                return all(_declare_mark(connection, each, only_if_there=False) for each in ids)
        except BROKER_ERRORS:
            return None

    def compatibility_checks(self) -> dict[str, Callable[[], object]]:
        return {"its RabbitMQ broker's queues": lambda: isinstance(self.broker.queues_pending, set)}

    def consume(self, queue: str, prefetch: int, timeout: int) -> BrokerConsumer:
        # RabbitMQ can restart without a queue. Dramatiq would not notice a missing dead-letter queue, and would lose
        # rejected messages.
        self._declare_again(queue)
        return RabbitmqConsumer(self, self._open_consumer(queue, prefetch, timeout), self, queue, prefetch)

    def is_redelivered(self, message: MessageProxy) -> bool:
        return getattr(message, "redelivered", False)

    def set_redelivered(self, woken: Any, is_redelivered: bool) -> None:
        woken.redelivered = is_redelivered

    def dead_letter(self, queue: str, encoded: bytes) -> None:
        self.publish(xq_name(queue), encoded, pika.BasicProperties(delivery_mode=2, timestamp=int(time.time())))

    def publish(self, queue: str, body: bytes, properties: Any) -> None:
        # RabbitMQ closes idle connections, so only a failure on a new connection is an outage.
        for is_last_try in (False, True):
            try:
                self.broker.declare_queue(queue, ensure=True)
                self.broker.channel.basic_publish("", queue, body, properties, mandatory=True)
                return
            except pika.exceptions.AMQPError as error:
                self.close_thread()
                self._declare_again(queue)
                if is_last_try or not is_temporary(error):
                    raise

    def can_send_all(self) -> bool:
        return True

    def send_all(self, parcels: Sequence[Parcel]) -> None:
        try:
            for is_last_try in (False, True):
                publication = Publication(
                    self._new_channel({q_name(each.message.queue_name) for each in parcels}), parcels
                )
                publication.publish()
                refused = sum(parcel.state != "sent" for parcel in parcels) - len(publication.unroutable)
                if not (parcels := publication.unroutable) and not refused:
                    return
                for parcel in parcels:
                    self._declare_again(parcel.message.queue_name)
                if refused or is_last_try:
                    raise pika.exceptions.NackError([]) if refused else pika.exceptions.UnroutableError([])
        except (pika.exceptions.AMQPConnectionError, pika.exceptions.AMQPChannelError) as error:
            self.close_thread()
            raise ConnectionClosed(error) from None
        except BaseException:
            # An interrupt may have left half of a frame on the connection.
            self.close_thread()
            raise

    def _new_channel(self, queues: Collection[str]) -> Any:
        for queue in queues:
            self.broker.declare_queue(queue, ensure=True)
        try:
            return self.broker.connection.channel()
        except pika.exceptions.AMQPError:
            # RabbitMQ closes idle connections.
            self.close_thread()
            return self.broker.connection.channel()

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


def _declare_mark(connection: Any, id: str, *, only_if_there: bool) -> bool:
    """A mark is an exchange that nothing uses. It outlasts a restart, and shows in no list of queues."""
    try:
        connection.channel().exchange_declare(f"dq-broker-{id}", "fanout", passive=only_if_there, durable=True)
    except pika.exceptions.ChannelClosedByBroker:
        return False
    return True
