"""Receives a RabbitMQ queue's messages for Dramatiq's consumer. Unlike pika's iterator, it can change its prefetch."""

import inspect
from collections import deque
from typing import Any, NamedTuple

import pika


class Received(NamedTuple):
    method: Any = None
    properties: Any = None
    body: bytes = b""

    @property
    def has_come_back(self) -> bool:
        """Whether a quorum queue has counted a return of the message towards its delivery limit."""
        return bool(self.properties.headers and self.properties.headers.get("x-delivery-count"))


def closing_reason(channel: Any) -> Exception | None:
    """Returns the error with which RabbitMQ has closed the channel. pika has no public way to ask."""
    return getattr(channel, "_closing_reason", None)


class Subscription:
    """Only the consumer's thread may use this."""

    def __init__(self, consumer: Any, prefetch: int) -> None:
        # pika's iterator is a generator that has not started, so it has only its arguments.
        asked = inspect.getgeneratorlocals(consumer.iterator)
        self._options = {name: asked[name] for name in ("queue", "exclusive", "arguments")}
        self._connection, self._channel = consumer.connection, consumer.channel
        self._tag: str | None = None
        self._is_cancelled = False
        #: How many unacknowledged messages RabbitMQ may send. With 0 it sends none.
        self.prefetch = 0
        self.timeout: float = asked["inactivity_timeout"]
        #: The messages that have arrived and that Dramatiq has not taken yet.
        self.unread: deque[Received] = deque()
        self.latest = Received()
        self._channel.add_on_cancel_callback(self._note_cancel)
        self.set_prefetch(prefetch)
        consumer.iterator = self

    def set_prefetch(self, prefetch: int) -> None:
        """Subscribes anew, since RabbitMQ fixes a prefetch when a subscription begins."""
        if self._tag is not None:
            # pika rejects any message that it has not handed over.
            self.wait(0)
            self._channel.basic_cancel(self._tag)
        self._tag, self.prefetch = None, prefetch
        if prefetch:
            self._channel.basic_qos(prefetch_count=prefetch)
            self._tag = self._channel.basic_consume(on_message_callback=self._note_message, **self._options)

    def wait(self, seconds: float) -> None:
        """Sends the acknowledgements of other threads, and waits for one of those or for a message."""
        self._connection.process_data_events(seconds)
        if self._channel.is_closed:
            raise closing_reason(self._channel) or pika.exceptions.ChannelWrongStateError()

    def __next__(self) -> Received:
        if self._is_cancelled and not self.unread:
            # The queue has been deleted. Dramatiq opens another consumer, which declares it again.
            raise StopIteration
        self.latest = self.unread.popleft() if self.unread else Received()
        return self.latest

    def _note_message(self, _: object, method: Any, properties: Any, body: bytes) -> None:
        self.unread.append(Received(method, properties, body))

    def _note_cancel(self, _: object) -> None:
        self._is_cancelled = True
